"""What each destination has of a flow's tables. Whoever writes holds the flow's lock."""

import json
from collections.abc import Collection
from pathlib import Path

from nightmill.lib.store.atomic import write_text


class Receipts:
    """A digest for each delivery that is known to be whole at its destination."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._digests: set[str] = set(json.loads(file.read_bytes())) if file.exists() else set()

    def __contains__(self, digest: str) -> bool:
        return digest in self._digests

    def keep_only(self, digests: Collection[str]) -> None:
        """Call it before sending: a send that is cut short leaves the destination with neither release for sure."""
        self._save(self._digests.intersection(digests))

    def add(self, digest: str) -> None:
        self._save(self._digests | {digest})

    def _save(self, digests: set[str]) -> None:
        if digests != self._digests:
            write_text(self._file, json.dumps(sorted(digests)))
            self._digests = digests
