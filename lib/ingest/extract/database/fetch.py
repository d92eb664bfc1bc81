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

from nightmill.lib.ingest.extract.database.csv_files import CsvFiles
from nightmill.lib.ingest.extract.database.cursors import (
    Bookmark,
    Bound,
    Interval,
    block_start,
    fetch_mode,
    is_ahead,
    is_id,
)
from nightmill.lib.ingest.extract.database.query import Query, Rows, with_query
from nightmill.lib.ingest.settings import Source

SETTLED_SECONDS = 3600
"""For this long an interval is fetched whatever its count, since a late row may make up for one that moved out."""
UNSETTLED_ROWS = 250_000
"""Of a big fetch, that goes only for the intervals that hold this many of the newest rows."""
CHECK_SECONDS = 14 * 86_400
"""A settled interval is fetched once in this time, and counts only if its checksum has changed."""
JUDGED_VALUES = 100


@dataclass(frozen=True)
class FetchedRows:
    files: dict[str, Path]
    """By what follows the source's label in the export's name."""
    bookmark: Bookmark
    mode: str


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


def fetch_rows(source: Source, last: Bookmark, folder: Path) -> FetchedRows:
    with _collector_paused():
        return with_query(source, partial(_fetch_rows, source, last, folder))


def _fetch_rows(source: Source, last: Bookmark, folder: Path, query: Query) -> FetchedRows:
    if source.cursor is None:
        names, batches = query.everything()
        files = CsvFiles(folder, names, source)
        for rows in chain([[]], batches):
            files.write("", rows)
        return FetchedRows(files.paths, Bookmark(), fetch_mode(source, cursor_is_id=False))
    if last.is_id is None and (highest := query.highest(JUDGED_VALUES)):
        last = replace(last, is_id=is_id(source, highest))
    mode = fetch_mode(source, is_id(source, []) if last.is_id is None else last.is_id)
    fetch = _Fetch(query, CsvFiles(folder, query.names, source), time.time(), bool(last.is_id))
    bookmark = fetch.new_nulls(last) if mode == "append" else fetch.all_nulls(last)
    bookmark = replace(bookmark, intervals=fetch.intervals(last.intervals))
    return FetchedRows(fetch.files.paths, bookmark, mode)


@dataclass
class _Fetch:
    query: Query
    files: CsvFiles
    now: float
    by_id: bool
    filled: Counter[str] = field(default_factory=Counter)
    """Digests of delivered rows whose cursor is null no more, and that have not turned up in an interval yet."""

    def all_nulls(self, last: Bookmark) -> Bookmark:
        for rows in self.query.nulls():
            self.files.write("without a cursor", rows)
        return replace(last, nulls=[])

    def new_nulls(self, last: Bookmark) -> Bookmark:
        """In `append` mode exports are not compared, so it falls to the fetch to deliver each of these rows once."""
        name = "without a cursor" + (f", after {last.nulls_delivered} rows" if last.nulls_delivered else "")
        known, digests, delivered = Counter(last.nulls), list[str](), last.nulls_delivered
        for rows in self.query.nulls():
            digests += map(self._digest, rows)
            if new := self._without(rows, known, []):
                self.files.write(name, new)
                delivered += len(new)
        self.filled = +known
        return replace(last, nulls=sorted(digests), nulls_delivered=delivered)

    def intervals(self, known: list[Interval]) -> list[Interval]:
        if not known:
            return self._divide(Interval(), None)
        bounds = [*(interval.start for interval in known), None]
        counted = list(zip(known, bounds[1:], self.query.counts(bounds), strict=True))
        # Gaps go first: their rows are surely new, so a row whose cursor was filled is not mistaken for an old twin.
        divided = {gap: self._divide(gap, end) for gap, end, count in counted if gap.rows is None and count}
        return [part for one, end, count in counted for part in divided.get(one) or [self._refresh(one, end, count)]]

    def _refresh(self, interval: Interval, end: Bound | None, count: int) -> Interval:
        """Fetch it again if it has grown, has not settled, or has its turn."""
        if interval.rows is None:
            return interval
        settled = count <= interval.rows and interval.grown_at is None
        if settled and not (count and self._has_turn(interval)):
            return replace(interval, rows=count)
        delivered = [Counter(interval.moved_in), *([self.filled] if count > interval.rows else [])]
        fresh = replace(interval, rows=0, moved_in=(), checksum=0)
        for rows in self.query.between(interval.start, end):
            fresh = self._write(fresh, rows, delivered)
        if count > interval.rows:
            return replace(fresh, grown_at=self.now)
        if settled and fresh.checksum == interval.checksum:
            self.files.discard(interval.name)
        ahead = count and not self.by_id and end and is_ahead(end.value, self.now)
        recent = self.now - (interval.grown_at or 0) < SETTLED_SECONDS
        return fresh if ahead or recent else replace(fresh, grown_at=None)

    def _has_turn(self, interval: Interval) -> bool:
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

    def _write(self, interval: Interval, rows: Rows, delivered: list[Counter[str]]) -> Interval:
        new, left_out = rows, list(interval.moved_in)
        for digests in delivered:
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

    def _without(self, rows: Rows, delivered: Counter[str], left_out: list[str]) -> Rows:
        """Each row that is left out moves its digest from `delivered` to `left_out`."""
        if not delivered.total():
            return rows
        new = []
        for row in rows:
            if delivered[digest := self._digest(row)]:
                delivered[digest] -= 1
                left_out.append(digest)
            else:
                new.append(row)
        return new

    def _digest(self, row: Sequence[Any]) -> str:
        """Of all values but the cursor's."""
        values = (str(value) for place, value in enumerate(row) if place != self.query.place)
        return hashlib.blake2b("\0".join(values).encode(), digest_size=8).hexdigest()
