"""Tables in a SQL database. Their rows are replaced and they themselves stay, with their grants, views and indexes."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import csv
from sqlalchemy.dialects.postgresql import JSONB

from nightmill.lib.deliver.parcel import Parcel
from nightmill.lib.deliver.rows import BATCH_ROWS, plain_rows
from nightmill.lib.deliver.tables import OUTPUTS
from nightmill.lib.errors import UserError
from nightmill.lib.store import sql
from nightmill.lib.store.fingerprint import fingerprint

TYPES: Mapping[str, sa.types.TypeEngine[Any]] = {
    "BOOLEAN": sa.Boolean(),
    "BIGINT": sa.BigInteger(),
    "DOUBLE": sa.Double(),
    "TIMESTAMP WITH TIME ZONE": sa.DateTime(timezone=True),
    "VARCHAR": sa.Text(),
    "JSON": sa.Text().with_variant(JSONB(), "postgresql"),
}
PATIENCE = {"connect_timeout": "5", "keepalives_idle": "5", "keepalives_interval": "2", "keepalives_count": "3"}
LONGEST_NAME = 63
"""In bytes. PostgreSQL cuts longer ones."""


def send(parcel: Parcel) -> None:
    with _engine(parcel).begin() as db:
        if db.dialect.name == "sqlite":
            db.exec_driver_sql("pragma secure_delete = on")
            # Its driver would begin only at the first change of rows, after the tables were created.
            db.exec_driver_sql("begin immediate")
        elif db.dialect.name == "postgresql":
            db.exec_driver_sql("set local lock_timeout = '5s'")
        for output, file in parcel.files.items():
            with plain_rows(file) as rows:
                names = [name.encode()[:LONGEST_NAME].decode(errors="ignore") for name in rows.columns]
                columns = [sa.Column(name, TYPES[str(kind)]) for name, kind in zip(names, rows.types, strict=True)]
                table = sa.Table(parcel.prefix + output, sa.MetaData(), *columns)
                _make_room(db, table, parcel.project, OUTPUTS[output].key)
                _fill(db, table, rows.to_arrow_reader(BATCH_ROWS))


def _engine(parcel: Parcel) -> sa.Engine:
    url = sa.make_url(parcel.address)
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg", query={**PATIENCE, **url.query})
    elif url.get_backend_name() == "sqlite" and url.database:
        url = url.set(database=str(parcel.base / url.database))
    return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)


def _make_room(db: sa.Connection, table: sa.Table, project: str, key: tuple[str, ...]) -> None:
    """Create the table or empty it. An index's name marks it as this project's, and goes when the table is dropped."""
    mark, inspector = f"nightmill_{fingerprint(project=project, table=table.name)[:12]}_", sa.inspect(db)
    if not inspector.has_table(table.name):
        column = next((table.c[name] for name in key if name in table.c), table.c[0])
        sa.Index(mark + uuid4().hex[:8], column, mysql_length=100 if isinstance(column.type, sa.Text) else None)
        table.create(db)
        return
    if not any((index["name"] or "").startswith(mark) for index in inspector.get_indexes(table.name)):
        raise UserError(
            f"the database has a table '{table.name}' that nightmill did not create for '{project}', so nothing was "
            "changed; rename it, or give this entry a `prefix` such as nightmill_"
        )
    if db.dialect.name == "postgresql":
        # Readers go on. A second writer, whose rows would be added to these, waits.
        db.exec_driver_sql(f"lock table {db.dialect.identifier_preparer.format_table(table)} in exclusive mode")
    # Unlike TRUNCATE, DELETE neither blocks readers nor shows an empty table to an older snapshot.
    db.execute(table.delete())
    _fit_columns(db, table, {column["name"]: column["type"] for column in inspector.get_columns(table.name)})


def _fit_columns(db: sa.Connection, table: sa.Table, present: Mapping[str, sa.types.TypeEngine[Any]]) -> None:
    """A column that the release lacks stays, empty, since a view may use it."""
    quoting = db.dialect.identifier_preparer
    alter = f"alter table {quoting.format_table(table)}"
    for column in table.c:
        name, kind = quoting.format_column(column), column.type.compile(db.dialect)
        if column.name not in present:
            db.exec_driver_sql(f"{alter} add {name} {kind}")
        elif db.dialect.name == "postgresql":
            old = present[column.name].compile(db.dialect)
            if old != kind and (old, kind) != ("DOUBLE PRECISION", "BIGINT"):
                db.exec_driver_sql(f"{alter} alter {name} type {kind} using null")


def _fill(db: sa.Connection, table: sa.Table, batches: pa.RecordBatchReader) -> None:
    names = table.c.keys()
    if db.dialect.name != "postgresql":
        for batch in batches:
            db.execute(table.insert(), batch.rename_columns(names).to_pylist())
        return
    driver: Any = db.connection.driver_connection
    statement = (
        f"copy {sql.name(table.name)} ({', '.join(map(sql.name, names))}) from stdin (format csv, encoding utf8)"
    )
    with driver.cursor() as cursor, cursor.copy(statement) as copy:
        for batch in batches:
            text = pa.BufferOutputStream()
            csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
            copy.write(text.getvalue().to_pybytes())
