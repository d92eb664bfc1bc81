"""lake → purchases → lifetime models, regression and trees → each customer's forecast"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec, holds_no_users
from nightmill.lib.report import queries
from nightmill.lib.report.section import ReportSection, Trend
from nightmill.lib.store.outputs import Output, View
from nightmill.lib.value import views
from nightmill.lib.value.settings import ValueSettings


def value(context: RunContext[ValueSettings]) -> Result:
    """Forecast each customer's orders and spend, and mark those who are about to leave."""
    record, purchases = tasks.value.read_record(context), tasks.value.read_history(context)
    if waiting := tasks.value.wait_for_history(context, purchases, record):
        return waiting
    forecast = tasks.value.forecast(context, purchases, record)
    tasks.value.plot_forecast(context, forecast)
    return tasks.value.check_forecast(context, forecast, purchases, record)


VALUE = FlowSpec(
    value,
    ValueSettings,
    tables=["events"],
    outputs={
        "customer_value": Output(key=("user_id",), show=View("user", "Forecast", views.USER)),
        "value_forecasts": Output(),
        "value_samples": Output(),
    },
    model="nightmill.lib.serving.value",
    erase_from_model=holds_no_users,
    report=ReportSection("Customer value", "value.html", queries.value, Trend("Customers at risk", "at_risk")),
)
