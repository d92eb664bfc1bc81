"""Kills, a disk that takes no more, and servers that are away. Whatever happens, `out/` holds a whole release."""

import json
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from prefect import get_client, tags
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import temporary_settings

from nightmill.cli.app import main
from nightmill.cli.servers import free_port
from nightmill.flows.engine import prefect_flow, retries
from nightmill.flows.engine.health import assess
from nightmill.lib.core.errors import UserError
from nightmill.lib.store.workspace import Addresses
from nightmill.tasks import segment

# Imports take longer than a run, so one process forks a child for each line of input: a K, a number of renames after
# which the child kills itself, and the size beyond which no file may grow.
FORKER = """
import gc, os, resource, signal, sys
from pathlib import Path
import nightmill.lib.serving.segment, nightmill.tasks.ingest, nightmill.tasks.segment
import nightmill.flows.engine.flow_run
from nightmill.flows.engine.night import run_flows
from nightmill.flows.engine.context import RunOptions

nightmill.tasks.segment.plot_segments = lambda *_: None
nightmill.lib.segment.choice.MOST = 2

# What each child would otherwise load or look up on first use.
import mlflow.store.model_registry.sqlalchemy_store, mlflow.store.tracking.sqlalchemy_store, sqlalchemy.orm
import prefect.flow_engine, prefect.task_engine
sqlalchemy.orm.configure_mappers()
mlflow.utils.requirements_utils.warn_dependency_requirement_mismatches(["numpy"])
nightmill.lib.tracking.portable._distributions()
gc.freeze()

def deadly(rename):
    def wrapped(path, target):
        global left
        moved = rename(path, target)
        left -= "releases" in str(target) or Path(target).parent.name == "out"
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return moved
    return wrapped

Path.replace, Path.rename = deadly(Path.replace), deadly(Path.rename)
for line in sys.stdin:
    k, left, size = map(int, line.split())
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        outcomes = run_flows(["ingest", "segment"], RunOptions(sys.argv[1], [f"segment.k={k}"], None, False, False))
        os._exit(0 if all(outcome.succeeded for outcome in outcomes) else 1)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def faulty_run(segmented):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKER, segmented.file], **pipes) as forker:

        def run(k, dies_after=-1, file_size=-1):
            print(k, dies_after, file_size, file=forker.stdin, flush=True)
            return int(forker.stdout.readline())

        yield run


def assert_settled(project, k):
    assert len(project.output("segments")) == project.output("user_segments").segment_id.nunique() == k
    release = project.workspace.releases("segment").in_service().manifest()
    assert project.mlflow.get_model_version_by_alias("test-segment", "champion").run_id == release.run_id
    runs = project.mlflow.search_runs([project.mlflow.get_experiment_by_name("test").experiment_id])
    assert "RUNNING" not in {run.info.status for run in runs}
    with get_client(sync_client=True) as client:
        assert all(client.read_flow_run(run.data.tags["prefect.flow_run_id"]).state.is_final() for run in runs)


@pytest.mark.usefixtures("without_plots")
def test_a_kill_at_any_step_of_a_release_is_made_good(segmented, small_shop, faulty_run):
    segmented.run()
    for step in range(1, 30):
        k = 3 + step % 2
        code = faulty_run(k, dies_after=step)
        assert {len(segmented.output("segments")), segmented.output("user_segments").segment_id.nunique()} <= {3, 4}
        assert all(outcome.succeeded for outcome in segmented.run(overrides=[f"segment.k={k}"]).values())
        assert_settled(segmented, k)
        if code != -signal.SIGKILL:
            break
    assert (code, step > 6) == (0, True)
    assert len(segmented.query("from events")) == len(small_shop.events)


@pytest.mark.usefixtures("without_plots")
def test_a_disk_that_takes_no_more_fails_the_run_and_loses_nothing(segmented, small_shop, faulty_run):
    segmented.source("events", small_shop.events[:1000])
    segmented.run()
    before = segmented.output("user_segments")
    segmented.source("events", small_shop.events)
    for size in (0, 20_000):
        assert faulty_run(4, file_size=size) == 1
        assert segmented.output("user_segments").equals(before)
    segmented.run(overrides=["segment.k=4"])
    assert len(segmented.query("from events")) == len(small_shop.events)
    assert len(segmented.output("segments")) == 4


@pytest.mark.usefixtures("without_plots")
def test_a_run_goes_on_when_mlflows_server_dies_under_it(segmented):
    segmented.run("ingest")
    with socket.create_server(("127.0.0.1", 0)) as dying, segmented.workspace.lock("up"):
        segmented.workspace.announce(Addresses(prefect="", mlflow=f"http://127.0.0.1:{dying.getsockname()[1]}"))
        threading.Thread(target=lambda: (dying.accept()[0].close(), dying.close())).start()
        assert segmented.run("segment")["segment"].status == "released"
    assert_settled(segmented, 3)


@pytest.mark.parametrize(
    ("fault", "calls"), [(sqlite3.OperationalError("database is locked"), 3), (UserError("no"), 1)]
)
def test_passing_faults_are_retried_and_bad_input_is_not(segmented, monkeypatch, fault, calls):
    made, told = [], []

    def fail(context, *_):
        made.append(context)
        raise fault

    monkeypatch.setattr(segment, "fit_segments", fail)
    monkeypatch.setattr(prefect_flow, "send_alerts", lambda _, outcome: told.append(outcome.status) or [])
    assert segmented.run()["segment"].status == "failed"
    assert (len(made), told) == (calls, ["released", "failed"])


@pytest.mark.parametrize("deaf", [False, True])
def test_a_night_that_hangs_is_stopped_and_alerts(segmented, monkeypatch, deaf):
    """A deaf step goes on after it is told to stop, as native code does."""
    told, alerted = [], threading.Event()

    def hang(*_):
        signal.setitimer(signal.ITIMER_REAL, 0.01)  # The deadline comes now, however slow the machine is.
        try:
            threading.Event().wait(300)
        finally:
            assert not deaf or alerted.wait(60)

    def tell(config, outcome):
        told.append(outcome.headline)
        return []

    def early_timer(seconds, function, arguments):
        return timer(0.5 if deaf and arguments[1].flow == "segment" else seconds, function, arguments)

    timer = threading.Timer
    monkeypatch.setattr(segment, "fit_segments", hang)
    monkeypatch.setattr(prefect_flow, "send_alerts", tell)
    monkeypatch.setattr(retries, "send_alerts", lambda *given: (tell(*given), alerted.set()))
    monkeypatch.setattr(retries, "threading", SimpleNamespace(Timer=early_timer))
    outcome = segmented.run()["segment"]
    assert outcome.headline == told[-1] == "The run reached its limit of 12 hours (timeout_hours) and was stopped."
    assert segmented.workspace.releases("segment").last_outcome().status == "failed"
    assert len(told) == 2 + deaf
    assert ("does not stop" in told[1]) == deaf


def test_a_run_that_waits_for_a_hung_one_gives_up(segmented):
    lock = segmented.workspace.lock("flow-ingest")
    with ThreadPoolExecutor(1) as other_run:
        other_run.submit(lock.acquire).result()
        outcome = segmented.run("ingest", overrides=["timeout_hours=0.0003"])["ingest"]
        other_run.submit(lock.release).result()
    assert (outcome.status, "timeout_hours" in outcome.headline) == ("failed", True)


def test_a_retry_reports_the_rows_that_the_first_attempt_took(project):
    (project.folder / "items.csv").write_text("item_id\ntea\n")
    away = {"table": "users", "path": f"http://127.0.0.1:{free_port()}/users.csv"}
    project.configure(sources=[{"table": "items", "path": "items.csv"}, away])
    outcome = project.run()["ingest"]
    assert (outcome.status, outcome.headline, outcome.release) == ("refused", "1 new row from 1 file", 1)


def test_a_run_whose_server_died_before_it_began_leaves_its_failure(segmented):
    with temporary_settings({"api.url": f"http://127.0.0.1:{free_port()}/api", "client.max_retries": 0}):
        assert segmented.run()["nightly"].status == "failed"
    assert [alarm.title.rpartition(" ")[2] for _, alarm in assess(segmented.load()).alarms] == ["failed"]


def test_a_scheduled_run_that_crashed_before_it_began_leaves_its_failure(segmented):
    run = SimpleNamespace(id="lost", tags=["auto-scheduled"], parameters={"config": str(segmented.file)})
    prefect_flow.alert_on_crash(SimpleNamespace(name="nightly"), run, SimpleNamespace(message="Exit code 1"))
    assert [alarm.details for _, alarm in assess(segmented.load()).alarms] == [["It never finished: Exit code 1"]]


def test_a_flow_starts_again_when_the_server_was_away_as_it_began(segmented, monkeypatch):
    create, refused = SyncPrefectClient.create_flow_run, []

    def away_once(client, flow, **options):
        if flow.name == "ingest" and not refused:
            refused.append(flow)
            raise httpx.ConnectError("refused")
        return create(client, flow, **options)

    monkeypatch.setattr(SyncPrefectClient, "create_flow_run", away_once)
    monkeypatch.setattr(segment, "fit_segments", None)
    assert (segmented.run()["ingest"].status, len(refused)) == ("released", 1)


def test_a_scheduled_run_that_crashes_alerts(segmented, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    told = []
    monkeypatch.setattr(prefect_flow, "send_alerts", lambda _, outcome: told.append(outcome) or [])
    monkeypatch.setattr(segment, "fit_segments", interrupt)
    with tags("auto-scheduled"), pytest.raises(KeyboardInterrupt):
        segmented.run("segment")
    assert [(outcome.flow, outcome.status) for outcome in told] == [("ingest", "released"), ("segment", "failed")]


def test_status_tells_a_monitor_of_stale_and_failed_flows(project, small_shop, capsys):
    project.configure(sources=[project.source("events", small_shop.events)])
    check, releases = ["status", "--check", "-c", str(project.file)], project.workspace.releases("ingest")
    assert main(check) == 1
    outcome = project.run()["ingest"]
    assert main(check) == 0
    shutil.rmtree(project.workspace.root / "attempts")
    for change, words in (({"ended": datetime.now(UTC) - timedelta(hours=28)}, "Stale"), ({"status": "held"}, "held")):
        releases.record(outcome.model_copy(update=change))
        capsys.readouterr()
        assert main(check) == 1
        assert words in capsys.readouterr().out


def test_a_newer_workspace_is_refused_by_name(project, small_shop, capsys):
    project.configure(sources=[project.source("events", small_shop.events)])
    project.run()
    file = project.workspace.root / "format.json"
    assert json.loads(file.read_text())["version"] == 2
    file.write_text('{"version": 99, "written_by": "7.0"}')
    for command in ("run", "status"):
        assert main([command, "-c", str(project.file)]) == 2
        assert "format version 99, from nightmill 7.0" in capsys.readouterr().err
