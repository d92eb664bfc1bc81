"""A night with nothing new takes a short way, and any change takes it off that way."""

import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from prefect import get_client, tags
from pyarrow import fs

from nightmill.cli.servers import free_port
from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.freshness import Freshness
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.simulate.fleet import simulate_fleet
from nightmill.lib.store.s3_client import client as s3
from nightmill.lib.store.verdicts import give_verdict
from nightmill.lib.store.workspace import Addresses, Workspace

HEAVY = {"mlflow", "pandas", "matplotlib", "sklearn", "scipy", "torch", "numba", "gymnasium", "sqlalchemy", "dask"}


@pytest.fixture(scope="module")
def first_night(module_project):
    rows = simulate_fleet(machines=2, days=2, step_minutes=10).telemetry
    fleet = {"table": "telemetry", "entity": "host", "model": "diagonal"}
    module_project.configure(sources=[module_project.source("telemetry", rows)], detect={"fleet": fleet})
    assert [outcome.status for outcome in module_project.run().values()] == ["released", "released"]
    return module_project


@pytest.fixture
def idle(first_night, tmp_path, monkeypatch):
    """A copy of the project, in which a night stops at the first flow that has work."""

    def stop(*_):
        raise UserError("there is work")

    monkeypatch.setattr("nightmill.flows.engine.night._start_parent_run", stop)
    return first_night.copy_to(tmp_path / "copy")


def has_work(project, **options):
    return [outcome.headline for outcome in project.run(**options).values()] == ["there is work"]


def edit_ledger(project, **changes):
    lake = project.workspace.lake
    Ledger.load(lake, "telemetry").model_copy(update=changes).save(lake, "telemetry")


def test_an_idle_night_loads_no_heavy_library_and_still_tells_of_itself(idle):
    script = "import sys; from nightmill.cli.app import main; print(main(['run']), *sys.modules)"
    workspace, began = idle.workspace, datetime.now(UTC)
    with workspace.lock("up"):
        workspace.announce(Addresses(prefect=os.environ["PREFECT_API_URL"].removesuffix("/api"), mlflow=""))
        done = subprocess.run([sys.executable, "-c", script], cwd=idle.folder, capture_output=True, text=True)
    *summary, last = (line.split() for line in done.stdout.splitlines())
    assert (last[0], HEAVY & set(last), done.stderr) == ("0", set(), "")
    assert [row[:3] for row in summary[2:4]] == [["ingest", "unchanged", "1"], ["detect", "unchanged", "1"]]
    assert all(workspace.releases(flow).last_outcome().ended > began for flow in ("ingest", "detect"))
    with get_client(sync_client=True) as client:
        (run,) = client.read_flow_runs(sort="START_TIME_DESC", limit=1)
    assert run.name.endswith("nothing new")
    assert run.state.is_completed()


CHANGES = {
    "a changed export": lambda project: (project.folder / "telemetry.parquet").write_bytes(b"other"),
    "a label": lambda project: give_verdict(project.workspace, "some", "real"),
    "a lost table": lambda project: shutil.rmtree(project.workspace.lake.root / "rejects"),
    "a lake of an earlier format": lambda project: edit_ledger(project, merged=False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_the_project_is_noticed(idle, change):
    CHANGES[change](idle)
    assert has_work(idle)


DAMAGE = {
    "a lost alias": lambda project: project.mlflow.delete_registered_model_alias("test-detect", "champion"),
    "a lost MLflow": lambda project: shutil.rmtree(project.workspace.mlflow),
    "a killed run": lambda project: (project.workspace.locks / "run-gone.lock").touch(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_idle_night_mends_mlflow(idle, damage, blank_store):
    DAMAGE[damage](idle)
    if not idle.workspace.mlflow.exists():  # A copy saves the migrations.
        idle.workspace.mlflow.mkdir()
        shutil.copy(blank_store, idle.workspace.mlflow)
    assert {outcome.status for outcome in idle.run().values()} == {"unchanged"}
    served = idle.workspace.releases("detect").in_service().manifest()
    assert idle.mlflow.get_model_version_by_alias("test-detect", "champion").run_id == served.run_id
    assert not (idle.workspace.locks / "run-gone.lock").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"force": True},
        {"trial": True},
        {"as_of": "2100-01-01"},
        {"overrides": ["seed=1"]},
        {"overrides": ["detect.fleet.model=full"]},
        {"overrides": ["policy.env=MarsRover-v0"]},
    ],
    ids=str,
)
def test_a_change_in_the_request_is_noticed(idle, options):
    assert has_work(idle, **options)


def test_new_code_and_a_flow_under_way_are_noticed(idle, monkeypatch):
    with idle.workspace.lock("flow-detect"):
        assert has_work(idle)
    monkeypatch.setattr("nightmill.flows.engine.staleness.code_version", lambda: "next")
    assert has_work(idle)


def test_silent_machines_are_noticed_by_a_scheduled_night(idle):
    watches = idle.workspace.releases("detect").in_service().path / "watches.json"
    watches.write_text(re.sub(r'"(newest|arrivals)":(\[?)"\d{4}', r'"\1":\2"2000', watches.read_text()))
    assert idle.run()["detect"].status == "unchanged"
    with tags("auto-scheduled"):
        assert has_work(idle)


def test_an_idle_night_mends_outputs_delivers_and_sends_alerts(idle, monkeypatch):
    told = []
    monkeypatch.setattr(
        "nightmill.flows.engine.prefect_flow.send_alerts", lambda _, outcome: told.append(outcome.flow) or ["waits"]
    )
    before = {file.name for file in idle.workspace.out.iterdir()}
    shutil.rmtree(idle.workspace.out)
    outcomes = idle.run(overrides=["deliver=[{to: sent, tables: [incidents]}]"])
    assert {file.name for file in idle.workspace.out.iterdir()} == before
    assert (idle.folder / "sent" / "incidents.parquet").exists()
    assert (told, outcomes["detect"].notes) == (["ingest", "detect"], ("waits",))
    unreachable = ["deliver=[{to: nightmill.yaml/no-folder, tables: [incidents]}]"]
    assert idle.run(overrides=unreachable)["detect"].status == "undelivered"


def test_a_source_that_has_gone_quiet_reaches_the_top_of_the_report(idle):
    def report():
        return (idle.workspace.out / "report.html").read_text().split("<!-- sections")

    days = [(datetime.now(UTC) - timedelta(days=back), 100) for back in (5, 4, 3)]
    edit_ledger(idle, freshness={"telemetry.parquet": Freshness(days, streak=3)})
    _, results = report()
    assert "has gone quiet" in idle.run()["ingest"].notes[0]
    assert "has gone quiet" in report()[0]
    assert report()[1] == results
    assert Ledger.load(idle.workspace.lake, "telemetry").freshness["telemetry.parquet"].streak == 0


def test_a_night_on_s3_is_idle_only_while_s3_answers_and_agrees(idle, bucket, monkeypatch):
    root, on_s3 = idle.workspace.root, ["storage=s3://shop/idle"]
    for name in ("lake", "releases"):
        fs.copy_files(str(root / name), f"shop/idle/{name}", fs.LocalFileSystem(), s3())
        shutil.rmtree(root / name)
    assert {outcome.status for outcome in idle.run(overrides=on_s3).values()} == {"unchanged"}
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        [outcome] = idle.run(overrides=on_s3).values()
        assert (outcome.status, "S3" in outcome.headline) == ("failed", True)
    give_verdict(Workspace(root, "s3://shop/idle"), "some", "real")
    assert has_work(idle, overrides=on_s3)
