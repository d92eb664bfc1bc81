"""The working database of whoever holds the lake's lock."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from nightmill.lib.store import sql
from nightmill.lib.store.lake import Lake

MEMORY = "1200MB"


@contextmanager
def scratch(lake: Lake) -> Iterator[duckdb.DuckDBPyConnection]:
    """It spills to the lake's disk."""
    spill = lake.root.with_name(".ingest-spill")
    shutil.rmtree(spill, ignore_errors=True)
    with sql.connect() as db:
        db.execute(f"set temp_directory = {sql.literal(str(spill))}; set memory_limit = '{MEMORY}'")
        yield db
