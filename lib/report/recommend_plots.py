"""Pictures of how the recommenders did. `titles` has the words for each candidate source."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.dates import DateFormatter, DayLocator
from matplotlib.figure import Figure

from nightmill.lib.recommend.settings import RANKER
from nightmill.lib.recommend.sources import FALLBACK
from nightmill.lib.report.figure import clipped, legend_above, new_figure

ACCURACY = "accuracy (nDCG@10)"
BASELINES = (FALLBACK, "all_time_popular", "item_means")
NOT_SOURCES = {RANKER: "All combined", "all": "All together", "all_time_popular": "All-time bestsellers"}
RATING_MODELS = {
    "bayesian": "Users' tastes",
    "cf": "Tastes, simpler",
    "regression": "Item tags",
    "two_tower": "Neural network",
    "item_means": "Item averages",
}


def leaderboard(board: pd.DataFrame, chosen: str, titles: Mapping[str, str]) -> Figure:
    """`board` has a row for each `ranking`, with `ndcg` and its interval."""
    board = board.set_index("ranking").sort_values("ndcg")
    errors = [board.ndcg - board.ndcg_low, board.ndcg_high - board.ndcg]
    figure, panel, bars = _bars("Which method makes the best lists", board.ndcg, titles, chosen, errors)
    panel.bar_label(bars, fmt="%.3f", padding=3)
    panel.set_xlabel(f"{ACCURACY}, 95% interval", loc="right")
    return figure


def rating_errors(errors: pd.DataFrame, chosen: str) -> Figure:
    rmse = errors.rmse.sort_values(ascending=False)
    figure, panel, bars = _bars("How far off the predicted ratings are", rmse, RATING_MODELS, chosen)
    panel.bar_label(bars, fmt="%.3f", padding=3)
    panel.set_xlabel("error in rating points (RMSE), lower is better", loc="right")
    return figure


def source_recall(sources: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    shares = 100 * sources.set_index("source").sort_values("recall")
    figure, panel, bars = _bars("What each method finds", shares.recall, titles)
    panel.barh(range(len(shares)), shares.recall_alone, color="tab:blue", label="found by one method alone")
    panel.bar_label(bars, fmt="%.0f%%", padding=3)
    panel.set_xlabel("share of what users went on to choose", loc="right")
    legend_above(panel)
    return figure


def published_quality(record: pd.DataFrame, timezone: str) -> Figure | None:
    """A point per day, in which each release of that day counts by its users. None before the second day."""
    day = record.end.dt.tz_convert(timezone).dt.tz_localize(None).dt.floor("D")
    if day.nunique() < 2:
        return None
    figure, (panel,) = new_figure("How well the lists foresaw what users chose")
    for column, label, colour in (("ndcg", "published lists", "tab:blue"), ("popular_ndcg", "bestsellers", "grey")):
        means = (record[column] * record.users).groupby(day).sum() / record.users.groupby(day).sum()
        panel.plot(means.index, means, ".-", color=colour, label=label)
    panel.xaxis.set_major_locator(DayLocator(interval=1 + (day.max() - day.min()).days // 5))
    panel.xaxis.set_major_formatter(DateFormatter("%b %d"))
    panel.set(xlabel=f"day ({timezone})", ylabel=ACCURACY, ylim=(0, None))
    legend_above(panel)
    return figure


def _bars(
    title: str, values: pd.Series, titles: Mapping[str, str], chosen: str = "", errors: list[pd.Series] | None = None
) -> tuple[Figure, Axes, BarContainer]:
    figure, (panel,) = new_figure(title, height=1.1 + 0.28 * len(values))
    names, words = list(values.index), {**NOT_SOURCES, **titles}
    colours = ["tab:blue" if name == chosen else "lightgrey" if name in BASELINES else "darkgrey" for name in names]
    bars = panel.barh(range(len(names)), values, color=colours, xerr=errors)
    panel.set_yticks(range(len(names)), [clipped(words[name], 22) + " (in use)" * (name == chosen) for name in names])
    panel.margins(x=0.25, y=0.02)
    panel.set_xlim(left=0)
    panel.set_xticks([])
    panel.grid(False)
    return figure, panel, bars
