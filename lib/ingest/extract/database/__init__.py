"""Fetching what is new in a SQL source.

The cursor's range is cut into intervals, and each is an export of its own, named for where it starts. Rows that appear
in a gap, such as the one after the highest value, become new intervals. An interval that has gained rows is fetched
again, as a new version of its export. A late row may hide behind one that left, so all intervals are also checked in
turn. A name depends only on the last bookmark and on fixed blocks, so a fetch that is repeated after a kill gives
versions of the same exports.
"""

import gc
import hashlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from zlib import crc32

from pydantic import TypeAdapter

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.extract.database import cursors
from nightmill.lib.ingest.extract.database.csv_files import CsvFiles
from nightmill.lib.ingest.extract.database.cursors import Bookmark, Bound, Interval, block_start
from nightmill.lib.ingest.extract.database.query import Query, Rows, with_query
from nightmill.lib.ingest.settings import Fetched, Source

SETTLED_SECONDS = 3600
"""For this long an interval is fetched whatever its count, since a late row may make up for one that moved out."""
UNSETTLED_ROWS = 250_000
"""Of a big fetch, that goes only for the intervals that hold this many of the newest rows."""
CHECK_SECONDS = 14 * 86_400
"""A settled interval is fetched once in this time, and counts only if its checksum has changed."""
JUDGED_VALUES = 100
BOOKMARK = TypeAdapter(Bookmark)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows form no cycles, and looking for some in every batch doubles the time of a fetch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def fetch(source: Source, bookmark: str | None, folder: Path) -> Fetched:
    last = BOOKMARK.validate_json(bookmark or "{}")
    with _collector_paused():
        files, reached, mode = with_query(source, partial(_fetch_rows, source, last, folder))
    exports = [Export.fetched(f"{source.label} {part}" if part else source.label, file) for part, file in files.items()]
    written = {"delimiter": ",", "encoding": "utf-8", "decimal": source.decimal or ".", "mode": mode}
    return Fetched(source.model_copy(update=written), exports, BOOKMARK.dump_json(reached).decode())


def _fetch_rows(source: Source, last: Bookmark, folder: Path, query: Query) -> tuple[dict[str, Path], Bookmark, str]:
    """The files by their interval's name, the next bookmark, and the `mode` that the files are to be merged in."""
    if source.cursor is None:
        names, batches = query.everything()
        files = CsvFiles(folder, names, source)
        for rows in chain([[]], batches):
            files.write("", rows)
        return files.paths, Bookmark(), cursors.fetch_mode(source, cursor_is_id=False)
    if last.is_id is None and (highest := query.highest(JUDGED_VALUES)):
        last = replace(last, is_id=cursors.is_id(source, highest))
    mode = cursors.fetch_mode(source, cursors.is_id(source, []) if last.is_id is None else last.is_id)
    run = _Fetch(query, CsvFiles(folder, query.names, source), time.time(), bool(last.is_id))
    bookmark = run.new_nulls(last) if mode == "append" else run.all_nulls(last)
    return run.files.paths, replace(bookmark, intervals=run.intervals(last.intervals)), mode


