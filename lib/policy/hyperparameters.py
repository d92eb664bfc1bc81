"""The hyperparameters of the textbook DQN and of the tuned DQN, which share one training loop."""

from dataclasses import dataclass, replace

from nightmill.lib.policy.rover import ROVER_ID
from nightmill.lib.policy.settings import PolicySettings


@dataclass(frozen=True)
class DQNHyperparameters:
    """The defaults are the preset `tuned`."""

    gamma: float = 0.995
    hidden: tuple[int, ...] = (128, 128)
    normalise: bool = True
    """Normalise each hidden layer, and bring states and rewards to unit size by what the warm-up saw."""
    simulators: int = 8
    """Each takes one step between two updates."""
    batch: int = 128
    memory: int = 260_000
    lookahead: int = 8
    """The most rewards that a target sums before it falls back on Q."""
    double: bool = True
    """Let the learning network choose the next action, and the target network value it (van Hasselt et al., 2016)."""
    soft_update: float = 0.02
    learning_rate: tuple[float, float] = (1e-3, 1e-5)
    """At the first and the last step, with a straight line between."""
    least_epsilon: float = 0.02
    exploring_steps: int = 30_000
    """ε falls from 1 to its least over this many steps, or over half of the run if that is shorter."""
    steps: int = 260_000
    warm_up: int = 2000
    """Random steps before the first update."""
    check_every: int = 20_000
    keep_from: float = 0.0
    """The share of the steps that must pass before a checkpoint can be the one that is kept."""


PRESETS = {
    "textbook": DQNHyperparameters(
        gamma=0.985,
        hidden=(64, 64),
        normalise=False,
        simulators=4,
        batch=64,
        memory=10_000,
        lookahead=1,
        double=False,
        soft_update=0.01,
        learning_rate=(1e-3, 1e-3),
        least_epsilon=0.05,
    ),
    "tuned": DQNHyperparameters(),
}


def choose_hyperparameters(settings: PolicySettings) -> DQNHyperparameters:
    dqn = PRESETS[settings.preset]
    if settings.env == ROVER_ID:
        # The rover's Q is itself a result, and it settles long after the actions stop changing.
        # It includes the worse actions, which only exploration tries.
        dqn = replace(dqn, gamma=0.5, steps=40_000, keep_from=0.9, least_epsilon=0.05)
    steps = settings.steps or dqn.steps
    return replace(
        dqn,
        gamma=dqn.gamma if settings.gamma is None else settings.gamma,
        lookahead=settings.lookahead or dqn.lookahead,
        steps=steps,
        warm_up=min(dqn.warm_up, steps // 4),
        exploring_steps=min(dqn.exploring_steps, steps // 2),
        check_every=min(dqn.check_every, steps // 10),
    )


def short_textbook(settings: PolicySettings, most_steps: int) -> DQNHyperparameters:
    """The textbook DQN for long enough to set its early learning beside the tuned DQN's."""
    dqn = choose_hyperparameters(settings.model_copy(update={"preset": "textbook", "steps": min(40_000, most_steps)}))
    return replace(dqn, check_every=dqn.steps // 4)
