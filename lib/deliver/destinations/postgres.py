"""What a delivery does only on PostgreSQL."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import csv

from nightmill.lib.core import sql
from nightmill.lib.store.databases import keep_alive

PUBLISHED_WITHOUT_IDENTITY = sa.text("""
    select 1 from pg_class
    join pg_publication_tables on tablename = relname and to_regnamespace(quote_ident(schemaname)) = relnamespace
    where oid = to_regclass(:name) and relreplident = 'd'
        and not exists (select from pg_index where indrelid = pg_class.oid and indisprimary)
""")


def take_over(db: sa.Connection, table: sa.Table) -> None:
    """Readers go on. A second writer, whose rows would be added to these, waits."""
    db.exec_driver_sql(f"lock table {db.dialect.identifier_preparer.format_table(table)} in exclusive mode")
    # Changing the identity blocks readers, so an older table gets one only if it must.
    if db.scalar(PUBLISHED_WITHOUT_IDENTITY, {"name": sql.name(table.name)}):
        identify_rows(db, table)


def identify_rows(db: sa.Connection, table: sa.Table) -> None:
    """No row can be deleted from a table that is in a publication and has no replica identity."""
    db.exec_driver_sql(f"alter table {db.dialect.identifier_preparer.format_table(table)} replica identity full")


def copy(db: sa.Connection, table: sa.Table, batch: pa.RecordBatch) -> None:
    keep_alive(db)
    text = pa.BufferOutputStream()
    csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
    driver: Any = db.connection.driver_connection
    statement = f"copy {sql.name(table.name)} ({sql.names(table.c.keys())}) from stdin (format csv, encoding utf8)"
    with driver.cursor() as cursor, cursor.copy(statement) as stream:
        stream.write(text.getvalue().to_pybytes())
