"""How a policy does on episodes that neither its training nor the choice of checkpoint saw."""

import json
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from nightmill.lib.policy.environment import ENDLESS, ENDLESS_ADVICE, Environment
from nightmill.lib.policy.episodes import Episodes, draw_seeds, play
from nightmill.lib.policy.hyperparameters import choose_hyperparameters
from nightmill.lib.policy.network import QNetwork
from nightmill.lib.policy.rover import ACTIONS


@dataclass(frozen=True)
class Evaluation:
    environment: Environment
    network: QNetwork
    gamma: float
    episodes: Episodes
    in_service: Episodes | None
    """The same episodes, played by the policy in service."""
    rover_values: pd.DataFrame | None
    """The table `policy_values`."""

    def episodes_table(self) -> pd.DataFrame:
        played = self.episodes
        columns = {"episode": range(1, len(played.seeds) + 1), "seed": played.seeds, "return": played.returns}
        return pd.DataFrame(columns | {"discounted_return": played.discounted, "steps": played.steps})

    def metrics(self) -> dict[str, float]:
        episodes, values = self.episodes, self.rover_values
        return {
            "mean_return": episodes.returns.mean(),
            "return_deviation": episodes.returns.std(ddof=1),
            "mean_discounted_return": episodes.discounted.mean(),
            "mean_episode_steps": episodes.steps.mean(),
            **({} if values is None else {"q_error": np.abs(values["q"] - values["exact_q"]).max()}),
            **({"in_service_mean_return": self.in_service.returns.mean()} if self.in_service else {}),
        }

    def headline(self) -> str:
        name, goal, metrics = self.environment.name, self.environment.solved_at, self.metrics()
        score = f"average score {metrics['mean_return']:.1f}"
        if self.environment.rover:
            return f"{name}: {score}; the learned values are within {metrics['q_error']:.2f} of the exact ones"
        if goal is None:
            return f"{name}: {score} (higher is better; the simulator sets no goal)"
        return f"{name} is {'solved' if metrics['mean_return'] >= goal else 'not solved'}: {score}, goal {goal:g}"

    def warnings(self, force: bool) -> tuple[str, ...]:
        """About the policy that is in service after this run."""
        served = self.in_service if self.in_service and self.no_better() and not force else self.episodes
        if (goal := self.environment.solved_at) is None or (score := served.returns.mean()) >= goal:
            return ()
        return (
            f"The policy scores {score:.1f} on average, and {self.environment.name} counts as solved from {goal:g}. "
            "Train longer with `policy.steps`, or several times with `policy.seeds`.",
        )

    def problems(self) -> tuple[str, ...]:
        if self.environment.has_time_limit or not (endless := (self.episodes.steps >= ENDLESS).sum()):
            return ()
        return (f"{endless} of the policy's episodes had not ended after {ENDLESS:,} steps. {ENDLESS_ADVICE}",)

    def no_better(self) -> str | None:
        if not self.in_service or (new := self.episodes.scores.mean()) > (old := self.in_service.scores.mean()):
            return None
        return (
            f"The new policy's average {self.environment.score_name} is {new:.2f}, "
            f"against {old:.2f} for the policy in service on the same episodes."
        )


def evaluate(environment: Environment, network: QNetwork, in_service: QNetwork | None, seed: int) -> Evaluation:
    gamma, values = choose_hyperparameters(environment.settings).gamma, None
    seeds = draw_seeds(seed, environment.settings.episodes).test
    with threadpool_limits(1):
        episodes = play(environment, network.act, seeds, gamma)
        served = play(environment, in_service.act, seeds, gamma) if in_service else None
    if rover := environment.rover:
        values = pd.DataFrame(product(range(1, rover.states + 1), ACTIONS), columns=["state", "action"])
        values["q"] = network.q(np.eye(rover.states, dtype=np.float32)).astype(np.float64).ravel()
        values["exact_q"] = rover.exact_q(gamma).ravel()
    return Evaluation(environment, network, gamma, episodes, served, values)


def describe_task(environment: Environment) -> str:
    """What a policy was trained to do, as JSON. Only policies with the same task are compared."""
    rover, gamma = environment.rover, choose_hyperparameters(environment.settings).gamma
    described = {
        "env": environment.name,
        "arguments": {**rover.model_dump(), "gamma": gamma} if rover else environment.settings.env_args,
        "state_size": environment.state_size,
        "actions": [environment.first_action, environment.first_action + environment.actions - 1],
    }
    return json.dumps(described, sort_keys=True)
