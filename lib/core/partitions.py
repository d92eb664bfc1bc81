"""How the maths hands out partitions of its work, without knowing where they run."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

P = TypeVar("P")
R = TypeVar("R")


class Map(Protocol):
    """Like the built-in `map`, which is one. `work` and each partition may be pickled, and may run twice."""

    def __call__(self, work: Callable[[P], R], partitions: Iterable[P], /) -> Iterator[R]: ...
