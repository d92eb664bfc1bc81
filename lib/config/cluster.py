"""The `dask` setting."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.secrets import VARIABLE

ADDRESS = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})")
EXAMPLE = "such as tcp://dask:8786"


def _is_address(text: str) -> bool:
    found = ADDRESS.fullmatch(text)
    return found is not None and 0 < int(found[1]) < 2**16


def _checked(text: str) -> str:
    if text and not _is_address(text) and not VARIABLE.fullmatch(text):
        raise ValueError(f"write a scheduler's address with its port, {EXAMPLE}, or ${{NAME}}")
    return text


Scheduler = Annotated[str, AfterValidator(_checked)]


def scheduler_address(setting: str | None) -> str | None:
    """None where the work stays on this machine: the setting, or the variable that it names, is empty."""
    variable = VARIABLE.fullmatch(setting or "")
    if variable is None:
        return setting or None
    address = os.environ.get(variable[1])
    if address is None or (address and not _is_address(address)):
        raise ConfigError(
            f"dask: set the environment variable {variable[1]} to a scheduler's address, {EXAMPLE}, "
            "or to nothing to work on this machine."
        )
    return address or None
