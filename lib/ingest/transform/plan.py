"""What follows from a query for its inputs: which columns to keep, how to type them, and how they are joined."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import LINE, plain, schema_of
from nightmill.lib.ingest.transform.joins import Join, JoinTree
from nightmill.lib.ingest.transform.lineage import Lineage
from nightmill.lib.ingest.transform.origins import origins, words_in
from nightmill.lib.ingest.transform.row_keys import KeyFinder
from nightmill.lib.ingest.transform.syntax import Node
from nightmill.lib.ingest.usage import RowKey, Usage, link_id


@dataclass(frozen=True)
class Plan:
    """Apart from `usages`, it has what `JoinTree` found."""

    usages: dict[str, Usage]
    joins: dict[str, Join]
    facts: str
    split_by: str | None
    header: str | None
    owned: list[str]
    starred: bool
    """Whether the result has columns that the query does not name."""


def make_plan(
    query: Node,
    table: str,
    inputs: Mapping[str, Source],
    header: Callable[[str], Collection[str]],
    distinct: Callable[[str], Sequence[str] | None],
) -> Plan:
    """`header` is as `Lineage` takes it, and `distinct` as `KeyFinder` does."""
    lineage = Lineage(query, inputs, header)
    if unread := [name for name in inputs if not lineage.reads[name]]:
        raise UserError(f"it does not read its input `{unread[0]}`; the inputs are called {', '.join(inputs)}")
    tree = JoinTree(lineage, schema_of(table), list(inputs))
    fields = sorted({plain(part) for word in words_in(query) for part in (word, *re.findall(r"\w+", word))})
    keys = {name: KeyFinder(tree, name, source, partial(distinct, name)).find() for name, source in inputs.items()}
    usages = {name: _usage(tree, name, keys[name], fields, inputs) for name in inputs}
    return Plan(usages, tree.joins, tree.roots[0], tree.split_by, tree.header, tree.owned, bool(lineage.result.starred))


def _usage(tree: JoinTree, name: str, key: RowKey, fields: list[str], inputs: Mapping[str, Source]) -> Usage:
    lineage, owned = tree.lineage, tree.owned
    roles = [role for role in (*tree.schema.columns, *lineage.result.columns) if role.endswith("_id")]
    ids = [one for role in roles for one in origins(lineage.output(role))] + [one for one, _, _ in tree.pairs]
    own_ids = {one.column.name if one.field is None else one.field for one in ids if one.column.input == name}
    time = [one.column.name for one in tree.origins("time") if one.unchanged and one.column.input == name]
    starred = tree.schema.features and (name in lineage.result.starred or lineage.result.element is not None)
    links = {one: link_id(inputs[one].table, tree.joins[one].columns) for one in owned[:-1]}
    user = tree.within(name, "user_id")[0] if tree.own(name, "user_id") else None
    if name in owned[1:]:
        child = owned[owned.index(name) - 1]
        user = link_id(inputs[child].table, tree.joins[child].parent_columns)
    return Usage(
        spellings=sorted((lineage.spellings[name] | {(column,) for column in key.reads}) - {(LINE,)}),
        excluded=sorted(lineage.excluded[name]),
        keeps_all=starred or name in lineage.all_columns,
        fields=fields,
        ids=sorted(own_ids | set(map(plain, key.reads))),
        time=time[0] if time else None,
        key=key,
        ordered=(LINE,) in lineage.spellings[name],
        user=user,
        link=links.get(name),
    )
