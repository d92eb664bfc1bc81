"""What is in service: making everything follow a flow's pointer, and moving that pointer by hand."""

from typing import Any

from nightmill.flows.engine.delivery import deliver_tables
from nightmill.flows.engine.project import Project
from nightmill.flows.engine.report import write_report
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.releases import Manifest, Pointer
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.lib.tracking.registry import follow_alias


def follow(project: Project, spec: FlowSpec[Any], experiment: Experiment) -> None:
    """Bring `out/` and the MLflow alias in line with the flow's pointer."""
    follow_outputs(project.workspace, spec.name, spec.outputs)
    if spec.model and (release := project.workspace.releases(spec.name).in_service()):
        follow_alias(experiment, project.config.name, spec.model, release)


def mend_mlflow(project: Project, spec: FlowSpec[Any]) -> None:
    experiment = open_experiment(project.workspace, project.config.name)
    experiment.close_dead_runs()
    follow(project, spec, experiment)


def rollback(project: Project, flow: str, to: int | None) -> Manifest:
    """Put release `to`, or else the one before, back in service and pin it there."""
    spec, releases = project.spec(flow), project.workspace.releases(flow)
    if spec.writes_lake:
        raise ConfigError(f"{flow} cannot be rolled back. `nightmill retract FILE` takes a file out of the lake.")
    if not releases.numbers():
        raise ConfigError(f"{flow} has no release yet, so there is nothing to roll back to.")
    with project.workspace.sole_writer(flow):
        current = releases.in_service()
        number = current.manifest().replaces if to is None and current else to
        if number is None or number not in releases.numbers():
            wanted = "no earlier release" if number is None else f"no release {number}"
            raise ConfigError(f"{flow} has {wanted}. Its releases are: {', '.join(map(str, releases.numbers()))}.")
        experiment = open_experiment(project.workspace, project.config.name)
        faults = _serve(project, spec, experiment, Pointer(release=number, pinned=True))
        write_report(project)
    if faults:
        raise UserError(" ".join([f"{flow} release {number} is in service and pinned, but not delivered.", *faults]))
    return releases.folder(number).manifest()


def resume(project: Project, flow: str) -> bool:
    """Lift the flow's pin, and say whether there was one."""
    releases = project.workspace.releases(project.spec(flow).name)
    if not releases.numbers():
        return False
    with project.workspace.sole_writer(flow):
        pointer = releases.pointer()
        if pointer is None or not pointer.pinned:
            return False
        releases.point(Pointer(release=pointer.release))
        write_report(project)
        return True


def _serve(project: Project, spec: FlowSpec[Any], experiment: Experiment, pointer: Pointer) -> list[str]:
    """A flow that builds on this one goes to its newest release that was made from it, unless it is pinned."""
    project.workspace.releases(spec.name).point(pointer)
    follow(project, spec, experiment)
    faults = deliver_tables(project, spec.name)
    for later in project.downstream(spec.name):
        releases = project.workspace.releases(later.name)
        with project.workspace.sole_writer(later.name):
            made = [manifest.number for manifest in releases.manifests() if manifest.upstream == pointer.release]
            if made and not ((own := releases.pointer()) and own.pinned):
                faults += _serve(project, later, experiment, Pointer(release=made[-1]))
    return faults
