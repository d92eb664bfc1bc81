"""The steps of `refresh`, which shares `read_dataset` and `check_lists` with `train`."""

import shutil
from contextlib import ExitStack
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine import handover
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import day_of
from nightmill.lib.core.progress import progress
from nightmill.lib.recommend.data.handle import Handle
from nightmill.lib.recommend.data.windows import FEWEST_USERS
from nightmill.lib.recommend.evaluation.checks import ListStats
from nightmill.lib.recommend.evaluation.published import score_published
from nightmill.lib.recommend.evaluation.verdict import against_bestsellers
from nightmill.lib.recommend.holdout import PERSONAL, held_out
from nightmill.lib.recommend.ranking.held_out_lists import popular_list, with_popular_list
from nightmill.lib.recommend.ranking.metrics import K
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.ratings.model import RatingModel
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.related.audience import AudienceArrays
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tables import Tables, parquet_writer
from nightmill.lib.report.recommend_plots import published_quality
from nightmill.lib.serving.train_files import load_recommender, save_lists, save_snapshot
from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.lib.store.atomic import link_file
from nightmill.lib.store.recommender_files import AUDIENCE, RATINGS, SNAPSHOT
from nightmill.tasks.train import read_dataset

Context = RunContext[RecommendSettings]
Model = Handle[tuple[Recommender, Sources]]
ROW_GROUP = 4_000_000
RECORD = "list_quality"


@task(name="Build the candidate sources", cache_policy=NO_CACHE)
def build_sources(context: Context) -> Model:
    """The model in service, with today's users, items and rows folded in."""
    assert context.upstream
    recommender = load_recommender(context.upstream.model)
    context.mlflow.log_params(
        {"train_release": context.upstream.manifest().number, "ranked_by": recommender.params.rank_by}
    )
    made = context.upstream.manifest()
    if (sources := handover.take(made.flow, (made.run_id, context.inputs, context.now, context.settings))) is None:
        with read_dataset(context) as dataset:
            sources = recommender.sources(dataset.value, context.settings)
        save_snapshot(context.draft.model, recommender, sources, context.settings, context.config.seed)
    else:
        # With S3, a local file's time says which object it is a copy of, so two cannot share one.
        (shutil.copyfile if context.config.storage else link_file)(
            context.upstream.model / SNAPSHOT, context.draft.model / SNAPSHOT
        )
    release_memory()
    return Handle((recommender, sources))


@task(name="Retrieve and rank", cache_policy=NO_CACHE)
def write_lists(context: Context, model: Model) -> Result:
    """The model for requests gets the same lists, so that a user alone gets exactly what was published."""
    assert context.upstream
    (recommender, sources), settings, file = model.value, context.settings, context.upstream.model / RATINGS
    tables = Tables(sources, RatingModel.from_arrays(load_arrays(file)) if file.exists() else None)
    stats = ListStats(sources, settings, recommender.params.rank_by)
    lists, audiences = np.empty((len(sources.data.user_ids), settings.n), np.int32), AudienceArrays()
    held = held_out(sources.data.user_ids, settings.holdout, context.config.seed)
    with progress("Ranking", len(sources.data.user_ids)) as advance, ExitStack() as files:
        writers: dict[str, pq.ParquetWriter] = {}
        for shard in recommender.recommend(sources, settings, parallel_map(context.config, "Score a shard")):
            stats.add(shard)  # Before the hold-out, whose lists are alike on purpose and must fail no check.
            audiences.add(shard.sources.history)
            own = held[shard.pairs.users] if settings.holdout else None
            if own is not None:
                shard = with_popular_list(shard, own, popular_list(sources, settings.n, settings.max_per_category))
            made = {"candidates": tables.candidates(shard), "recommendations": tables.recommendations(shard, own)}
            for name, rows in made.items():
                if name not in writers:
                    writers[name] = files.enter_context(parquet_writer(context.draft.table(name), rows.schema))
                writers[name].write_table(rows, row_group_size=ROW_GROUP)
            lists[shard.pairs.users] = shard.lists.items
            advance(len(shard.lists.items))
    pq.write_table(tables.popular_items(settings.n), context.draft.table("popular_items"))
    del shard, made
    release_memory()
    save_arrays(context.draft.model / AUDIENCE, audiences.finish(sources.data, held))
    save_lists(context.draft.model, sources, settings, lists)
    metrics = stats.metrics()
    metrics["coverage"] = metrics["listed_items"] / max(metrics["eligible_items"], 1)
    headline = f"lists for {metrics['users']:,} users offer {metrics['coverage']:.0%} of the items"
    return Result(headline, metrics, (*recommender.fallback(sources), *stats.notes()), stats.problems())


@task(name="Evaluate the published lists", cache_policy=NO_CACHE)
def evaluate_published(context: Context, model: Model) -> Result | None:
    """Score the personal lists in service on the rows since they were made, and add the figures to the record."""
    params, data, target = model.value[0].params, model.value[1].data, model.value[1].history.target
    made = context.previous and context.previous.manifest()
    if not (context.previous and made and made.as_of and context.now and data.timed):
        return None
    # After a rollback the newest release is not the one in service, but it has the fullest record.
    releases = context.workspace.releases(context.flow)
    newest = releases.folder(releases.numbers()[-1])
    parts = [pd.read_parquet(newest.table(RECORD))] if newest.table(RECORD).exists() else []
    parts = [part[part["start"] < context.now] for part in parts]  # The rows of later periods were retracted.
    start = max(made.as_of, newest.manifest().as_of or made.as_of)
    end = min(context.now, start + timedelta(days=target.horizon))
    figures = None
    if start < end:
        personal = [("group", "==", PERSONAL)] if made.settings.get("holdout") else []
        active = np.unique(data.rows.user[np.searchsorted(data.rows.day, day_of(start)) :])
        users = pa.array(data.user_ids[active[active >= 0]], pa.string())
        columns, filters = ["user_id", "rank", "item_id"], [("rank", "<=", K), ("user_id", "in", users), *personal]
        lists = pd.read_parquet(context.previous.table("recommendations"), columns=columns, filters=filters)
        half_life = params.popularity_half_life * target.horizon
        figures = score_published(lists, data, target, day_of(start), day_of(end), half_life)
    if figures:
        times = {"start": pd.Timestamp(start).tz_convert("UTC"), "end": pd.Timestamp(end).tz_convert("UTC")}
        parts.append(pd.DataFrame([{"release": made.number, **times, **figures}]))
    if parts:
        record = pd.concat(parts, ignore_index=True)
        record.to_parquet(context.draft.table(RECORD), index=False)
        if plot := published_quality(record, context.config.timezone):
            context.save_plot("published_lists", plot)
    headline = ""
    if figures and figures["users"] >= FEWEST_USERS:
        headline = f"the last lists were {against_bestsellers(figures['ndcg'], figures['popular_ndcg'])}"
    return Result(headline, {f"published_{name}": value for name, value in (figures or {}).items()})
