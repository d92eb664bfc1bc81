import sys
from dataclasses import replace

import numpy as np
import pytest

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.policy.episodes import draw_seeds
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import train_seed

SETTINGS = PolicySettings(env="barn.pole:make", steps=1000, max_episode_steps=5)


def write_simulator(folder, body):
    (folder / "barn").mkdir()
    (folder / "barn/pole.py").write_text("from gymnasium import make as made\nfrom barn_names import NAME\n" + body)
    (folder / "barn_names.py").write_text("NAME = 'CartPole-v1'")


def test_a_simulators_files_train_the_same_policy_without_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_simulator(tmp_path, "def make(): return made(NAME)")
    seeds, path = draw_seeds(0, 2, training=2), list(sys.path)
    away = train_seed(SETTINGS, SETTINGS.simulator_files(tmp_path), seeds)
    assert sys.path == path
    assert "barn_names" not in sys.modules
    # Were the test episodes played, these seeds would be refused.
    here = train_seed(SETTINGS, tmp_path, replace(seeds, test=["unseen"]))
    assert np.array_equal(away.kept.network.weights, here.kept.network.weights)
    assert away.score == here.score


def test_a_data_file_that_stayed_behind_is_explained(tmp_path):
    write_simulator(tmp_path, "def make(): open(__file__ + '.csv')")
    (tmp_path / "barn/pole.py.csv").touch()
    with pytest.raises(ConfigError, match=r"On a Dask worker: .*pole\.py\.csv.*policy\.env_args"):
        train_seed(SETTINGS, SETTINGS.simulator_files(tmp_path), draw_seeds(0, 2))


def test_seeds_of_several_trainings_differ_only_in_the_training_episodes():
    first, last = draw_seeds(7, 100), draw_seeds(7, 100, training=1000)
    assert first.training < last.training < 2**31
    assert replace(last, training=first.training) == first
