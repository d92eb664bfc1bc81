"""Choosing the kind of each column of a staged batch: for a feature, whether it holds numbers, ids or text."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.metric_columns import holds_samples
from nightmill.lib.ingest.formats.column_names import names_an_id
from nightmill.lib.ingest.normalize.numbers import UNIT, is_number, scan, without_unit
from nightmill.lib.ingest.normalize.staging import Batch
from nightmill.lib.ingest.normalize.times import WRITTEN
from nightmill.lib.ingest.rejects import too_many
from nightmill.lib.ingest.tables import MEASUREMENTS, Kind, plain
from nightmill.lib.store.lake import HIDDEN

FAULT = r"(?i)^#|^e-?\d+$|\berr|fail|fault|time.?out|offline|invalid|unknown|missing|unavailable|no.?data|^[<>]|^\W+$"
"""What programs write in place of a number that they could not measure."""
CODE = r"[A-Z\d][A-Z\d /-]*\d[A-Z\d /-]*|\d[ -]?[A-Z]+|[A-Za-z]+[ -]?\d[\w /-]*|\d+ ?\+"
"""As in WA1 1DP, 00-950, 2XL or 5+."""
SEVERAL = 3


@dataclass(frozen=True)
class Column:
    staged: str
    name: str
    kind: Kind
    unit: str | None = None
    """What may follow its numbers."""

    @property
    def text(self) -> str:
        """SQL for its values as text, without their unit."""
        return without_unit(f"staged.{sql.name(self.staged)}::varchar", self.unit)


@dataclass(frozen=True)
class _OddValues:
    """The values of one sort, in one column of one file, that are not plain numbers."""

    file: int
    sort: str
    """`padded`, `code`, `word`, or `in` and a unit."""
    cells: int
    different: int


def choose_columns(
    batch: Batch, numeric: Mapping[str, bool], ids: Collection[str], units: Mapping[str, str]
) -> list[Column]:
    """A feature keeps the name that it has in `numeric`, and its unit in `units`. Numbers may turn out to be text."""
    before = {plain(name): name for name in numeric if name not in HIDDEN}
    columns = []
    for staged in batch.columns:
        if staged in batch.schema.columns:
            columns.append(Column(staged, staged, batch.schema.columns[staged], "%" if staged == "rating" else None))
            continue
        name = before.get(plain(staged))
        wording: Kind = "id" if names_an_id(staged, ids) else "text"
        if staged in batch.other_times:
            columns.append(Column(staged, name or staged, "time"))
        elif name is not None:
            columns.append(Column(staged, name, "number" if numeric[name] else wording))
        elif wording == "id":
            columns.append(Column(staged, staged, "id"))
        elif kind := _first_kind(batch, staged):
            columns.append(Column(staged, staged, kind))
    written = [one for one in columns if one.kind == "number" and one.staged in batch.odd]
    for column, odd in _odd_values(batch, written).items():
        found = Counter[str]()
        for one in odd:
            if one.sort.startswith("in "):
                found[one.sort.removeprefix("in ")] += one.cells
        if (len(found) > 1 and column.name not in numeric) or _is_text(batch, column, odd):
            columns[columns.index(column)] = replace(column, kind="id" if names_an_id(column.staged, ids) else "text")
        elif found:
            columns[columns.index(column)] = replace(column, unit=units.get(column.name) or found.most_common()[0][0])
    return columns


def find_times(batch: Batch, numeric: Mapping[str, bool], timed: Collection[str]) -> list[str]:
    """The features that hold times: those of `timed`, and new ones if nearly all of their first values do."""
    found, known, timed = [], set(map(plain, numeric)), set(map(plain, timed))
    for name in [name for name in batch.columns if name != "time"]:
        kind = batch.arrow_schema.field(name).type
        if plain(name) in known or names_an_id(name, ()):
            found += [name] if plain(name) in timed else []
        elif pa.types.is_timestamp(kind) or pa.types.is_date(kind) or (name in batch.odd and _holds_dates(batch, name)):
            found.append(name)
    return found


def _holds_dates(batch: Batch, column: str) -> bool:
    [(share,)] = batch.db.execute(
        f"""
        select avg((is_iso(text) or text like '0000-00-00%' or coalesce(
            joined_time(a, b, c, '00:00'), joined_time(c, b, a, '00:00'), joined_time(c, a, b, '00:00')
        ) is not null)::int)
        from (
            select text, unnest(regexp_extract(text, ?, ['a', 'b', 'c']))
            from (from (select {sql.name(column)} as text from {batch.table}) where not is_blank(text) limit 500)
        )
        """,
        [WRITTEN],
    ).fetchall()
    return bool(share and share >= 0.8)


def _first_kind(batch: Batch, column: str) -> Kind | None:
    """A number if half of its first values are, and None for a column that is empty so far."""
    given = batch.arrow_schema.field(column).type
    if is_number(given) or pa.types.is_boolean(given):
        return "number"
    if batch.delimiter and column not in batch.odd:
        return "number" if sql.has_rows(batch.db, f"from {batch.table} where {sql.name(column)} is not null") else None
    [(filled, numbers)] = batch.db.execute(f"""
        select count(*), count(*) filter (
            with_point(bare) or with_comma(bare) or lower(bare) in ('true', 'false', 'inf')
        )
        from (
            select regexp_replace(text, {sql.literal(UNIT)}, '\\1') as bare
            from (select {sql.name(column)}::varchar as text from {batch.table}) where not is_blank(text) limit 20000
        )
    """).fetchall()
    if not filled:
        return None
    return "number" if batch.delimiter and 2 * numbers >= filled else "text"


def _odd_values(batch: Batch, columns: Sequence[Column]) -> dict[Column, list[_OddValues]]:
    if not columns:
        return {}
    found = batch.db.execute(
        rf"""
        with odd as (
            select _delivery, place, text, count(*) as n from ({scan(batch.table, [column.text for column in columns])})
            where text between '00' and '0:'
                or (try_cast(text as double) is null and try_cast(replace(text, ',', '.') as double) is null)
            group by all
        ),
        sorted as (
            select *, regexp_replace(text, $unit, '\1') as bare, case
                when regexp_full_match(text, '0\d+') then 'padded'
                when is_blank(text) or lower(text) in ('true', 'false') then null
                when with_point(bare) or with_comma(bare) then 'in ' || nullif(regexp_extract(text, $unit, 2), '')
                when regexp_matches(text, $fault) then null
                when regexp_full_match(text, $code) then 'code'
                else 'word'
            end as sort
            from odd
        )
        select place, _delivery, sort, sum(n), count(*) from sorted where sort is not null group by all order by all
        """,
        {"unit": UNIT, "fault": FAULT, "code": CODE},
    ).fetchall()
    odd: dict[Column, list[_OddValues]] = {}
    for place, *values in found:
        odd.setdefault(columns[place], []).append(_OddValues(*values))
    return odd


def _is_text(batch: Batch, column: Column, odd: Sequence[_OddValues]) -> bool:
    """Whether any file has real text in the column. Tables of measurements need more evidence than users or items."""
    if not (texts := [one for one in odd if not one.sort.startswith("in ")]):
        return False
    name, measured = sql.name(column.staged), batch.schema is MEASUREMENTS
    files = batch.db.execute(rf"""
        select _delivery, count({name}), bool_or(regexp_full_match({name}, '-?\d*[.,]\d*[1-9]\d*'))
        from {batch.table} group by all
    """).fetchall()
    for number, filled, fractions in files:
        own = {one.sort: one for one in texts if one.file == number}
        codes, different = own["code"].different if "code" in own else 0, sum(one.different for one in own.values())
        many = too_many(sum(one.cells for one in own.values() if one.sort != "padded"), filled)
        if many and (different >= SEVERAL or holds_samples(column.staged, batch.columns) or not measured):
            return True
        if not fractions and ("padded" in own or (codes >= SEVERAL if measured else codes or different >= SEVERAL)):
            return True
    return False
