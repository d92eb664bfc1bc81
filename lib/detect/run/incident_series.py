"""The table `incident_series`: an incident's leading feature over time, with the band of its normal values."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import NO_ENTITY, build_features
from nightmill.lib.detect.model.detector import DetectorModel
from nightmill.lib.detect.model.reasons import first_named
from nightmill.lib.detect.model.series import BLOCK_SECONDS, DAY, LEVEL_SECONDS, SLOT_SECONDS
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import table_columns
from nightmill.lib.detect.tables import INCIDENT_SERIES, as_table

MOST_INCIDENTS, MOST_POINTS = 30, 100
SHORTEST_MARGIN, MARGIN_STEPS = 3 * 3_600, 24
"""The margin on each side of an incident is as long as the incident, within these seconds and a day, or these steps."""


def incident_series(run: DetectorRun, model: DetectorModel, incidents: pd.DataFrame, known: pd.DataFrame) -> pa.Table:
    """For the strongest `incidents` that are not `known` as they are now. Order lines form no series.

    The rows are read again, since the features are freed by now, and held the past only in part.
    """
    changed = incidents.merge(known[["incident_id", "start", "end", "rows"]], how="left_anti").dropna(subset="start")
    if changed.empty or run.settings.table == "events":
        return INCIDENT_SERIES.empty_table()
    chosen = changed.nlargest(MOST_INCIDENTS, "peak_score")
    chosen = chosen.join(_windows(model, chosen))
    _select_rows(run, model, chosen)
    tables = [_series(run, model, incident) for incident in chosen.to_dict("records")]
    run.db.execute("drop table _around")
    return pa.concat_tables(tables)


def with_carried(fresh: pa.Table, previous: pa.Table, releases: Collection[int]) -> pa.Table:
    """The `fresh` series, after those that the `releases` made of other incidents."""
    recent = pc.field("release").isin(pa.array(releases, pa.int64()))
    renewed = pc.field("incident_id").isin(fresh["incident_id"].combine_chunks())
    return pa.concat_tables([previous.filter(recent & ~renewed), fresh])


def _windows(model: DetectorModel, incidents: pd.DataFrame) -> pd.DataFrame:
    """In seconds, what is shown of each incident. A silence shows the rows before it."""
    start, end = ((incidents[edge] - pd.Timestamp(0, tz="UTC")).dt.total_seconds() for edge in ("start", "end"))
    steps = [model.detector.baseline(entity).step for entity in incidents["entity"].fillna(NO_ENTITY)]
    margin = np.maximum((end - start).clip(SHORTEST_MARGIN, DAY), MARGIN_STEPS * np.nan_to_num(steps, posinf=0))
    silent = incidents["reason"].str.startswith("silent:")
    return pd.DataFrame({"since": start - margin, "until": (end + margin).mask(silent, start)})


def _select_rows(run: DetectorRun, model: DetectorModel, incidents: pd.DataFrame) -> None:
    """In one scan, `_around` gets each incident's rows, and the earlier ones from which the level is taken."""
    table, entity = run.settings.table, run.settings.entity
    kind = table_columns(run.db, table)[entity] if entity else "varchar"
    columns = ", ".join(map(sql.name, model.spec.inputs()))
    windows = incidents[["incident_id", "entity", "since", "until"]].add_prefix("_")
    run.db.register("_windows", pa.Table.from_pandas(windows, preserve_index=False))
    run.db.execute(
        f"""
        create temp table _around as
        select _incident_id, {columns}
        from {sql.name(table)} join _windows
            on {sql.name(entity) if entity else "null"} is not distinct from try_cast(_entity as {kind})
            and epoch(time) between _since - $history and _until
        where time between to_timestamp($since - $history) and to_timestamp($until + 1)
        qualify epoch(time) >= _since
            or time = min(time) over (partition by _incident_id, floor(epoch(time) / {SLOT_SECONDS}))
        """,
        {
            "history": LEVEL_SECONDS + BLOCK_SECONDS if run.settings.follows_time else 0,
            "since": incidents["since"].min(),
            "until": incidents["until"].max(),
        },
    )


def _series(run: DetectorRun, model: DetectorModel, incident: dict[Any, Any]) -> pa.Table:
    query = "select * from _around where _incident_id = ? order by time, columns(*)"
    rows = run.db.sql(query, params=[incident["incident_id"]]).to_arrow_table().to_pandas()
    if rows.empty:
        return INCIDENT_SERIES.empty_table()
    features = build_features(rows, model.spec.numeric, model.spec.settings, model.spec.timezone)
    names = np.array(features.names)[model.detector.baseline(features.entities[0]).density.known].tolist()
    name = (
        first_named(incident["reason"], names)
        or _changed_state(run, rows.filter(["time", *names]), incident)
        or names[0]
    )
    feature = features.names.index(name)
    values = features.values[:, feature]
    shown = np.flatnonzero((features.seconds >= incident["since"]) & np.isfinite(values))
    if not len(shown):
        return INCIDENT_SERIES.empty_table()
    shown = shown[_extremes(values[shown])]
    points = pd.DataFrame(model.detector.band(features, feature, shown), columns=["expected", "low", "high"])
    points = points.assign(time=rows["time"].array[shown], value=values[shown], feature=name, release=run.release)
    return as_table(points.assign(**{key: incident[key] for key in INCIDENT_SERIES.names[:3]}), INCIDENT_SERIES)


def _changed_state(run: DetectorRun, rows: pd.DataFrame, incident: dict[Any, Any]) -> str | None:
    """Of the text column that the reason begins with, the feature that was 1 most often during the incident."""
    own = [name for name, column in run.shape.indicators().items() if incident["reason"].startswith(f"{column} is ")]
    during = rows[rows["time"].between(incident["start"], incident["end"])].filter(own).sum()
    return str(during.idxmax()) if len(during) else None


def _extremes(values: Floats) -> NDArray[np.intp]:
    """At most `MOST_POINTS` positions: both ends, and the lowest and the highest value of each stretch."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    stretches = pd.Series(values).groupby(np.arange(len(values)) * (MOST_POINTS // 2 - 1) // len(values))
    return np.unique([0, len(values) - 1, *stretches.idxmin(), *stretches.idxmax()])
