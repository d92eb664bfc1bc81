"""lake → customer features → K-means → segments"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec, holds_no_users
from nightmill.lib.report import queries
from nightmill.lib.report.section import ReportSection, Trend
from nightmill.lib.segment import views
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.store.outputs import Output, View


def segment(context: RunContext[SegmentSettings]) -> Result:
    """Group customers into segments with K-means."""
    previous = tasks.segment.read_previous(context)
    features, backtest = tasks.segment.read_features(context)
    segmentation = tasks.segment.fit_segments(context, features, backtest, previous)
    tables = tasks.segment.write_segments(context, segmentation, previous)
    tasks.segment.plot_segments(context, segmentation, tables)
    return tasks.segment.check_segments(context, segmentation, tables, previous)


SEGMENT = FlowSpec(
    segment,
    SegmentSettings,
    tables=lambda settings, config: settings.tables(config.tables),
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
