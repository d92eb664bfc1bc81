"""Which of a flow's releases are still needed, and removing the others."""

from collections.abc import Collection
from contextlib import suppress

from nightmill.lib.store.releases import MANIFEST, Manifest, Releases
from nightmill.lib.store.workspace import Workspace


def manifests(releases: Releases) -> list[Manifest]:
    """Oldest first. It needs no lock, and passes over a release that is removed meanwhile."""
    found = []
    for number in releases.numbers():
        with suppress(FileNotFoundError):
            found.append(releases.folder(number).manifest())
    return found


def needed_releases(workspace: Workspace, flow: str, latest: int) -> set[int]:
    """The caller holds the flow's lock."""
    releases, lists = workspace.releases(flow), workspace.releases("refresh")
    needed = _own_choice(releases, latest)
    if flow == "train":
        # A running refresh has no manifest yet to name its model. One that starts later takes the one in service.
        if workspace.is_locked("flow-refresh"):
            return set(releases.numbers())
        needed |= {made.upstream for made in manifests(lists) if made.upstream}
    if flow == "refresh":
        models = _own_choice(workspace.releases("train"), latest)
        needed |= set({made.upstream: made.number for made in manifests(lists) if made.upstream in models}.values())
    return needed


def remove_releases(releases: Releases, keep: Collection[int]) -> None:
    """A release's manifest goes first, so that nobody finds half of it."""
    releases.store.remove(f"{number}/{MANIFEST}" for number in releases.numbers() if number not in keep)
    clear_leavings(releases)


def clear_leavings(releases: Releases) -> None:
    """Remove what is left of releases that were being removed or uploaded. The caller holds the flow's lock."""
    folders = {name for name in releases.store.folders() if name[-1].isdigit()}
    for name in folders - set(map(str, releases.numbers())):
        (releases.store / name).clear()


def _own_choice(releases: Releases, latest: int) -> set[int]:
    """The latest, the one in service, and the one to which `rollback` would go.

    The very latest also says which release numbers and segment ids have been used.
    """
    numbers = set(releases.numbers()[-latest:])
    if served := releases.in_service():
        manifest = served.manifest()
        numbers |= {manifest.number, manifest.replaces or manifest.number}
    return numbers
