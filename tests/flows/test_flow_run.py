import shutil
from dataclasses import replace

import pytest

from nightmill.flows.engine.release import resume, rollback
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.store.workspace import Workspace
from nightmill.tasks import segment as segment_tasks

pytestmark = pytest.mark.usefixtures("without_plots")


def run(project, *overrides, **options):
    outcome = project.run("segment", overrides=overrides, **options)["segment"]
    return outcome.status, outcome.release


def champion(project):
    return int(project.mlflow.get_model_version_by_alias("test-segment", "champion").tags["release"])


def test_only_a_change_of_inputs_settings_or_code_makes_a_release(segmented, small_shop, monkeypatch):
    segmented.source("events", small_shop.events[:-50])
    segmented.run()
    assert run(segmented) == ("unchanged", 1)
    assert run(segmented, "recommend.n=5") == ("unchanged", 1)
    segmented.source("events", small_shop.events)
    assert segmented.run()["segment"].release == 2
    monkeypatch.setattr("nightmill.flows.engine.staleness.code_version", lambda: "next")
    assert run(segmented) == ("released", 3)


def test_a_trial_is_tracked_and_releases_nothing(segmented, small_shop):
    first = segmented.run(trial=True)
    assert (first["ingest"].status, first["segment"].status, first["segment"].release) == ("released", "trial", None)
    assert segmented.mlflow.get_run(first["segment"].run_id).data.metrics["k"] == 3
    assert not segmented.workspace.out.exists()
    assert not segmented.mlflow.search_registered_models()

    assert run(segmented) == ("released", 1)
    earlier = small_shop.events.time.quantile(0.3).to_pydatetime()
    past = segmented.run("segment", as_of=earlier)["segment"]
    assert (past.status, past.release) == ("trial", 1)
    assert "--as-of is earlier than release 1" in past.notes[0]
    seen = small_shop.events[small_shop.events.time <= earlier].user_id.nunique()
    assert segmented.mlflow.get_run(past.run_id).data.metrics["users"] == seen < len(segmented.output("user_segments"))


def test_a_result_that_is_no_better_is_not_fitted_again(segmented, monkeypatch):
    segmented.run()
    check = segment_tasks.check_segments
    monkeypatch.setattr(segment_tasks, "check_segments", lambda *given: replace(check(*given), no_better="It lost."))
    assert [run(segmented, "seed=1")[0] for _ in range(3)] == ["no better", "unchanged", "unchanged"]
    assert champion(segmented) == 1


def test_rollback_pins_until_resume(segmented):
    project = segmented.load()
    segmented.run()
    with pytest.raises(ConfigError, match="no earlier release"):
        rollback(project, "segment", None)
    assert run(segmented, "segment.k=4") == ("released", 2)
    with pytest.raises(ConfigError, match=r"no release 7\. Its releases are: 1, 2"):
        rollback(project, "segment", 7)

    assert rollback(project, "segment", None).number == champion(segmented) == 1
    assert len(segmented.output("segments")) == 3
    assert run(segmented, "segment.k=5", force=True) == ("trial", 1)
    assert resume(project, "segment")
    assert not resume(project, "segment")
    assert run(segmented, "segment.k=5") == ("released", 3)
    assert (champion(segmented), len(segmented.output("segments"))) == (3, 5)
    assert rollback(project, "segment", None).number == 1
    assert rollback(project, "segment", 2).number == champion(segmented) == 2


def test_the_next_run_finishes_a_release_that_broke_off(segmented, monkeypatch):
    def unreachable(*_):
        raise ConnectionError("MLflow is gone")

    segmented.run("ingest")
    with monkeypatch.context() as patch:
        patch.setattr("nightmill.flows.engine.release.follow_alias", unreachable)
        assert run(segmented) == ("failed", 1)
    assert run(segmented) == ("unchanged", 1)
    assert champion(segmented) == 1


def test_a_moved_workspace_carries_on(segmented, tmp_path_factory):
    ingested = segmented.run()["ingest"]
    old, new = segmented.folder, tmp_path_factory.mktemp("elsewhere") / "a shop"
    shutil.move(old, new)
    segmented.file, segmented.workspace = new / "nightmill.yaml", Workspace(new / "workspace")

    model = segmented.model("segment")
    assert model.predict(model.input_example).segment_id.isin(segmented.output("segments").segment_id).all()
    assert segmented.mlflow.list_artifacts(ingested.run_id, "tables")
    assert [outcome.status for outcome in segmented.run().values()] == ["unchanged", "unchanged"]
    assert run(segmented, "segment.k=4") == ("released", 2)
    assert not old.exists()
