"""Faults that many machines have at once. Each machine has its incident, and they make one alert."""

from collections.abc import Iterator

import pandas as pd

FEWEST_HOSTS, LARGE_SHARE = 3, 0.5
"""So many machines with the same symptom at once share a fault. If this share of all do, their symptoms may differ."""


def symptoms(incidents: pd.DataFrame) -> pd.Series:
    """The feature or the kind of outage that each reason begins with."""
    return incidents["reason"].str.replace(r"(:| \S+ \(| fits ).*", "", regex=True).fillna("")


def shared_faults(incidents: pd.DataFrame, at_once: pd.Timedelta, machines: int) -> pd.Series:
    """For incidents that began on many machines at once, the id of the first of them. A published one never changes."""
    faults = incidents["fault_id"].copy()
    timed = incidents.dropna(subset=["start", "entity"]).sort_values(["start", "incident_id"])
    if machines < FEWEST_HOSTS:
        return faults
    for wave in _waves(timed, at_once, max(FEWEST_HOSTS, LARGE_SHARE * machines)):
        faults[wave.index] = _named(wave, faults)
    for _, alike in timed.groupby(symptoms(timed)):
        for wave in _waves(alike, at_once, FEWEST_HOSTS):
            faults[wave.index] = _named(wave, faults)
    return faults


def _waves(incidents: pd.DataFrame, at_once: pd.Timedelta, fewest: float) -> Iterator[pd.DataFrame]:
    """Of incidents in time order, groups that begin within `at_once` on at least `fewest` machines."""
    starts, entities, first = incidents["start"].array, incidents["entity"].to_numpy(), 0
    ends = starts.searchsorted(starts + at_once, "right")
    while first < len(incidents):
        if is_wave := len(set(entities[first : ends[first]])) >= fewest:
            yield incidents[first : ends[first]]
        first = ends[first] if is_wave else first + 1


def _named(wave: pd.DataFrame, faults: pd.Series) -> pd.Series:
    given = faults[wave.index]
    return given.fillna([*given.dropna(), wave["incident_id"].iloc[0]][0])
