"""An entry of `deliver`."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nightmill.lib.core.plugins import ExtensibleSection, specs_in
from nightmill.lib.core.secrets import VARIABLE, expand, holds_secret
from nightmill.lib.core.settings import suggestion
from nightmill.lib.deliver import destinations
from nightmill.lib.deliver.payload import DestinationSpec
from nightmill.lib.store.outputs import Output

Event = Literal["incident", "failure", "held"]
Format = Literal["auto", "slack", "teams"]

WEBHOOKS = ("http", "https")
SCHEME = re.compile(r"(\w+)(\+\w+)?://")
LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)")
CLEAR_LOGIN = re.compile(r"(sqlite|s3:|https?:).*|[^@]*|[\w+]+://[^/?#@]*@[^@]*")
"""Otherwise a driver takes a piece of the password for the host, and names it in its error."""


class Destination(ExtensibleSection):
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
        self.spec(address)
        if SCHEME.match(address) and not CLEAR_LOGIN.fullmatch(address):
            raise ValueError("in a user name or password, write @ as %40, / as %2F, ? as %3F and # as %23")
        return address

    def spec(self, address: str) -> DestinationSpec | None:
        """The kind of destination that takes tables at this address. None for a webhook."""
        found, specs = (
            SCHEME.match(address),
            [*specs_in([destinations], DestinationSpec), *self.plugin_specs(DestinationSpec)],
        )
        looks_like_url = re.search(r"://|:.*@|(password|pwd)\s*=", address, re.IGNORECASE)
        scheme = found[1] if found else None if looks_like_url else ""
        known = {scheme: spec for spec in specs for scheme in spec.schemes}
        if scheme in WEBHOOKS:
            if self.tables:
                raise ValueError("a webhook takes `notify`, not `tables`")
            return None
        if scheme in {"mssql", "oracle"} - known.keys():
            raise ValueError("tables cannot go to SQL Server or Oracle; deliver to a folder or S3, and load them there")
        if scheme not in known:
            schemes = ", ".join(filter(None, [*known, *WEBHOOKS]))
            raise ValueError(f"`to` is neither a folder nor a URL that starts with one of {schemes} and ://")
        if self.notify:
            raise ValueError("`notify` needs a webhook, whose URL starts with https:// or http://")
        return known[scheme]

    def check_tables(self, outputs: Mapping[str, Output], address: str | None = None) -> None:
        """`outputs` are those of all flows. Without `address`, the kind is known only if `to` starts with it."""
        for table in self.tables:
            if table not in outputs:
                raise ValueError(f"'{table}' is unknown; {suggestion(table, outputs)}")
        spec = self.spec(address or self.to) if address or self._shows_scheme else None
        if spec and spec.keyed and (keyless := [table for table in self.tables if not outputs[table].key]):
            keyed = ", ".join(table for table, output in outputs.items() if output.key)
            raise ValueError(f"'{keyless[0]}' has no key to look it up by; this destination takes {keyed}")

    @property
    def _shows_scheme(self) -> bool:
        return not VARIABLE.search(self.to.partition("://")[0])

    @model_validator(mode="before")
    @classmethod
    def _refuse_bare_address(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError("write an entry as {to: ADDRESS, tables: [...]} or {to: ADDRESS, notify: [...]}")
        return given

    @field_validator("tables", "notify", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if holds_secret(self.to):
            raise ValueError("it holds a password; put that in an environment variable, and write ${NAME}")
        if bool(self.tables) == bool(self.notify):
            raise ValueError("give either `tables`, or `notify` for a webhook")
        if self._shows_scheme:
            self.spec(self.to)
        if self.notify and not VARIABLE.search(self.to) and not LOOPBACK.match(self.to):
            raise ValueError("a webhook's URL is a secret; put it in an environment variable, and write ${NAME}")
        return self
