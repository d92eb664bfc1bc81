"""The working database of whoever holds the lake's lock."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.store.lake import Lake

MEMORY = "1200MB"


def scratch_folder(lake: Lake) -> Path:
    return lake.root.with_name(".ingest-stage").absolute()


@contextmanager
def scratch(lake: Lake) -> Iterator[duckdb.DuckDBPyConnection]:
    """It spills into `scratch_folder`, where any files that are there already were left by a killed run."""
    folder = scratch_folder(lake)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        with sql.connect() as db:
            db.execute(f"set temp_directory = {sql.literal(str(folder / 'spill'))}; set memory_limit = '{MEMORY}'")
            yield db
    finally:
        shutil.rmtree(folder, ignore_errors=True)
