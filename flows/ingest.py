"""exports → lake"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext, RunInputs
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.ingest.idle import idle_summary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import NO_NEW_ROWS
from nightmill.lib.report import queries
from nightmill.lib.report.section import ReportSection, Trend

Sources = tuple[Source, ...]


def ingest(context: RunContext[Sources]) -> Result:
    """Take the new rows of every export into the lake."""
    _require_confirmation(context.settings)
    return tasks.ingest.ingest_exports(context)


def _require_confirmation(sources: Sources) -> None:
    if doubts := [f"{source.table}: {source.unconfirmed}" for source in sources if source.unconfirmed]:
        advice = "Check each, correct its source if it is wrong, and then delete its `unconfirmed` line."
        raise ConfigError("\n".join(["The config has guesses that nobody has confirmed.", *doubts, advice]))


def _skip_without_new_files(run: RunInputs[Sources]) -> Result | None:
    if any(source.unconfirmed for source in run.settings):
        return None
    idle = idle_summary(run.settings, run.workspace, run.config.folder, run.config.timezone)
    return (
        Result(NO_NEW_ROWS, notes=(*idle.notes, *map(str, idle.waiting)), warnings=tuple(idle.warnings))
        if idle
        else None
    )


INGEST = FlowSpec(
    ingest,
    section="sources",
    writes_lake=True,
    params=lambda sources, _: {"sources": {str(number): source.recorded for number, source in enumerate(sources)}},
    skip=_skip_without_new_files,
    report=ReportSection("Data", "ingest.html", queries.rejects, Trend("New rows", "rows_new")),
)
