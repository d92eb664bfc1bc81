"""Finding the rows of `state` that one file repeats or corrects: by key, and then by the evidence of an overlap."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import STEPS, IngestedFile
from nightmill.lib.ingest.load import overlap
from nightmill.lib.ingest.load.keys import judge_numbering, other_event
from nightmill.lib.ingest.load.overlap import Verdict, judge_rewrite, pair_by_order, rewrite_rules, rewritten_logs
from nightmill.lib.ingest.load.pairing import Comparison, Rule, pair_rows
from nightmill.lib.ingest.load.related_files import ALWAYS, comparable_columns, is_export_stamp, overlap_is_declared
from nightmill.lib.ingest.tables import EVENTS, MEASUREMENTS, TableSchema
from nightmill.lib.store.lake_writer import integers

CHOOSE_MODE = "set `mode: overlap` if they may have the same rows, or `mode: append` if they never do"
COMMON_ROWS = f"have rows in common that may be repeats or chance; {CHOOSE_MODE}"
OTHER_VALUES = f"have rows for the same times, with other values; {CHOOSE_MODE}"


@dataclass
class Matching:
    """Makes `matches`, with the `_id` of a line of the file as `_new`, and that of a row of `state` as `_old`."""

    db: sql.Connection
    schema: TableSchema
    types: Mapping[str, str]
    file: IngestedFile
    earlier: Sequence[IngestedFile]
    """Oldest first."""
    logs: Mapping[int, int]
    """By file."""
    sales: Collection[str]
    """As in `Comparison`."""
    overlapping: set[int] = field(default_factory=set)
    """The logs that the file turns out to belong to."""
    ambiguities: list[tuple[Sequence[IngestedFile], str]] = field(default_factory=list)
    """The logs for which the evidence is unclear, each with what would settle it."""
    _renumbered: list[int] = field(default_factory=list)
    """The files in which the same ids stand for other rows."""

    def run(self) -> None:
        self.db.execute(f"""
            create or replace table matches (_new bigint, _old bigint);
            create or replace view lines_left as
                from (from contested where _delivery = {self.file.number}) anti join matches on _new = _id;
        """)
        if self.schema.has_key(self.file.columns):
            self._match_keys()
        groups = defaultdict(list)
        for file in self.earlier if self.schema.has_loose_rows else ():
            if shared := comparable_columns(self.file, file, self.schema, self.types):
                groups[shared, overlap_is_declared(self.file, file, self.schema)].append(file)
        for (columns, declared), files in sorted(groups.items(), key=lambda group: -len(group[0][0])):
            precisions = {file.precision for file in [self.file, *files]}
            comparison = Comparison(self.schema, columns, self._names(columns), precisions, self.sales)
            self._match_values(comparison, files, declared)
            self._match_rewrites(comparison, files, declared)

    def _match_keys(self) -> None:
        keyed, key = self.schema.keyed, sql.names(self.schema.key)
        logs = self._register_owners(self.earlier)
        self.db.execute(f"""
            create or replace view same_key as
            select _new, _old, _old._log
            from (from state join owners using (_delivery) where {keyed}) as _old
            join (from contested where _delivery = {self.file.number} and {keyed}) as _new using ({key})
        """)
        if self.schema.numbered:
            verdicts = judge_numbering(self.db, self.schema, self.file, logs, self._names(self.file.columns))
            self._renumbered = [file.number for log in verdicts if verdicts[log] == "different" for file in logs[log]]
            remedy = f"`mode: overlap` if they are the same rows, or `columns: {{{self.schema.key[0]}: null}}` if not"
            cause = f"have the same {self.schema.key[0]} on rows that agree only in part; set {remedy}"
            self.ambiguities += [(logs[log], cause) for log, verdict in verdicts.items() if verdict == "unclear"]
        apart = other_event(self.db, self.file) if self.schema is EVENTS else "false"
        self.db.execute(f"""
            insert into matches select _new._id, arg_max(_old._id, (_old._rank, _old._line)) from same_key
            where not {self._among_renumbered("_old._delivery")} and not {apart} group by all
        """)

    def _match_values(self, comparison: Comparison, files: Sequence[IngestedFile], declared: bool) -> None:
        logs = self._register_owners(files, as_one=declared)
        if not self._pair(comparison, comparison.rules()):
            return
        self.db.execute(f"create or replace table certain as select _new, _old from pairs where _exact and {declared}")
        verdicts = self._judge(comparison, logs, declared)
        doubtful = [log for log in verdicts if verdicts[log] != "overlap"]
        continued = [] if declared else pair_by_order(self.db, comparison, doubtful)
        same = [log for log, verdict in verdicts.items() if verdict != "separate" and log not in continued]
        self.overlapping |= set() if declared else {*same, *continued}
        if doubtful:
            self.db.execute(f"insert into certain {overlap.basket_pairs(comparison, integers(doubtful))}")
        for log in [log for log in same if verdicts[log] == "unclear"]:
            if sql.has_rows(self.db, f"from pairs anti join certain using (_old) where _log = {log} and not _weak"):
                self.ambiguities.append((logs[log], COMMON_ROWS))
        # Without a column for the machine, two machines that mostly read 0 look like one with revised readings.
        for log in same if comparison.schema is MEASUREMENTS and not comparison.names and not declared else ():
            revised = sql.has_rows(self.db, f"from pairs where _log = {log} and _weak offset 1")
            if revised and all(file.origin != self.file.origin for file in logs[log]):
                self.ambiguities.append((logs[log], OTHER_VALUES))
        twice = f"select _new from pairs where _log in {integers(same)} group by all having count(*) > 1"
        if len(same) > 1 and sql.has_rows(self.db, twice):
            # A line can repeat only one row.
            same = list(self._register_owners([file for log in same for file in logs[log]], as_one=True))
            self._pair(comparison, comparison.rules())
        self.db.execute(f"""
            insert into matches {overlap.restated_pairs(integers(same))};
            insert into matches
                select _new, min(_old) from certain anti join matches using (_new) anti join matches as m using (_old)
                group by all;
        """)

    def _match_rewrites(self, comparison: Comparison, files: Sequence[IngestedFile], declared: bool) -> None:
        rules, logs = list(rewrite_rules(comparison)), self._register_owners(files, as_one=declared)
        verdicts = {log: judge_rewrite(comparison, self.file, logs[log], declared) for log in logs}
        if not rules or set(verdicts.values()) == {"separate"} or not self._pair(comparison, rules):
            return
        for log in rewritten_logs(self.db, comparison):
            if verdicts[log] == "unclear":
                self.ambiguities.append((logs[log], OTHER_VALUES))
            elif verdicts[log] == "overlap":
                self.overlapping |= set() if declared else {log}
                own = f"select _new, _old from pairs anti join matches using (_new) where _log = {log}"
                self.db.execute(f"insert into matches {own}")

    def _pair(self, comparison: Comparison, rules: Iterable[Rule]) -> bool:
        """Make `old_rows` and `new_rows` for the logs of `owners`, and pair them. Returns whether any did."""
        start, end = (sql.moment(moment) for moment in self.file.period or ALWAYS)
        within, covered, allowed = "true", "true", "true"
        if comparison.timed:
            within = f"epoch_us(time) + _step > epoch_us({start}) and time < {end}"
            covered = f"epoch_us(time) + {_microseconds(self.file)} > _start and epoch_us(time) < _end"
        if self.schema.numbered:
            [key] = self.schema.key
            # Within one numbering, rows with different ids are different rows, however alike.
            allowed = f"(new.{key} is null or old.{key} is null or {self._among_renumbered('old._delivery')})"
            if not sql.has_rows(self.db, f"from lines_left where {key} is null"):
                within += f" and ({key} is null or {self._among_renumbered('_delivery')})"
        self.db.execute(f"""
            create or replace view old_rows as
                from state join owners using (_delivery) anti join matches on _old = _id where {within};
            create or replace table windows as
                select _log, min(epoch_us(time)) as _start, max(epoch_us(time) + _step) as _end
                from old_rows group by _log;
            create or replace view new_rows as select * from lines_left join windows on {covered};
        """)
        pair_rows(self.db, comparison, rules, allowed)
        return sql.has_rows(self.db, "from pairs")

    def _judge(
        self, comparison: Comparison, logs: Mapping[int, Sequence[IngestedFile]], declared: bool
    ) -> dict[int, Verdict]:
        """For the logs that have pairs, apart from those of another store."""
        verdicts: dict[int, Verdict] = {}
        for log, evidence in overlap.weigh(self.db, comparison).items():
            if evidence.is_overwhelming or not overlap.other_place(self.file, logs[log]):
                verdict = evidence.verdict(comparison, any(file.origin == self.file.origin for file in logs[log]))
                verdicts[log] = "separate" if declared and verdict == "unclear" else verdict
        return verdicts

    def _register_owners(self, files: Sequence[IngestedFile], as_one: bool = False) -> dict[int, list[IngestedFile]]:
        """Make `owners`, which gives rows their log by `_delivery`. Returns the files by log."""
        ranks, logs = {file.number: rank for rank, file in enumerate(self.earlier)}, defaultdict(list)
        numbers = [self.logs[(files[0] if as_one else file).number] for file in files]
        for file, log in zip(files, numbers, strict=True):
            logs[log].append(file)
        owners = {
            "_delivery": pa.array([file.number for file in files], pa.int32()),
            "_log": pa.array(numbers, pa.int32()),
            "_rank": pa.array([ranks[file.number] for file in files], pa.int32()),
            "_step": pa.array([_microseconds(file) for file in files], pa.int64()),
        }
        self.db.register("owners", pa.table(owners))
        return logs

    def _among_renumbered(self, file: str) -> str:
        return f"list_contains({self._renumbered}::int[], {file})"

    def _names(self, columns: Sequence[str]) -> list[str]:
        texts = (name for name in columns if self.types[name] == "VARCHAR")
        return [name for name in texts if name not in self.schema.key and not is_export_stamp(name)]


def _microseconds(file: IngestedFile) -> int:
    return file.step // STEPS["microsecond"]
