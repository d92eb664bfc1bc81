"""Plots of the segment flow."""

from collections.abc import Iterator
from textwrap import fill, shorten

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nightmill.lib.report.figure import new_figure
from nightmill.lib.segment.model import SegmentModel
from nightmill.lib.segment.scaling import Scaler
from nightmill.lib.segment.segmentation import Segmentation
from nightmill.lib.segment.tables import Tables

CURVES = {
    "silhouette": "Silhouette: how far apart the segments are",
    "stability": "Stability: overlap after resampling",
    "foresight": "Foresight: share of later activity explained",
}
MOST_SEGMENTS = 16
MOST_PANELS = 8
MOST_DOTS = 3000
MOST_MOVES = 12
ITEMS_SHOWN = 5
CAUSES = {
    "customer": ("The customer changed", "C0"),
    "model": ("The model changed", "C1"),
    "both": ("Both changed", "grey"),
}
COLOURS = np.array([colormaps["tab20"](shade) for shade in (*range(0, 20, 2), *range(1, 20, 2))])


def all_plots(found: Segmentation, tables: Tables, scaled: bool) -> Iterator[tuple[str, Figure]]:
    segments = tables["segments"]
    yield "elbow", elbow(found.curves, len(segments), scaled)
    yield "profiles", profiles(segments, found.model.scaler)
    yield "map", user_map(segments, found.model, found.features)
    if len(tables.get("segment_items", ())):
        yield "typical_items", typical_items(segments, tables["segment_items"])
    if len(moved := tables["segment_moves"][tables["segment_moves"]["cause"].isin(list(CAUSES))]):
        yield "moves", moves(segments, moved)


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


