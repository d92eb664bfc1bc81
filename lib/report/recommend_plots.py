"""Pictures of how the recommenders did."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nightmill.lib.report.figure import new_figure

BASELINES = ("trending", "all_time_popular", "item_means")


def leaderboard(board: pd.DataFrame, chosen: str) -> Figure:
    """`board` is indexed by ranking, and has `ndcg`."""
    figure, (panel,) = new_figure("Top-10 lists on the latest window, fitted on the rows before it")
    _bars(panel, board.ndcg.sort_values(), chosen)
    panel.set_xlabel("nDCG@10 (higher is better); blue is in use, light grey are baselines")
    return figure


def rating_errors(errors: pd.DataFrame, chosen: str) -> Figure:
    figure, (panel,) = new_figure("Error on the latest ratings, fitted on the earlier ones", height=3)
    _bars(panel, errors.rmse.sort_values(ascending=False), chosen)
    panel.set_xlabel("RMSE in rating points (lower is better); blue is in use, light grey is the baseline")
    return figure


def _bars(panel: Axes, values: pd.Series, chosen: str) -> None:
    colours = [
        "tab:blue" if name == chosen else "lightgrey" if name in BASELINES else "darkgrey" for name in values.index
    ]
    bars = panel.barh([name.replace("_", " ") for name in values.index], values, color=colours)
    panel.bar_label(bars, fmt="%.3f", padding=3)
    panel.margins(x=0.1)
