"""Erasing a person's rows from lake tables and from files. Each function returns how many there were."""

import json
from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq

from nightmill.lib.core import sql
from nightmill.lib.housekeeping.old_versions import remove_versions
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.ingest.forgotten import keep_out
from nightmill.lib.ingest.load.provenance import FORMER
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.transform.people import erasing_order, linked_ids
from nightmill.lib.store.atomic import replacing, write_text
from nightmill.lib.store.compaction import TARGET_BYTES
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import write_rows


def erase_from_lake(lake: Lake, table: str, version: int, person: Person) -> int:
    """If the table is one that can hold people, all its older versions go too. The caller holds its writer's lock."""
    theirs = person.rows(lake.schema(table, version).names)
    if theirs is None:
        return 0
    with scratch(lake) as db:
        rows = db.sql(lake.rows(db, table, version))
        if count := _count(rows, theirs):
            # Delta's `delete` would write its condition, and so the id, into the log.
            rest = rows.filter(f"not {theirs}").to_arrow_reader(100_000)
            write_rows(lake, table, rest, mode="overwrite", target_file_size=TARGET_BYTES)
    remove_versions(lake, table, ())
    with (lake.folder(table) / FORMER).editing() as former:
        return count + erase_from_folder(former, person)


def erase_from_inputs(lake: Lake, person: Person) -> int:
    """From the inputs of queries. There the lines of their orders count as theirs, and stay out from now on too."""
    person = replace(person, aliases=linked_ids(lake, person.user_id))
    keep_out(lake, person.user_id, *person.aliases)
    versions = lake.versions(inputs=True)
    return sum(
        erase_from_lake(lake, table, versions[table], person) for table in erasing_order(lake) if table in versions
    )


def erase_from_folder(folder: Path, person: Person) -> int:
    """From its Parquet files. What a killed writer left unfinished there goes whole."""
    for unfinished in folder.glob(".*.parquet.draft"):
        unfinished.unlink()
    return sum(_erase_from_parquet(file, person) for file in sorted(folder.glob("*.parquet")))


def erase_from_logged_table(file: Path, person: Person) -> int:
    """From the JSON in which MLflow keeps a logged table."""
    try:
        table = json.loads(file.read_bytes())
    except ValueError:
        file.unlink()  # A killed run left half of it.
        return 0
    theirs = person.rows(table["columns"])
    if theirs is None or not table["data"]:
        return 0
    with sql.connect() as db:
        rows = db.from_df(pd.DataFrame(table["data"], columns=table["columns"], dtype=object))
        found = [hit for (hit,) in rows.project(theirs).fetchall()]
    if any(found):
        rest = [row for row, hit in zip(table["data"], found, strict=True) if not hit]
        write_text(file, json.dumps(table | {"data": rest}))
    return sum(found)


def _erase_from_parquet(file: Path, person: Person) -> int:
    schema = pq.read_schema(file)
    theirs = person.rows(schema.names)
    if theirs is None:
        return 0
    with sql.connect() as db:
        rows = db.sql(f"from {sql.parquet_files([str(file)])}")
        if count := _count(rows, theirs):
            with replacing(file) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for batch in rows.filter(f"not {theirs}").to_arrow_reader():
                    writer.write_batch(batch.cast(schema))
    return count


def _count(rows: duckdb.DuckDBPyRelation, condition: str) -> int:
    return int(rows.filter(condition).count("*").fetchall()[0][0])
