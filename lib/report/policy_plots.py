"""Pictures of a policy: how it learned, what it earns, and the rover's Q."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from nightmill.lib.policy.checkpoints import Checkpoint
from nightmill.lib.policy.environment import Environment
from nightmill.lib.policy.episodes import CHOOSING, Episodes
from nightmill.lib.policy.rover import ACTIONS, Rover
from nightmill.lib.report.figure import new_figure

MOST_LABELLED_STATES = 12


def plot_learning(
    environment: Environment,
    curves: Mapping[str, Sequence[Checkpoint]],
    kept: Checkpoint,
    other_seeds: Sequence[Sequence[Checkpoint]],
) -> Figure:
    figure, (panel,) = new_figure(f"Learning {environment.name}")
    for n, points in enumerate(other_seeds):
        label = None if n else "other seeds"
        panel.plot([point.step for point in points], [point.score for point in points], color="silver", label=label)
    for preset, points in curves.items():
        panel.plot([point.step for point in points], [point.score for point in points], ".-", label=f"{preset} DQN")
    panel.plot(kept.step, kept.score, "o", color="black", fillstyle="none", markersize=11, label="kept")
    if environment.solved_at is not None:
        panel.axhline(environment.solved_at, color="grey", linestyle="--", label="solved")
    panel.set(xlabel="Simulator steps", ylabel=f"Mean {environment.score_name} on {CHOOSING} fixed episodes")
    panel.set_xlim(left=0)
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.legend()
    return figure


def plot_returns(environment: Environment, new: Episodes, in_service: Episodes | None) -> Figure:
    figure, (panel,) = new_figure(f"{environment.name} on {len(new.scores):,} unseen episodes")
    played = {"new policy": new} | ({"policy in service": in_service} if in_service else {})
    labels = [f"{name}, mean {episodes.scores.mean():.1f}" for name, episodes in played.items()]
    # Returns that differ only in their last bits leave no room for bins.
    panel.hist([episodes.scores.round(6) for episodes in played.values()], bins=25, label=labels)
    panel.set(xlabel=environment.score_name.capitalize(), ylabel="Episodes")
    panel.legend()
    return figure


def plot_rover(rover: Rover, gamma: float, learned: NDArray[np.float64], exact: NDArray[np.float64]) -> Figure:
    """`learned` and `exact` are Q as (states, actions)."""
    figure, panels = new_figure(f"Mars rover: γ = {gamma:g}, chance of a misstep {rover.misstep:g}", columns=2)
    panels[1].sharey(panels[0])
    for panel, title, q in zip(panels, ("Learned", "Exact"), (learned, exact), strict=True):
        _draw_q(panel, q)
        panel.set(title=f"{title} Q, with the policy above it", xlabel="State", ylabel="Q (discounted return)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", title="Action")
    return figure


def _draw_q(panel: Axes, q: NDArray[np.float64]) -> None:
    states, few = np.arange(1, len(q) + 1), len(q) <= MOST_LABELLED_STATES
    for action, name in enumerate(ACTIONS):
        bars = panel.bar(states + 0.44 * action - 0.22, q[:, action], width=0.44, label=name)
        if few:
            panel.bar_label(bars, fmt="%.1f", fontsize=7.5, padding=2, rotation=0 if len(q) <= 6 else 90)
    for state, action in enumerate(q.argmax(axis=1).tolist(), start=1):
        sign, colour = ("■", "grey") if state in (1, len(q)) else ("←→"[action], f"C{action}")
        place = panel.get_xaxis_transform()
        panel.text(state, 0.94, sign, color=colour, transform=place, ha="center", va="center", size=16 if few else 7)
    panel.margins(y=0.25)
    panel.xaxis.set_major_locator(MaxNLocator(MOST_LABELLED_STATES + 2, integer=True))
    panel.set_xlim(0.4, len(q) + 0.6)
