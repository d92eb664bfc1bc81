"""How a table's rows follow one another, which says whose they are and sets the time scales of its incidents."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightmill.lib.detect.features.matrix import NO_ENTITY
from nightmill.lib.detect.model.detector import Detector
from nightmill.lib.detect.run.scoring import Scores

LATEST_ROWS = 100_000
BURST_SECONDS, GAP_SECONDS = 1_800, 7_200
GAP_STEPS = (2, 300)
"""Within these steps lies a machine's gap, unless `gap_minutes` sets it."""
AT_ONCE_SECONDS, AT_ONCE_STEPS = 900, (1, 60)


@dataclass(frozen=True)
class Pace:
    step: float
    """The usual seconds between a machine's rows, or 0."""
    gap: pd.Timedelta
    """The longest pause within an incident."""
    machines: int = 0
    """How many there are. 0 where the rows are separate cases, as payments are."""
    customers: bool = False
    """Whether the entity is the customer."""

    @property
    def at_once(self) -> pd.Timedelta:
        """Incidents that begin within this time may share a fault."""
        return _within_steps(AT_ONCE_SECONDS, AT_ONCE_STEPS, self.step)


def find_pace(scores: Scores, detector: Detector) -> Pace:
    run, settings = scores.run, scores.run.settings
    given = None if settings.gap_minutes is None else pd.Timedelta(minutes=settings.gap_minutes)
    burst = pd.Timedelta(seconds=BURST_SECONDS) if given is None else given
    if settings.table == "events":
        return Pace(0, burst, customers=settings.entity in (None, "user_id"))
    # One night may bring a single row per machine, so the step is also taken from the latest published rows.
    latest = f"select entity, time from _published where detector = ? order by time desc, entity limit {LATEST_ROWS}"
    earlier = run.db.sql(latest, params=[run.name]).to_arrow_table().to_pandas()
    rows = pd.concat([earlier, scores.published(scores.rows.tail(LATEST_ROWS))[["entity", "time"]]]).sort_values("time")
    steps = rows.groupby("entity", dropna=False)["time"].diff().dt.total_seconds()
    steps = steps[steps > 0]
    step = float(steps.median()) if len(steps) else 0.0
    if not (settings.entity or detector.baseline(NO_ENTITY).persistent or _is_sampled(rows["time"], steps)):
        return Pace(step, burst)
    gap = _within_steps(GAP_SECONDS, GAP_STEPS, step) if given is None else max(given, pd.Timedelta(seconds=2 * step))
    return Pace(step, gap, rows["entity"].nunique(dropna=False))


def _is_sampled(times: pd.Series, steps: pd.Series) -> bool:
    """Whether rows come by the clock, at even steps and as many each time. Payments come when they please."""
    counts = times.value_counts()
    return bool(steps.quantile(0.8) <= 1.5 * steps.median() and (counts == counts.median()).mean() >= 0.8)


def _within_steps(seconds: float, steps: tuple[int, int], step: float) -> pd.Timedelta:
    return pd.Timedelta(seconds=float(np.clip(seconds, *np.multiply(steps, step))) if step else seconds)
