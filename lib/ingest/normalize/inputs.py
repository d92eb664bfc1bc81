"""The columns that the rows of a query's input gain: their key, their place and their user."""

from collections.abc import Sequence
from contextlib import suppress

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.ingest.normalize.features import Column
from nightmill.lib.ingest.normalize.staging import Batch
from nightmill.lib.ingest.normalize.typed import as_id
from nightmill.lib.ingest.tables import LINE, plain
from nightmill.lib.ingest.usage import KEY, PLACE, USER, Usage

NULL = "null"


def add_input_columns(batch: Batch, columns: Sequence[Column], usage: Usage) -> tuple[str, ...]:
    """Adds them to the view `batch.typed`, and returns their names."""
    db, own = batch.db, {plain(usage.file_name(column.name) or ""): column for column in columns}
    place = f"(_delivery::bigint << 32) + {LINE}"
    rows, added = f"from {batch.typed}_plain", {PLACE: f"({place})::double"} if usage.ordered else {}
    db.execute(f"alter view {batch.typed} rename to {batch.typed}_plain")
    if usage.user:
        # The user's SQL has the plain names, which the stored columns must not hide.
        named = usage.by_plain_name([column.name for column in columns])
        stored = f"struct_pack({sql.names(db.sql(rows).columns)}) as _stored"
        with_user = (
            f"select _stored.*, {usage.user} as {USER} from (select {named}, {place} as {LINE}, {stored} {rows})"
        )
        with suppress(duckdb.BinderException):  # The query itself will fail with the same message.
            db.sql(with_user)
            rows = f"from (select * replace ({as_id(f'{USER}::varchar')} as {USER}) from ({with_user}))"
            added[USER] = ""
    if usage.key:
        rows = f"from (select *, {_identity(own, usage)} as _identity {rows})"
        nth = f"row_number() over (partition by _delivery, _identity, _reason is null order by {LINE})"
        added[KEY] = "_identity" if usage.unique else f"_identity || ' ' || {nth}"
    selected = ["* exclude (_identity)" if usage.key else "*"]
    selected += [f"{value} as {name}" for name, value in added.items() if value]
    db.execute(f"""
        create or replace table {batch.table}_input as select {", ".join(selected)} {rows};
        create view {batch.typed} as from {batch.table}_input;
    """)
    return tuple(added)


def _identity(own: dict[str, Column], usage: Usage) -> str:
    """Text that is the same in every format and time zone."""

    def text(name: str) -> str:
        if not (column := own.get(name)):
            return NULL
        value = sql.name(column.name)
        if name in usage.filled_down:
            value = f"last_value({value} ignore nulls) over (partition by _delivery order by {LINE})"
        return f"{f'epoch_us({value})' if column.kind == 'time' else value}::varchar"

    def joined(values: Sequence[str]) -> str:
        return " || chr(31) || ".join(f"coalesce({value}, '')" for value in values)

    numbers = [sql.name(own[name].name) for name in usage.signed if name in own and own[name].kind == "number"]
    negative = f"if({' or '.join(['false', *(f'{name} < 0' for name in numbers)])}, '-', '')"
    lacking = [f"if({text(name)} is null, '?', '')" for name in usage.required]
    filled = [f"coalesce({sql.literal(f'{name}=')} || {text(name)}, '')" for name in sorted(own)]
    return f"""case
        when coalesce({", ".join(map(text, usage.key))}) is null then md5({" || ".join(filled)})
        else {joined([*map(text, usage.key), *map(text, usage.detail), *lacking, negative])}
    end"""
