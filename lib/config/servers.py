"""The `servers` section."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nightmill.lib.config.section import Section

Port = Annotated[int, Field(ge=1, le=65535)]


class Servers(Section):
    host: IPv4Address = IPv4Address("127.0.0.1")
    """The address that `up` listens on. Any other than this one needs `login`."""
    login: str | None = None
    """The environment variable that holds `user:password` for both servers, written as `${NAME}`."""
    prefect_port: Port = 4200
    """Where `up` serves Prefect."""
    mlflow_port: Port = 5050
    """Where `up` serves MLflow."""
    prefect_url: str | None = None
    """An existing Prefect server to use."""
    mlflow_url: str | None = None
    """An existing MLflow server to use."""

    @property
    def own_host(self) -> str:
        """Where this machine reaches the servers."""
        return "127.0.0.1" if self.host.is_unspecified else str(self.host)

    def url(self, server: Literal["prefect", "mlflow"]) -> str:
        return f"http://{self.own_host}:{self.prefect_port if server == 'prefect' else self.mlflow_port}"

    @model_validator(mode="after")
    def _differ(self) -> Self:
        if self.prefect_port == self.mlflow_port:
            raise ValueError(f"prefect_port and mlflow_port are both {self.mlflow_port}; give each its own")
        if self.login is None and str(self.host) != "127.0.0.1":
            raise ValueError(f"whoever reaches {self.host} could run code here; set `login` to ${{NAME}}")
        if self.login is not None and not re.fullmatch(r"\$\{\w+\}", self.login):
            raise ValueError("write `login` as ${NAME}, and put user:password in that environment variable")
        return self
