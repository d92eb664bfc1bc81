"""What identifies a row of a query's input, so that a newer file can correct it."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from nightmill.lib.core import sql
from nightmill.lib.ingest.formats.column_names import KEY, words
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import LINE, RATINGS, plain
from nightmill.lib.ingest.transform.joins import Join, JoinTree
from nightmill.lib.ingest.transform.origins import columns_in, origins
from nightmill.lib.ingest.usage import RowKey


@dataclass
class KeyFinder:
    tree: JoinTree
    name: str
    source: Source
    distinct: Callable[[], Sequence[str] | None]
    """Gives the columns whose first values hardly repeat, after the file's first column or "" if that is not one."""

    def find(self) -> RowKey:
        if self.source.key or self.source.mode in ("append", "snapshot"):
            return RowKey(ids=_quoted(map(plain, self.source.key)), unique=True, reads=list(self.source.key))
        join = self.tree.joins.get(self.name)
        return self._of_joined(join) if join else self._of_facts()

    def _of_facts(self) -> RowKey:
        tree, times = self.tree, self._columns(self.tree.outputs.get("time"))
        ids = [self._role(role) for role in tree.schema.key]
        keys = (one.column for part in tree.lineage.partitions for key in part for one in origins(key) if one.unchanged)
        grouped = [column.name for column in keys if column.input == self.name]
        if all(ids) and not self._summed and set(grouped).isdisjoint(tree.own(self.name, tree.schema.key[0])):
            # A row that a filter drops for lack of a title must not replace one that has it.
            selected = {one.column.name for value in tree.lineage.result.columns.values() for one in origins(value)}
            lacking = [f"{sql.name(name)} is null" for name in self._columns(tree.lineage.filters) if name in selected]
            detail = _quoted(times) if tree.schema is RATINGS else lacking
            ordered = (LINE,) in tree.lineage.spellings[self.name]
            return RowKey(ids=[part for parts in ids for part in parts], detail=detail, unique=not ordered)
        order = self._role("order_id") or ([] if times else _quoted(tree.leading_to(self.name, "time")))
        item = self._role("item_id") if tree.own(self.name, "item_id") or not self._own_id(()) else []
        money = self._columns([tree.outputs.get(role) for role in ("quantity", "amount")])
        if order and item and not (self._summed and not tree.own(self.name, "item_id")):
            return RowKey(ids=order, detail=[*item, *self._time()], signed=money, to_minutes=True)
        # An `id` may start anew in each file, so it counts only together with what the query groups the rows by.
        others = tree.own(self.name, "user_id") + tree.own(self.name, "item_id") + grouped
        if (order or self._summed) and (own := self._own_id(others)):
            return RowKey(ids=_quoted(own), detail=[*order, *self._time(), *_quoted(grouped)], reads=own)
        return RowKey(ids=order, detail=self._time(), signed=money) if order and not self._summed else RowKey()

    def _of_joined(self, join: Join) -> RowKey:
        tree, columns = self.tree, _quoted(join.columns)
        if self.name == tree.header:
            return RowKey(ids=columns, unique=True)
        if own := [name for name in self._own_id(()) if name not in join.columns or name == "id"]:
            # The customers' `id` is their key even where they are joined by e-mail address.
            return RowKey(ids=_quoted(own), detail=[] if own == join.columns else columns, unique=True, reads=own)
        if self._summed:
            return RowKey()
        distinct, times = self.distinct(), self._columns(tree.outputs.get("time"))
        ranges = [one for one in tree.lineage.conditions if len({column.input for column in columns_in(one)}) > 1]
        detail = [name for name in (*self._columns(ranges), *times) if name not in join.columns]
        repeats = distinct is not None and len(join.columns) == 1 and join.columns[0] not in distinct
        if not detail and (repeats or self.name in tree.lineage.tested):
            return RowKey(ids=["null"])
        chosen = set(self._columns([tree.lineage.filters, tree.lineage.conditions])) - set(join.columns)
        unique = not (detail or chosen)
        return RowKey(ids=columns, detail=_quoted(detail), unique=unique, guessed=unique)

    @property
    def _summed(self) -> bool:
        return bool(self._columns(self.tree.lineage.aggregates))

    def _role(self, role: str) -> list[str]:
        """SQL for the id itself, so that `lpad(no, 4, '0')` counts as the query says, or for what stands for it."""
        if not (own := self.tree.own(self.name, role)):
            return _quoted(self.tree.leading_to(self.name, role))
        text, whole = self.tree.within(self.name, role)
        return [text] if whole else _quoted(own)

    def _time(self) -> list[str]:
        if not (own := self._columns(self.tree.outputs.get("time"))):
            return []
        text, whole = self.tree.within(self.name, "time")
        return [text] if whole else _quoted(own)

    def _own_id(self, others: Collection[str]) -> list[str]:
        """A column such as `id` or `payment_id` that numbers the file's rows, even if the query has no use for it."""
        first, *rest = self.distinct() or [""]
        named = [
            name for name in (first, *rest) if name == "id" or (name == first and re.search(f"({KEY})$", words(name)))
        ]
        taken = {*others, *self.tree.own(self.name, "order_id")} if self.name in self.tree.roots else others
        return [name for name in named if name not in taken][:1]

    def _columns(self, node: object) -> list[str]:
        return list(dict.fromkeys(column.name for column in columns_in(node) if column.input == self.name))


def _quoted(columns: Iterable[str]) -> list[str]:
    return list(map(sql.name, dict.fromkeys(columns)))
