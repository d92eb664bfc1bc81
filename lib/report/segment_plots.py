"""Plots of the segment flow."""

from textwrap import fill, shorten

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nightmill.lib.report.figure import new_figure

CURVES = {
    "silhouette": "Silhouette: how far apart the segments are",
    "stability": "Stability: overlap after resampling",
    "foresight": "Foresight: share of later activity explained",
}
MOST_SEGMENTS = 16
MOST_FEATURES = 4


def elbow(curves: pd.DataFrame, k: int, scaled: bool) -> Figure:
    """`curves` is indexed by K."""
    figure, (left, right) = new_figure(f"Number of segments: {k} in use", columns=2)
    left.plot(curves["distortion"], marker="o")
    left.set(title="The elbow", ylabel=f"Mean squared distance\n({'standardised' if scaled else 'own'} units)")
    left.set_ylim(bottom=0)
    for name, label in CURVES.items():
        if curves[name].notna().any():
            right.plot(curves[name], marker="o", label=label)
    right.set(title="How well each K serves", ylabel="Score (1 is best)")
    right.set_ylim(min(0, right.get_ylim()[0]), 1.05)
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False, fontsize="small")
    for panel in (left, right):
        panel.axvline(k, color="grey", linestyle="--")
        panel.set_xlabel("Segments (K)")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def profiles(segments: pd.DataFrame, numbers: list[str]) -> Figure:
    """The largest segments' sizes, and their medians in the first few numeric features."""
    shown = segments.nlargest(MOST_SEGMENTS, "size").iloc[::-1]
    columns = {"size": "Users"} | {f"median_{name}": f"Median {name}" for name in numbers[:MOST_FEATURES]}
    title = "Segment profiles" + (
        f": the largest {len(shown)} of {len(segments)}" if len(shown) < len(segments) else ""
    )
    figure, panels = new_figure(title, columns=len(columns), height=1.6 + 0.42 * len(shown))
    for panel, (column, label) in zip(panels, columns.items(), strict=True):
        bars = panel.barh(range(len(shown)), shown[column], color="grey" if column == "size" else "C0")
        panel.bar_label(bars, fmt=lambda value: f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}", padding=3)
        panel.set(xlabel=fill(label.replace("_", " "), 24), yticks=[])
        panel.margins(x=0.35)
        panel.locator_params(axis="x", nbins=3)
    labels = [fill(shorten(f"{row.segment_id}: {row.name}", 70), 38) for row in shown.itertuples()]
    panels[0].set_yticks(range(len(shown)), labels)
    return figure
