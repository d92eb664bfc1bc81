"""Incidents: runs of flagged rows, and outages. Their ids hold from release to release."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256

import pandas as pd

from nightmill.lib.detect.run.faults import shared_faults, symptoms
from nightmill.lib.detect.run.pace import Pace
from nightmill.lib.detect.run.scoring import Scores

PEAK_COLUMNS = ["peak_score", "reason", "order_id", "item_id"]
RAISED, LONGEST_BRIDGE = 0.5, 12
"""An incident outlasts a pause of up to so many gaps if most rows in it score above RAISED, as few normal rows do."""


def update_incidents(
    known: pd.DataFrame, scores: Scores, outages: pd.DataFrame, pace: Pace
) -> tuple[pd.Series, pd.DataFrame]:
    """The incident id of each newly flagged row, and all the detector's incidents, those already `known` included."""
    silent, flagged = known["rows"] == 0, scores.published(scores.rows[scores.rows["flagged"]])
    if pace.machines:
        ids, incidents = group_incidents(flagged, known[~silent], pace.gap, _entities, partial(_stayed_raised, scores))
    else:
        owners = _customers if pace.customers else _orders
        ids, incidents = group_incidents(flagged, known[~silent], pace.gap, owners)
    incidents = pd.concat([incidents, _merge_outages(outages, known[silent], scores)], ignore_index=True)
    return ids, incidents.assign(fault_id=shared_faults(incidents, pace.at_once, pace.machines))


def _entities(rows: pd.DataFrame) -> pd.Series:
    return rows["entity"].fillna("")


def _orders(rows: pd.DataFrame) -> pd.Series:
    return "order " + rows["order_id"]


def _customers(rows: pd.DataFrame) -> pd.Series:
    return ("customer " + rows["entity"]).fillna(_orders(rows))


def incident_id(detector: str, seed: str) -> str:
    return f"{detector}-{sha256(seed.encode()).hexdigest()[:12]}"


def group_incidents(
    flagged: pd.DataFrame,
    past: pd.DataFrame,
    gap: pd.Timedelta,
    owners: Callable[[pd.DataFrame], pd.Series] = _customers,
    bridged: Callable[[pd.DataFrame], list[int]] | None = None,
) -> tuple[pd.Series, pd.DataFrame]:
    """The incident of each newly flagged row of one detector, and all of its incidents, `past` ones included.

    Rows of one owner belong together while no pause is longer than `gap`, or is among those that are `bridged`.
    A row without an owner or a time stands alone. A late row that links two published incidents joins the earlier,
    so both keep their ids.
    """
    fresh = flagged.assign(start=flagged["time"], end=flagged["time"], rows=1, peak_score=flagged["score"])
    parts = pd.concat([past, fresh.reindex(columns=past.columns).astype(past.dtypes)], ignore_index=True)
    row_names = fresh["row_key"].astype(str) + fresh["row_id"].astype(str)
    parts["seed"] = pd.Series([*past["incident_id"], *row_names], dtype="str")
    parts["owner"] = owners(parts)
    parts = parts.sort_values(["owner", "start"], kind="stable")

    reach = parts.groupby("owner")["end"].cummax().groupby(parts["owner"]).shift()
    joined = parts["start"] - reach <= gap
    if bridged:
        shown = symptoms(parts)
        alike = parts["incident_id"].isna() & (shown == shown.shift())
        pauses = parts.assign(since=reach)[alike & ~joined & (parts["start"] - reach <= LONGEST_BRIDGE * gap)]
        joined |= parts.index.isin(bridged(pauses))
    episode = (~joined).cumsum()
    published = parts["incident_id"].groupby(episode).ffill().groupby(episode).bfill()
    seeds = parts["detector"] + parts["seed"].groupby(episode).transform("first")
    parts["incident_id"] = published.fillna(pd.Series(map(incident_id, parts["detector"], seeds), parts.index, "str"))

    incidents = parts.groupby("incident_id").agg(
        detector=("detector", "first"),
        entity=("entity", "first"),
        start=("start", "min"),
        end=("end", "max"),
        rows=("rows", "sum"),
        hindsight=("hindsight", "all"),
        release=("release", "min"),
        label=("label", "first"),
        fault_id=("fault_id", "first"),
        probability=("probability", "max"),
    )
    peaks = parts.sort_values("peak_score", ascending=False, kind="stable").drop_duplicates("incident_id")
    incidents = incidents.join(peaks.set_index("incident_id")[PEAK_COLUMNS]).reset_index()
    ids = parts["incident_id"].sort_index().iloc[len(past) :].set_axis(flagged.index)
    return ids, incidents[past.columns].sort_values(["start", "incident_id"], ignore_index=True)


def _merge_outages(found: pd.DataFrame, past: pd.DataFrame, scores: Scores) -> pd.DataFrame:
    """Of an outage that was already published, only the end changes. A silence goes if its rows were only late."""
    doubted = past["reason"].str.startswith("silent") & ~past["incident_id"].isin(found.get("incident_id", []))
    for silence in past[doubted & past["label"].isna() & (past["end"] > scores.rows["time"].min())].to_dict("records"):
        late = scores.published(scores.rows[scores.rows["time"].between(silence["start"], silence["end"], "neither")])
        if _entities(late).isin(_entities(pd.DataFrame([silence]))).any():
            past = past[past["incident_id"] != silence["incident_id"]]
    if found.empty:
        return past
    ends = past["incident_id"].map(found.set_index("incident_id")["end"]).astype(past["end"].dtype)
    fresh = found[~found["incident_id"].isin(past["incident_id"])].reindex(columns=past.columns).astype(past.dtypes)
    return pd.concat([past.assign(end=ends.fillna(past["end"])), fresh], ignore_index=True)


def _stayed_raised(scores: Scores, pauses: pd.DataFrame) -> list[int]:
    """The index of those `pauses` in which the machine did not return to normal, as early in a slow leak."""
    if pauses.empty:
        return []
    db, rows = scores.run.db, scores.rows
    rows = rows[rows["time"].between(pauses["since"].min(), pauses["start"].max())]
    db.register("_pauses", pauses[["owner", "since", "start"]].reset_index(names="place"))
    db.register("_fresh", scores.published(rows)[["entity", "time", "own_score"]])
    raised = db.sql(
        f"""
        with scores as (
            select entity, time, own_score from _published where detector = $name and time > $since
            union all from _fresh
        )
        select place from scores asof join _pauses on coalesce(entity, '') = owner and time > since
        where time < start group by place having median(own_score) > {RAISED}
        """,
        params={"name": scores.run.name, "since": pauses["since"].min()},
    ).fetchall()
    db.unregister("_pauses").unregister("_fresh")
    return [place for (place,) in raised]
