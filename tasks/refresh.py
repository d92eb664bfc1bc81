"""Making and checking the lists, from the model in service and today's rows."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.lib.progress import progress
from nightmill.lib.recommend.arrays import positions
from nightmill.lib.recommend.rating_model import RatingModel
from nightmill.lib.recommend.recommender import Block, Recommender
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import RATINGS, RECOMMENDER
from nightmill.tasks.job import Job, Result
from nightmill.tasks.recommend_data import read_dataset, settings_of


@dataclass
class _Tally:
    candidates: int = 0
    entries: int = 0
    short_lists: int = 0
    broken_scores: int = 0
    listed: set[int] = field(default_factory=set)

    def add(self, block: Block) -> None:
        items = block.lists.items
        self.candidates += len(block.scores)
        self.entries += int((items >= 0).sum())
        self.short_lists += int((items[:, -1] < 0).sum())
        self.broken_scores += int((~np.isfinite(block.scores)).sum())
        self.listed.update(np.unique(items[items >= 0]).tolist())


@task(name="Retrieve and rank", cache_policy=NO_CACHE)
def refresh_lists(job: Job) -> Result:
    assert job.upstream is not None
    data, settings, folder = read_dataset(job), settings_of(job), job.upstream.model
    recommender = Recommender.from_arrays(load_arrays(folder / RECOMMENDER))
    ratings = RatingModel.from_arrays(load_arrays(folder / RATINGS)) if (folder / RATINGS).exists() else None
    sources = recommender.sources(data, settings)
    tables, tally, users = Tables(sources, ratings), _Tally(), len(data.user_ids)
    with progress("Ranking", users) as advance, ExitStack() as files:
        writers: dict[str, pq.ParquetWriter] = {}
        for block in recommender.recommend(sources, settings):
            for name, rows in {
                "candidates": tables.candidates(block),
                "recommendations": tables.recommendations(block),
            }.items():
                if name not in writers:
                    writer = pq.ParquetWriter(job.draft.table(name), rows.schema, compression="zstd")
                    writers[name] = files.enter_context(writer)
                writers[name].write_table(rows)
            tally.add(block)
            advance(len(block.lists.items))
    pq.write_table(tables.similar_items(settings.n), job.draft.table("similar_items"))
    pq.write_table(tables.popular_items(settings.n), job.draft.table("popular_items"))
    job.run.log_params({"train_release": job.upstream.manifest().number, "ranked_by": recommender.recipe.rank_by})

    allowed, notes = int(sources.eligible.allowed.sum()), []
    if tally.short_lists:
        notes.append(
            f"{tally.short_lists:,} users have fewer than {settings.n} items, as no more are eligible for them."
        )
    if unknown := [
        item
        for item, at in zip(settings.blocked, positions(data.item_ids, list(settings.blocked)), strict=True)
        if at < 0
    ]:
        notes.append(f"`blocked` names items that the data does not have: {', '.join(unknown[:5])}.")
    metrics = {
        "users": users,
        "eligible_items": allowed,
        "candidates_per_user": tally.candidates / max(users, 1),
        "coverage": len(tally.listed) / max(allowed, 1),
        "short_lists": tally.short_lists,
        "shortfall": users * settings.n - tally.entries,
    }
    headline = f"lists of {settings.n} for {users:,} users, covering {metrics['coverage']:.0%} of {allowed:,} items"
    problems = (f"{tally.broken_scores:,} scores are not finite.",) if tally.broken_scores else ()
    return Result(headline, metrics, tuple(notes), problems)
