"""The value flow's tasks."""

import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.core.errors import UserError
from nightmill.lib.report.value_plots import all_plots
from nightmill.lib.serving.value import ServedValue
from nightmill.lib.value import checks
from nightmill.lib.value.forecast import Forecast, make_forecast, why_too_little
from nightmill.lib.value.published import Record
from nightmill.lib.value.purchases import Purchases, read_purchases
from nightmill.lib.value.settings import ValueSettings
from nightmill.lib.value.tables import no_customers

Context = RunContext[ValueSettings]
RECORD = ("value_forecasts", "value_samples")


@task(name="Read the published forecasts", cache_policy=NO_CACHE)
def read_record(context: Context) -> Record:
    served = context.previous
    return Record(*(pd.read_parquet(served.table(name)) for name in RECORD)) if served else Record.empty()


@task(name="Read purchases", cache_policy=NO_CACHE)
def read_history(context: Context) -> Purchases:
    if context.now is None:
        raise UserError("value forecasts from `events`, which has no rows.")
    with context.connect() as db:
        return read_purchases(db, context.now, context.config.timezone)


@task(name="Check the history", cache_policy=NO_CACHE)
def wait_for_history(context: Context, purchases: Purchases, record: Record) -> Result | None:
    """With too little history the tables are empty. A forecast in service is not given up for that."""
    assert context.now
    if not (why := why_too_little(purchases, context.now, context.settings.horizon_days)):
        return None
    _write_tables(context, no_customers(), Record.empty())
    headline = f"Too little history for a forecast: {why}"
    return Result(headline, problems=(f"{headline}.",) if len(record.forecasts) else ())


@task(name="Validate, fit and forecast", cache_policy=NO_CACHE)
def forecast(context: Context, purchases: Purchases, record: Record) -> Forecast:
    assert context.now
    found = make_forecast(purchases, context.now, context.settings.horizon_days, record, context.config.seed)
    _write_tables(context, found.customers, found.record)
    ServedValue(found.model, context.now, purchases.gaps, context.config.timezone).save(context.draft.model)
    return found


@task(name="Plot the forecast", cache_policy=NO_CACHE)
def plot_forecast(context: Context, found: Forecast) -> None:
    if found.leaderboard is not None:
        context.mlflow.log_table("validation", found.leaderboard.reset_index())
    for name, figure in all_plots(found):
        context.save_plot(name, figure)


@task(name="Check the forecast", cache_policy=NO_CACHE)
def check_forecast(context: Context, found: Forecast, purchases: Purchases, record: Record) -> Result:
    problems = checks.problems(found, purchases, record.forecasts.iloc[-1] if len(record.forecasts) else None)
    return Result(checks.headline(found), checks.metrics(found), (*checks.notes(found, purchases),), (*problems,))


def _write_tables(context: Context, customers: pd.DataFrame, record: Record) -> None:
    for name, table in zip(("customer_value", *RECORD), (customers, record.forecasts, record.samples), strict=True):
        table.to_parquet(context.draft.table(name), index=False)
