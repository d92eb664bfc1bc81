"""The timeline of a detector."""

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from nightmill.lib.report.figure import new_figure

POINTS = 1500
LANES = 12
PLOTTED = ["time", "score", "flagged"]


def plot_timeline(name: str, earlier: pa.Table, new: pd.DataFrame, incidents: pd.DataFrame) -> Figure:
    """Scores over time, above the incidents of the worst entities. Without times, scores by rank."""
    scores = pd.concat([earlier.select(PLOTTED).to_pandas(), new[PLOTTED]], ignore_index=True)
    timed = scores.dropna(subset="time")
    if timed.empty:
        figure, (top,) = new_figure(f"Anomaly scores: {name}")
        ranked = np.sort(scores["score"].to_numpy())[::-1]
        top.plot(np.arange(1, len(ranked) + 1), ranked, label="Rows")
        top.plot(np.arange(1, (flagged := scores["flagged"].sum()) + 1), ranked[:flagged], "r.", label="Flagged")
        top.set(xscale="log", xlabel="Rank, strangest first")
        top.xaxis.set_major_formatter("{x:,.0f}")
        top.minorticks_off()
    else:
        shown = incidents[incidents["end"] >= timed["time"].min()].dropna(subset="entity")
        lanes = 0 if shown.empty else 1
        figure, (top, *below) = new_figure(f"Anomaly timeline: {name}", rows=1 + lanes, height=4 + 2.5 * lanes)
        moments = pd.cut(timed["time"].astype("int64"), POINTS, labels=False)
        peaks = timed.loc[timed.groupby([moments, "flagged"])["score"].idxmax()]
        for flagged, colour, label in (
            (False, "tab:blue", "Highest unflagged score of its time"),
            (True, "tab:red", "Flagged"),
        ):
            mine = peaks[peaks["flagged"] == flagged]
            top.scatter(mine["time"], mine["score"], s=12 if flagged else 3, color=colour, label=label)
        for panel in below:
            panel.sharex(top)
            _draw_lanes(panel, shown)
        locator = AutoDateLocator()
        top.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        [top, *below][-1].set_xlabel("Time (UTC)")
    top.set_ylabel("Score (0 is typical)")
    top.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
    return figure


def _draw_lanes(panel: Axes, incidents: pd.DataFrame) -> None:
    worst = sorted(incidents.groupby("entity")["peak_score"].max().nlargest(LANES).index)
    for lane, entity in enumerate(worst):
        mine = incidents[incidents["entity"] == entity]
        panel.hlines([lane] * len(mine), mine["start"], mine["end"], color="tab:red", linewidth=7)
        panel.scatter(mine["start"], [lane] * len(mine), marker="|", s=50, color="tab:red")
    panel.set_yticks(range(len(worst)), [entity[:24] for entity in worst])
    panel.set_ylim(len(worst) - 0.5, -0.5)
    everyone = incidents["entity"].nunique()
    which = f" of the {LANES} entities with the highest scores, out of {everyone:,}" if everyone > LANES else ""
    panel.set_title(f"Incidents{which}", fontsize="medium")
