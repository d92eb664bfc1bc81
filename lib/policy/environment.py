"""A Gymnasium environment as DQN needs it: flat finite states, numbered actions, and episodes that end."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import ValidationError

from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.core.imports import import_user_module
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
        space = env.observation_space
        self._flatten = None if isinstance(space, gym.spaces.Box) else partial(gym.spaces.flatten, space)

    def reset(self, seed: int) -> Floats:
        return self._state(self._env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[Floats, float, bool, bool]:
        """The next state, the reward, whether the episode ended, and whether a time limit cut it off."""
        observation, paid, ended, cut_off, _ = self._env.step(action)
        if not math.isfinite(reward := float(paid)):
            raise UserError(f"{self._name} paid a reward of {reward} for action {action}. Rewards must be finite.")
        return self._state(observation), reward, bool(ended), bool(cut_off)

    def _state(self, observation: Any) -> Floats:
        # A copy, since an environment may go on writing into the array that it returned.
        state = np.array(self._flatten(observation) if self._flatten else observation, np.float32).ravel()
        # For a few numbers, one sum in Python is quicker than NumPy's two calls.
        if not (math.isfinite(sum(state.tolist())) if len(state) < 64 else np.isfinite(state).all()):
            raise UserError(f"{self._name} gave the observation {observation}. Observations must be finite.")
        return state


@dataclass(frozen=True)
class Environment:
    settings: PolicySettings
    make: Callable[..., gym.Env[Any, Any]]
    """A new copy, given a time limit or None, and any arguments beyond `env_args`."""
    state_size: int
    actions: int
    first_action: int
    solved_at: float | None
    """The return that the environment's authors count as solved."""
    has_time_limit: bool
    renders: bool
    rover: Rover | None

    @property
    def name(self) -> str:
        return self.settings.env

    @property
    def score_name(self) -> str:
        return "discounted score" if self.rover else "score"

    @property
    def limit(self) -> int | None:
        return self.settings.max_episode_steps if self.has_time_limit else ENDLESS

    @contextmanager
    def simulators(self, count: int) -> Iterator[list[Simulator]]:
        with ExitStack() as stack:
            envs = [stack.enter_context(closing(self.make(self.limit))) for _ in range(count)]
            yield [Simulator(env, self.name) for env in envs]


def open_environment(settings: PolicySettings, folder: Path = Path()) -> Environment:
    """Find the environment, and refuse one that DQN cannot learn. A user's own module lies in `folder`."""
    make = partial(_make, settings, _factory(settings.env, folder))
    with closing(make(settings.max_episode_steps)) as env:
        if not (hasattr(env, "action_space") and hasattr(env, "observation_space")):
            raise ConfigError(f"policy.env: {settings.env} must set both action_space and observation_space.")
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
        make,
        state_size=gym.spaces.flatdim(observations),
        actions=int(actions.n),
        first_action=int(actions.start),
        # The authors' figure is for their own time limit.
        solved_at=spec.reward_threshold if spec and not settings.max_episode_steps else None,
        has_time_limit=bool(settings.max_episode_steps or (spec and spec.max_episode_steps)),
        renders="rgb_array" in bare.metadata.get("render_modes", ()),
        rover=rover,
    )
    if not environment.has_time_limit and not _ever_ends(environment):
        raise ConfigError(
            f"policy.env: {settings.env} has no time limit, and its episodes had not ended after {ENDLESS:,} "
            f"random steps. {ENDLESS_ADVICE}"
        )
    return environment


def _factory(env: str, folder: Path) -> Callable[..., object] | None:
    """None for a registered id, which may follow the module that registers it, as in `warehouse:Picking-v0`."""
    module, colon, name = env.partition(":")
    if not colon:
        return None
    factory = getattr(import_user_module(module, folder, "policy.env"), name, None)
    if not callable(factory) and name not in gym.registry:
        raise ConfigError(f"policy.env: the module {module} has no function or class '{name}', nor registers that id.")
    return factory if callable(factory) else None


def _make(
    settings: PolicySettings, factory: Callable[..., object] | None, limit: int | None, **more: Any
) -> gym.Env[Any, Any]:
    arguments = settings.env_args | more
    try:
        if factory is None:
            options: dict[str, Any] = {"disable_env_checker": True, **arguments}
            if limit:
                options["max_episode_steps"] = limit
            return gym.make(settings.env, **options)
        env = factory(**arguments)
    except ValidationError as error:
        faults = (": ".join([*map(str, e["loc"]), e["msg"].removeprefix("Value error, ")]) for e in error.errors())
        raise ConfigError(f"policy.env_args: {'; '.join(faults)}") from error
    except Exception as error:  # An environment's constructor may raise anything about its arguments.
        if isinstance(error, gym.error.DependencyNotInstalled) and "Box2D" in str(error):
            raise ConfigError(
                f"policy.env: {settings.env} needs Box2D, which has no wheel for ARM Linux or Python 3.14. Choose "
                "another environment, such as CartPole-v1, or build it: pip install swig && pip install box2d-py"
            ) from error
        given = f" with env_args {settings.env_args}" if settings.env_args else ""
        raise ConfigError(f"policy.env: cannot make '{settings.env}'{given}: {error}") from error
    if not isinstance(env, gym.Env):
        raise ConfigError(f"policy.env: {settings.env} returned {type(env).__name__}, not a gymnasium.Env.")
    return gym.wrappers.TimeLimit(env, limit) if limit else env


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
