import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from nightmill.lib.core.errors import UserError
from nightmill.lib.policy.episodes import draw_seeds
from nightmill.lib.policy.training import train_seed
from nightmill.lib.serving.policy import load_network

ROVER = {"env": "MarsRover-v0", "steps": 8000}
OWN = """
import os, signal, gymnasium as gym

class Coin(gym.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space = action_space = gym.spaces.Discrete(2)
    steps = 0

    def __init__(self, prize, render_mode=None):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.side = seed % 2
        return self.side, {}

    def step(self, action):
        Coin.steps += 1
        if Coin.steps == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.side, self.prize * (action == self.side), True, False, {}

    def render(self):
        raise OSError("no display")
"""
COIN = {"env": "coin:Coin", "env_args": {"prize": 3}, "steps": 1000, "compare_textbook": False}


@pytest.fixture(scope="module")
def rover(module_project):
    module_project.configure(policy=ROVER)
    outcome = module_project.run()["policy"]
    assert outcome.status == "released", outcome.headline
    return module_project, outcome


def test_the_tables_hold_the_rovers_values_and_episodes(rover):
    project, _ = rover
    values, episodes = project.output("policy_values"), project.output("policy_episodes")
    assert values.groupby("state").exact_q.max().to_dict() == {1: 100, 2: 50, 3: 25, 4: 12.5, 5: 20, 6: 40}
    np.testing.assert_allclose(values.q, values.exact_q, atol=2)
    assert episodes.seed.nunique() == len(episodes) == 100
    assert set(zip(episodes["return"], episodes.steps, strict=True)) == {(100, 2), (100, 3), (100, 4), (40, 2)}


def test_curves_and_plots_are_tracked(rover):
    project, outcome = rover
    curve = project.mlflow.get_metric_history(outcome.run_id, "checkpoint_score")
    assert sorted(point.step for point in curve) == list(range(2400, 8001, 800))
    assert len(project.mlflow.get_metric_history(outcome.run_id, "textbook_checkpoint_score")) == 3
    plots = {file.path for file in project.mlflow.list_artifacts(outcome.run_id) if not file.is_dir}
    assert plots == {"learning.png", "returns.png", "rover.png", "episode.gif"}


def test_the_animation_shows_the_rover_on_its_way(rover):
    with Image.open(rover[0].workspace.releases("policy").in_service().plots / "episode.gif") as animation:
        animation.seek(animation.n_frames - 1)
        red, green, _ = animation.convert("RGB").getpixel((50, 38))
        assert animation.n_frames > 1
    assert red > 150 > 50 > green


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_registered_model_maps_states_to_actions(rover, dtype):
    assert rover[0].model("policy").predict(np.eye(6, dtype=dtype)[1:5]).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("states", "message"),
    [(np.eye(7), r"shape \(rows, 6\)"), (np.ones(6), "shape"), (np.full((1, 6), np.nan), "row 0")],
)
def test_the_model_refuses_what_is_no_state(rover, states, message):
    with pytest.raises(ValueError, match=message):
        rover[0].model("policy").predict(states)


def test_only_a_better_policy_or_one_for_another_task_goes_into_service(project):
    project.configure(policy={"env": "CartPole-v1", "compare_textbook": False, "episodes": 20})
    # Without discounting ahead, every action looks alike, and the pole falls at once.
    blind, seeing = ["policy.steps=1000", "policy.gamma=0"], ["policy.steps=6000"]
    assert project.run(overrides=blind)["policy"].status == "released"
    assert project.run(overrides=seeing)["policy"].release == 2
    served = project.output("policy_episodes")
    worse = project.run(overrides=blind)["policy"]
    assert (worse.status, worse.release) == ("no better", 2)
    assert project.mlflow.get_run(worse.run_id).data.metrics["in_service_mean_return"] == served["return"].mean()
    assert project.run(overrides=[*blind, "policy.env_args.sutton_barto_reward=true"])["policy"].release == 3


def test_an_unknown_environment_gets_a_message_and_no_release(project):
    project.configure(policy={"env": "Nowhere-v0"})
    outcome = project.run()["policy"]
    assert (outcome.status, outcome.release) == ("failed", None)
    assert outcome.headline.startswith("policy.env: cannot make 'Nowhere-v0'")


def test_a_killed_run_of_an_own_simulator_resumes_and_an_edit_counts_as_a_change(project):
    (project.folder / "coin.py").write_text(OWN)
    project.configure(policy=COIN)
    script = "import os, sys; os.environ['KILL_AT'] = '800'; from nightmill.flows import policy; policy(sys.argv[1])"
    killed = subprocess.run([sys.executable, "-c", script, project.file], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    (saved,) = project.workspace.releases("policy").root.glob("checkpoints/*/*.npz")
    left = saved.read_bytes()

    outcome = project.run()["policy"]
    assert outcome.headline == "coin:Coin: average score 3.0 (higher is better; the simulator sets no goal)"
    assert outcome.notes == ("There is no animation, since drawing coin:Coin failed: OSError: no display",)
    assert project.mlflow.get_run(outcome.run_id).data.tags["resumed"] == "true"
    assert len(project.mlflow.get_metric_history(outcome.run_id, "checkpoint_score")) == 8
    assert not saved.exists()
    assert project.run()["policy"].status == "unchanged"

    saved.parent.mkdir(parents=True)
    saved.write_bytes(left)
    (project.folder / "coin.py").write_text(OWN.replace("action == self.side", "action != self.side"))
    edited = project.run()["policy"]
    assert (edited.status, edited.release) == ("released", 2)
    assert "resumed" not in project.mlflow.get_run(edited.run_id).data.tags


def test_the_best_of_several_seeds_is_kept_and_finished_ones_are_not_trained_again(project, monkeypatch):
    policy = {"env": "CartPole-v1", "steps": 1000, "seeds": 3, "episodes": 2, "max_episode_steps": 30}
    project.configure(policy=policy | {"compare_textbook": False})
    trained, broken = {}, [draw_seeds(0, 2, 3).training]

    def train_or_break(settings, code, seeds):
        if seeds.training in broken:
            raise UserError(f"broken at {broken.pop()}")
        assert seeds.training not in trained
        # The second seed is the best, whatever the test episodes would say.
        trained[seeds.training] = replace(train_seed(settings, code, seeds), score=[1, 3, 2][len(trained)])
        return trained[seeds.training]

    monkeypatch.setattr("nightmill.flows.engine.parallel.usable_cpus", lambda: 1)
    monkeypatch.setattr("nightmill.tasks.policy.train_seed", train_or_break)
    assert project.run()["policy"].headline.startswith("broken at")
    run = project.mlflow.get_run(project.run()["policy"].run_id)
    assert (run.data.metrics["seed_kept"], run.data.tags["resumed"]) == (2, "true")
    served = load_network(project.workspace.releases("policy").in_service().model).weights
    assert [np.array_equal(served, one.kept.network.weights) for one in trained.values()] == [False, True, False]
    for prefix, training in zip(("seed_1_", "", "seed_3_"), trained.values(), strict=True):
        curve = project.mlflow.get_metric_history(run.info.run_id, f"{prefix}loss")
        assert {point.step: point.value for point in curve} == {
            point.step: point.loss for point in training.checkpoints
        }
