"""How the maths hands out pieces of work, without knowing where they run."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

P = TypeVar("P")
R = TypeVar("R")


class Map(Protocol):
    """Like the built-in `map`, which is one. `work` and each piece may be pickled, and a piece may run twice."""

    def __call__(self, work: Callable[[P], R], pieces: Iterable[P], /) -> Iterator[R]: ...
