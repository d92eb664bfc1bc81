"""The definitions of delivered tables on MySQL and MariaDB, where they cannot be rolled back."""

import re
from typing import Any

import sqlalchemy as sa

UNFIT_IN_NAME = re.compile(r"\s\Z|[\U00010000-\U0010ffff]")
NUMBERS = ("tinyint", "bigint", "double")
"""Each holds the values of those before it."""
COLUMNS = sa.text("""
    select
        lower(column_name),
        if(data_type = 'datetime', column_type, concat_ws(' collate ', data_type, collation_name))
    from information_schema.columns where table_schema = database() and table_name = :name
""")
EXACT_COLLATION = sa.text("""
    select collation_name from information_schema.collations
    where collation_name in ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin') order by collation_name desc
""")


def create(db: sa.Connection, table: sa.Table, index: str, indexed: sa.Column[Any]) -> None:
    """In one statement, so that no kill leaves a table without its mark."""
    quote, text = db.dialect.identifier_preparer.quote, _text(db)
    columns = ", ".join(f"{quote(column.name)} {_kind(db, column, text)}" for column in table.c)
    key = quote(indexed.name) + ("(100)" if isinstance(indexed.type, sa.Text) else "")
    db.exec_driver_sql(f"create table {quote(table.name)} ({columns}, index {index} ({key})) engine InnoDB")


def fit_columns(db: sa.Connection, table: sa.Table) -> None:
    """A column only ever widens, since it must hold the old rows until the new ones are committed."""
    quote, text, changes = db.dialect.identifier_preparer.quote, _text(db), []
    present = dict[str, str](db.execute(COLUMNS, {"name": table.name}).all())
    for column in table.c:
        old, new = present.get(column.name.lower()), _kind(db, column, text)
        if old is None:
            changes.append(f"add {quote(column.name)} {new}")
            continue
        if old in NUMBERS and new in NUMBERS:
            new = max(old, new, key=NUMBERS.index)
        elif not new.startswith(old):
            new = text
        changes += [f"modify {quote(column.name)} {new}"] if new != old else []
    if changes:
        db.exec_driver_sql(f"alter table {quote(table.name)} {', '.join(changes)}")


def _text(db: sa.Connection) -> str:
    """The usual text stops at 64 kB, may be Latin-1, and takes `ann`, `Ann` and `ann ` for the same id."""
    return f"longtext collate {db.scalar(EXACT_COLLATION) or 'utf8mb4_bin'}"


def _kind(db: sa.Connection, column: sa.Column[Any], text: str) -> str:
    kind = column.type.compile(db.dialect).lower()
    return {"text": text, "bool": "tinyint"}.get(kind, kind)
