"""Pairing the rows of a new file with the earlier rows that they may repeat or correct.

It reads `new_rows` and `old_rows`, which have `_log`, `_id` and `_line`, and fills `pairs`. Rows pair within a log, one
to one. Whether a log's pairs are more than chance is for `overlap` to say.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import STEPS, Precision
from nightmill.lib.ingest.normalize.times import truncated
from nightmill.lib.ingest.tables import EVENTS, MONEY, TableSchema


@dataclass(frozen=True)
class Rule:
    """Rows pair if they are equal in `keys` and in time. The first of `keys` must be filled, unless `nullable`."""

    keys: Sequence[str]
    nullable: bool = False
    exact: bool = False
    """Whether `keys` are all the columns."""
    given: str = "true"
    """A further condition on `new` and `old`."""
    weak: str = "false"
    """Where this holds, the pair may as well be two rows. It counts only if the files are known to overlap."""
    coarsest: Precision = "microsecond"
    """A precision to try even if both files have a finer one."""
    moment: str | None = None
    """SQL that stands for the time, in place of the files' precisions."""


@dataclass(frozen=True)
class Comparison:
    """What two sets of rows can be compared on."""

    schema: TableSchema
    columns: Sequence[str]
    """Those that both have, apart from the key."""
    names: Sequence[str]
    """Those of them that are text, such as a measurement's host."""
    precisions: Collection[Precision]
    """Of the files on both sides."""
    sales: Collection[str] = ()
    """The values of `type` that stand for a sale, such as the statuses `paid` and `shipped`."""

    @property
    def timed(self) -> bool:
        return "time" in self.columns and "time" in self.schema.columns

    @property
    def precision(self) -> Precision:
        return max(self.precisions, key=STEPS.__getitem__)

    @property
    def basket(self) -> str:
        """SQL for what ties a row to an order, a customer's visit or a machine's moment. Null for an anonymous row."""
        moment = self.time(max(self.precision, "minute", key=STEPS.__getitem__))
        if not self.timed or (self.schema.has_readings and not self.names):
            return "null"
        if self.schema.has_readings:
            return f"hash({sql.names(self.names)}, {self.time(self.precision)})"
        order = f"when order_id is not null then hash(order_id, {moment}, {self.direction})"
        visit = f"when user_id is not null then hash(user_id, {self.time(self.precision)}, {self.direction})"
        return f"case {order if 'order_id' in self.columns else ''} {visit} end"

    def time(self, precision: Precision, rows: str = "") -> str:
        return truncated(f"{rows}time", precision) if self.timed else "null"

    def rules(self) -> Iterator[Rule]:
        """From the surest to the loosest."""
        values = [sql.name(name) for name in self.columns if name != "time" or not self.timed]
        yield Rule(values, nullable=True, exact=True)
        if not self.timed:
            return
        if self.schema.has_readings:
            names = list(map(sql.name, self.names))
            equal = [f"new.{value} = old.{value}" for value in values if value not in names]
            # Values that were empty have been filled in.
            agree = f"list_bool_and([{', '.join(equal)}]::bool[]) is true"
            yield Rule(names, nullable=True, weak=f"not ({agree})")
        elif self.schema is not EVENTS:
            yield Rule(["user_id", "item_id"])
        else:
            yield from self._corrections()

    def _corrections(self) -> Iterator[Rule]:
        line, ordered = ["item_id", self.direction], "order_id" in self.columns
        one_order = "coalesce(new.order_id = old.order_id, true)" if ordered else "true"
        one_customer = f"{one_order} and coalesce(new.user_id = old.user_id, true)"
        if ordered:
            yield Rule(["order_id", *line], weak="coalesce(new.user_id <> old.user_id, false)", coarsest="minute")
        if ordered and "type" in self.columns:
            # The order's status has become `cancelled`.
            yield Rule(["order_id", "item_id", self._negative], weak="true")
        # A customer may well buy an item twice in a day, but hardly twice in a minute.
        differs = " or ".join(["false", *(f"new.{name} is distinct from old.{name}" for name in self._money)])
        yield Rule(["user_id", *line], given=one_order, weak=differs if self.precision == "day" else "false")
        yield Rule([*line, *self._money], given=one_customer)
        yield Rule(line, given=one_customer, weak="true")

    @property
    def direction(self) -> str:
        """A return never corrects the sale that it undoes."""
        if "type" not in self.columns:
            return self._negative
        sales = f"[{', '.join(map(sql.literal, self.sales))}]::varchar[]"
        return f"hash({self._negative}, if(list_contains({sales}, type), null, type))"

    @property
    def _negative(self) -> str:
        return f"({' or '.join(['false', *(f'coalesce({name} < 0, false)' for name in self._money)])})"

    @property
    def _money(self) -> list[str]:
        return [name for name in MONEY if name in self.columns]


def pair_rows(db: sql.Connection, comparison: Comparison, rules: Iterable[Rule], allowed: str) -> None:
    """Make `pairs`. `allowed` is a condition on `new` and `old` that every pair must meet."""
    db.execute("""
        create or replace table pairs (_log int, _new bigint, _old bigint, _exact bool, _weak bool);
        create or replace view new_left as
            from new_rows anti join pairs on pairs._log = new_rows._log and _new = _id;
        create or replace view old_left as from old_rows anti join pairs on _old = _id;
    """)
    left = min(sql.count(db, "from new_rows"), sql.count(db, "from old_rows"))
    # Where one file has lost the seconds, times are also compared without them.
    coarser = sorted(comparison.precisions, key=STEPS.__getitem__)[1:] if comparison.timed else []
    for rule in rules:
        precisions: set[Precision] = {"microsecond", rule.coarsest, *(() if rule.moment else coarser)}
        for precision in sorted(precisions, key=STEPS.__getitem__):
            if left:
                left -= _apply(db, comparison, rule, precision, allowed)


def _apply(db: sql.Connection, comparison: Comparison, rule: Rule, precision: Precision, allowed: str) -> int:
    """Among the unpaired rows with the same keys, the nth new one pairs with the nth old one."""
    key = f"hash({', '.join([*rule.keys, rule.moment or comparison.time(precision)])})"
    filled = "true" if rule.nullable else f"{rule.keys[0]} is not null"
    exact = rule.exact and precision == "microsecond"
    coarse = " or ".join(f"epoch_us({side}time) = {comparison.time(precision, side)}" for side in ("new.", "old."))
    insert = f"""
        insert into pairs
        with new as (
            select *, {key} as _key, row_number() over (partition by _log, _key order by _line) as _nth
            from new_left where {filled}
        ), old as (
            select *, {key} as _key, row_number() over (partition by _log, _key order by _rank, _line) as _nth
            from old_left where {filled}
        )
        select _log, new._id, old._id, {exact}, {rule.weak} from old join new using (_log, _key, _nth)
        where {rule.given} and {allowed} and ({"true" if precision == "microsecond" else coarse})
    """
    return int(sql.column(db, insert)[0])
