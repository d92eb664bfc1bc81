"""From the lines of several files to a table's rows: oldest file first, each line repeats, corrects or adds a row.

Only lines that can meet another file's take part. They are copied to `contested`, and the others are not compared.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.event_types import Kind, is_step, kinds_in
from nightmill.lib.ingest.ledger import STEPS, IngestedFile, in_files, numbers, rows_by_file
from nightmill.lib.ingest.load.matching import Matching
from nightmill.lib.ingest.load.overlap import BARE_ITEM
from nightmill.lib.ingest.load.related_files import is_export_stamp, shared_periods
from nightmill.lib.ingest.normalize.times import truncated
from nightmill.lib.ingest.tables import EVENTS, LINE_BITS, RATINGS, TableSchema
from nightmill.lib.store.lake_writer import integers


@dataclass(frozen=True)
class Ambiguity:
    file: IngestedFile
    others: Sequence[IngestedFile]
    cause: str
    """It completes "The two files ..."."""


@dataclass
class Resolver:
    """Reads `lines` and `held`, which have the table's columns, `_delivery`, `_line` and `_row`.

    The result is `resolved`: `state` and `uncontested` together.
    A row has the last three of the line that changed it last.
    """

    db: sql.Connection
    schema: TableSchema
    types: Mapping[str, str]
    files: Sequence[IngestedFile]
    """Those of `lines`, oldest first."""
    settled: Sequence[IngestedFile] = ()
    """Older files, whose rows are in `held` and stay as they were resolved."""
    logs: dict[int, int] = field(default_factory=dict)
    ambiguities: list[Ambiguity] = field(default_factory=list)
    matched: bool = False
    """Whether any line may have met another."""

    def run(self, probes: Mapping[int, Sequence[IngestedFile]] | None = None) -> None:
        """`probes` are missing files, each with the files that are newer. They change no row.

        Their lines are added to `state` if they hold values that no row has, and later files ignore them.
        """
        probes = probes or {}
        self.logs = {one.number: one.log for one in self.settled} | {one.number: one.number for one in self.files}
        self._select_contested()
        meeting = self._meeting_earlier()
        self.db.execute(f"""
            create or replace table state as
            from contested where not list_contains({sorted(meeting)}::int[], _delivery);
            create or replace view resolved as from uncontested union all select * exclude (_id) from state;
        """)
        earlier = list(self.settled)
        for file in self.files:
            if file.number in meeting:
                self._apply(file, earlier, probes.get(file.number))
            earlier += [file] if file.number not in probes else []
        self.matched = bool(meeting)

    def _select_contested(self) -> None:
        schema, everything = self.schema, [*self.settled, *self.files]
        tests, joined = [], ""
        by_key_alone = not schema.numbered and all(schema.has_key(file.columns) for file in everything)
        periods = {} if by_key_alone else shared_periods(self.files, self.settled)
        held = f"from held where _delivery in {integers(periods)}"
        if periods:
            edges = ("_from", "_to", "_from_again", "_to_again")
            rows = [dict(zip(edges, [*own[0], *own[1]], strict=True), _delivery=n) for n, own in periods.items()]
            self.db.register("periods", pa.Table.from_pylist(rows))
            joined = "left join periods using (_delivery)"
            within = "time >= _from and time < _to or time >= _from_again and time < _to_again"
            tests.append(f"coalesce({within}, _from is not null)")
            start, end = min(own[0][0] for own in periods.values()), max(own[1][1] for own in periods.values())
            if all(file.span for file in everything):
                held += f" and time >= {sql.moment(start)} and time < {sql.moment(end)}"
        keyed = [file.number for file in everything if schema.has_key(file.columns)]
        if len(keyed) > 1 and any(schema.has_key(file.columns) for file in self.files):
            key = f"hash({sql.names(schema.key)})"
            held = "from held"
            self.db.execute(f"""
                create or replace table shared_keys as
                with own as (select {key} as _key, count(*) as n from lines where {schema.keyed} group by all)
                select _key from own where n > 1
                union select _key from (select {key} as _key from {self._of_settled(held)}) semi join own using (_key)
            """)
            tests.append(f"({schema.keyed} and {key} in (from shared_keys))")
        contested, columns = " or ".join(tests) or "false", sql.names([*self.types, "_delivery", "_line", "_row"])
        self.db.execute(f"""
            create or replace table contested as
            select *, coalesce(_row, (_delivery::bigint << {LINE_BITS}) + _line) as _id from (
                select {columns} from {self._of_settled(held)} {joined} where {contested}
                union all select {columns} from lines {joined} where {contested}
            );
            create or replace view uncontested as select {columns} from lines {joined} where not ({contested});
        """)

    def _of_settled(self, held: str) -> str:
        return f"(from ({held}) where {in_files(self.settled)})"

    def _meeting_earlier(self) -> set[int]:
        """The files with a line that is like one of an earlier file, by the loosest rule that pairs any."""
        present = rows_by_file(self.db, "contested")
        files = [file for file in [*self.settled, *self.files] if file.number in present]
        if len(files) < 2:
            return set()
        likenesses = [f"if({self.schema.keyed}, hash({sql.names(self.schema.key)}), null)"]
        if self.schema.has_loose_rows:
            likenesses.append(self._likeness(files))
        ranks = {"_delivery": [file.number for file in files], "_rank": range(len(files))}
        self.db.register("ranks", pa.table(ranks))
        found = f"""
            with alike as (
                select unnest([{", ".join(likenesses)}]) as likeness, _rank, _delivery
                from contested join ranks using (_delivery)
            )
            select distinct _delivery
            from alike join (
                select likeness, min(_rank) as first from alike group by all having max(_rank) > first
            ) using (likeness)
            where _rank > first
        """
        return set(sql.column(self.db, found)) & numbers(self.files)

    def _likeness(self, files: Sequence[IngestedFile]) -> str:
        common = [name for name in self.types if all(name in file.columns for file in files)]
        common = [name for name in common if not is_export_stamp(name)]
        precisions = {other.precision for other in files}
        if self.schema is RATINGS:
            return "hash(user_id, item_id)"
        if self.schema is EVENTS:
            return f"hash({BARE_ITEM}, {truncated('time', max({*precisions, 'minute'}, key=STEPS.__getitem__))})"
        if "time" not in common:
            return f"hash({', '.join(['0', *(sql.name(name) for name in common if name not in self.schema.key)])})"
        names = [sql.name(name) for name in common if self.types[name] == "VARCHAR" and name not in self.schema.key]
        return f"hash({', '.join([truncated('time', max({*precisions, 'second'}, key=STEPS.__getitem__)), *names])})"

    @cached_property
    def _sales(self) -> list[str]:
        kinds = kinds_in(self.db, "from contested") if self.schema is EVENTS else {}
        return [text for text, kind in kinds.items() if kind == Kind.PURCHASE or (kind == Kind.OTHER and is_step(text))]

    def _apply(self, file: IngestedFile, earlier: Sequence[IngestedFile], newer: Sequence[IngestedFile] | None) -> None:
        matching = Matching(self.db, self.schema, self.types, file, earlier, self.logs, self._sales)
        matching.run()
        self.ambiguities += [Ambiguity(file, others, cause) for others, cause in matching.ambiguities]
        if newer is None:
            joined = {*matching.overlapping, file.number}
            self.logs |= {number: min(joined) for number, log in self.logs.items() if log in joined}
            self._update(file)
        else:
            self._unmatch_corrections(file, newer)
        self.db.execute("insert into state from lines_left")

    def _unmatch_corrections(self, file: IngestedFile, newer: Sequence[IngestedFile]) -> None:
        """A line is kept if it differs from its row, in a column that no newer file has given the row."""
        givers = {sql.name(name): [other.number for other in newer if name in other.columns] for name in file.columns}
        differences = [
            f"new.{column} is distinct from old.{column} and not list_contains({own}::int[], old._delivery)"
            for column, own in givers.items()
        ]
        self.db.execute(f"""
            delete from matches where _new in (
                select _new from state as old join matches on _old = old._id join contested as new on _new = new._id
                where {" or ".join(differences)}
            )
        """)

    def _update(self, file: IngestedFile) -> None:
        """Columns that the file lacks keep their values."""
        values = {sql.name(name): f"new.{sql.name(name)}" for name in file.columns}
        if self.schema is EVENTS and "label" in file.columns:  # An empty label says only that the export knew none.
            values[sql.name("label")] = "coalesce(new.label, old.label)"
        differs = " or ".join(f"{value} is distinct from old.{name}" for name, value in values.items())
        if self.schema is EVENTS:
            values |= _outdated_money(file.columns)
        values |= {name: f"new.{name}" for name in ("_delivery", "_line", "_row")}
        self.db.execute(f"""
            create or replace table changed as
            select old.* replace ({", ".join(f"{value} as {name}" for name, value in values.items())})
            from state as old join matches on _old = old._id
            join (from contested where _delivery = {file.number}) as new on _new = new._id
            where {differs};
            delete from state where _id in (select _id from changed);
            insert into state from changed;
        """)


def _outdated_money(given: Collection[str]) -> dict[str, str]:
    """SQL for the `price` and `amount` of a corrected line whose file lacks them. Each follows from the other."""

    def changed(name: str) -> str:
        return f"new.{name} is distinct from old.{name}" if name in given else "false"

    values = {}
    if "amount" not in given:
        scaled = f"if({changed('quantity')}, old.amount * new.quantity / nullif(old.quantity, 0), old.amount)"
        values["amount"] = f"if({changed('price')}, null, {scaled})"
    elif "price" not in given:
        values["price"] = f"if({changed('amount')} or {changed('quantity')}, null, old.price)"
    return values
