"""The Mars rover: states in a row whose two ends pay and end the episode, with its exact solution."""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import Field, model_validator

from nightmill.lib.core.settings import Section

ROVER_ID = "MarsRover-v0"
ACTIONS = ("left", "right")


class Rover(Section):
    states: int = Field(default=6, ge=3, le=100)
    """They are numbered from 1."""
    left_reward: float = 100.0
    right_reward: float = 40.0
    step_reward: float = 0.0
    """What each state between the ends pays."""
    misstep: float = Field(default=0.0, ge=0, le=1)
    """The chance that a move goes the other way."""
    start: int | None = None
    """By default any state between the ends, with equal chances."""

    @model_validator(mode="after")
    def _start_is_a_state(self) -> Self:
        if self.start is not None and not 1 <= self.start <= self.states:
            raise ValueError(f"start is {self.start}, but the states are 1 to {self.states}")
        return self

    def rewards(self) -> list[float]:
        return [self.left_reward, *[self.step_reward] * (self.states - 2), self.right_reward]

    def exact_q(self, gamma: float) -> NDArray[np.float64]:
        """Q as (states, actions), for γ below 1. Policy iteration solves a linear system for each policy it tries."""
        rewards, states = np.array(self.rewards()), np.arange(self.states)
        inner = states[1:-1]
        moves = np.zeros((self.states, len(ACTIONS), self.states))
        for action, way in enumerate((-1, 1)):
            moves[inner, action, inner + way] = 1 - self.misstep
            moves[inner, action, inner - way] = self.misstep
        policy, tried = np.zeros(self.states, np.int64), set()
        while True:
            tried.add(policy.tobytes())
            values = np.linalg.solve(np.eye(self.states) - gamma * moves[states, policy], rewards)
            q: NDArray[np.float64] = rewards[:, None] + gamma * moves @ values
            policy = q.argmax(axis=1)
            # Rounding can make equally good policies take turns, so any repeat ends the search.
            if policy.tobytes() in tried:
                return q


class MarsRover(gym.Env[int, int]):
    """A state pays when the rover acts in it, so an episode's last step is taken in an end state."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **numbers: Any) -> None:
        self.render_mode = render_mode
        self.rover = Rover(**numbers)
        self.observation_space: gym.Space[Any] = gym.spaces.Discrete(self.rover.states, start=1)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(len(ACTIONS))
        self._rewards = self.rover.rewards()
        self._state = 1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.rover.start or int(self.np_random.integers(2, self.rover.states))
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward, ended = self._rewards[self._state - 1], self._state in (1, self.rover.states)
        if not ended:
            way = 1 if action else -1
            self._state += -way if self.np_random.random() < self.rover.misstep else way
        return self._state, reward, ended, False, {}

    def render(self) -> Any:
        """A box for each state with what it pays, and the rover as a disc."""
        picture = Image.new("RGB", (100 * self.rover.states, 100), "white")
        pen = ImageDraw.Draw(picture)
        for n, reward in enumerate(self._rewards):
            pen.rectangle((100 * n + 2, 2, 100 * n + 97, 97), outline="grey", width=2)
            pen.text((100 * n + 50, 80), f"{reward:g}", fill="black", anchor="mm", font_size=18)
        pen.circle((100 * self._state - 50, 38), 22, fill="firebrick")
        return np.asarray(picture)


gym.register(ROVER_ID, entry_point=f"{__name__}:MarsRover", max_episode_steps=200)
