"""The policies that training passes through, and the state from which an interrupted training goes on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightmill.lib.policy.explorer import Explorer
from nightmill.lib.policy.learner import Learner
from nightmill.lib.policy.network import Arrays, QNetwork
from nightmill.lib.policy.recipe import Recipe
from nightmill.lib.policy.replay import Replay


@dataclass(frozen=True)
class Checkpoint:
    step: int
    network: QNetwork
    score: float
    """The mean on the episodes for choosing."""
    solved: bool
    """Every choosing and confirming episode reached the environment's threshold."""
    epsilon: float
    loss: float
    training_return: float
    """The mean over the training episodes that finished since the last checkpoint; NaN if none did."""


def best_checkpoint(checkpoints: Sequence[Checkpoint], recipe: Recipe) -> Checkpoint:
    """One that solved the environment, or else the highest score. Of equals, the latest."""
    ripe = [point for point in checkpoints if point.step >= recipe.keep_from * checkpoints[-1].step]
    return max(ripe, key=lambda point: (point.solved, point.score, point.step))


def checkpoints_to_arrays(checkpoints: Sequence[Checkpoint]) -> Arrays:
    """To be saved beside the arrays of any one of their networks, which differ only in their weights."""
    figures = [{name: value for name, value in vars(point).items() if name != "network"} for point in checkpoints]
    weights = np.array([point.network.weights for point in checkpoints])
    return {"figures": np.asarray(json.dumps(figures)), "past_weights": weights}


def checkpoints_from_arrays(arrays: Arrays) -> list[Checkpoint]:
    network = QNetwork.from_arrays(arrays)
    past = zip(arrays["past_weights"], json.loads(arrays["figures"].item()), strict=True)
    return [Checkpoint(network=replace(network, weights=weights), **figures) for weights, figures in past]


def training_state(
    checkpoints: Sequence[Checkpoint], learner: Learner, explorer: Explorer, replay: Replay, rng: np.random.Generator
) -> Arrays:
    arrays = checkpoints_to_arrays(checkpoints) | {"rng": np.asarray(json.dumps(rng.bit_generator.state))}
    for part in (learner.network, learner, explorer, replay):
        arrays |= part.to_arrays()
    return arrays


def restore_training(
    arrays: Arrays, recipe: Recipe, explorer: Explorer, replay: Replay, rng: np.random.Generator
) -> tuple[list[Checkpoint], Learner]:
    """Bring `explorer`, `replay` and `rng` to where `training_state` saw them."""
    learner = Learner(QNetwork.from_arrays(arrays), recipe.batch, recipe.double, recipe.soft_update)
    for part in (learner, explorer, replay):
        part.restore(arrays)
    rng.bit_generator.state = json.loads(arrays["rng"].item())
    return checkpoints_from_arrays(arrays), learner
