import sys
from importlib.resources import files

import pytest

from nightmill.cli.demo import VIEWS, write_config, write_exports
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.policy.environment import open_environment
from nightmill.lib.recommend.budget import Budget


def test_the_demo_runs_every_flow_and_has_something_to_show(project, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(Budget, "for_rows", lambda rows: Budget(1, 500, 1, 10, 100, 20, 5))
    project.file = write_config(tmp_path_factory.mktemp("demo"))
    write_exports(project.file.parent, days_left=1)
    quick = [f"workspace={project.workspace.root}", "policy.steps=3000", "policy.episodes=2", "recommend.models=[als]"]
    night = project.run(overrides=quick)
    assert {flow: outcome.status for flow, outcome in night.items()} == dict.fromkeys(project.load().specs, "released")
    assert [len(project.query(sql)) for sql in VIEWS.values()] == [5, 3, 4, 5]
    assert project.mlflow.get_run(night["train"].run_id).data.tags["nightmill.data"] == "simulated"

    project.file.write_text(edited := project.file.read_text() + "seed: 1\n")
    assert write_config(project.file.parent).read_text() == edited


def test_without_box2d_the_demo_has_another_environment_to_show(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    environment = open_environment(load_project(write_config(tmp_path)).config.policy)
    assert (environment.name, environment.renders) == ("CartPole-v1", True)


def test_a_folder_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "nightmill.yaml").write_text("name: mine\n")
    with pytest.raises(ConfigError, match="holds other files"):
        write_config(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["name: mine\n"]


@pytest.mark.parametrize(("example", "flows"), [("movielens", 4), ("online-retail", 6), ("server-fleet", 2)])
def test_the_worked_examples_are_valid(example, flows):
    assert len(load_project(str(files("nightmill") / "configs" / f"{example}.yaml")).flows) == flows
