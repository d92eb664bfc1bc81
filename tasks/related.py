"""The steps of `refresh` that start from an item: what is bought with it, and what is like it."""

from dataclasses import asdict

import pandas as pd
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE
from pydantic import TypeAdapter

from nightmill.flows.engine.context import Result
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import day_of
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.evaluation.verdict import against_bestsellers
from nightmill.lib.recommend.related.baskets import MEASURED_AT, Baskets, baskets_of, read_orders
from nightmill.lib.recommend.related.item_lists import as_table, from_table
from nightmill.lib.recommend.related.similar import same_category, similar_items
from nightmill.lib.recommend.related.together import (
    FEWEST_BASKETS,
    Catalogue,
    Hyperparameters,
    Validation,
    companions,
    validate,
)
from nightmill.tasks.refresh import Context, Model

VALIDATION = "together.json"
TOGETHER, SIMILAR = "bought_together", "similar_items"
COLUMNS = {TOGETHER: ("other_item_id", "score"), SIMILAR: ("similar_item_id", "distance")}


@task(name="Find related items", cache_policy=NO_CACHE)
def write_related(context: Context, model: Model) -> Result:
    sources, settings = model.value[1], context.settings
    history, data, allowed = sources.history, sources.data, sources.eligible.allowed
    with thread_pool() as threads:
        similar = threads.submit(similar_items, history, sources.neighbours.vectors, allowed, settings.n).result
        with context.connect() as db:
            origin, baskets = baskets_of(
                data, history.target, read_orders(db, data) if "events" in context.inputs else None
            )
        release_memory()
        catalogue = Catalogue(allowed, data.categories.matrix, history.target.horizon)
        tested = _standing(context) or validate(baskets, catalogue)
        if tested:
            (context.draft.path / VALIDATION).write_bytes(TypeAdapter(Validation).dump_json(tested))
        params = tested.params if tested else Hyperparameters()
        context.mlflow.log_params({"together": {"baskets": origin, **asdict(params)}})

        lists = {
            TOGETHER: companions(baskets, catalogue, params, sources.popular.overall, settings.n),
            SIMILAR: similar(),
        }
    for name, (items, values) in lists.items():
        pq.write_table(as_table(data.item_ids, items, values, COLUMNS[name]), context.draft.table(name))

    metrics = {"baskets": len(baskets), **_published_precision(context, model, baskets)}
    if (share := same_category(lists[SIMILAR][0][:, :MEASURED_AT], catalogue.categories)) is not None:
        metrics["similar_same_category"] = share
    if not tested:
        return Result("", metrics)
    metrics |= {"together_precision": tested.precision, "together_bestsellers_precision": tested.bestsellers_precision}
    return Result(f"bought together is {against_bestsellers(tested.precision, tested.bestsellers_precision)}", metrics)


def _standing(context: Context) -> Validation | None:
    """The last validation stands on the nights on which that of `train` does."""
    saved = context.previous and context.previous.store.read(VALIDATION)
    standing = context.upstream and "days_since_validation" in context.upstream.manifest().metrics
    return (
        TypeAdapter(Validation).validate_json(saved)
        if saved and standing and not (context.force or context.trial)
        else None
    )


def _published_precision(context: Context, model: Model, baskets: Baskets) -> dict[str, float]:
    """The tables in service on the baskets since. Item vectors have seen the earlier ones, and would be flattered."""
    data, made = model.value[1].data, context.previous and context.previous.manifest()
    if not (context.previous and made and made.as_of and data.timed):
        return {}
    later = baskets[baskets.day > day_of(made.as_of)].sample()
    figures = {}
    for name, (listed, _) in COLUMNS.items():
        if len(later) >= FEWEST_BASKETS and context.previous.table(name).exists():
            rows = pd.read_parquet(context.previous.table(name), filters=[("rank", "<=", MEASURED_AT)])
            lists = from_table(data.item_ids, rows, listed, MEASURED_AT)
            figures[f"published_{name}_precision"] = float(later.precision(lists).mean())
    return figures
