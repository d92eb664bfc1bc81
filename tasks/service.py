"""What is in service: making everything follow a flow's pointer, and moving that pointer by hand."""

from collections.abc import Iterator
from contextlib import contextmanager

from nightmill.lib.config.model import Config
from nightmill.lib.errors import ConfigError, UserError
from nightmill.lib.progress import console
from nightmill.lib.report.page import write_report
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.releases import Manifest, Pointer
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.lib.tracking.registry import follow_alias
from nightmill.tasks.deliver import deliver_tables


@contextmanager
def sole_writer(workspace: Workspace, flow: str) -> Iterator[None]:
    if workspace.is_locked(f"flow-{flow}"):
        console.print(f"Waiting for another run of {flow} to finish")
    with workspace.lock(f"flow-{flow}"):
        yield


def follow(experiment: Experiment, config: Config, flow: str) -> None:
    """Bring `out/` and the MLflow alias in line with the flow's pointer."""
    follow_outputs(experiment.workspace, flow)
    if release := experiment.workspace.releases(flow).in_service():
        follow_alias(experiment, config.name, release)


def rollback(config: Config, flow: str, to: int | None) -> Manifest:
    """Put release `to`, or else the one before, back in service and pin it there."""
    if flow == "ingest":
        raise ConfigError("ingest cannot be rolled back: the lake keeps every row that was delivered.")
    workspace = Workspace.of(config)
    releases = workspace.releases(flow)
    if not releases.numbers():
        raise ConfigError(f"{flow} has no release yet, so there is nothing to roll back to.")
    with sole_writer(workspace, flow):
        current = releases.in_service()
        number = current.manifest().replaces if to is None and current else to
        if number is None or number not in releases.numbers():
            wanted = "no earlier release" if number is None else f"no release {number}"
            raise ConfigError(f"{flow} has {wanted}. Its releases are: {', '.join(map(str, releases.numbers()))}.")
        experiment = open_experiment(workspace, config.name)
        releases.point(Pointer(release=number, pinned=True))
        follow(experiment, config, flow)
        faults = deliver_tables(config, flow)
        if flow == "train":
            faults += _bring_lists_along(experiment, config, number)
        write_report(config)
        if faults:
            raise UserError(
                " ".join([f"{flow} release {number} is in service and pinned, but not delivered.", *faults])
            )
        return releases.folder(number).manifest()


def resume(config: Config, flow: str) -> bool:
    """Lift the flow's pin, and say whether there was one."""
    workspace = Workspace.of(config)
    releases = workspace.releases(flow)
    if not releases.numbers():
        return False
    with sole_writer(workspace, flow):
        pointer = releases.pointer()
        if pointer is None or not pointer.pinned:
            return False
        releases.point(Pointer(release=pointer.release))
        write_report(config)
        return True


def _bring_lists_along(experiment: Experiment, config: Config, model: int) -> list[str]:
    """Serve the newest lists that were made with this release of `train`, unless `refresh` has a pin of its own."""
    lists = experiment.workspace.releases("refresh")
    with sole_writer(experiment.workspace, "refresh"):
        made = [number for number in lists.numbers() if lists.folder(number).manifest().upstream == model]
        pointer = lists.pointer()
        if made and not (pointer and pointer.pinned):
            lists.point(Pointer(release=made[-1]))
            follow(experiment, config, "refresh")
        return deliver_tables(config, "refresh")
