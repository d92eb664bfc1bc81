"""Compiling a loop with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def compiled(nogil: bool = True, **options: Any) -> Callable[[F], F]:
    """`njit` with its cache on disk. Where no folder is writable, each process compiles anew."""

    def decorate(function: F) -> F:
        try:
            return cast(F, njit(cache=True, nogil=nogil, **options)(function))
        except RuntimeError:
            return cast(F, njit(nogil=nogil, **options)(function))

    return decorate
