"""What the recommenders' tasks start from: their settings, the lake's rows as a dataset, and a saved model."""

from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd

from nightmill.flows.engine.context import RunContext
from nightmill.lib.core import sql
from nightmill.lib.core.events import LINES
from nightmill.lib.core.memory import release_memory
from nightmill.lib.recommend.dataset import Dataset, build_dataset
from nightmill.lib.recommend.ranker import Ranker
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import RANKER_WEIGHTS, RECOMMENDER

LOG_COLUMNS = ("time", "user_id", "item_id", "rating", "type", "kind", "units", "price", "country")


def read_dataset(context: RunContext[RecommendSettings]) -> Dataset:
    release_memory()
    with context.connect() as db:
        tables = {table: _read(db, table) for table in context.inputs}
    data = build_dataset(
        tables, context.settings.weights, context.now, whole_catalogue=context.config.has_whole_catalogue
    )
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
