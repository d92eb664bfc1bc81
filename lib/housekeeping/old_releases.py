"""Which of a flow's releases are still needed, and removing the others."""

from collections.abc import Collection

from nightmill.lib.store.releases import MANIFEST, Releases
from nightmill.lib.store.workspace import Workspace


def needed_releases(
    workspace: Workspace, flow: str, latest: int, upstream: str | None = None, downstream: Collection[str] = ()
) -> set[int]:
    """`flow` builds on `upstream`, and `downstream` on it. The caller holds the flow's lock."""
    releases = workspace.releases(flow)
    needed = _own_choice(releases, latest)
    for later in downstream:
        # A run that is under way has no manifest yet to name what it builds on.
        if workspace.is_locked(f"flow-{later}"):
            return set(releases.numbers())
        needed |= {made.upstream for made in workspace.releases(later).manifests() if made.upstream}
    if upstream:  # A rollback of that flow brings along the newest release that was made from it.
        kept = _own_choice(workspace.releases(upstream), latest)
        needed |= set({made.upstream: made.number for made in releases.manifests() if made.upstream in kept}.values())
    return needed


def remove_releases(releases: Releases, keep: Collection[int]) -> None:
    """A release's manifest goes first, so that nobody finds half of it."""
    releases.store.remove(f"{number}/{MANIFEST}" for number in releases.numbers() if number not in keep)
    remove_leftovers(releases)


def remove_leftovers(releases: Releases) -> None:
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
