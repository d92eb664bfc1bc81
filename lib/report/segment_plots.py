"""Plots of the segment flow."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nightmill.lib.report.figure import LINE, clipped, legend_above, new_figure
from nightmill.lib.segment.model import SegmentModel
from nightmill.lib.segment.segmentation import Segmentation
from nightmill.lib.segment.tables import Tables

CURVES = {
    "silhouette": "far apart (silhouette)",
    "stability": "the same in another sample (stability)",
    "foresight": "telling of later activity (foresight)",
}
MOST_SEGMENTS = 16
MOST_FEATURES = 6
MOST_DOTS = 3000
SPREAD_SAMPLE = 50_000
MOST_MOVES = 5
ITEMS_SHOWN = 5
CAUSES = {
    "customer": ("the user changed", "C0"),
    "model": ("the model changed", "C1"),
    "both": ("both", "grey"),
}
COLOURS = np.array([colormaps["tab20"](shade) for shade in (*range(0, 20, 2), *range(1, 20, 2))])


def all_plots(found: Segmentation, tables: Tables, scaled: bool) -> Iterator[tuple[str, Figure]]:
    segments = tables["segments"]
    if len(found.curves) > 1:
        yield "elbow", elbow(found.curves, len(segments), scaled)
    yield "profiles", profiles(segments, found.model, found.features)
    yield "map", user_map(segments, found.model, found.features)
    if len(tables.get("segment_items", ())):
        yield "typical_items", typical_items(segments, tables["segment_items"])
    if len(moved := tables["segment_moves"][tables["segment_moves"]["cause"].isin(list(CAUSES))]) > 1:
        yield "moves", moves(segments, moved)


def elbow(curves: pd.DataFrame, k: int, scaled: bool) -> Figure:
    """`curves` is indexed by K."""
    figure, (top, bottom) = new_figure(f"How many segments: {k} in use", rows=2, height=6)
    top.plot(curves["distortion"], marker="o")
    top.set_title(f"Spread within segments ({'scaled' if scaled else 'own'} units)", loc="left", fontsize="medium")
    top.set_ylim(bottom=0)
    for name, label in CURVES.items():
        if curves[name].notna().any():
            bottom.plot(curves[name], marker="o", label=label)
    bottom.set(xlabel="number of segments", ylabel="1 is best", ylim=(min(0, bottom.get_ylim()[0]), 1.05))
    legend_above(bottom, columns=1)
    for panel in (top, bottom):
        panel.axvline(k, color="grey", linestyle="--")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def profiles(segments: pd.DataFrame, model: SegmentModel, features: pd.DataFrame) -> Figure:
    """A row per segment: the median of each number, and the share of members with each text value.

    Where there are too many, it shows those in which the segments differ most, compared with how users differ.
    """
    (shown, labels), scaler = _largest(segments), model.scaler
    spread = scaler.transform(features[:: 1 + len(features) // SPREAD_SAMPLE]).std(axis=0)
    telling = model.centroids.std(axis=0) / np.where(spread > 1e-12, spread, np.inf)
    values = pd.DataFrame()
    for at in sorted(np.argsort(-telling, kind="stable")[:MOST_FEATURES]):
        name = scaler.dimensions[at]
        if scaler.level[at]:
            values[f"{name} (%)"] = 100 * shown[name]
        else:
            values[name] = shown[f"median_{name}"]
    which = f"the largest {len(shown)} segments" if len(shown) < len(segments) else "each segment"
    figure, (panel,) = new_figure(f"The typical user of {which}", height=1.2 + 0.62 * len(shown))
    lengths = (values.abs() / values.abs().max()).fillna(0).to_numpy()
    for row, (label, colour) in enumerate(zip(labels.values(), COLOURS, strict=False)):
        _write(panel, 2.3 * row, label)
        panel.barh(2.3 * row + 1, 0.94 * lengths[row], left=range(values.shape[1]), color=colour, alpha=0.4)
        for column, value in enumerate(values.iloc[row]):
            panel.text(column + 0.03, 2.3 * row + 1, _short(value), va="center_baseline")
    for column, name in enumerate(values):
        heading = fill(str(name).replace("_", " "), 54 // values.shape[1], max_lines=3, placeholder="…")
        panel.text(column, -0.7, heading, va="bottom", fontsize="small", fontweight="bold")
    panel.set(xlim=(0, values.shape[1]), ylim=(2.3 * len(shown) - 0.7, -0.7))
    panel.axis("off")
    return figure


def user_map(segments: pd.DataFrame, model: SegmentModel, features: pd.DataFrame) -> Figure:
    """A sample of users on the first two principal components of the scaled features."""
    some = features.sample(min(MOST_DOTS, len(features)), random_state=0)
    points, ids = model.scaler.transform(some), model.predict(some)["segment_id"].to_numpy()
    middle = points.mean(axis=0)
    _, lengths, directions = np.linalg.svd(points - middle, full_matrices=False)
    directions = np.vstack([directions, np.zeros_like(middle)])[:2]
    shares = np.append(lengths**2, 0) / ((lengths**2).sum() or 1)
    (across, up), centres = directions @ (points - middle).T, (model.centroids - middle) @ directions.T

    labels = _largest(segments)[1]
    title = f"Map of the segments: {len(some):,} users as dots"
    figure, (panel, key) = new_figure(title, rows=2, height=4.6 + 0.28 * len(labels))
    panel.get_subplotspec().get_gridspec().set_height_ratios([3.6, 0.28 * len(labels)])  # type: ignore[union-attr]
    if (others := ~np.isin(ids, list(labels))).any():
        panel.scatter(across[others], up[others], s=9, color="gainsboro", linewidths=0)
    badge = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.85}
    for row, ((segment_id, label), colour) in enumerate(zip(labels.items(), COLOURS, strict=False)):
        own = ids == segment_id
        panel.scatter(across[own], up[own], s=12, color=colour, alpha=0.7, linewidths=0)
        key.text(0, row, "●", color=colour, ha="right", va="center_baseline")
        _write(key, row, f" {clipped(label, LINE - 4)}")
        x, y = centres[model.ids == segment_id][0]
        panel.text(x, y, str(segment_id), ha="center", va="center", fontweight="bold", bbox=badge)
    for axis, direction, share in zip((panel.xaxis, panel.yaxis), directions, shares, strict=False):
        strongest = [at for at in np.argsort(-np.abs(direction))[:3] if abs(direction[at]) > 0.25]
        words = [f"{'more' if direction[at] > 0 else 'less'} {model.scaler.dimensions[at]}" for at in strongest]
        if share > 1e-9:
            axis.set_label_text(fill(f"{', '.join(words).replace('_', ' ')} →", 34))
    key.axis("off")
    key.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
    panel.set(xticks=[], yticks=[])
    return figure


def typical_items(segments: pd.DataFrame, items: pd.DataFrame) -> Figure:
    """`items` is the `segment_items` table."""
    labels = _largest(segments)[1]
    tops = {one: top for one in labels if len(top := items[items["segment_id"] == one].head(ITEMS_SHOWN))}
    lines = sum(len(top) + 1.3 for top in tops.values())
    title = "Typical items: the share of members who chose each, and how much more than all users"
    figure, (panel,) = new_figure(title, height=0.9 + 0.26 * lines)
    line, colours = 0.0, dict(zip(labels, COLOURS, strict=False))
    for segment_id, top in tops.items():
        _write(panel, line, clipped(labels[segment_id], LINE - 4), bold=True)
        places = line + 1 + np.arange(len(top))
        panel.barh(places, top["share"], color=colours[segment_id], alpha=0.4)
        names = top["title"].fillna(top["item_id"])
        for place, name, share, lift in zip(places, names, top["share"], top["lift"], strict=True):
            _write(panel, place, clipped(name, 34))
            panel.text(1, place, f"{share:.0%}, {lift:.1f}×", ha="right", va="center_baseline")
        line += len(top) + 1.3
    panel.set(xlim=(0, 1), ylim=(lines - 0.5, -0.5))
    panel.axis("off")
    return figure


def moves(segments: pd.DataFrame, moved: pd.DataFrame) -> Figure:
    """`moved` holds the rows of `segment_moves` that lead from one segment to another."""
    routes = moved.pivot_table("users", ["previous_segment_id", "segment_id"], "cause", "sum", fill_value=0)
    totals = routes.sum(axis="columns").nlargest(MOST_MOVES)
    figure, (panel,) = new_figure(f"{moved['users'].sum():,} users changed segment", height=1.2 + 0.85 * len(totals))
    places, left = 3.3 * np.arange(len(totals)), np.zeros(len(totals))
    for cause, (label, colour) in CAUSES.items():
        users = routes.reindex(index=totals.index, columns=[cause], fill_value=0)[cause].to_numpy()
        drawn = panel.barh(places + 2, users, left=left, color=colour, label=label if users.any() else None)
        left += users
    panel.bar_label(drawn, [f"{total:,}" for total in totals], padding=3)
    names = dict(zip(segments["segment_id"], segments["name"], strict=True))
    for place, route in zip(places, totals.index, strict=True):
        for line, (word, one) in enumerate(zip(("from", "to"), route, strict=True)):
            _write(panel, place + line, f"{word} {one}: {names.get(one, 'retired')}")
    panel.set(xlim=(0, 1.2 * totals.max()), ylim=(3.3 * len(totals) - 0.7, -0.5))
    panel.axis("off")
    legend_above(panel, columns=3)
    return figure


def _write(panel: Axes, height: float, text: str, bold: bool = False) -> None:
    """A line across the panel. Segments' names are too long to stand beside their bars on a phone."""
    line = panel.text(0, height, clipped(text, LINE + 6), va="center_baseline", fontweight="bold" if bold else "normal")
    line.set_in_layout(False)


def _short(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _largest(segments: pd.DataFrame) -> tuple[pd.DataFrame, dict[int, str]]:
    """The segments that fit a plot, in the order of their ids, and a label by id."""
    shown = segments.nlargest(MOST_SEGMENTS, "size").sort_values("segment_id")
    return shown, {row.segment_id: f"{row.segment_id}: {row.name}" for row in shown.itertuples()}
