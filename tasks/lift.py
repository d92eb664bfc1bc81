"""The step of `refresh` that compares the users who get personal lists with the hold-out."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.core.now import find_now
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.handle import Handle
from nightmill.lib.recommend.evaluation.lift_periods import SCHEMA, Period, Row, measure_period, updated_record
from nightmill.lib.recommend.evaluation.lift_verdict import lift_headline, lift_sentence, main_row
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.store.releases import ReleaseFolder

RECORD = "list_lift"
NO_EVENTS = "The lift of personal lists is not measured, since that takes `events` with times."


@task(name="Measure the lift", cache_policy=NO_CACHE)
def measure_lift(context: RunContext[RecommendSettings], dataset: Handle[Dataset]) -> Result | None:
    share, releases = context.settings.holdout, context.workspace.releases(context.flow)
    record = _record(releases.folder(releases.numbers()[-1]) if context.previous else None)
    if not (share or record):
        return None
    if "events" not in context.inputs or not context.now:
        _write(context, [row | {"running": False} for row in record])
        return Result("", notes=(NO_EVENTS,) if share else ())
    published = context.now
    if context.as_of:
        # Lists go out today whatever `--as-of` says, so they have not affected any row that is in the lake.
        with context.workspace.lake.connect(context.inputs) as db:
            published = find_now(db, [table for table in context.inputs if table in ("events", "ratings")]) or published
    tonight = Period(published, share, context.config.seed) if share else None
    with context.connect() as db:
        measure = partial(measure_period, db, dataset.value.user_ids, context.config.timezone)
        record = updated_record(record, _record(context.previous), tonight, min(context.now, published), measure)
    _write(context, record)
    if not share:
        return None
    measured, row = [row for row in record if row["running"] and row["lift"] is not None], main_row(record)
    metrics = {f"{one['measure']}_{name}": one[name] for one in measured for name in ("lift", "low", "high")}
    return Result(lift_headline(row), metrics, (lift_sentence(row),))


def _record(release: ReleaseFolder | None) -> list[Row]:
    return pq.read_table(release.table(RECORD)).to_pylist() if release and release.table(RECORD).exists() else []


def _write(context: RunContext[RecommendSettings], record: list[Row]) -> None:
    if record:
        pq.write_table(pa.Table.from_pylist(record, SCHEMA), context.draft.table(RECORD))
