"""Rows with a key, and whether an `event_id` or a `row_id` really is one."""

from collections.abc import Mapping, Sequence
from typing import Literal

from nightmill.lib.core import sql
from nightmill.lib.core.event_types import GOES_BACK, kinds_in
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.normalize.times import truncated
from nightmill.lib.ingest.tables import EVENTS, TableSchema

Numbering = Literal["same", "different", "unclear"]
FEW_IDS = 3


def find_clashes(db: sql.Connection, schema: TableSchema, view: str, columns: Sequence[str]) -> dict[int, str]:
    """By file, why it is refused, where it gives one id to rows that cannot be versions of one another."""
    if not schema.numbered or not schema.has_key(columns) or "time" not in columns:
        return {}
    [key], values = schema.key, ["time"]
    if schema is EVENTS:
        values = ["item_id", "user_id", _goes_back("", columns, _back_types(db, view, columns))]
    found = db.execute(f"""
        select _delivery, min((first, last)) from (
            select _delivery, min(_line) as first, max(_line) as last
            from {view} where _reason is null and {key} is not null
            group by _delivery, {key} having {" or ".join(f"min({value}) <> max({value})" for value in values)}
        )
        group by _delivery
    """).fetchall()
    order = f", or `columns: {{order_id: {key}, {key}: null}}` if it names the order" if schema is EVENTS else ""
    return {
        number: f"lines {first} and {last} are different rows with the same {key}, so that is no key; "
        f"set `columns: {{{key}: null}}` to leave it out{order}"
        for number, (first, last) in found
    }


def judge_numbering(
    db: sql.Connection,
    schema: TableSchema,
    file: IngestedFile,
    logs: Mapping[int, Sequence[IngestedFile]],
    names: Sequence[str],
) -> dict[int, Numbering]:
    """For each log in which the file's ids occur, whether they stand for the same rows there.

    It reads `same_key`, which has `_log` and the rows `_new` and `_old`. `names` are the file's text columns.
    """
    times = [" = ".join(truncated(f"{side}.time", "minute") for side in ("_new", "_old"))]
    described = [name for name in ("user_id", "item_id", "order_id") if name in names] if schema is EVENTS else names
    values = [name for name in file.columns if name not in schema.columns]
    found = db.execute(f"""
        select
            _log, count(*), avg(list_max({_equal(described)})), avg(list_avg({_equal(described, times)})),
            avg(list_avg({_equal(values)}))
        from same_key group by _log
    """).fetchall()
    verdicts, declared = dict[int, Numbering](), file.partition or file.mode == "overlap"
    for log, ids, named_alike, agreement, equal_values in found:
        if all(one.source != file.source for one in logs[log]):
            share = next((share for share in (agreement, equal_values) if share is not None), 1)
            verdicts[log] = "same" if share >= 0.75 else "different"
        elif named_alike is not None and (named_alike < 0.5 or (agreement < 0.4 and ids >= FEW_IDS)):
            verdicts[log] = "different"
        elif declared or agreement is None or agreement > 0.6 or (ids < FEW_IDS and agreement >= 0.5):
            verdicts[log] = "same"
        else:
            verdicts[log] = "different" if agreement < 0.4 else "unclear"
    return verdicts


def other_event(db: sql.Connection, file: IngestedFile) -> str:
    """A condition on `same_key`: at another time, a return or another item on another order is an event of its own."""
    types = _back_types(db, "contested", file.columns)
    turned = " <> ".join(_goes_back(side, file.columns, types) for side in ("_new.", "_old."))
    # A database may have changed a row's item, and its time with it.
    tied = ["order_id", "user_id"] if file.partition else ["order_id"]
    replaced = f"_new.item_id <> _old.item_id and list_max({_equal(tied)}) is distinct from 1"
    return f"(_new.time <> _old.time and ({turned} or {replaced}))"


def _back_types(db: sql.Connection, rows: str, columns: Sequence[str]) -> list[str]:
    kinds = kinds_in(db, f"from {rows}") if "type" in columns else {}
    return [text for text, kind in kinds.items() if kind in GOES_BACK]


def _goes_back(row: str, columns: Sequence[str], types: Sequence[str]) -> str:
    tests = [f"{row}quantity < 0"] if "quantity" in columns else []
    tests += [f"{row}type in {sql.one_of(types)}"] if types else []
    return f"coalesce({' or '.join(tests) or 'null'}, false)"


def _equal(columns: Sequence[str], more: Sequence[str] = ()) -> str:
    """A list with 1 or 0 for each column, and null where either row lacks the value."""
    tests = [*(f"_new.{name} = _old.{name}" for name in map(sql.name, columns)), *more]
    return f"[{', '.join(f'({test})::int' for test in tests)}]::int[]"
