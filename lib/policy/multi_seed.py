"""Several trainings that differ only in their seed. Each can run anywhere, and gives the same policy there."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.imports import unpacked
from nightmill.lib.policy.checkpoints import Training
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.episodes import Seeds, play
from nightmill.lib.policy.hyperparameters import choose_hyperparameters
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train

_ONE_AT_A_TIME = threading.Lock()
"""Training is mostly Python, which threads only slow down, and a user's simulator need not be safe in them."""


def train_seed(settings: PolicySettings, code: Path | Mapping[str, bytes], seeds: Seeds) -> Training:
    """`code` is the folder of a user's own simulator, or its Python files for a machine without that folder."""
    with _ONE_AT_A_TIME, _folder(code) as folder:
        environment, dqn = open_environment(settings, folder), choose_hyperparameters(settings)
        checkpoints = list(train(environment, dqn, seeds))
        kept = choose(environment, dqn, seeds, checkpoints)
        episodes = play(environment, kept.network, seeds.validation + seeds.confirmation, dqn.gamma)
    return Training(checkpoints, kept, float(episodes.scores.mean()))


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
