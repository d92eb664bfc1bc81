import gymnasium as gym
import numpy as np
import pytest
from threadpoolctl import threadpool_limits


class Counter(gym.Env):
    """Counts its steps in one array that it keeps overwriting. Action 6 pays `reward`, and action 5 nothing."""

    def __init__(self, ends_after=None, reward=1.0, increment=1.0):
        self.observation_space = gym.spaces.Box(0, np.inf, (1,))
        self.action_space = gym.spaces.Discrete(2, start=5)
        self.ends_after, self.reward, self.increment = ends_after, reward, increment
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += self.increment
        return self.count, {5: 0.0, 6: self.reward}[action], self.count[0] == self.ends_after, False, {}


@pytest.fixture(autouse=True)
def counter_on_one_thread():
    gym.register("Counter-v0", Counter, reward_threshold=5)
    with threadpool_limits(1):
        yield
    del gym.registry["Counter-v0"]
