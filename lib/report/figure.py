"""The look that all plots share: one narrow column, whose text is 11 pixels high on a phone."""

from textwrap import fill

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 6
LINE = 48
"""The characters that fit across a figure."""

# Labels hold users' text, in which `$` is a currency and not the start of a formula.
matplotlib.rcParams["text.parse_math"] = False
matplotlib.rcParams["font.size"] = 13


def new_figure(title: str, rows: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    """A figure that needs no screen, and its panels from the top. `height` is in inches."""
    figure = Figure(figsize=(WIDTH, height), dpi=130, layout="constrained")
    figure.suptitle(fill(title, LINE), x=0.01, ha="left", fontsize="medium", fontweight="bold")
    panels = list(figure.subplots(rows, squeeze=False).ravel())
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, panels


def legend_above(panel: Axes, columns: int = 2) -> None:
    """A legend that covers no data."""
    spacing = {"borderpad": 0, "columnspacing": 1, "handlelength": 1.2, "handletextpad": 0.4, "labelspacing": 0.2}
    panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, frameon=False, **spacing)


def clipped(text: str, width: int = LINE) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
