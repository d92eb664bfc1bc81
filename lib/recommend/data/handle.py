"""Passing large data from task to task."""

from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Handle(Generic[T]):
    """Prefect walks a task's parameters, and keeps them until a garbage collection. It does not look inside this
    class, and the end of a `with` block frees the value."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self.value
