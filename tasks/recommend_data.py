"""What the recommenders' tasks start from: their settings, the lake's rows as a dataset, and a saved model."""

from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd

from nightmill.lib.config.plan import has_whole_catalogue
from nightmill.lib.core.events import LINES
from nightmill.lib.memory import release_memory
from nightmill.lib.recommend.dataset import Dataset, build_dataset
from nightmill.lib.recommend.ranker import Ranker
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.store import sql
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import RANKER_WEIGHTS, RECOMMENDER
from nightmill.tasks.job import Job

LOG_COLUMNS = ("time", "user_id", "item_id", "rating", "type", "kind", "units", "price", "country")


def settings_of(job: Job) -> RecommendSettings:
    assert job.config.recommend is not None
    return job.config.recommend


def read_dataset(job: Job) -> Dataset:
    release_memory()
    with job.connect() as db:
        tables = {table: _read(db, table) for table in job.inputs}
    data = build_dataset(tables, settings_of(job).weights, job.now, whole_catalogue=has_whole_catalogue(job.config))
    del tables
    release_memory()
    return data


def load_recommender(folder: Path) -> Recommender:
    ranker = Ranker(**load_arrays(folder / RANKER_WEIGHTS)) if (folder / RANKER_WEIGHTS).exists() else None
    return replace(Recommender.from_arrays(load_arrays(folder / RECOMMENDER)), ranker=ranker)


def _read(db: duckdb.DuckDBPyConnection, table: str) -> pd.DataFrame:
    """Logs are sorted by all their columns, so that the order in which files arrived changes no result."""
    rows = db.sql(f"from {LINES if table == 'events' else sql.name(table)}")
    if table in ("events", "ratings"):
        columns = ", ".join(sql.name(column) for column in LOG_COLUMNS if column in rows.columns)
        rows = rows.project(columns).order(columns)
    return rows.to_arrow_table().to_pandas()
