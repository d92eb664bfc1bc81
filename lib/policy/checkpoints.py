"""The policies that training passes through, and the state from which an interrupted training goes on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightmill.lib.policy.explorer import Explorer
from nightmill.lib.policy.hyperparameters import DQNHyperparameters
from nightmill.lib.policy.learner import Learner
from nightmill.lib.policy.network import Arrays, QNetwork
from nightmill.lib.policy.replay import Replay


@dataclass(frozen=True)
class Checkpoint:
    step: int
    network: QNetwork
    score: float
    """The mean on the validation episodes."""
    solved: bool
    """Every validation and confirmation episode reached the environment's threshold."""
    epsilon: float
    loss: float
    training_return: float
    """The mean over the training episodes that finished since the last checkpoint; NaN if none did."""


@dataclass(frozen=True)
class Training:
    checkpoints: list[Checkpoint]
    kept: Checkpoint
    score: float = np.nan
    """Where several seeds compete, the kept checkpoint's mean on the validation and confirmation episodes."""

    def to_arrays(self) -> Arrays:
        """The checkpoints' networks differ only in their weights."""
        metrics = [{name: value for name, value in vars(p).items() if name != "network"} for p in self.checkpoints]
        summary = json.dumps({"checkpoints": metrics, "kept": self.kept.step, "score": self.score})
        weights = np.array([point.network.weights for point in self.checkpoints])
        return self.kept.network.to_arrays() | {"summary": np.asarray(summary), "past_weights": weights}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Training":
        network, summary = QNetwork.from_arrays(arrays), json.loads(arrays["summary"].item())
        past = zip(arrays["past_weights"], summary["checkpoints"], strict=True)
        checkpoints = [Checkpoint(network=replace(network, weights=weights), **metrics) for weights, metrics in past]
        return cls(checkpoints, next(point for point in checkpoints if point.step == summary["kept"]), summary["score"])


def best_checkpoint(checkpoints: Sequence[Checkpoint], dqn: DQNHyperparameters) -> Checkpoint:
    """One that solved the environment, or else the highest score. Of equals, the latest."""
    late = [point for point in checkpoints if point.step >= dqn.keep_from * checkpoints[-1].step]
    return max(late, key=lambda point: (point.solved, point.score, point.step))


def training_state(
    checkpoints: list[Checkpoint], learner: Learner, explorer: Explorer, replay: Replay, rng: np.random.Generator
) -> Arrays:
    """Taken at the last of the `checkpoints`, whose network is the learner's."""
    arrays = Training(checkpoints, checkpoints[-1]).to_arrays() | learner.to_arrays() | explorer.to_arrays()
    return arrays | replay.to_arrays() | {"rng": np.asarray(json.dumps(rng.bit_generator.state))}


def restore_training(
    arrays: Arrays, dqn: DQNHyperparameters, explorer: Explorer, replay: Replay, rng: np.random.Generator
) -> tuple[list[Checkpoint], Learner]:
    """Bring `explorer`, `replay` and `rng` to where `training_state` saw them."""
    learner = Learner(QNetwork.from_arrays(arrays), dqn.batch, dqn.double, dqn.soft_update)
    for part in (learner, explorer, replay):
        part.restore(arrays)
    rng.bit_generator.state = json.loads(arrays["rng"].item())
    return Training.from_arrays(arrays).checkpoints, learner
