"""An entry of `deliver`."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from nightmill.lib.config.secrets import VARIABLE, expand, holds_secret
from nightmill.lib.config.section import Section
from nightmill.lib.deliver.tables import OUTPUTS

Event = Literal["incident", "failure", "held"]
Format = Literal["auto", "slack", "teams"]
Kind = Literal["folder", "s3", "sql", "redis", "webhook"]

SCHEMES: dict[str, Kind] = {
    "s3": "s3",
    **dict.fromkeys(("redis", "rediss"), "redis"),
    **dict.fromkeys(("http", "https"), "webhook"),
    **dict.fromkeys(("postgresql", "postgres", "sqlite", "mysql", "mariadb"), "sql"),
}
SCHEME = re.compile(r"(\w+)(\+\w+)?://")
LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)")
CLEAR_LOGIN = re.compile(r"sqlite.*|[^@]*|[\w+]+://[^/?#@]*@[^@]*")
"""Otherwise a driver takes a piece of the password for the host, and names it in its error."""


def kind_of(address: str) -> Kind:
    scheme = SCHEME.match(address)
    if scheme is None and not re.search(r"://|:.*@|(password|pwd)\s*=", address, re.IGNORECASE):
        return "folder"
    if scheme and scheme[1] in ("mssql", "oracle"):
        raise ValueError(
            "tables cannot go to SQL Server or Oracle; deliver to a folder or S3, and load them from there"
        )
    if scheme is None or scheme[1] not in SCHEMES:
        raise ValueError(f"`to` is neither a folder nor a URL that starts with one of {', '.join(SCHEMES)} and ://")
    return SCHEMES[scheme[1]]


class Destination(Section):
    to: str = Field(min_length=1)
    """A folder, or the URL of an S3 prefix, a SQL database, Redis or a webhook. `${NAME}` is an environment
    variable, which a password or a webhook's URL must come from."""
    tables: tuple[str, ...] = ()
    """The output tables to send."""
    notify: tuple[Event, ...] = ()
    """For a webhook, what to be told of."""
    format: Format = "auto"
    """For a webhook, `slack` sends plain JSON and `teams` adds an Adaptive Card. `auto` tells a Teams workflow by its
    URL's host, so set it for one behind a proxy."""
    prefix: str | None = Field(None, pattern=r"^[\w:.{}-]*$", max_length=40)
    """Goes before each table's name at the destination. By default none, and `<name>:` in Redis."""

    def address(self) -> str:
        """`to` with its variables filled in. It may hold a secret."""
        address = expand(self.to).strip()
        self._check_kind(kind := kind_of(address))
        if kind in ("sql", "redis") and not CLEAR_LOGIN.fullmatch(address):
            raise ValueError("in a user name or password, write @ as %40, / as %2F, ? as %3F and # as %23")
        return address

    @model_validator(mode="before")
    @classmethod
    def _refuse_bare_address(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError("write an entry as {to: ADDRESS, tables: [...]} or {to: ADDRESS, notify: [...]}")
        return given

    @field_validator("tables", "notify", mode="before")
    @classmethod
    def _known_names(cls, given: Any, info: ValidationInfo) -> Any:
        names = [given] if isinstance(given, str) else given
        known: Collection[str] = OUTPUTS if info.field_name == "tables" else get_args(Event)
        for name in names if isinstance(names, list | tuple) else ():
            if str(name) not in known:
                near = get_close_matches(str(name).lower(), known, n=1)
                hint = f"did you mean '{near[0]}'?" if near else f"choose among {', '.join(known)}"
                raise ValueError(f"'{name}' is unknown; {hint}")
        return names

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if holds_secret(self.to):
            raise ValueError("it holds a password; put that in an environment variable, and write ${NAME}")
        if bool(self.tables) == bool(self.notify):
            raise ValueError("give either `tables`, or `notify` for a webhook")
        if not VARIABLE.search(self.to.partition("://")[0]):
            self._check_kind(kind_of(self.to))
        if self.notify and not VARIABLE.search(self.to) and not LOOPBACK.match(self.to):
            raise ValueError("a webhook's URL is a secret; put it in an environment variable, and write ${NAME}")
        return self

    def _check_kind(self, kind: Kind) -> None:
        if kind == "webhook" and self.tables:
            raise ValueError("a webhook takes `notify`, not `tables`")
        if kind != "webhook" and self.notify:
            raise ValueError("`notify` needs a webhook, whose URL starts with https:// or http://")
        if kind == "redis" and (keyless := [table for table in self.tables if not OUTPUTS[table].key]):
            keyed = ", ".join(table for table, output in OUTPUTS.items() if output.key)
            raise ValueError(f"'{keyless[0]}' has no key to look it up by; Redis takes {keyed}")
