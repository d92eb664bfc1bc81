"""Several trainings that differ only in their seed. Each can run anywhere, and gives the same policy there."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.imports import unpacked
from nightmill.lib.policy.checkpoints import Checkpoint, checkpoints_from_arrays, checkpoints_to_arrays
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.episodes import Seeds, play
from nightmill.lib.policy.network import Arrays
from nightmill.lib.policy.recipe import choose_recipe
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train

_ONE_AT_A_TIME = threading.Lock()
"""Training is mostly Python, which threads only slow down, and a user's simulator need not be safe in them."""


@dataclass(frozen=True)
class Entrant:
    checkpoints: list[Checkpoint]
    kept: Checkpoint
    score: float
    """The kept checkpoint's mean on the choosing and confirming episodes, which all entrants share."""

    def to_arrays(self) -> Arrays:
        figures = {"kept_step": np.asarray(self.kept.step), "score": np.asarray(self.score)}
        return checkpoints_to_arrays(self.checkpoints) | self.kept.network.to_arrays() | figures

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Entrant":
        checkpoints = checkpoints_from_arrays(arrays)
        kept = next(point for point in checkpoints if point.step == arrays["kept_step"])
        return cls(checkpoints, kept, float(arrays["score"]))


def train_entrant(settings: PolicySettings, code: Path | Mapping[str, bytes], seeds: Seeds) -> Entrant:
    """`code` is the folder of a user's own simulator, or its Python files for a machine without that folder."""
    with _ONE_AT_A_TIME, _folder(code) as folder:
        environment, recipe = open_environment(settings, folder), choose_recipe(settings)
        checkpoints = list(train(environment, recipe, seeds))
        kept = choose(environment, recipe, seeds, checkpoints)
        episodes = play(environment, kept.network, seeds.choosing + seeds.confirming, recipe.gamma)
    return Entrant(checkpoints, kept, float(episodes.scores.mean()))


@contextmanager
def _folder(code: Path | Mapping[str, bytes]) -> Iterator[Path]:
    if isinstance(code, Path):
        yield code
        return
    try:
        with unpacked(code) as folder:
            yield folder
    except (ConfigError, OSError, ImportError) as error:
        raise ConfigError(
            f"On a Dask worker: {str(error).rstrip('.')}. Workers get the simulator's Python files and nothing else, "
            "so pass its data in policy.env_args, install what it needs there, or set policy.seeds to 1."
        ) from None
