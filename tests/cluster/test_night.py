"""One night on the whole arrangement, with a worker killed in it, against the same night on one machine."""

import json
import subprocess
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pandas as pd
import psycopg
import pytest
import yaml
from distributed import Client
from psycopg.sql import SQL, Identifier, Literal

from nightmill import flows
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.core.plugins import specs_in
from nightmill.lib.simulate.fleet import simulate_fleet
from nightmill.lib.simulate.shop import simulate_shop

FLOWS = [spec.name for spec in specs_in([flows], FlowSpec)]
OUTPUTS = {table: spec.name for spec in specs_in([flows], FlowSpec) for table in spec.outputs}
KINDS = {"Fit detectors", "Tune a source", "Score a shard", "Train a seed"}
# These need the rover, a second night and a hold-out.
TABLES = sorted(OUTPUTS.keys() - {"policy_values", "list_quality", "list_lift"})
SIMULATOR = """
import pathlib, time, gymnasium

def make():
    while pathlib.Path("hold").exists():
        pathlib.Path("holding").touch()
        time.sleep(0.1)
    return gymnasium.make("CartPole-v1")
"""
FLOW_SETTINGS = {
    "name": "shop",
    "value": {"horizon_days": 20},
    "segment": {"k": 3},
    "detect": {"machines": {"table": "telemetry", "entity": "host"}},
    "recommend": {"n": 5, "models": ["als"], "sources": ["als", "history", "similar", "trending"]},
    "policy": {"env": "pole:make", "seeds": 2, "steps": 1000, "episodes": 10, "compare_textbook": False},
    "schedules": {},
}


@dataclass
class Night:
    site: object
    postgres: str
    bucket: str
    api: httpx.Client
    status: dict
    alone: Path


def write_project(folder, **settings):
    shop = simulate_shop(users=300, items=60, days=90, seed=2)
    tables = {"events": shop.events, "items": shop.items}
    tables["telemetry"] = simulate_fleet(machines=4, days=7, step_minutes=15).telemetry
    folder.mkdir(exist_ok=True)
    for name, rows in tables.items():
        rows.to_parquet(folder / f"{name}.parquet", index=False)
    (folder / "pole.py").write_text(SIMULATOR)
    sources = [{"table": name, "path": f"{name}.parquet"} for name in tables]
    (folder / "nightmill.yaml").write_text(yaml.safe_dump({**FLOW_SETTINGS, "sources": sources, **settings}))
    return folder / "nightmill.yaml"


def set_up_database(postgres, site, config):
    """What PostgreSQL's image does with its variables and its first start's SQL."""
    service = config["services"]["postgres"]
    user, password, database = (service["environment"][f"POSTGRES_{key}"] for key in ("USER", "PASSWORD", "DB"))
    with psycopg.connect(postgres, autocommit=True) as db:
        db.execute(SQL("create user {} superuser password {}").format(Identifier(user), Literal(password)))
        db.execute(SQL("create database {}").format(Identifier(database)))
        db.execute(config["configs"]["databases"]["content"])
    site.ports["5432"] = str(urlsplit(postgres).port)
    subprocess.run([site.here(word) for word in service["healthcheck"]["test"][1:]], check=True)


@pytest.fixture(scope="module")
def night(compose, new_site, postgres, seaweed):
    aws = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_REGION": "us-east-1"}
    config = compose(runner_env=aws | {"AWS_ENDPOINT_URL": seaweed, "AWS_EC2_METADATA_DISABLED": "true"})
    site = new_site(config["services"])
    set_up_database(postgres, site, config)
    added = yaml.safe_load(site.here((Path(__file__).parents[2] / "docker/nightmill.yaml").read_text()))
    write_project(site.project, **added, storage="s3://shop/cluster")
    alone = site.command("alone", "nightmill", "run", "-c", write_project(site.folder / "one-machine"))

    site.until_healthy(*(site.start(name) for name in ("dask", "prefect", "mlflow")))
    runner, *workers = site.start("runner"), site.start("worker", "worker-1"), site.start("worker", "worker-2")
    site.until_healthy(runner, *workers)
    for worker in workers:
        (worker.folder / "hold").touch()

    login = tuple(config["services"]["runner"]["environment"]["NIGHTMILL_LOGIN"].split(":", 1))
    with httpx.Client(base_url=site.here("http://prefect:4200/api"), auth=login, timeout=60, trust_env=False) as api:
        deployment = api.get("deployments/name/nightly/shop").raise_for_status().json()["id"]
        run = api.post(f"deployments/{deployment}/create_flow_run", json={}).raise_for_status().json()["id"]

        def ended():
            state = api.get(f"flow_runs/{run}").raise_for_status().json()["state"]
            return state if state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

        def holders():
            return [worker for worker in workers if (worker.folder / "holding").exists()]

        site.until("a worker to hold a seed", lambda: holders() or ended(), runner, *workers)
        assert holders(), ended()["message"]
        holders()[0].kill()
        for worker in workers:
            (worker.folder / "hold").unlink()
        state = site.until("the end of the night", ended, runner)
        assert state["type"] == "COMPLETED", state["message"]

        site.until("the night on one machine", lambda: alone.process.poll() is not None)
        assert alone.process.returncode == 0, alone.log.read_text()
        status = json.loads(runner.run("nightmill", "status", "--json").stdout)
        yield Night(site, postgres, f"{seaweed}/shop/cluster", api, status, site.folder / "one-machine/workspace")


