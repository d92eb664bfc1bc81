import gymnasium as gym
import numpy as np
import pytest

from nightmill.lib.policy.rover import ROVER_ID, Rover


def test_exact_q_is_the_textbook_table():
    expected = [[100, 100], [50, 12.5], [25, 6.25], [12.5, 10], [6.25, 20], [40, 40]]
    np.testing.assert_allclose(Rover().exact_q(0.5), expected)


@pytest.mark.parametrize("seed", range(20))
def test_exact_q_satisfies_the_bellman_equation(seed):
    rng = np.random.default_rng(seed)
    left, right, step = rng.uniform(-100, 100, 3)
    size, misstep, gamma = int(rng.integers(3, 30)), rng.choice([0, 0.1, 0.5, 1]), rng.uniform(0, 0.999)
    q = Rover(states=size, left_reward=left, right_reward=right, step_reward=step, misstep=misstep).exact_q(gamma)
    value = q.max(axis=1)
    np.testing.assert_allclose(q[[0, -1]], [[left, left], [right, right]])
    np.testing.assert_allclose(q[1:-1, 0], step + gamma * ((1 - misstep) * value[:-2] + misstep * value[2:]))
    np.testing.assert_allclose(q[1:-1, 1], step + gamma * ((1 - misstep) * value[2:] + misstep * value[:-2]))


def test_a_state_pays_when_the_rover_acts_in_it():
    env = gym.make(ROVER_ID, start=3, step_reward=-1)
    assert env.reset(seed=0)[0] == 3
    assert [env.step(0)[:3] for _ in range(3)] == [(2, -1, False), (1, -1, False), (1, 100, True)]


def test_missteps_go_the_other_way_at_their_rate():
    env = gym.make(ROVER_ID, start=3, misstep=0.2)
    env.reset(seed=0)
    reached = []
    for _ in range(3000):
        reached.append(env.step(1)[0])
        env.reset()
    assert set(reached) == {2, 4}
    assert reached.count(2) / 3000 == pytest.approx(0.2, abs=0.025)
