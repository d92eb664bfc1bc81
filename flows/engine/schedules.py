"""Every flow as a Prefect deployment, with its cron schedule."""

from contextlib import suppress
from typing import Any

from prefect import Flow, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from nightmill.flows.engine.night import nightly
from nightmill.flows.engine.prefect_flow import prefect_flow
from nightmill.flows.engine.project import Project
from nightmill.lib.config.cron import explicit_cron
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.tracking.ownership import workspace_id


def own_tag(project: Project) -> str:
    """On the deployments, and so on their runs. It tells them from others' on a shared server."""
    return f"nightmill:{project.config.name}:{workspace_id(project.workspace)}"


def refuse_taken_name(project: Project) -> None:
    """Two runners of one deployment would take each other's runs."""
    config = project.config
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{nightly.name}/{config.name}")
        if found.status == "READY" and not found.paused and own_tag(project) not in found.tags:
            raise ConfigError(
                f"Another workspace serves {nightly.name}/{config.name} on the Prefect server of servers.prefect_url. "
                f"Set another `name` in {config.file}, or stop that one and wait two minutes."
            )


def deployments(project: Project) -> list[RunnerDeployment]:
    """One deployment per flow, named `<flow>/<config's name>`. Each run reads the config file afresh."""
    config = project.config
    flows: dict[Flow[..., Any], str | None] = {nightly: nightly.description}
    flows |= {prefect_flow(name): spec.body.__doc__ for name, spec in project.specs.items()}
    lines = {name: explicit_cron(line) for name, line in config.schedules.items()}
    return [
        RunnerDeployment.from_flow(
            flow,
            name=config.name,
            description=description,
            schedules=[Cron(cron.line, config.timezone, cron.day_or)] if (cron := lines.get(flow.name)) else [],
            tags=[own_tag(project)],
            parameters={"config": str(config.file)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow, description in flows.items()
    ]
