"""The look that all plots share."""

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Labels hold users' text, in which `$` is a currency and not the start of a formula.
matplotlib.rcParams["text.parse_math"] = False


def new_figure(title: str, rows: int = 1, columns: int = 1, height: float = 4.2) -> tuple[Figure, list[Axes]]:
    """A figure that needs no screen, and its panels row by row. `height` is in inches."""
    figure = Figure(figsize=(7.5 if columns == 1 else 11, height), dpi=110, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    panels = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, panels
