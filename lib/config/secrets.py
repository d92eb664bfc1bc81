"""Secrets come from the environment as `${NAME}`. The config keeps that form, so it is all that is ever recorded."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from nightmill.lib.errors import ConfigError, UserError

VARIABLE = re.compile(r"\$\{(\w+)\}")
SECRET_NAME = r"[\w-]*(?:password|pwd|secret|token|key|sig|signature|auth|authorization|cookie)"
IN_ADDRESS = re.compile(rf"://[^/@:]*:([^/]*)@|[?&;]{SECRET_NAME}=([^&;]*)", re.IGNORECASE)


def holds_secret(address: str) -> bool:
    """Whether a password or token is written out."""
    return any(value and not VARIABLE.search(value) for found in IN_ADDRESS.findall(address) for value in found)


def expand(text: str) -> str:
    if missing := [name for name in VARIABLE.findall(text) if not os.environ.get(name)]:
        raise UserError(f"the environment variable {missing[0]} is not set")
    return VARIABLE.sub(lambda found: os.environ[found[1]], text)


def expand_setting(name: str, text: str) -> str:
    """For a setting that no flow can do without, so that an unset variable is a fault of the config."""
    try:
        return expand(text).strip()
    except UserError as unset:
        raise ConfigError(f"{name}: {unset}.") from None


def scrubbed(message: str, templates: Iterable[str]) -> str:
    """A library's message without the variables that `templates` name, whole or as the password in an address."""
    for name in {name for template in templates for name in VARIABLE.findall(template)}:
        value = os.environ.get(name, "")
        for secret in filter(None, [value, *(part for found in IN_ADDRESS.findall(value) for part in found)]):
            message = message.replace(secret, f"${{{name}}}").replace(unquote(secret), f"${{{name}}}")
    return " ".join(message.split())[:400]
