import math
import sys

import pytest

from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.settings import PolicySettings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "cannot make 'CartPol-v1'.*CartPole"),
        ({"env": "Pendulum-v1"}, "continuous actions"),
        ({"env": "CartPole-v1", "env_args": {"wind": 3}}, "unexpected keyword argument 'wind'"),
        (
            {"env": "MarsRover-v0", "env_args": {"mistep": 0.1}},
            "env_args: unknown key 'mistep'; did you mean 'misstep'",
        ),
        ({"env": "MarsRover-v0", "env_args": {"misstep": 2}}, "env_args: misstep: .*less than or equal to 1"),
        ({"env": "MarsRover-v0", "env_args": {"start": 7}}, "the states are 1 to 6"),
        ({"env": "MarsRover-v0", "gamma": 1}, "below 1"),
        ({"env": "Counter-v0"}, "had not ended.*policy.max_episode_steps"),
    ],
)
def test_what_cannot_be_learned_is_refused_with_its_cause(settings, message):
    with pytest.raises(ConfigError, match=message):
        open_environment(PolicySettings(**settings))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reward": math.nan}, "reward of nan"),
        ({"reward": math.inf}, "reward of inf"),
        ({"increment": math.nan}, "Obs"),
    ],
)
def test_numbers_that_are_not_finite_are_refused(arguments, message):
    settings = PolicySettings(env="Counter-v0", max_episode_steps=5).model_copy(update={"env_args": arguments})
    with open_environment(settings).simulators(1) as (simulator,):
        simulator.reset(0)
        with pytest.raises(UserError, match=message):
            simulator.step(6)


def test_observations_of_several_parts_are_flattened():
    environment = open_environment(PolicySettings(env="Blackjack-v1"))
    with environment.simulators(1) as (simulator,):
        state = simulator.reset(0)
    assert len(state) == environment.state_size == 32 + 11 + 2
    assert [part.sum() for part in (state[:32], state[32:43], state[43:])] == [1, 1, 1]


def test_the_lander_without_box2d_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ConfigError, match=r"LunarLander-v3 needs Box2D.*CartPole-v1"):
        open_environment(PolicySettings())
