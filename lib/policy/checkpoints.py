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
        figures = {"kept_step": np.asarray(self.kept.step), "score": np.asarray(self.score)}
        return _to_arrays(self.checkpoints) | self.kept.network.to_arrays() | figures

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Training":
        checkpoints = _from_arrays(arrays)
        kept = next(point for point in checkpoints if point.step == arrays["kept_step"])
        return cls(checkpoints, kept, float(arrays["score"]))


def best_checkpoint(checkpoints: Sequence[Checkpoint], dqn: DQNHyperparameters) -> Checkpoint:
    """One that solved the environment, or else the highest score. Of equals, the latest."""
    late = [point for point in checkpoints if point.step >= dqn.keep_from * checkpoints[-1].step]
    return max(late, key=lambda point: (point.solved, point.score, point.step))


def _to_arrays(checkpoints: Sequence[Checkpoint]) -> Arrays:
    """To be saved beside the arrays of any one of their networks, which differ only in their weights."""
    figures = [{name: value for name, value in vars(point).items() if name != "network"} for point in checkpoints]
    weights = np.array([point.network.weights for point in checkpoints])
    return {"figures": np.asarray(json.dumps(figures)), "past_weights": weights}


def _from_arrays(arrays: Arrays) -> list[Checkpoint]:
    network = QNetwork.from_arrays(arrays)
    past = zip(arrays["past_weights"], json.loads(arrays["figures"].item()), strict=True)
    return [Checkpoint(network=replace(network, weights=weights), **figures) for weights, figures in past]


def training_state(
    checkpoints: Sequence[Checkpoint], learner: Learner, explorer: Explorer, replay: Replay, rng: np.random.Generator
) -> Arrays:
    arrays = _to_arrays(checkpoints) | {"rng": np.asarray(json.dumps(rng.bit_generator.state))}
    for part in (learner.network, learner, explorer, replay):
        arrays |= part.to_arrays()
    return arrays


def restore_training(
    arrays: Arrays, dqn: DQNHyperparameters, explorer: Explorer, replay: Replay, rng: np.random.Generator
) -> tuple[list[Checkpoint], Learner]:
    """Bring `explorer`, `replay` and `rng` to where `training_state` saw them."""
    learner = Learner(QNetwork.from_arrays(arrays), dqn.batch, dqn.double, dqn.soft_update)
    for part in (learner, explorer, replay):
        part.restore(arrays)
    rng.bit_generator.state = json.loads(arrays["rng"].item())
    return _from_arrays(arrays), learner
