"""What a flow built that the flow downstream of it would build again, if that comes next in the same process."""

from typing import Any

_left: dict[str, tuple[Any, Any]] = {}


def leave(flow: str, made_from: Any, built: Any) -> None:
    _left[flow] = made_from, built


def take(flow: str, made_from: Any) -> Any:
    """None unless `flow` left something that was made from the same."""
    key, built = _left.pop(flow, (None, None))
    return built if key == made_from else None


def drop_all_but(flow: str | None) -> None:
    for other in _left.keys() - {flow}:
        del _left[other]
