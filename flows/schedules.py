"""Every flow as a Prefect deployment, with its cron schedule."""

from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from nightmill.flows.nightly import BY_NAME, nightly
from nightmill.lib.config.model import Config


def deployments(config: Config) -> list[RunnerDeployment]:
    """One deployment per flow, named `<flow>/<config's name>`. Each run reads the config file afresh."""
    flows: list[Flow[..., Any]] = [nightly, *BY_NAME.values()]
    lines = {str(name): line for name, line in config.schedules.items()}
    return [
        RunnerDeployment.from_flow(
            flow,
            name=config.name,
            schedules=[Cron(lines[flow.name], timezone=config.timezone)] if flow.name in lines else [],
            parameters={"config": str(config.file)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow in flows
    ]
