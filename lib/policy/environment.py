"""A Gymnasium environment as DQN needs it: flat finite states, numbered actions, and episodes that end."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import ValidationError

from nightmill.lib.errors import ConfigError, UserError
from nightmill.lib.policy.network import Floats
from nightmill.lib.policy.rover import MarsRover, Rover
from nightmill.lib.policy.settings import PolicySettings

ENDLESS = 10_000
"""Where there is no time limit, an episode is given up after this many steps."""
ENDLESS_ADVICE = "Set policy.max_episode_steps to the number of steps that an episode should last."


class Simulator:
    """One copy of the environment. It resets only when told to, so no step ever crosses a reset."""

    def __init__(self, env: gym.Env[Any, Any], name: str) -> None:
        self._env, self._name = env, name
        self._space = env.observation_space
        self._flatten = gym.spaces.flatten.dispatch(type(self._space))

    def reset(self, seed: int | None = None) -> Floats:
        return self._state(self._env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[Floats, float, bool, bool]:
        """The next state, the reward, whether the episode ended, and whether a time limit cut it off."""
        observation, paid, ended, cut_off, _ = self._env.step(action)
        if not math.isfinite(reward := float(paid)):
            raise UserError(f"{self._name} paid a reward of {reward} for action {action}. Rewards must be finite.")
        return self._state(observation), reward, bool(ended), bool(cut_off)

    def _state(self, observation: Any) -> Floats:
        # A copy, since an environment may go on writing into the array that it returned.
        state = np.array(self._flatten(self._space, observation), np.float32)
        if not np.isfinite(state).all():
            raise UserError(f"{self._name} gave the observation {observation}. Observations must be finite.")
        return state


@dataclass(frozen=True)
class Environment:
    settings: PolicySettings
    state_size: int
    actions: int
    first_action: int
    solved_at: float | None
    """The return that the environment's authors count as solved."""
    has_time_limit: bool
    rover: Rover | None

    @property
    def name(self) -> str:
        return self.settings.env

    @property
    def score_name(self) -> str:
        return "discounted return" if self.rover else "return"

    @contextmanager
    def simulators(self, count: int) -> Iterator[list[Simulator]]:
        limit = self.settings.max_episode_steps if self.has_time_limit else ENDLESS
        with ExitStack() as stack:
            envs = [stack.enter_context(closing(_make(self.settings, limit))) for _ in range(count)]
            yield [Simulator(env, self.name) for env in envs]


def open_environment(settings: PolicySettings) -> Environment:
    """Find the environment, and refuse one that DQN cannot learn."""
    with closing(_make(settings, settings.max_episode_steps)) as env:
        actions, observations, spec, bare = env.action_space, env.observation_space, env.spec, env.unwrapped
    if not isinstance(actions, gym.spaces.Discrete):
        kind = "continuous actions" if isinstance(actions, gym.spaces.Box) else "actions of several parts"
        raise ConfigError(
            f"policy.env: {settings.env} has {kind}, {actions}. DQN chooses one of a fixed list of actions, "
            "so it needs an environment whose action space is Discrete."
        )
    if not observations.is_np_flattenable:
        raise ConfigError(
            f"policy.env: {settings.env} has observations that cannot be flattened to a fixed length, {observations}."
        )
    rover = bare.rover if isinstance(bare, MarsRover) else None
    if rover and settings.gamma == 1:
        raise ConfigError("policy.gamma: the rover needs a value below 1, or wandering for ever costs it nothing.")
    environment = Environment(
        settings,
        state_size=gym.spaces.flatdim(observations),
        actions=int(actions.n),
        first_action=int(actions.start),
        # The authors' figure is for their own time limit.
        solved_at=spec.reward_threshold if spec and not settings.max_episode_steps else None,
        has_time_limit=bool(settings.max_episode_steps or (spec and spec.max_episode_steps)),
        rover=rover,
    )
    if not environment.has_time_limit and not _ever_ends(environment):
        raise ConfigError(
            f"policy.env: {settings.env} has no time limit, and its episodes had not ended after {ENDLESS:,} "
            f"random steps. {ENDLESS_ADVICE}"
        )
    return environment


def _make(settings: PolicySettings, limit: int | None) -> gym.Env[Any, Any]:
    arguments: dict[str, Any] = {"disable_env_checker": True, **settings.env_args}
    if limit:
        arguments["max_episode_steps"] = limit
    try:
        return gym.make(settings.env, **arguments)
    except ValidationError as error:
        faults = (": ".join([*map(str, e["loc"]), e["msg"].removeprefix("Value error, ")]) for e in error.errors())
        raise ConfigError(f"policy.env_args: {'; '.join(faults)}") from error
    except Exception as error:  # An environment's constructor may raise anything about its arguments.
        given = f" with env_args {settings.env_args}" if settings.env_args else ""
        raise ConfigError(f"policy.env: Gymnasium cannot make '{settings.env}'{given}: {error}") from error


def _ever_ends(environment: Environment, tries: int = 10) -> bool:
    rng = np.random.default_rng(0)
    with environment.simulators(1) as (simulator,):
        for seed in range(tries):
            simulator.reset(seed)
            for action in rng.integers(environment.actions, size=ENDLESS - 1).tolist():
                _, _, ended, cut_off = simulator.step(action + environment.first_action)
                if ended or cut_off:
                    return True
    return False
