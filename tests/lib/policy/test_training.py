from copy import deepcopy
from dataclasses import astuple, replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from nightmill.lib.policy.checkpoints import Checkpoint, best_checkpoint
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.episodes import draw_seeds, play
from nightmill.lib.policy.explorer import Explorer
from nightmill.lib.policy.hyperparameters import PRESETS, choose_hyperparameters
from nightmill.lib.policy.network import new_network
from nightmill.lib.policy.replay import Replay
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train


def learn(seed=0, **given):
    settings = PolicySettings(**given)
    return list(train(open_environment(settings), choose_hyperparameters(settings), draw_seeds(seed, 10)))


@pytest.mark.parametrize("ends", [True, False])
def test_no_transition_crosses_a_reset(ends):
    length = {"env_args": {"ends_after": 7}} if ends else {"max_episode_steps": 7}
    rng, replay = np.random.default_rng(0), Replay(1000, 1)
    network = replace(new_network((1, 4, 2), False, rng), first_action=5)
    with open_environment(PolicySettings(env="Counter-v0", **length)).simulators(3) as simulators:
        explorer = Explorer(simulators, network.sizes, 0, replay, replace(PRESETS["tuned"], gamma=0.5, lookahead=4))
        for _ in range(70):
            explorer.step(network, 0.3, rng)
    rows = replay.everything()
    reached, ahead = rows.next_states.ravel(), (rows.next_states - rows.states).ravel()
    assert np.bincount(rows.states.ravel().astype(int)).tolist() == [30] * 7
    assert set(ahead) == {1, 2, 3, 4}
    assert rows.discounts.tolist() == np.where(ends & (reached == 7), 0, 0.5**ahead).tolist()


def test_a_time_limit_does_not_lower_q():
    network = learn(env="Counter-v0", env_args={"increment": 0}, max_episode_steps=2, gamma=0.8, steps=8000)[-1].network
    np.testing.assert_allclose(network.q(np.float32([[0]])), [[4, 5]], atol=0.1)


@pytest.mark.parametrize(("preset", "misstep", "tolerance"), [("tuned", 0, 0.5), ("tuned", 0.2, 2), ("textbook", 0, 2)])
def test_the_rover_learns_the_exact_q(preset, misstep, tolerance):
    given = {"env": "MarsRover-v0", "preset": preset, "env_args": {"misstep": misstep}, "steps": 24_000}
    exact = open_environment(PolicySettings(**given)).rover.exact_q(0.5)
    np.testing.assert_allclose(learn(**given)[-1].network.q(np.eye(6, dtype=np.float32)), exact, atol=tolerance)


def test_one_seed_gives_one_result():
    first, again, other = (learn(seed, env="CartPole-v1", steps=1000)[-1].network.weights for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_resumed_training_equals_one_that_was_never_interrupted():
    pytest.importorskip("Box2D")
    settings = PolicySettings(env="LunarLander-v3", steps=1000, max_episode_steps=20)
    dqn = replace(choose_hyperparameters(settings), memory=300, check_every=250)
    start = partial(train, open_environment(settings), dqn, draw_seeds(0, 10))
    states, advanced = [], []
    whole = list(start(save=lambda state: states.append(deepcopy(state))))
    resumed = list(start(advanced.append, resume=states[1]))
    assert advanced[0] == whole[1].step
    np.testing.assert_equal(*([astuple(point) for point in points] for points in (whole, resumed)))


def test_training_stops_once_every_episode_is_solved():
    checkpoints = learn(env="Counter-v0", env_args={"ends_after": 5}, steps=30_000)
    assert checkpoints[-1].step < 30_000
    assert checkpoints[-1].network.act(np.float32([[0], [4]])).tolist() == [6, 6]


def test_the_best_checkpoint_is_kept_and_of_equals_the_latest():
    points = [Checkpoint(step, None, score, False, 0, 0, 0) for step, score in [(1, 9), (2, 9), (3, 5), (4, 1)]]
    assert best_checkpoint(points, PRESETS["tuned"]).step == 2
    assert best_checkpoint(points, replace(PRESETS["tuned"], keep_from=0.7)).step == 3


@pytest.mark.parametrize("better", [0, 1])
def test_the_highest_score_must_also_beat_the_last_checkpoint_on_more_episodes(better):
    environment = open_environment(PolicySettings(env="Counter-v0", env_args={"ends_after": 2}))
    actors = [SimpleNamespace(act=lambda states, n=n: np.full(len(states), 5 + (n == better))) for n in (0, 1)]
    points = [Checkpoint(n, actor, 9 - n, False, 0, 0, 0) for n, actor in enumerate(actors)]
    assert choose(environment, PRESETS["tuned"], draw_seeds(0, 2), points).step == better


def test_no_seed_serves_two_purposes():
    seeds = draw_seeds(0, 100_000)
    every = [*range(seeds.training, seeds.training + 64), *seeds.validation, *seeds.confirmation, *seeds.test]
    assert len(set(every)) == len(every)


def test_playing_many_episodes_at_once_equals_playing_each_alone():
    network, env = new_network((4, 8, 2), True, np.random.default_rng(3)), gym.make("CartPole-v1")
    lengths = []
    for seed in range(70):
        state, over, length = env.reset(seed=seed)[0], False, 0
        while not over:
            state, _, ended, cut_off, _ = env.step(network.act(state[None])[0])
            over, length = ended or cut_off, length + 1
        lengths.append(length)
    episodes = play(open_environment(PolicySettings(env="CartPole-v1")), network.act, range(70), 0.9)
    assert episodes.returns.tolist() == episodes.steps.tolist() == lengths
    np.testing.assert_allclose(episodes.discounted, (1 - 0.9 ** np.array(lengths)) / 0.1)