@dataclass
class _Fetch:
    query: Query
    files: CsvFiles
    now: float
    by_id: bool
    filled: Counter[str] = field(default_factory=Counter)
    """Digests of fetched rows whose cursor is null no more, and that have not turned up in an interval yet."""

    def all_nulls(self, last: Bookmark) -> Bookmark:
        for rows in self.query.nulls():
            self.files.write("without a cursor", rows)
        return replace(last, nulls=[])

    def new_nulls(self, last: Bookmark) -> Bookmark:
        """In `append` mode exports are not compared, so the fetch itself must write each of these rows once."""
        name = "without a cursor" + (f", after {last.nulls_fetched} rows" if last.nulls_fetched else "")
        known, digests, fetched = Counter(last.nulls), list[str](), last.nulls_fetched
        for rows in self.query.nulls():
            digests += map(self._digest, rows)
            if new := self._without(rows, known, []):
                self.files.write(name, new)
                fetched += len(new)
        self.filled = +known
        return replace(last, nulls=sorted(digests), nulls_fetched=fetched)

    def intervals(self, known: list[Interval]) -> list[Interval]:
        if not known:
            return self._divide(Interval(), None)
        bounds = [*(interval.start for interval in known), None]
        counted = list(zip(known, bounds[1:], self.query.counts(bounds), strict=True))
        # Gaps go first: their rows are surely new, so a row whose cursor was filled is not mistaken for an old twin.
        divided = {gap: self._divide(gap, end) for gap, end, count in counted if gap.rows is None and count}
        return [part for one, end, count in counted for part in divided.get(one) or [self._refresh(one, end, count)]]

    def _refresh(self, interval: Interval, end: Bound | None, count: int) -> Interval:
        """Fetch it again if it has grown, has not settled, or is due for its check."""
        if interval.rows is None:
            return interval
        settled = count <= interval.rows and interval.grown_at is None
        if settled and not (count and self._is_due(interval)):
            return replace(interval, rows=count)
        fetched = [Counter(interval.moved_in), *([self.filled] if count > interval.rows else [])]
        fresh = replace(interval, rows=0, moved_in=(), checksum=0)
        for rows in self.query.between(interval.start, end):
            fresh = self._write(fresh, rows, fetched)
        if count > interval.rows:
            return replace(fresh, grown_at=self.now)
        if settled and fresh.checksum == interval.checksum:
            self.files.discard(interval.name)
        ahead = count and not self.by_id and end and cursors.is_ahead(end.value, self.now)
        recent = self.now - (interval.grown_at or 0) < SETTLED_SECONDS
        return fresh if ahead or recent else replace(fresh, grown_at=None)

    def _is_due(self, interval: Interval) -> bool:
        """The name decides the moment, which spreads the intervals of one big fetch over the nights."""
        offset = crc32(interval.name.encode())
        return (self.now + offset) // CHECK_SECONDS != (interval.fetched_at + offset) // CHECK_SECONDS

    def _divide(self, gap: Interval, end: Bound | None) -> list[Interval]:
        """An interval for each block that has rows, ending at its last row, with gaps for the rest."""
        parts, last = [gap], None
        block = block_start(gap.start.value) if gap.start else None
        for start, rows in self._by_block(self.query.between(gap.start, end)):
            if start is not None and start != block:
                parts += [Interval(last)] if last else []
                parts.append(Interval(Bound.of(start, inclusive=True)))
                block = start
            parts[-1] = self._write(parts[-1], rows, [self.filled])
            last = Bound.of(rows[-1][self.query.place], inclusive=False)
        newer = 0
        for place in reversed(range(len(parts))):
            if (count := parts[place].rows) and newer < UNSETTLED_ROWS:
                parts[place] = replace(parts[place], grown_at=self.now)
                newer += count
        return [*parts, Interval(last)] if last else parts

    def _by_block(self, batches: Iterator[Rows]) -> Iterator[tuple[Any, Rows]]:
        place = self.query.place
        for rows in batches:
            start = block_start(rows[0][place])
            if start is not None and start == block_start(rows[-1][place]):
                yield start, rows
            else:
                yield from ((key, list(part)) for key, part in groupby(rows, lambda row: block_start(row[place])))

    def _write(self, interval: Interval, rows: Rows, fetched: list[Counter[str]]) -> Interval:
        new, left_out = rows, list(interval.moved_in)
        for digests in fetched:
            new = self._without(new, digests, left_out)
        lines = self.files.write(interval.name, new) if new else b""
        # An id shows by itself whether a row is new. Whether values are quoted depends on the rest of their batch.
        marks = (
            (str(row[self.query.place]).encode() for row in rows)
            if self.by_id
            else lines.replace(b'"', b"").split(b"\n")
        )
        count, checksum = (interval.rows or 0) + len(rows), interval.checksum + sum(map(crc32, marks))
        return replace(interval, rows=count, moved_in=tuple(left_out), checksum=checksum, fetched_at=self.now)

    def _without(self, rows: Rows, fetched: Counter[str], left_out: list[str]) -> Rows:
        """Each row that is left out moves its digest from `fetched` to `left_out`."""
        if not fetched.total():
            return rows
        new = []
        for row in rows:
            if fetched[digest := self._digest(row)]:
                fetched[digest] -= 1
                left_out.append(digest)
            else:
                new.append(row)
        return new

    def _digest(self, row: Sequence[Any]) -> str:
        """Of all values but the cursor's."""
        values = (str(value) for place, value in enumerate(row) if place != self.query.place)
        return hashlib.blake2b("\0".join(values).encode(), digest_size=8).hexdigest()
