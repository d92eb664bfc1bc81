"""lake → customer features → K-means → segments"""

from typing import Any

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec, holds_no_users
from nightmill.lib.config.model import Config
from nightmill.lib.report import queries
from nightmill.lib.report.section import ReportSection, Trend
from nightmill.lib.segment import views
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.store.outputs import Output, View
from nightmill.lib.store.workspace import Workspace


def segment(context: RunContext[SegmentSettings]) -> Result:
    """Group customers into segments with K-means."""
    previous = tasks.segment.read_previous(context)
    features = tasks.segment.read_features(context)
    forecast, notes = tasks.segment.read_forecast(context)
    segmentation = tasks.segment.fit_segments(context, features, previous)
    tables = tasks.segment.write_segments(context, segmentation, previous, features, forecast)
    tasks.segment.plot_segments(context, segmentation, tables)
    checked = tasks.segment.check_segments(context, segmentation, tables, previous)
    return Result.joined(Result("", notes=(*features.notes, *notes)), checked)


def _params(settings: SegmentSettings, config: Config) -> dict[str, Any]:
    """Turning `value` on or off changes the columns of `segments`."""
    return {**settings.model_dump(mode="json"), "value": config.section("value") is not None}


def _forecast_release(workspace: Workspace) -> int | None:
    """`value` is no `upstream`, since segments must not wait for it."""
    pointer = workspace.releases("value").pointer()
    return pointer.release if pointer else None


SEGMENT = FlowSpec(
    segment,
    SegmentSettings,
    tables=lambda settings, config: settings.tables(config.tables),
    params=_params,
    extra_inputs=_forecast_release,
    outputs={
        "user_segments": Output(key=("user_id",), show=View("user", "Segment", views.USER)),
        "segments": Output(key=("segment_id",)),
        "segment_items": Output(),
        "segment_moves": Output(),
    },
    model="nightmill.lib.serving.segment",
    erase_from_model=holds_no_users,
    report=ReportSection("Segments", "segment.html", queries.segments, Trend("Customers", "users")),
)
