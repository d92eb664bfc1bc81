"""Tables in a SQL database. Their rows are replaced and they themselves stay, with their grants, views and indexes."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import DATETIME
from sqlalchemy.dialects.postgresql import JSONB

from nightmill.lib.core.errors import UserError
from nightmill.lib.deliver.destinations import mysql, postgres
from nightmill.lib.deliver.payload import Payload
from nightmill.lib.deliver.rows import BATCH_ROWS, plain_rows
from nightmill.lib.store.databases import MYSQL, with_database
from nightmill.lib.store.fingerprint import fingerprint

TYPES: Mapping[str, sa.types.TypeEngine[Any]] = {
    "BOOLEAN": sa.Boolean(),
    "BIGINT": sa.BigInteger(),
    "DOUBLE": sa.Double(),
    "TIMESTAMP WITH TIME ZONE": sa.DateTime(timezone=True).with_variant(DATETIME(fsp=6), *MYSQL),
    "VARCHAR": sa.Text(),
    "JSON": sa.Text().with_variant(JSONB(), "postgresql"),
}
SYSTEM_COLUMNS = {
    "postgresql": ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"),
    **dict.fromkeys(MYSQL, ("db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id")),
}
LOCK_SECONDS = 5
LONGEST_NAME = 63
"""In bytes. PostgreSQL cuts longer ones."""


def send(payload: Payload) -> None:
    # COPY needs psycopg, whichever driver the URL names.
    address = re.sub(r"^(postgres\w*)\+\w+", r"\1", payload.address)
    with_database(address, partial(_replace, payload), lock_seconds=LOCK_SECONDS, base=payload.base)


def _replace(payload: Payload, db: sa.Connection) -> None:
    """MySQL commits at each change of a table's definition, so all of those come before the first change of rows."""
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("pragma secure_delete = on")
        # Its driver would begin only at the first change of rows, after the tables were created.
        db.exec_driver_sql("begin immediate")
    tables = {output: _describe(db, payload.prefix + output, file) for output, file in payload.files.items()}
    present = {output for output, table in tables.items() if _exists(db, table, payload.project)}
    for output, table in tables.items():
        if output in present:
            (mysql.fit_columns if db.dialect.name in MYSQL else _fit_columns)(db, table)
        else:
            _create(db, table, payload.project, payload.outputs[output].key)
    for output, table in tables.items():
        # Unlike TRUNCATE, DELETE neither blocks readers nor shows an empty table to an older snapshot.
        db.execute(table.delete())
        with plain_rows(payload.files[output]) as rows:
            for batch in rows.to_arrow_reader(BATCH_ROWS):
                if db.dialect.name == "postgresql":
                    postgres.copy(db, table, batch)
                else:
                    db.execute(table.insert(), batch.rename_columns(table.c.keys()).to_pylist())
    db.commit()


def _describe(db: sa.Connection, name: str, file: Path) -> sa.Table:
    with plain_rows(file) as rows:
        columns = zip(_column_names(rows.columns, db.dialect.name), rows.types, strict=True)
        return sa.Table(name, sa.MetaData(), *(sa.Column(column, TYPES[str(kind)]) for column, kind in columns))


def _column_names(wanted: Sequence[str], dialect: str) -> list[str]:
    """A name that is taken gets underscores at its end until it is free. Shorter names choose first."""
    fold = str.lower if dialect in MYSQL else str
    taken, names = set(SYSTEM_COLUMNS.get(dialect, ())), {}
    for own in sorted(wanted, key=lambda own: (fold(own) in taken, len(own))):
        for extra in range(LONGEST_NAME):
            name = own.encode()[: LONGEST_NAME - extra].decode(errors="ignore") + "_" * extra
            name = mysql.UNFIT_IN_NAME.sub("_", name) if dialect in MYSQL else name
            if fold(name) not in taken:
                break
        taken.add(fold(name))
        names[own] = name
    return [names[own] for own in wanted]


def _mark(table: sa.Table, project: str) -> str:
    """An index whose name starts so marks the table as this project's, and goes when the table is dropped."""
    return f"nightmill_{fingerprint(project=project, table=table.name)[:12]}_"


def _exists(db: sa.Connection, table: sa.Table, project: str) -> bool:
    inspector = sa.inspect(db)
    if not inspector.has_table(table.name):
        return False
    if not any((index["name"] or "").startswith(_mark(table, project)) for index in inspector.get_indexes(table.name)):
        raise UserError(
            f"the database has a table '{table.name}' that nightmill did not create for '{project}', so nothing was "
            "changed; rename it, or give this entry a `prefix` such as nightmill_"
        )
    return True


def _create(db: sa.Connection, table: sa.Table, project: str, key: tuple[str, ...]) -> None:
    index = _mark(table, project) + uuid4().hex[:8]
    column = next((table.c[name] for name in key if name in table.c), table.c[0])
    if db.dialect.name in MYSQL:
        mysql.create(db, table, index, column)
        return
    sa.Index(index, column)
    table.create(db)
    if db.dialect.name == "postgresql":
        postgres.identify_rows(db, table)


def _fit_columns(db: sa.Connection, table: sa.Table) -> None:
    """A column that the release lacks stays, empty, since a view may use it."""
    if db.dialect.name == "postgresql":
        postgres.take_over(db, table)
    present = {column["name"]: column["type"] for column in sa.inspect(db).get_columns(table.name)}
    quoting = db.dialect.identifier_preparer
    alter = f"alter table {quoting.format_table(table)}"
    for column in table.c:
        name, kind = quoting.format_column(column), column.type.compile(db.dialect)
        if column.name not in present:
            db.exec_driver_sql(f"{alter} add {name} {kind}")
        elif db.dialect.name == "postgresql":
            old = present[column.name].compile(db.dialect)
            if old != kind and (old, kind) != ("DOUBLE PRECISION", "BIGINT"):
                # The user's constraints must not meet the nulls of the old rows.
                db.execute(table.delete())
                db.exec_driver_sql(f"{alter} alter {name} type {kind} using null")
