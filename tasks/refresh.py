"""Making and checking the lists, from the model in service and today's rows."""

from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core.progress import progress
from nightmill.lib.recommend.arrays import positions
from nightmill.lib.recommend.rating_model import RatingModel
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.recommend.tally import Tally
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import RATINGS
from nightmill.tasks.list_checks import check_lists
from nightmill.tasks.recommend_data import load_recommender, read_dataset
from nightmill.tasks.refresh_record import record_published

ROW_GROUP = 4_000_000


@task(name="Retrieve and rank", cache_policy=NO_CACHE)
def refresh_lists(context: RunContext[RecommendSettings]) -> Result:
    assert context.upstream is not None
    data, settings, folder = read_dataset(context), context.settings, context.upstream.model
    recommender = load_recommender(folder)
    ratings = RatingModel.from_arrays(load_arrays(folder / RATINGS)) if (folder / RATINGS).exists() else None
    sources = recommender.sources(data, settings)
    tables, tally, users = Tables(sources, ratings), Tally(sources, settings.n), len(data.user_ids)
    with progress("Ranking", users) as advance, ExitStack() as files:
        writers: dict[str, pq.ParquetWriter] = {}
        for shard in recommender.recommend(sources, settings, parallel_map(context.config, "Score a shard")):
            for name, rows in {
                "candidates": tables.candidates(shard),
                "recommendations": tables.recommendations(shard),
            }.items():
                if name not in writers:
                    writers[name] = files.enter_context(_writer(context.draft.table(name), rows.schema))
                writers[name].write_table(rows, row_group_size=ROW_GROUP)
            tally.add(shard)
            advance(len(shard.lists.items))
    pq.write_table(tables.similar_items(settings.n), context.draft.table("similar_items"))
    pq.write_table(tables.popular_items(settings.n), context.draft.table("popular_items"))
    context.mlflow.log_params(
        {"train_release": context.upstream.manifest().number, "ranked_by": recommender.recipe.rank_by}
    )

    metrics, problems = check_lists(context, tally, recommender.recipe)
    metrics["coverage"] = metrics["listed_items"] / max(metrics["eligible_items"], 1)
    metrics |= record_published(context, data, sources.history.goal, recommender.recipe)
    headline = (
        f"lists of {settings.n} for {users:,} users, "
        f"covering {metrics['coverage']:.0%} of {metrics['eligible_items']:,} items"
    )
    notes = list(recommender.fallback(sources))
    if tally.short_lists:
        notes.append(
            f"No more items are eligible for {tally.short_lists:,} of the lists, which have under {settings.n}."
        )
    places = positions(data.item_ids, list(settings.blocked))
    if unknown := [item for item, place in zip(settings.blocked, places, strict=True) if place < 0]:
        notes.append(f"`blocked` names items that the data does not have: {', '.join(unknown[:5])}.")
    return Result(headline, metrics, tuple(notes), problems)


def _writer(file: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Without Arrow's schema in the file, dictionary-encoded columns are read back as plain text."""
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        store_schema=False,
        use_dictionary=["user_id", "rank", "item_id", "reason", "sources.list.element"],
        write_statistics=["user_id", "rank"],
    )
