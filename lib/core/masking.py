"""Messages outlive `forget` in alerts and on servers, so they show a row's value only by its form."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from nightmill.lib.core.errors import UserError

QUOTED = re.compile(r"""(?<![^\W_b])['"].*['"]""")
"""From a line's first quote to its last, since a value may hold quotes. A `b` may stand before it."""


def masked(value: str) -> str:
    """`ann7@shop.org` is `xxx9@xxxx.xxx`."""
    return re.sub(r"[^\W\d_]", "x", re.sub(r"\d", "9", value))


def mask_quoted(message: str) -> str:
    """For a message that quotes values, such as a library's."""
    return re.sub(QUOTED.pattern, lambda found: masked(found[0]), message, flags=re.DOTALL)


@contextmanager
def masking_errors() -> Iterator[None]:
    """An unforeseen error is recorded with its causes, and DuckDB's, Arrow's and Python's quote the value at fault."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            if not isinstance(cause, UserError):
                cause.args = tuple(mask_quoted(part) if isinstance(part, str) else part for part in cause.args)
            cause = cause.__cause__ or cause.__context__
        raise
