"""Grouping flagged rows into incidents, whose ids hold from release to release."""

from hashlib import sha256

import pandas as pd

PEAK_COLUMNS = ["peak_score", "reason", "order_id"]


def reporting_step(rows: pd.DataFrame) -> pd.Timedelta:
    """The usual time between two rows of one entity."""
    steps = rows.sort_values("time").groupby("entity", dropna=False)["time"].diff()
    steps = steps[steps > pd.Timedelta(0)]
    return steps.median() if len(steps) else pd.Timedelta(0)


def group_incidents(flagged: pd.DataFrame, past: pd.DataFrame, gap: pd.Timedelta) -> tuple[pd.Series, pd.DataFrame]:
    """The incident of each newly flagged row of one detector, and all of its incidents, `past` ones included.

    Rows of one entity, or of one guest's order, belong together while no pause is longer than `gap`. A row without
    a time stands alone. A late row that links two published incidents joins the earlier, so both keep their ids.
    """
    fresh = flagged.assign(start=flagged["time"], end=flagged["time"], rows=1, peak_score=flagged["score"])
    parts = pd.concat([past, fresh.reindex(columns=past.columns).astype(past.dtypes)], ignore_index=True)
    parts["seed"] = pd.Series(
        [*past["incident_id"], *fresh["row_key"].astype(str) + fresh["row_id"].astype(str)], dtype="str"
    )
    parts["owner"] = ("entity " + parts["entity"]).fillna("order " + parts["order_id"]).fillna("")
    parts = parts.sort_values(["owner", "start"], kind="stable")

    reach = parts.groupby("owner")["end"].cummax().groupby(parts["owner"]).shift()
    episode = (~(parts["start"] - reach <= gap)).cumsum()
    published = parts["incident_id"].groupby(episode).ffill().groupby(episode).bfill()
    seeds = parts["detector"] + parts["seed"].groupby(episode).transform("first")
    digests = pd.Series([sha256(seed.encode()).hexdigest()[:12] for seed in seeds], parts.index, dtype="str")
    parts["incident_id"] = published.fillna(parts["detector"] + "-" + digests)

    incidents = parts.groupby("incident_id").agg(
        detector=("detector", "first"),
        entity=("entity", "first"),
        start=("start", "min"),
        end=("end", "max"),
        rows=("rows", "sum"),
        hindsight=("hindsight", "all"),
        release=("release", "min"),
        label=("label", "first"),
    )
    peaks = parts.sort_values("peak_score", ascending=False, kind="stable").drop_duplicates("incident_id")
    incidents = incidents.join(peaks.set_index("incident_id")[PEAK_COLUMNS]).reset_index()
    ids = parts["incident_id"].sort_index().iloc[len(past) :].set_axis(flagged.index)
    return ids, incidents[past.columns].sort_values(["start", "incident_id"], ignore_index=True)


def merge_silences(found: pd.DataFrame, past: pd.DataFrame) -> pd.DataFrame:
    """A silence that is known keeps all that was published of it, but for its end."""
    if found.empty:
        return past
    ends = past["incident_id"].map(found.set_index("incident_id")["end"]).astype(past["end"].dtype)
    fresh = found[~found["incident_id"].isin(past["incident_id"])].reindex(columns=past.columns).astype(past.dtypes)
    return pd.concat([past.assign(end=ends.fillna(past["end"])), fresh], ignore_index=True)
