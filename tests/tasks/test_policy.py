import subprocess
import sys

import numpy as np
import pytest

ROVER = {"env": "MarsRover-v0", "steps": 8000}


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
    plots = {file.path for file in project.mlflow.list_artifacts(outcome.run_id, "plots")}
    assert plots == {"plots/learning.png", "plots/returns.png", "plots/rover.png"}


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


def test_the_model_needs_no_simulator(rover):
    script = (
        "import sys; sys.modules.update(gymnasium=None, Box2D=None, torch=None)\n"
        "from nightmill.lib.serving.policy import _load_pyfunc\n"
        "print(_load_pyfunc(sys.argv[1]).predict([[0, 0, 0, 0, 1, 0]]))"
    )
    folder = rover[0].workspace.releases("policy").in_service().model
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert done.stdout == "[1]\n", done.stderr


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
    assert outcome.headline.startswith("policy.env: Gymnasium cannot make 'Nowhere-v0'")
