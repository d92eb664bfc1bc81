"""Pictures of the forecast: its calibration, how the methods validated, and published totals against real ones."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from nightmill.lib.report.figure import legend_above, new_figure
from nightmill.lib.value.forecast import Forecast

METHODS = {
    "last_period": "Same as last period",
    "lifetime": "BG/NBD",
    "regression": "Regression",
    "trees": "Boosted trees",
    "blend": "Blend in use",
}


def all_plots(found: Forecast) -> Iterator[tuple[str, Figure]]:
    if found.calibration is not None and found.leaderboard is not None:
        yield "calibration", calibration(found.calibration, found.validated_days)
        yield "methods", methods(found.leaderboard, found.validated_days)
    if len(found.record.forecasts) > 1:
        yield "published", published(found.record.forecasts)


def calibration(bins: pd.DataFrame, days: float) -> Figure:
    figure, [panel] = new_figure(f"The chances, tried on the latest {days:.0f} days", height=4.2)
    errors = 1.96 * np.sqrt(bins.forecast * (1 - bins.forecast) / bins["size"])
    top = min(1, 1.1 * max(bins.forecast.max(), (bins.bought + errors).max()))
    panel.plot([0, top], [0, top], "--", color="grey", label="exactly right")
    panel.errorbar(bins.forecast, bins.bought, errors, fmt="o", clip_on=True, label="groups of customers")
    panel.set(xlabel="forecast chance of buying", ylabel="share who bought", ylim=(-0.02 * top, 1.02 * top))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    legend_above(panel)
    return figure


def methods(board: pd.DataFrame, days: float) -> Figure:
    figure, [panel] = new_figure(f"Which method foresaw the latest {days:.0f} days", height=3)
    losses = board.log_loss.sort_values(ascending=False)
    colours = ["tab:blue" if method == "blend" else "silver" for method in losses.index]
    panel.bar_label(panel.barh(losses.index.map(METHODS), losses, color=colours), fmt="%.3f", padding=3)
    panel.set_xlabel("log loss on who bought, lower is better", loc="right")
    panel.margins(x=0.2)
    return figure


def published(forecasts: pd.DataFrame) -> Figure:
    """Only forecasts of the same kind as the latest."""
    spans, measure = (forecasts.end - forecasts.start).dt.days, forecasts.measure.iloc[-1]
    rows = forecasts[(spans == spans.iloc[-1]) & (forecasts.measure == measure)]
    figure, [panel] = new_figure(f"Forecast and real {measure} over {spans.iloc[-1]} days")
    panel.fill_between(rows.start, rows.low, rows.high, alpha=0.15, label="95% interval")
    panel.plot(rows.start, rows.expected, ".-", label="forecast")
    panel.plot(rows.start, rows.real, "o", color="black", markersize=4, label="real")
    panel.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
    panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.set(xlabel="day of the forecast", ylim=(0, None))
    legend_above(panel, 3)
    return figure