def profiles(segments: pd.DataFrame, scaler: Scaler) -> Figure:
    """Sizes and revenue shares, then the median of each number, then the share of members with each text value."""
    shown, labels = _largest(segments)
    shown = shown.set_index("segment_id")
    bars = {"Users": shown["size"]}
    if "revenue_share" in shown:
        bars["Share of revenue (%)"] = 100 * shown["revenue_share"]
    bars |= {f"Median {name}": shown[f"median_{name}"] for name in scaler.column[scaler.level == ""]}
    texts = shown[[name for name, level in zip(scaler.dimensions, scaler.level, strict=True) if level]]
    bars |= {f"{name} (%)": 100 * texts[name] for name in texts.std().sort_values(ascending=False).index}
    count = min(len(bars), MOST_PANELS)
    rows, columns = (1, count) if count <= 4 else (2, -(-count // 2))
    which = f": the largest {len(shown)} of {len(segments)}" if len(shown) < len(segments) else ""
    figure, panels = new_figure(
        f"Segment profiles{which}", rows, columns, height=0.4 + rows * (0.7 + 0.42 * len(shown))
    )
    for panel, (label, values) in zip(panels, bars.items(), strict=False):
        drawn = panel.barh(range(len(shown)), values, color=COLOURS[: len(shown)])
        panel.bar_label(drawn, fmt=lambda value: f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}", padding=3)
        panel.set_title(fill(label.replace("_", " "), 24), fontsize="medium")
        panel.set(xticks=[], yticks=[], ylim=(len(shown) - 0.4, -0.6))
        panel.margins(x=0.4)
        panel.grid(False)
    for panel in panels[::columns]:
        panel.set_yticks(range(len(shown)), [fill(label, 36) for label in labels.values()])
    for panel in panels[count:]:
        panel.set_visible(False)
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

    title = f"Map of the segments: a dot for each of {len(some):,} users"
    figure, (panel, key) = new_figure(title, columns=2, height=5.6)
    panel.get_subplotspec().get_gridspec().set_width_ratios([5, 2])  # type: ignore[union-attr]
    labels = _largest(segments)[1]
    if (others := ~np.isin(ids, list(labels))).any():
        panel.scatter(across[others], up[others], s=9, color="gainsboro", linewidths=0, label="Smaller segments")
    badge = {"boxstyle": "circle", "facecolor": "white", "alpha": 0.85}
    for (segment_id, label), colour in zip(labels.items(), COLOURS, strict=False):
        own = ids == segment_id
        panel.scatter(across[own], up[own], s=12, color=colour, alpha=0.7, linewidths=0, label=fill(label, 40))
        x, y = centres[model.ids == segment_id][0]
        panel.text(x, y, str(segment_id), ha="center", va="center", fontweight="bold", bbox=badge)
    for axis, direction, share in zip((panel.xaxis, panel.yaxis), directions, shares, strict=False):
        strongest = [at for at in np.argsort(-np.abs(direction))[:3] if abs(direction[at]) > 0.25]
        words = [f"{'more' if direction[at] > 0 else 'less'} {model.scaler.dimensions[at]}" for at in strongest]
        if share > 1e-9:
            axis.set_label_text(f"{fill(', '.join(words).replace('_', ' '), 60)} →\n{share:.0%} of the variance")
    key.axis("off")
    key.legend(*panel.get_legend_handles_labels(), loc="center", frameon=False, markerscale=2.5, fontsize="small")
    return figure


def typical_items(segments: pd.DataFrame, items: pd.DataFrame) -> Figure:
    """`items` is the `segment_items` table."""
    labels = _largest(segments)[1]
    rows = -(-len(labels) // 2)
    title = "Typical items: the share of members who took each, and its lift"
    figure, panels = new_figure(title, rows, 2, height=0.6 + 1.7 * rows)
    for panel, (segment_id, label), colour in zip(panels, labels.items(), COLOURS, strict=False):
        top = items[items["segment_id"] == segment_id].head(ITEMS_SHOWN)
        names = [name if len(name) <= 34 else f"{name[:33]}…" for name in top["title"].fillna(top["item_id"])]
        drawn = panel.barh(range(len(top)), top["share"], color=colour)
        panel.bar_label(drawn, [f"{row.share:.0%}, ×{row.lift:.1f}" for row in top.itertuples()], padding=3)
        panel.set_yticks(range(len(top)), names, fontsize="small")
        panel.set(xticks=[], xlim=(0, 1.5 * items["share"].max()), ylim=(ITEMS_SHOWN - 0.4, -0.6))
        panel.set_title(fill(label, 40), fontsize="medium", loc="left")
        panel.grid(False)
    for panel in panels[len(labels) :]:
        panel.set_visible(False)
    return figure


def moves(segments: pd.DataFrame, moved: pd.DataFrame) -> Figure:
    """`moved` holds the rows of `segment_moves` that lead from one segment to another."""
    names = dict(zip(segments["segment_id"], segments["name"], strict=True))
    routes = moved.pivot_table("users", ["previous_segment_id", "segment_id"], "cause", "sum", fill_value=0)
    totals = routes.sum(axis="columns").nlargest(MOST_MOVES)
    title = f"Who moved since the last release: {moved['users'].sum():,} users"
    figure, (panel,) = new_figure(title, height=1.8 + 0.45 * len(totals))
    left = np.zeros(len(totals))
    for cause, (label, colour) in CAUSES.items():
        users = routes.reindex(index=totals.index, columns=[cause], fill_value=0)[cause].to_numpy()
        drawn = panel.barh(range(len(totals)), users, left=left, color=colour, label=label)
        left += users
    panel.bar_label(drawn, [f"{total:,}" for total in totals], padding=3)
    ends = [[shorten(f"{one}: {names.get(one, 'retired')}", 52) for one in route] for route in totals.index]
    panel.set_yticks(range(len(totals)), [f"from {old}\nto {new}" for old, new in ends], fontsize="small")
    which = f", on the {len(totals)} busiest of {len(routes)} routes" if len(routes) > len(totals) else ""
    panel.set_xlabel(f"Users{which}")
    panel.set(xlim=(0, 1.15 * totals.max()), ylim=(len(totals) - 0.4, -0.6))
    panel.grid(False, axis="y")
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panel.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", ncols=2)
    return figure


def _largest(segments: pd.DataFrame) -> tuple[pd.DataFrame, dict[int, str]]:
    """The segments that fit a plot, in the order of their ids, and a label by id."""
    shown = segments.nlargest(MOST_SEGMENTS, "size").sort_values("segment_id")
    return shown, {row.segment_id: shorten(f"{row.segment_id}: {row.name}", 70) for row in shown.itertuples()}
