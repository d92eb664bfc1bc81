import json
import time
from uuid import UUID

import pytest
from prefect import get_client
from prefect.events.worker import EventsWorker

from nightmill import flows
from nightmill.lib.store.fingerprint import code_version
from nightmill.lib.tracking.experiment import open_experiment
from nightmill.lib.tracking.run import OWNER_TAG


def explode(*_):
    raise RuntimeError("out of ideas")


@pytest.fixture(scope="module")
def night(module_project, small_shop):
    """A night in which `detect` and `train` fail."""
    project = module_project
    sources = [project.source("events", small_shop.events)]
    project.configure(sources=sources, segment={"k": 3}, detect={}, recommend={}, simulated=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nightmill.tasks.detect.run_detector", explode)
        patch.setattr("nightmill.tasks.train.tune_sources", explode)
        return project.run()


def prefect_record(kind, **filters):
    with get_client(sync_client=True) as client:
        return client.request("POST", f"/{kind}/filter", json={kind: filters}).json()


def test_a_failure_stops_only_what_needs_that_flow(night):
    assert {flow: outcome.status for flow, outcome in night.items()} == {
        "ingest": "released",
        "segment": "released",
        "detect": "failed",
        "train": "failed",
        "refresh": "not run",
    }
    assert night["refresh"].headline == "train failed"


def test_a_night_is_a_parent_run_with_a_child_per_flow(night, module_project):
    client = module_project.mlflow
    runs = client.search_runs([client.get_experiment_by_name("test").experiment_id])
    by_flow = {run.data.tags["nightmill.flow"]: run for run in runs}
    parent = by_flow.pop("nightly")
    assert parent.info.status == "FAILED"
    assert {run.data.tags["mlflow.parentRunId"] for run in by_flow.values()} == {parent.info.run_id}
    assert {flow: run.info.status for flow, run in by_flow.items()} == {
        "ingest": "FINISHED",
        "segment": "FINISHED",
        "detect": "FAILED",
        "train": "FAILED",
    }


def test_a_run_has_its_settings_data_code_tables_and_model(night, module_project):
    client = module_project.mlflow
    run, version = client.get_run(night["segment"].run_id), module_project.workspace.lake.version("events")
    assert run.data.params.items() >= {"k": "3", "seed": "0", "code_version": code_version()}.items()
    assert run.data.tags["nightmill.data"] == "simulated"
    (used,) = run.inputs.dataset_inputs
    assert json.loads(used.dataset.source) == {"path": "lake/events", "delta_table_version": version}
    assert client.get_model_version_by_alias("test-segment", "champion").run_id == run.info.run_id
    table = json.loads(next(module_project.workspace.mlflow.rglob("tables/segments.json")).read_text())
    sizes = [row[table["columns"].index("size")] for row in table["data"]]
    assert sizes == module_project.output("segments")["size"].tolist()


def test_a_failed_flow_keeps_its_error(night, module_project):
    run = module_project.mlflow.get_run(night["detect"].run_id)
    assert "RuntimeError: out of ideas" in run.data.tags["nightmill.error"]
    assert "error.txt" in [file.path for file in module_project.mlflow.list_artifacts(run.info.run_id)]
    assert "in explode" in (module_project.workspace.logs / "detect-error.log").read_text()


@pytest.mark.parametrize(("flow", "state"), [("segment", "COMPLETED"), ("detect", "FAILED")])
def test_prefect_and_mlflow_link_to_each_other(night, module_project, flow, state):
    tags = module_project.mlflow.get_run(night[flow].run_id).data.tags
    flow_run_id = str(UUID(tags["prefect.flow_run_id"]))
    assert tags["prefect.flow_run_url"].endswith(flow_run_id)
    assert tags["prefect.flow_run_url"] in tags["mlflow.note.content"]
    (flow_run,) = prefect_record("flow_runs", id={"any_": [flow_run_id]})
    (link,) = prefect_record("artifacts", flow_run_id={"any_": [flow_run_id]}, key={"exists_": True})
    assert flow_run["state_type"] == state
    assert night[flow].run_id in link["data"]


def test_prefect_shows_a_flows_steps_as_tasks(night, module_project):
    flow_run_id = module_project.mlflow.get_run(night["ingest"].run_id).data.tags["prefect.flow_run_id"]
    EventsWorker.drain_all()
    for _ in range(300):  # The server records tasks in the background.
        steps = prefect_record("task_runs", flow_run_id={"any_": [flow_run_id]})
        if len(steps) == 4:
            break
        time.sleep(0.1)
    assert {step["name"].rpartition("-")[0] for step in steps} >= {"Run ingest", "Log to MLflow", "Release"}


def test_an_imported_flow_runs_alone_and_closes_dead_runs(segmented):
    experiment = open_experiment(segmented.workspace, "test")
    dead = segmented.mlflow.create_run(experiment.experiment_id, tags={OWNER_TAG: "run-gone"}).info.run_id
    outcome = flows.ingest(str(segmented.file))
    assert "mlflow.parentRunId" not in segmented.mlflow.get_run(outcome.run_id).data.tags
    assert segmented.mlflow.get_run(dead).info.status == "KILLED"
