import gymnasium as gym
import pytest

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.policy.settings import PolicySettings

MAKE = "import gymnasium as gym\ndef make(): return gym.make('MarsRover-v0', states=STATES)\n"


def test_an_edit_to_the_module_or_to_what_it_imports_takes_effect(tmp_path):
    (tmp_path / "mars").mkdir()
    (tmp_path / "mars/world.py").write_text(f"from .size import STATES\n{MAKE}")
    settings, digests = PolicySettings(env="mars.world:make"), []
    for states, unrelated in [(4, 0), (4, 1), (5, 1)]:
        (tmp_path / "mars/size.py").write_text(f"STATES = {states}")
        (tmp_path / "mars/unrelated.py").write_text(str(unrelated))
        assert open_environment(settings, tmp_path).state_size == states
        digests.append(settings.params(tmp_path)["env_code"])
    assert digests[0] == digests[1] != digests[2]


def test_a_module_may_register_an_id_instead(tmp_path):
    (tmp_path / "yard.py").write_text(f"STATES = 9\n{MAKE}gym.register('Yard-v0', make)")
    assert open_environment(PolicySettings(env="yard:Yard-v0"), tmp_path).state_size == 9
    del gym.registry["Yard-v0"]


def test_a_factory_takes_arguments_and_a_time_limit(tmp_path):
    arguments = {"id": "Counter-v0", "reward": 7, "disable_env_checker": True}
    settings = PolicySettings(env="gymnasium:make", env_args=arguments, max_episode_steps=2)
    with open_environment(settings, tmp_path).simulators(1) as (simulator,):
        simulator.reset(0)
        assert [simulator.step(6)[1:] for _ in range(2)] == [(7, False, False), (7, False, True)]


@pytest.mark.parametrize(
    ("env", "file", "code", "message"),
    [
        ("absent:make", "other.py", "", "there is no absent.py in"),
        ("own:make", "own.py", "import absent", "importing own failed: ModuleNotFoundError: .*'absent'"),
        ("own:make", "own.py", "def make(:", r"SyntaxError: .*own.py, line 1"),
        ("own:make", "own.py", "make = 3", "no function or class 'make'"),
        ("own:make", "own.py", "def make(): pass", "returned NoneType, not a gymnasium.Env"),
        ("own:make", "own.py", "def make(size): pass", "missing 1 required positional argument: 'size'"),
        ("own:Env", "own.py", "from gymnasium import Env", "must set both action_space and observation_space"),
        ("queue:make", "queue.py", "", "Python's own modules"),
    ],
)
def test_a_faulty_module_is_refused_with_its_cause(tmp_path, env, file, code, message):
    (tmp_path / file).write_text(code)
    with pytest.raises(ConfigError, match=message):
        open_environment(PolicySettings(env=env), tmp_path)
