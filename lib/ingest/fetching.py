"""A source's exports as local files, wherever they come from."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.ingest.extract.database.cursors import Bookmark
from nightmill.lib.ingest.extract.database.fetch import fetch_rows
from nightmill.lib.ingest.extract.files import Export
from nightmill.lib.ingest.extract.url import download
from nightmill.lib.ingest.formats.packing import with_members
from nightmill.lib.ingest.settings import Source

_in_use: set[Path] = set()
"""The folders of this process's open fetches."""


@dataclass(frozen=True)
class Fetched:
    source: Source
    """With the settings that its files are to be read by."""
    exports: list[Export]
    bookmark: Bookmark | None = None
    """Where the next fetch goes on, once these are taken."""
    failure: str | None = None
    transient: bool = False


@contextmanager
def fetched(source: Source, last: Bookmark, workspace: Path) -> Iterator[Fetched]:
    """The caller holds the lake's lock. Fetched files last as long as the context, and several may be open at once."""
    with _spool(workspace) as spool:
        try:
            found = (_fetch_query if source.query else _fetch_url)(source, last, spool)
        except UserError as error:
            found = Fetched(source, [], failure=f"{source.label}: {error}", transient=isinstance(error, TransientError))
        yield found


@contextmanager
def _spool(workspace: Path) -> Iterator[Path]:
    """A folder for one fetch. What a killed run left goes before the first fetch opens."""
    root = workspace.resolve() / ".ingest-spool"

    def clear() -> None:
        if not any(folder.parent == root for folder in _in_use):
            shutil.rmtree(root, ignore_errors=True)

    clear()
    root.mkdir(parents=True, exist_ok=True)
    own = Path(tempfile.mkdtemp(dir=root))
    _in_use.add(own)
    try:
        yield own
    finally:
        _in_use.remove(own)
        shutil.rmtree(own)
        clear()


def _fetch_url(source: Source, last: Bookmark, spool: Path) -> Fetched:
    file = spool / "export"
    bookmark = download(source, last, file)
    return Fetched(source, with_members([_export(source.label, file)], source) if bookmark else [], bookmark)


def _fetch_query(source: Source, last: Bookmark, spool: Path) -> Fetched:
    rows = fetch_rows(source, last, spool)
    exports = [_export(f"{source.label} {part}" if part else source.label, file) for part, file in rows.files.items()]
    written = {"delimiter": ",", "encoding": "utf-8", "decimal": source.decimal or ".", "mode": rows.mode}
    return Fetched(source.model_copy(update=written), exports, rows.bookmark)


def _export(name: str, file: Path) -> Export:
    return Export(name, file, file.stat().st_size, time.time_ns(), finished=True)
