"""Secrets come from the environment as `${NAME}`. Of a URL, no login, query or fragment is ever recorded."""

import hashlib
import os
import re
from collections.abc import Iterable
from urllib.parse import unquote, unquote_plus

from nightmill.lib.core.errors import ConfigError, UserError

VARIABLE = re.compile(r"\$\{(\w+)\}")
IN_ADDRESS = re.compile(r"://[^/@:]*:([^/]*)@|(?:\b|%3B)(?:password|passwd|pwd)(?:=|%3D)([^&;]*)", re.IGNORECASE)
"""A password, where the syntax of a URL or of a connection string says that it is one."""
QUERY = re.compile(r"[?#;](.*)", re.DOTALL)
LOGIN = re.compile(r"(?<=://)(.*)@", re.DOTALL)
HIDDEN = "***"


def holds_secret(address: str) -> bool:
    """Whether a password is written out. Unlike a token, it could be guessed from the digest in `public_name`."""
    return any(value and not VARIABLE.search(value) for found in IN_ADDRESS.findall(address) for value in found)


def is_url(text: str) -> bool:
    return "://" in text or bool(VARIABLE.match(text))


def bare_url(text: str) -> str:
    """Without login, query and fragment. What is no URL, such as a glob, stays as it is."""
    return LOGIN.sub("", QUERY.sub("", text)) if is_url(text) else text


def public_name(text: str) -> str:
    """`bare_url`, with a digest that tells URLs apart which differ only in what that leaves out."""
    bare = bare_url(text)
    return text if bare == text else f"{bare}#{hashlib.sha256(text.encode()).hexdigest()[:8]}"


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
    """A library's message without the variables that `templates` name, and without any part of a login or query."""
    shown: dict[str, str] = {}
    for template in templates:
        address = VARIABLE.sub(lambda found: os.environ.get(found[1], ""), template)
        shown |= dict.fromkeys(_private_parts(address), HIDDEN)
        shown |= {os.environ.get(name, ""): f"${{{name}}}" for name in VARIABLE.findall(template)}
    for secret in sorted(filter(None, shown), key=len, reverse=True):
        # A short value, such as the 1 of `?ssl=1`, is also a part of other words and numbers.
        pattern = re.escape(secret) if len(secret) > 5 else rf"(?<![\w.]){re.escape(secret)}(?!\w)"
        message = re.sub(pattern, shown[secret], message)
    return " ".join(message.split())[:400]


def _private_parts(address: str) -> set[str]:
    """As written and decoded. A query's value may have settings of its own, as that of `odbc_connect` has."""
    login, query = ("".join(part.findall(text)) for part, text in ((LOGIN, QUERY.sub("", address)), (QUERY, address)))
    written = {login, *login.split(":", 1), query, *(part for found in IN_ADDRESS.findall(address) for part in found)}
    for text in (query, unquote_plus(query)):
        written |= {pair.split("=", 1)[-1].strip("{}") for pair in re.split("[&;#]", text)}
    return {spelling for part in written for spelling in (part, unquote(part), unquote_plus(part))}
