"""exports → lake"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext, RunInputs
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.ingest.changes import idle_summary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import NO_NEW_ROWS
from nightmill.lib.report import queries
from nightmill.lib.report.section import ReportSection, Trend

Sources = tuple[Source, ...]


def ingest(context: RunContext[Sources]) -> Result:
    """Take the new rows of every export into the lake."""
    return tasks.ingest.ingest_exports(context)


def _skip_without_new_files(run: RunInputs[Sources]) -> Result | None:
    idle = idle_summary(run.settings, run.workspace, run.config.folder, run.config.timezone)
    return Result(NO_NEW_ROWS, notes=tuple(idle.notes), warnings=tuple(idle.warnings)) if idle else None


INGEST = FlowSpec(
    ingest,
    section="sources",
    writes_lake=True,
    params=lambda sources, _: {"sources": {str(number): source.recorded for number, source in enumerate(sources)}},
    skip=_skip_without_new_files,
    report=ReportSection("Data", "ingest.html", queries.rejects, Trend("New rows", "rows_new")),
)
