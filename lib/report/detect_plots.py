"""The timeline of a detector."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from nightmill.lib.report.figure import new_figure

POINTS = 600
INCHES, FONT_SIZE = (6, 3), 12
"""On a phone, such text is 10 pixels high."""
PLOTTED = ["time", "score", "flagged"]


def plot_timeline(name: str, earlier: pa.Table, new: pd.DataFrame, timezone: str) -> Figure:
    """The highest scores over time. Without times, scores by rank."""
    scores = pd.concat([earlier.select(PLOTTED).to_pandas(), new[PLOTTED]], ignore_index=True)
    timed = scores.dropna(subset="time")
    figure, (panel,) = new_figure(f"How unusual the rows are: {name}")
    figure.set_size_inches(INCHES)
    if timed.empty:
        ranked = np.sort(scores["score"].to_numpy())[::-1]
        panel.plot(np.arange(1, len(ranked) + 1), ranked, label="All rows")
        panel.plot(np.arange(1, (flagged := scores["flagged"].sum()) + 1), ranked[:flagged], "r.", label="Unusual")
        panel.set_xscale("log")
        panel.set_xlabel("Rank, strangest first", fontsize=FONT_SIZE)
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.minorticks_off()
    else:
        moments = pd.cut(timed["time"].astype("int64"), POINTS, labels=False)
        peaks = timed.loc[timed.groupby([moments, "flagged"])["score"].idxmax()]
        for flagged, colour, label in ((False, "tab:blue", "Normal"), (True, "tab:red", "Unusual")):
            mine = peaks[peaks["flagged"] == flagged]
            panel.scatter(mine["time"], mine["score"], s=14 if flagged else 4, color=colour, label=label)
        locator = AutoDateLocator(zone := ZoneInfo(timezone), minticks=3, maxticks=7)
        panel.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, zone))
        panel.set_xlabel(f"Time ({timezone})", fontsize=FONT_SIZE)
    panel.set_ylabel("Score (0 is typical)", fontsize=FONT_SIZE)
    panel.tick_params(labelsize=FONT_SIZE)
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=FONT_SIZE, borderpad=0)
    return figure
