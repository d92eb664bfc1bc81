"""Running flows on the existing Prefect server that their config names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow, get_client
from prefect.context import FlowRunContext, TaskRunContext
from prefect.settings import get_current_settings, temporary_settings

from nightmill.lib.config.load import load_config, recorded_override
from nightmill.lib.config.servers import Servers, prefect_api
from nightmill.lib.tracking.answers import PATIENCE_SECONDS, server_fault

P = ParamSpec("P")
R = TypeVar("R")


class ProjectFlow(Flow[P, R]):
    """Prefect creates a run before the function reads its config, so the call itself must choose the server."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if FlowRunContext.get() or TaskRunContext.get():  # A subflow belongs on its parent's server.
            return super().__call__(*args, **kwargs)
        own = {name: value for name, value in kwargs.items() if name not in ("return_state", "wait_for")}
        given = signature(self.fn).bind(*args, **own).arguments
        with on_existing_prefect(load_config(given.get("config"), given.get("overrides") or ()).servers):
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any] | Any) -> dict[str, Any]:
        """What Prefect records. The run itself gets the parameters as they were given."""
        shown = super().serialize_parameters(parameters)
        if overrides := shown.get("overrides"):
            shown["overrides"] = list(map(recorded_override, overrides))
        return shown


def project_flow(body: Callable[P, R]) -> Flow[P, R]:
    """Prefect's `@flow` for a function that takes `config` and `overrides`."""
    return ProjectFlow(body, name=body.__name__)


@contextmanager
def on_existing_prefect(servers: Servers) -> Iterator[None]:
    if servers.prefect_url is None:
        yield
        return
    api = get_current_settings().api
    login = api.auth_string if api.key or api.auth_string else servers.credentials()
    with temporary_settings({"api.url": prefect_api(servers.url("prefect")), "api.auth_string": login}):
        reach_prefect(servers)
        yield


def reach_prefect(servers: Servers) -> None:
    """Its health check asks for no login, so this reads something."""
    once = temporary_settings({"client.max_retries": 0, "client.server_version_check_enabled": False})
    try:
        with once, get_client({"timeout": PATIENCE_SECONDS}, sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        raise server_fault(servers, "prefect", error.response.status_code) from None
    except httpx.HTTPError:
        raise server_fault(servers, "prefect", None) from None
    except ValueError:
        raise server_fault(servers, "prefect", httpx.codes.OK.value) from None