def fetch(night, path):
    return httpx.get(f"{night.bucket}/{path}", trust_env=False, timeout=60).raise_for_status().content


def rows(night, database, sql):
    with psycopg.connect(night.postgres, dbname=database) as db:
        return db.execute(sql).fetchall()


@pytest.mark.parametrize("flow", [flow for flow in FLOWS if flow != "ingest"])
def test_the_release_on_s3_has_every_file_of_the_one_on_one_machine(night, flow):
    assert night.status["flows"][flow]["release"] == 1
    local = night.alone / "releases" / flow / "1"
    files = [file.relative_to(local).as_posix() for file in local.rglob("*") if file.is_file()]
    stored = {file: fetch(night, f"releases/{flow}/1/{file}") for file in files}
    assert all(stored.values())
    manifest = json.loads(stored["manifest.json"])
    assert manifest["run_id"] == night.status["flows"][flow]["run_id"]
    expected = json.loads((local / "manifest.json").read_text())
    assert (manifest["fingerprint"], manifest["headline"]) == (expected["fingerprint"], expected["headline"])


@pytest.mark.parametrize("table", TABLES)
def test_a_table_equals_that_of_one_machine(night, table):
    expected = pd.read_parquet(night.alone / "out" / f"{table}.parquet")
    assert len(expected) or table == "segment_moves"
    stored = BytesIO(fetch(night, f"releases/{OUTPUTS[table]}/1/tables/{table}.parquet"))
    for file in (stored, night.site.folder / f"runner/data/workspace/out/{table}.parquet"):
        pd.testing.assert_frame_equal(pd.read_parquet(file), expected, check_exact=True)


def test_every_kind_of_piece_ran_on_workers_and_none_is_left_there(night):
    def finished(dask_scheduler):
        return {name: kind.state_counts["memory"] for name, kind in dask_scheduler.task_prefixes.items()}

    with Client(night.site.here("tcp://dask:8786"), set_as_default=False) as client:
        counts = client.run_on_scheduler(finished)
        assert {name for name, count in counts.items() if count} == KINDS
        assert counts["Score a shard"] >= 4
        assert client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0
        assert list(client.run(lambda dask_worker: len(dask_worker.data)).values()) == [0]


def test_prefects_database_has_the_flows_and_their_pieces(night):
    flows = rows(night, "prefect", "select f.name, state_type::text from flow_run r join flow f on f.id = r.flow_id")
    assert sorted(flows) == sorted((name, "COMPLETED") for name in (*FLOWS, "nightly"))

    def arrived():
        tasks = rows(night, "prefect", "select name from task_run where state_type = 'COMPLETED'")
        return {name.rpartition("-")[0] for (name,) in tasks} >= KINDS

    assert night.site.until("the states of the partitions", arrived)


def test_mlflows_database_has_the_runs_and_a_champion_that_loads(night):
    runs = dict(rows(night, "mlflow", "select run_uuid, status from runs"))
    assert set(runs.values()) == {"FINISHED"}
    assert {flow["run_id"] for flow in night.status["flows"].values()} <= runs.keys()
    champions = rows(night, "mlflow", "select name from registered_model_aliases where alias = 'champion'")
    assert sorted(champions) == [
        (f"shop-{flow}",) for flow in ("detect", "policy", "refresh", "segment", "train", "value")
    ]
    script = (
        "import os, mlflow, numpy\n"
        "user, password = os.environ['NIGHTMILL_LOGIN'].split(':', 1)\n"
        "os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)\n"
        f"mlflow.set_tracking_uri({night.status['tracking_uri']!r})\n"
        "print(mlflow.pyfunc.load_model('models:/shop-policy@champion').predict(numpy.zeros((3, 4))).shape)"
    )
    loaded = night.site.machines["runner"].run("python", "-c", script)
    assert loaded.stdout == "(3,)\n", loaded.stderr


def test_both_servers_ask_for_the_login(night):
    for url in ("http://prefect:4200/api/admin/version", "http://mlflow:5000/version"):
        assert httpx.get(night.site.here(url), trust_env=False).status_code == 401
        assert night.api.get(night.site.here(url)).status_code == 200


def test_everything_listens_on_loopback_and_logs_no_password(night):
    machines = night.site.machines.values()
    assert set().union(*(machine.listens_on() for machine in machines)) == {"127.0.0.1"}
    logs = [machine.log for machine in machines] + list(night.site.folder.glob("runner/data/workspace/logs/*"))
    assert not [log for log in logs if "#%41" in log.read_text()]
