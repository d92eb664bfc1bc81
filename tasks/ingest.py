"""The task of `ingest`: take the sources' new files into the lake, and say what happened to their rows."""

import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.ingest.infer.totals import table_totals
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import NO_NEW_ROWS, Summary, TableCounts

NOT_NEW = {"updated": "updated", "repeated": "already in the lake", "rejected": "rejected", "removed": "removed"}
"""By figure, its words in the headline."""
FIGURES = ("read", "new", *NOT_NEW)


@task(name="Ingest exports", cache_policy=NO_CACHE)
def ingest_exports(context: RunContext[tuple[Source, ...]]) -> Result:
    config = context.config
    entities: dict[str, list[str]] = {}
    for detector in (config.section("detect") or {}).values():
        for table in detector.tables():
            entities.setdefault(table, []).extend(filter(None, [detector.entity]))
    lake = context.workspace.lake
    known = lake.versions()
    summary = ingest_sources(config.sources, context.workspace, config.folder, config.timezone, entities, context.force)
    first_loads = [table for table, counts in summary.tables.items() if counts.new and table not in known]
    totals = {figure: sum(getattr(counts, figure) for counts in summary.tables.values()) for figure in FIGURES}
    files = sum(counts.files for counts in summary.tables.values())
    metrics = {f"rows_{figure}": total for figure, total in totals.items()}
    metrics |= {
        "files_read": files,
        "files_refused": len(summary.refused),
        "rows_waiting": sum(one.rows for one in summary.waiting),
    }
    for table, counts in summary.tables.items():
        metrics |= {f"{table}.rows_{figure}": getattr(counts, figure) for figure in FIGURES}
        if counts.usual:
            metrics[f"{table}.volume_against_usual"] = (counts.new + counts.updated) / counts.usual
    if files:
        tables = [_row(table, counts) for table, counts in summary.tables.items()]
        context.mlflow.log_table("intake", pd.DataFrame(tables))
    return Result(
        _headline(totals, files),
        metrics,
        (*table_totals(lake, first_loads, config.timezone), *summary.notes, *map(str, summary.waiting)),
        warnings=_warnings(summary),
        refused=tuple(summary.refused),
        transient=summary.transient,
    )


def _row(table: str, counts: TableCounts) -> dict[str, object]:
    span = {"first_time": str(counts.first or ""), "last_time": str(counts.last or "")}
    return {"table": table, "files": counts.files, **{figure: getattr(counts, figure) for figure in FIGURES}, **span}


def _headline(totals: dict[str, int], files: int) -> str:
    if not (files or any(totals.values())):
        return NO_NEW_ROWS
    origin = f" from {_many(files, 'file')}" if files else ""
    rest = "".join(f", {totals[figure]:,} {words}" for figure, words in NOT_NEW.items() if totals[figure])
    return f"{_many(totals['new'], 'new row')}{origin}{rest}"


def _warnings(summary: Summary) -> tuple[str, ...]:
    rejected = [
        f"{_many(counts.rejected, 'row')} of {table} could not be read. `nightmill query 'from rejects'` says why."
        for table, counts in summary.tables.items()
        if counts.rejected
    ]
    return (*rejected, *summary.warnings)


def _many(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
