import sys
from dataclasses import replace

import numpy as np
import pytest

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.policy.contest import train_entrant
from nightmill.lib.policy.episodes import draw_seeds
from nightmill.lib.policy.factory import packed
from nightmill.lib.policy.settings import PolicySettings

SETTINGS = PolicySettings(env="barn.pole:make", steps=1000, max_episode_steps=5)


def write_simulator(folder, body):
    (folder / "barn").mkdir()
    (folder / "barn/pole.py").write_text("from gymnasium import make as made\nfrom barn_names import NAME\n" + body)
    (folder / "barn_names.py").write_text("NAME = 'CartPole-v1'")


def test_a_simulators_files_train_the_same_policy_without_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_simulator(tmp_path, "def make(): return made(NAME)")
    seeds, path = draw_seeds(0, 2, entrant=2), list(sys.path)
    away = train_entrant(SETTINGS, packed(SETTINGS.env, tmp_path), seeds)
    assert sys.path == path
    assert "barn_names" not in sys.modules
    # Were the reporting episodes played, these seeds would be refused.
    here = train_entrant(SETTINGS, tmp_path, replace(seeds, reporting=["unseen"]))
    assert np.array_equal(away.kept.network.weights, here.kept.network.weights)
    assert away.score == here.score


def test_a_data_file_that_stayed_behind_is_explained(tmp_path):
    write_simulator(tmp_path, "def make(): open(__file__ + '.csv')")
    (tmp_path / "barn/pole.py.csv").touch()
    with pytest.raises(ConfigError, match=r"On a Dask worker: .*pole\.py\.csv.*policy\.env_args"):
        train_entrant(SETTINGS, packed(SETTINGS.env, tmp_path), draw_seeds(0, 2))


def test_entrants_differ_only_in_training():
    first, last = draw_seeds(7, 100), draw_seeds(7, 100, entrant=1000)
    assert first.training < last.training < 2**31
    assert replace(last, training=first.training) == first
