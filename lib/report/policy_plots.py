"""Pictures of a policy: how it learned, what it earns, the rover's Q, and an episode as a GIF."""

import io
import math
import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray
from PIL import Image

from nightmill.lib.policy.checkpoints import Checkpoint, Training
from nightmill.lib.policy.environment import Environment, Simulator
from nightmill.lib.policy.episodes import Episodes
from nightmill.lib.policy.evaluation import Evaluation
from nightmill.lib.policy.rover import ACTIONS, Rover
from nightmill.lib.report.figure import legend_above, new_figure

MOST_LABELLED_STATES = 12
MOST_FRAMES, LARGEST = 120, (600, 600)
HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


def plot_learning(
    environment: Environment, trainings: Sequence[Training], textbook: Sequence[Checkpoint]
) -> Figure | None:
    """The best of the `trainings` comes first. None if it has only one checkpoint."""
    if len(trainings[0].checkpoints) < 2:
        return None
    figure, (panel,) = new_figure(f"Learning {environment.name}", height=4)

    def draw(points: Sequence[Checkpoint], **style: Any) -> None:
        panel.plot([point.step for point in points], [point.score for point in points], **style)

    for n, other in enumerate(trainings[1:]):
        draw(other.checkpoints, color="silver", label=None if n else "other tries")
    draw(trainings[0].checkpoints, marker=".", label="this policy")
    if textbook:
        draw(textbook, marker=".", label="textbook method")
    draw(
        [trainings[0].kept],
        linestyle="",
        marker="o",
        color="black",
        fillstyle="none",
        markersize=11,
        label="version kept",
    )
    if environment.solved_at is not None:
        panel.axhline(environment.solved_at, color="grey", linestyle="--", label="solved")
    panel.set_ylabel(f"average {environment.score_name}")
    panel.set(xlabel="steps of practice", xlim=(0, None))
    panel.xaxis.set(major_locator=MaxNLocator(4), major_formatter=StrMethodFormatter("{x:,.0f}"))
    legend_above(panel)
    return figure


def plot_returns(environment: Environment, new: Episodes, in_service: Episodes | None) -> Figure | None:
    """None if every episode has the same score."""
    played = {"new policy": new} | ({"policy in service": in_service} if in_service else {})
    labels = [f"{name}, average {episodes.scores.mean():.1f}" for name, episodes in played.items()]
    # Returns that differ only in their last bits leave no room for bins.
    scores = [episodes.scores.round(6) for episodes in played.values()]
    if np.ptp(scores) == 0:
        return None
    figure, (panel,) = new_figure(f"{environment.name} on {len(new.scores):,} test episodes")
    panel.hist(scores, bins=25, label=labels)
    panel.set(xlabel=f"{environment.score_name}, higher is better", ylabel="episodes")
    legend_above(panel, columns=1)
    return figure


def plot_rover(rover: Rover, gamma: float, values: pd.DataFrame) -> Figure:
    """`values` is the table `policy_values`."""
    figure, panels = new_figure(
        f"Mars rover: discount {gamma:g}, chance of a misstep {rover.misstep:g}", rows=2, height=6
    )
    panels[1].sharey(panels[0])
    for panel, title, column in zip(panels, ("Learned", "Exact"), ("q", "exact_q"), strict=True):
        _draw_q(panel, values[column].to_numpy().reshape(rover.states, -1))
        panel.set_title(title, loc="left", fontsize="medium")
        panel.set_ylabel("value of a move (Q)")
    panels[1].set_xlabel("position; the arrow is the best move")
    legend_above(panels[0])
    return figure


def _draw_q(panel: Axes, q: NDArray[np.float64]) -> None:
    states, few = np.arange(1, len(q) + 1), len(q) <= MOST_LABELLED_STATES
    for action, name in enumerate(ACTIONS):
        bars = panel.bar(states + 0.44 * action - 0.22, q[:, action], width=0.44, label=name)
        if few:
            panel.bar_label(bars, fmt="%.3g", fontsize="small", padding=2, rotation=90)
    for state, action in enumerate(q.argmax(axis=1).tolist(), start=1):
        sign, colour = ("■", "grey") if state in (1, len(q)) else ("←→"[action], f"C{action}")
        place = panel.get_xaxis_transform()
        panel.text(state, 0.94, sign, color=colour, transform=place, ha="center", va="center", size=16 if few else 7)
    panel.margins(y=0.6)
    panel.xaxis.set_major_locator(MaxNLocator(MOST_LABELLED_STATES, integer=True))
    panel.set_xlim(0.4, len(q) + 0.6)


def animate(evaluation: Evaluation) -> bytes:
    """The episode with the median score as a GIF. Raises whatever a simulator that cannot render raises."""
    environment, network, episodes = evaluation.environment, evaluation.network, evaluation.episodes
    median = episodes.scores.argsort()[len(episodes.scores) // 2]
    seed, steps = episodes.seeds[median], int(episodes.steps[median])
    for name, value in HEADLESS.items():
        os.environ.setdefault(name, value)
    stride = math.ceil(steps / MOST_FRAMES)
    with closing(environment.make(environment.limit, render_mode="rgb_array")) as env:
        simulator = Simulator(env, environment.name)
        state = simulator.reset(seed)
        frames = [_picture(env.render())]
        for step in range(1, steps + 1):
            state, _, ended, cut_off = simulator.step(int(network.act(state[None])[0]))
            if step % stride == 0 or ended or cut_off:
                frames.append(_picture(env.render()))
            if ended or cut_off:
                break
        # Browsers slow down frames that are shorter than 20 ms.
        milliseconds = min(max(20, 1000 * stride // (env.metadata.get("render_fps") or 10)), 500)
    durations = [milliseconds] * (len(frames) - 1) + [1500]
    frames[0].save(gif := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return gif.getvalue()


def _picture(pixels: object) -> Image.Image:
    if not isinstance(pixels, np.ndarray):
        raise TypeError(f"render() gave {type(pixels).__name__}, not an array of pixels")
    picture = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
    picture.thumbnail(LARGEST)
    return picture.quantize(64, Image.Quantize.FASTOCTREE)
