"""A source's exports as local files, wherever they come from."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightmill.lib.errors import PassingError, UserError
from nightmill.lib.ingest.arrivals import local_exports
from nightmill.lib.ingest.database import fetch_rows
from nightmill.lib.ingest.download import download
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.ledger import Bookmark
from nightmill.lib.ingest.packing import with_members
from nightmill.lib.ingest.settings import Source

FINISHED_NS = 3600 * 10**9
"""A fetched file is dated back, so that no reader waits for a writer to finish it."""


@dataclass(frozen=True)
class Fetched:
    source: Source
    """With the settings that its files are to be read by."""
    exports: list[Export]
    bookmark: Bookmark | None = None
    """Where the next fetch goes on, once these are taken."""
    failure: str | None = None
    passing: bool = False


@contextmanager
def fetched(source: Source, last: Bookmark, folder: Path, workspace: Path) -> Iterator[Fetched]:
    if source.is_local:
        yield Fetched(source, local_exports(source, folder, workspace))
        return
    spool = workspace / ".ingest-spool"
    spool.mkdir(parents=True, exist_ok=True)
    try:
        yield _fetch(source, last, spool / "export")
    finally:
        shutil.rmtree(spool)


def _fetch(source: Source, last: Bookmark, file: Path) -> Fetched:
    try:
        bookmark = (fetch_rows if source.query else download)(source, last, file)
    except UserError as error:
        return Fetched(source, [], failure=f"{source.label}: {error}", passing=isinstance(error, PassingError))
    if bookmark is None:
        return Fetched(source, [])
    name = source.label
    if source.query:
        written = {"delimiter": ",", "encoding": "utf-8", "decimal": source.decimal or "."}
        source = source.model_copy(update=written | {"mode": source.fetch_mode(bookmark.kind)})
    if source.cursor:
        # A fetch that is repeated after a crash gets the same name, and so counts as a version of the same file.
        name += f" after {last.value} ({len(last.seen)} seen)" if last.seen else " from the start"
    export = Export(name, file, file.stat().st_size, time.time_ns() - FINISHED_NS)
    return Fetched(source, with_members([export], source), bookmark)
