"""A query's part in a run: the parts of its result that have changed, each as a file that replaces its last version."""

import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.masking import QUOTED, mask_quoted, masked
from nightmill.lib.core.progress import track
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.column_names import NO_NAME
from nightmill.lib.ingest.ledger import IngestedFile, Ledger, numbers
from nightmill.lib.ingest.load.merge import MergeCounts
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.scratch import spool_folder
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Summary
from nightmill.lib.ingest.tables import plain, schema_of, why_not_kept
from nightmill.lib.ingest.transform.parts import LOWEST, Parts
from nightmill.lib.ingest.transform.progress import Progress
from nightmill.lib.ingest.transform.queries import Query
from nightmill.lib.ingest.transform.views import sandbox
from nightmill.lib.store.lake import Lake

ABOUT_THE_TEXT = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.PermissionException)
"""Errors that quote the query, and no value of a row."""


@dataclass
class QueryRun:
    query: Query
    ledger: Ledger
    lake: Lake
    summary: Summary
    unread: list[tuple[Export, IngestedFile]] = field(default_factory=list)
    taken: list[IngestedFile] = field(default_factory=list)
    stopped: bool = False
    """Whether the result stays as it is."""

    def __post_init__(self) -> None:
        self._progress = Progress.recorded(self.query, self.ledger)
        self._named: list[str] = []
        self._known = {_part(file): file for file in self.ledger.files if file.source == self.query.label}
        self._outdated: set[int] = set()

    def compute(self, timezone: str) -> None:
        query, last, due = self.query, self._progress, Progress.due(self.query, self.lake, timezone)
        if last.has_reached(due):
            return
        ledgers = {name: Ledger.load(self.lake, query.tables[name]) for name in query.paths}
        # An input that is not there yet, or not yet read as the query needs it, has said why.
        if not all(self._is_read_for_the_query(name, ledger) for name, ledger in ledgers.items()):
            self.stopped = True
            return
        files = {name: [file for file in ledger.files if not file.retracted] for name, ledger in ledgers.items()}
        try:
            with sandbox(self.lake, [query.tables[name] for name in query.paths], timezone) as db:
                parts = Parts(db, self.lake, query, due.versions, files)
                reached = parts.reached(last.bounds, last.versions) if last.digest == due.digest else None
                kept = [LOWEST] if reached is None else last.bounds
                due.bounds, self._outdated = parts.extended(kept), set(self._known) if reached is None else reached
                for part in track(
                    [*sorted(reached or ()), *range(len(kept) - 1, len(due.bounds) - 1)], f"Querying {query.table}"
                ):
                    self._write(part, parts.result(*due.bounds[part : part + 2]))
                due.waiting = list(parts.waiting(None if reached is None else last.waiting))
            self._progress = due
        except (duckdb.Error, UserError, OSError) as error:
            if not any(files.values()):  # All were retracted.
                self._progress, self._outdated = due, set(self._known)
                return
            self.stopped = True
            self.summary.refused.append(f"{query.name}: {self._cause(error, files)}")

    @property
    def has_work(self) -> bool:
        return not self.stopped and bool(self.unread or self.leaving)

    @property
    def leaving(self) -> list[IngestedFile]:
        return [] if self.stopped else [file for part, file in self._known.items() if part in self._outdated]

    @property
    def new(self) -> list[IngestedFile]:
        return [file for file in self.taken if _part(file) not in self._known]

    @property
    def leaving_whole(self) -> list[IngestedFile]:
        return self.leaving

    def read(self, reader: Reader) -> None:
        settings = {"path": self.query.name, "columns": {name: name for name in self._named}}
        source = Source(table=self.query.table, path=".").model_copy(update=settings)
        self.taken = reader.read(source, self.unread, []) if self.unread else []

    def refuse(self, faults: Mapping[int, str]) -> None:
        """A result is taken whole or not at all."""
        self.summary.refused += [f"{file.name}: {faults[file.number]}" for file in self.taken if file.number in faults]
        if numbers(self.taken) - faults.keys() != numbers(file for _, file in self.unread):
            self.stopped, self.taken = True, []

    def successors(self) -> dict[int, IngestedFile | None]:
        taken = {_part(file): file for file in self.taken}
        return {file.number: taken.get(_part(file)) for file in self.leaving}

    def close(self, ledger: Ledger, merged: MergeCounts) -> None:
        if not self.stopped:
            ledger.bookmarks[self.query.label] = self._progress.model_dump_json()

    def _is_read_for_the_query(self, name: str, ledger: Ledger) -> bool:
        settings = ledger.read_settings.get(self.query.paths[name])
        usage = self.query.plan.usages[name].model_dump(mode="json")
        return bool(ledger.files and settings and settings.values["usage"] == usage)

    def _write(self, part: int, result: duckdb.DuckDBPyRelation) -> None:
        self._check_columns(result.columns)
        path, batches, rows = Path(tempfile.mkdtemp(dir=spool_folder(self.lake))) / "part", result.to_arrow_reader(), 0
        with pq.ParquetWriter(path, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                rows += len(batch)
        export, before = Export.fetched(f"{self.query.name}, part {part + 1}", path), self._known.get(part)
        if before and before.digest == export.digest:
            self._outdated.discard(part)
        elif rows:
            number = self.ledger.next_number()
            file = IngestedFile(
                number, number, self.query.label, export.name, export.digest, export.size, export.modified_ns, ""
            )
            # Of two rows for an item, the one in the later part wins.
            file.saved_ns = before.saved_ns if before else time.time_ns()
            file.mode, file.partition = "append", True
            self.unread.append((export, file))

    def _check_columns(self, columns: Sequence[str]) -> None:
        schema, names = schema_of(self.query.table), list(map(plain, columns))
        if missing := [name for name in schema.required if name not in names]:
            raise UserError(f"its result has no column {missing[0]}; add `... as {missing[0]}`")
        if not (schema.features or self.query.plan.starred):
            self._named = names
            for name in names:
                if name not in schema.columns and (cause := why_not_kept(self.query.table, name)):
                    raise UserError(cause)

    def _cause(self, error: Exception, files: Mapping[str, Sequence[IngestedFile]]) -> str:
        message = re.sub(r"\n\tCandidate functions:.*?(\n\n|$)", "\n", str(error), flags=re.DOTALL)
        if not isinstance(error, (UserError, *ABOUT_THE_TEXT)):
            message, _, place = message.partition("\n\nLINE")
            written = all(quoted in self.query.text for quoted in QUOTED.findall(message))
            return (message if written else mask_quoted(message)) + (f"\nLINE{place}" if place else "")
        if not (isinstance(error, duckdb.BinderException) and "column" in message):
            return message
        headers = {name: own[-1].dialect.header[:40] for name, own in files.items() if own}
        shown = {name: [masked(one) if NO_NAME.fullmatch(one) else one for one in own] for name, own in headers.items()}
        return "\n".join([message, *(f"{name} has {', '.join(columns)}" for name, columns in shown.items())])


def _part(file: IngestedFile) -> int:
    return int(file.name.rpartition(" ")[2]) - 1
