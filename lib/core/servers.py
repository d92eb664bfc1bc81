"""The `servers` section."""

import os
import re
import socket
from ipaddress import IPv4Address
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.secrets import VARIABLE, expand_setting
from nightmill.lib.core.settings import Section

Server = Literal["prefect", "mlflow"]
Port = Annotated[int, Field(ge=1, le=65535)]

BASE_URL = re.compile(r"https?://(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#@]*)?")
URL_ADVICE = "an address such as https://host:4200, with no password or query in it; a password goes in `login`"


def _checked_url(url: str) -> str:
    if "@" in url or not (VARIABLE.search(url) or BASE_URL.fullmatch(url)):
        raise ValueError(f"should be ${{NAME}} or {URL_ADVICE}")
    return url


Url = Annotated[str, AfterValidator(_checked_url)]


class Servers(Section):
    host: IPv4Address = IPv4Address("127.0.0.1")
    """The address that `up` listens on. Any other than this one needs `login`."""
    login: str | None = None
    """The environment variable that holds `user:password` for both servers, existing ones too, written as `${NAME}`."""
    prefect_port: Port = 4200
    """Where `up` serves Prefect."""
    mlflow_port: Port = 5050
    """Where `up` serves MLflow."""
    prefect_url: Url | None = None
    """An existing Prefect server in place of the workspace's own, such as `http://prefect:4200`, or `${NAME}`."""
    mlflow_url: Url | None = None
    """An existing MLflow server in place of the workspace's own, such as `http://mlflow:5000`, or `${NAME}`."""
    prefect_ui_url: Url | None = None
    """Where a browser reaches Prefect, for links, if not where nightmill does."""
    mlflow_ui_url: Url | None = None
    """Where a browser reaches MLflow, for links, if not where nightmill does."""

    @property
    def own_host(self) -> str:
        """Where this machine reaches the servers that `up` starts."""
        return "127.0.0.1" if self.host.is_unspecified else str(self.host)

    @property
    def own_ports(self) -> dict[Server, int]:
        """The servers that `up` starts."""
        ports: dict[Server, int] = {"prefect": self.prefect_port, "mlflow": self.mlflow_port}
        return {server: port for server, port in ports.items() if self._given(server) is None}

    def url(self, server: Server) -> str:
        """The base URL of the existing server, or else of the one that `up` starts."""
        if (given := self._given(server)) is None:
            return f"http://{self.own_host}:{self.own_ports[server]}"
        return _base_url(f"servers.{server}_url", given)

    def link(self, server: Server) -> str:
        """The base URL for a browser, which may be on another machine."""
        if given := self.prefect_ui_url if server == "prefect" else self.mlflow_ui_url:
            return _base_url(f"servers.{server}_ui_url", given)
        if self.host.is_unspecified and server in self.own_ports:
            return f"http://{socket.gethostname()}:{self.own_ports[server]}"
        return self.url(server)

    def mlflow_run_link(self, run_id: str, experiment_id: str | None) -> str:
        experiment = f"/experiments/{experiment_id}" if experiment_id else ""
        return f"{self.link('mlflow')}/#{experiment}/runs/{run_id}?workflowType=machine_learning"

    def prefect_run_link(self, flow_run_id: str) -> str:
        """Prefect's current UI is under /v2. An existing server may be of any version, or Prefect Cloud."""
        return f"{self.link('prefect')}{'' if self.prefect_url else '/v2'}/runs/flow-run/{flow_run_id}"

    def credentials(self) -> str | None:
        """`user:password`, if there is a login."""
        if self.login is None:
            return None
        login = os.environ.get(self.login.strip("${}"), "")
        if not re.fullmatch(r"[^:]+:.{8,}", login):
            raise ConfigError(f"servers.login: {self.login} must hold user:password, with at least 8 characters.")
        return login

    def _given(self, server: Server) -> str | None:
        return self.prefect_url if server == "prefect" else self.mlflow_url

    @model_validator(mode="after")
    def _differ(self) -> Self:
        if len(set(self.own_ports.values())) < len(self.own_ports):
            raise ValueError(f"prefect_port and mlflow_port are both {self.mlflow_port}; give each its own")
        if self.login is None and str(self.host) != "127.0.0.1":
            raise ValueError(f"whoever reaches {self.host} could run code here; set `login` to ${{NAME}}")
        if self.login is not None and not VARIABLE.fullmatch(self.login):
            raise ValueError("write `login` as ${NAME}, and put user:password in that environment variable")
        return self


def _base_url(setting: str, given: str) -> str:
    url = expand_setting(setting, given)
    if not BASE_URL.fullmatch(url):
        raise ConfigError(f"{setting}: {given} must hold {URL_ADVICE}.")
    return url.rstrip("/").removesuffix("/api")


def prefect_api(url: str) -> str:
    """The API under a base URL. That of a Prefect Cloud workspace is its API already."""
    return url if "/api/accounts/" in url else f"{url}/api"
