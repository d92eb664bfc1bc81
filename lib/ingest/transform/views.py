"""A query's inputs as it sees them, in a database that can read nothing else."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.normalize.nested import EMPTY, merged
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.tables import LINE, plain
from nightmill.lib.ingest.usage import PLACE, Usage
from nightmill.lib.store.lake import Lake


@contextmanager
def sandbox(lake: Lake, tables: Sequence[str], timezone: str) -> Iterator[sql.Connection]:
    with scratch(lake) as db:
        db.execute("set TimeZone = ?", [timezone])
        db.execute("set allowed_directories = ?", [[f"{lake.folder(table).local}/" for table in tables]])
        db.execute("set python_enable_replacements = false; set enable_external_access = false")
        db.execute("set lock_configuration = true")
        yield db


def as_the_query_names_them(columns: Sequence[str], usage: Usage, files: Sequence[IngestedFile]) -> str:
    """A select list over an input's stored `columns`. `customer.id` becomes a struct's field, and JSON a list."""
    values = {name: _unpacked(column, files) for column in columns if (name := usage.file_name(column))}
    headers, stored = {name for file in files for name in file.dialect.header}, set(map(plain, values))
    values |= dict.fromkeys(sorted(name for name in headers - stored if usage.keeps(name)), "null")
    tree: dict[str, Any] = {}
    for name, value in sorted(values.items(), key=lambda entry: entry[0].count(".")):
        for *parents, last in _paths(name, usage):
            reduce(_branch, parents, tree)[_same_key(reduce(_branch, parents, tree), last)] = value
    tree |= {name: "null" for name in usage.excluded if _same_key(tree, name) not in tree and plain(name) in headers}
    tree |= {LINE: f"{PLACE}::bigint" if PLACE in columns else "null"} if usage.ordered else {}
    return ", ".join(f"{_struct(value)} as {sql.name(name)}" for name, value in tree.items()) or "null"


def _paths(name: str, usage: Usage) -> list[Sequence[str]]:
    parts, paths = name.split("."), list[Sequence[str]]()
    for spelling in usage.spellings:
        length = ".".join(spelling).count(".") + 1
        if plain(".".join(spelling)) == plain(".".join(parts[:length])):
            paths.append([*spelling, *parts[length:]])
    return paths or [[name]]


def _same_key(tree: Mapping[str, Any], name: str) -> str:
    return next((key for key in tree if key.lower() == name.lower()), name)


def _branch(tree: dict[str, Any], name: str) -> dict[str, Any]:
    """An object that is null in some rows also gave a column of its own name, which its fields replace."""
    if not isinstance(tree.get(key := _same_key(tree, name)), dict):
        tree[key] = {}
    branch: dict[str, Any] = tree[key]
    return branch


def _struct(value: str | dict[str, Any]) -> str:
    if isinstance(value, str):
        return value
    return f"struct_pack({', '.join(f'{sql.name(name)} := {_struct(part)}' for name, part in value.items())})"


def _unpacked(column: str, files: Sequence[IngestedFile]) -> str:
    found = [own for file in files for name, own in file.dialect.nested.items() if plain(name) == plain(column)]
    if not found:
        return sql.name(column)
    if (structure := reduce(merged, found)) == [EMPTY]:
        return f"list_transform(json_transform({sql.name(column)}, '[\"JSON\"]'), lambda element: null)"
    return f"json_transform({sql.name(column)}, {sql.literal(json.dumps(structure))})"
