"""Pictures of how the recommenders did."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from nightmill.lib.recommend.sources import FALLBACK
from nightmill.lib.report.figure import new_figure

BASELINES = (FALLBACK, "all_time_popular", "item_means")


def leaderboard(board: pd.DataFrame, chosen: str) -> Figure:
    """`board` is indexed by ranking, and has `ndcg` with its interval."""
    figure, (panel,) = new_figure("Top-10 lists on the latest window, fitted on the rows before it")
    board = board.sort_values("ndcg")
    _bars(panel, board.ndcg, chosen, [board.ndcg - board.ndcg_low, board.ndcg_high - board.ndcg])
    panel.set_xlabel("nDCG@10 with 95% interval; blue is in use, light grey are baselines")
    return figure


def rating_errors(errors: pd.DataFrame, chosen: str) -> Figure:
    figure, (panel,) = new_figure("Error on the latest ratings, fitted on the earlier ones", height=3)
    _bars(panel, errors.rmse.sort_values(ascending=False), chosen)
    panel.set_xlabel("RMSE in rating points (lower is better); blue is in use, light grey is the baseline")
    return figure


def source_recall(sources: pd.DataFrame) -> Figure:
    figure, (panel,) = new_figure("What each candidate source finds")
    sources = sources.sort_values("recall").rename(index=lambda name: name.replace("_", " "))
    bars = panel.barh(sources.index, 100 * sources.recall, color="darkgrey", label="found")
    panel.barh(sources.index, 100 * sources.recall_alone, color="tab:blue", label="found by one source alone")
    panel.bar_label(bars, fmt="%.0f%%", padding=3)
    panel.set_xlabel("Share of what users liked in the latest window (%)")
    panel.margins(x=0.1)
    panel.legend(loc="lower right", frameon=False)
    return figure


def published_quality(record: pd.DataFrame) -> Figure:
    """A point per day, in which each release of that day counts by its users."""
    figure, (panel,) = new_figure("The published lists against what users did afterwards")
    day = record.end.dt.floor("D")
    for column, label, colour in (
        ("ndcg", "published lists", "tab:blue"),
        ("popular_ndcg", "recent popularity", "grey"),
    ):
        means = (record[column] * record.users).groupby(day).sum() / record.users.groupby(day).sum()
        panel.plot(means.index, means, "o-", color=colour, label=label)
    panel.set_xlim(day.min() - pd.Timedelta(days=3), day.max() + pd.Timedelta(days=3))
    panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
    panel.set(xlabel="Last day that the lists were judged on (UTC)", ylabel="nDCG@10", ylim=(0, None))
    panel.legend(frameon=False)
    return figure


def _bars(panel: Axes, values: pd.Series, chosen: str, errors: list[pd.Series] | None = None) -> None:
    colours = [
        "tab:blue" if name == chosen else "lightgrey" if name in BASELINES else "darkgrey" for name in values.index
    ]
    bars = panel.barh([name.replace("_", " ") for name in values.index], values, color=colours, xerr=errors)
    panel.bar_label(bars, fmt="%.3f", padding=3)
    panel.margins(x=0.1)
