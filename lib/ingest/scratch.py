"""The working folders and database of whoever holds the lake's lock."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightmill.lib.core import sql
from nightmill.lib.store.lake import Lake

MEMORY = "1200MB"


def scratch_folder(lake: Lake) -> Path:
    return lake.root.with_name(".ingest-stage").absolute()


def spool_folder(lake: Lake) -> Path:
    """For fetched files, which outlast a `scratch` database."""
    return lake.root.with_name(".ingest-spool").absolute()


@contextmanager
def temporary(folder: Path) -> Iterator[Path]:
    """Any files that are there already were left by a killed run."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch(lake: Lake) -> Iterator[sql.Connection]:
    with temporary(scratch_folder(lake)) as folder, sql.connect() as db:
        db.execute(f"set temp_directory = {sql.literal(str(folder / 'spill'))}; set memory_limit = '{MEMORY}'")
        yield db
