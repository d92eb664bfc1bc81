"""What `train` built for its sample of lists, which a `refresh` after it in the same process would build again."""

from typing import Any

from nightmill.lib.recommend.ranking.retrieval import Sources

_left: list[tuple[Any, Sources]] = []


def leave(made_from: Any, sources: Sources) -> None:
    _left[:] = [(made_from, sources)]


def take(made_from: Any) -> Sources | None:
    """Whatever was left is let go."""
    key, sources = _left.pop() if _left else (None, None)
    return sources if key == made_from else None
