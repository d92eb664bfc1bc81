"""The columns that the rows of a query's input gain: their key, their place and their user."""

from collections.abc import Mapping, Sequence

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.ingest.ledger import numbers
from nightmill.lib.ingest.normalize.staging import Batch
from nightmill.lib.ingest.normalize.typed import as_id
from nightmill.lib.ingest.tables import LINE, LINE_BITS
from nightmill.lib.ingest.usage import KEY, LINK, PLACE, USER, RowKey, Usage

MOSTLY = 0.9


def add_input_columns(batch: Batch, stored: Sequence[str], usage: Usage) -> tuple[tuple[str, ...], dict[int, str]]:
    """Adds them to the view `batch.typed`. Returns their names, and by file why it must be refused."""
    try:
        added = _add_columns(batch, stored, usage)
    except (duckdb.BinderException, duckdb.CatalogException, duckdb.DataError, duckdb.InvalidInputException) as error:
        cause = f"the query cannot make ids and times of its rows: {mask_quoted(str(error).splitlines()[0])}"
        return (), dict.fromkeys(numbers(batch.files), cause)
    return added, _repeated_keys(batch, stored) if usage.key.guessed else {}


def _add_columns(batch: Batch, stored: Sequence[str], usage: Usage) -> tuple[str, ...]:
    db, key = batch.db, usage.key
    parts = {f"_part{place}": part for place, part in enumerate([*key.ids, *key.detail])}
    parts |= {f"_sign{place}": f"try_cast({sql.name(name)} as double) < 0" for place, name in enumerate(key.signed)}
    parts |= {name: text for name, text in (("_user", usage.user), (LINK, usage.link)) if text}
    # The SQL has the columns' plain names, which the stored ones must not hide.
    rows = db.sql(f"""
        select _stored.*, {LINE} as _place {"".join(f", {text} as {name}" for name, text in parts.items())}
        from (
            select {usage.by_plain_name(stored)}, (_delivery::bigint << {LINE_BITS}) + {LINE} as {LINE},
                struct_pack({sql.names(db.table(batch.typed).columns)}) as _stored
            from {batch.typed}
        )
    """)
    added = {PLACE: "_place::double"} if usage.ordered else {}
    added |= {USER: as_id("_user::varchar")} if usage.user else {}
    if key.ids:
        rows = rows.project(
            f"*, {_identity(dict(zip(rows.columns, map(str, rows.types), strict=True)), stored, key)} as _is"
        )
        nth = f"row_number() over (partition by _delivery, _is, _reason is null order by {LINE})"
        added[KEY] = "_is" if key.unique else f"_is || ' ' || {nth}"
    kept = [*db.table(batch.typed).columns, *([LINK] if usage.link else [])]
    rows.project(", ".join([sql.names(kept), *(f"{value} as {name}" for name, value in added.items())])).create(
        f"{batch.table}_input"
    )
    db.execute(f"create or replace view {batch.typed} as from {batch.table}_input")
    return tuple(added)


def _repeated_keys(batch: Batch, stored: Sequence[str]) -> dict[int, str]:
    """By file, why it is refused, where a key that was taken to have one row has several for many of its values."""
    files = f"""
        select _delivery from {batch.typed} where _reason is null group by _delivery
        having count(distinct {KEY}) < {MOSTLY} * count(distinct hash({sql.names(stored)}))
    """
    cause = (
        "it has several rows for one value of the column that the query joins it on, and only the last would count; "
        "name the columns that identify a row with `key`"
    )
    return dict.fromkeys(sql.column(batch.db, files), cause)


def _identity(types: Mapping[str, str], stored: Sequence[str], key: RowKey) -> str:
    """Text that is the same in every format and time zone."""

    def text(name: str, step: int = 1) -> str:
        value = sql.name(name)
        return f"(epoch_us({value}) // {step})::varchar" if types[name].startswith("TIMESTAMP") else f"{value}::varchar"

    parts = [text(name, 60_000_000 if key.to_minutes else 1) for name in types if name.startswith("_part")]
    negative = f"if({' or '.join(['false', *(name for name in types if name.startswith('_sign'))])}, '-', '')"
    filled = [
        f"coalesce({sql.literal(f'{name.lower()}=')} || {text(name)}, '')" for name in sorted(stored, key=str.lower)
    ]
    return f"""case
        when coalesce({", ".join(parts[: len(key.ids)])}) is null then md5({" || ".join(filled)})
        else {" || chr(31) || ".join(f"coalesce({part}, '')" for part in (*parts, negative))}
    end"""
