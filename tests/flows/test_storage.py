"""A shop whose lake and releases are on a real S3 server. Its workspace is deleted before each command."""

import json
import shutil
from io import BytesIO

import pandas as pd
import pytest

from nightmill.cli.app import main
from nightmill.cli.servers import free_port
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.store.verdicts import give_verdict, read_verdicts
from nightmill.lib.store.workspace import Workspace

BUDGET = Budget(windows=2, window_users=100, trials=1, tower_steps=1, ranker_steps=1, depth=20, sweeps=1)
PERSON = "zz-ada-7731"


def test_every_command_works_from_s3_alone(project, small_shop, bucket, monkeypatch, capsys, tmp_path, traces):
    monkeypatch.setattr(Budget, "for_rows", lambda rows: BUDGET)
    monkeypatch.setattr("nightmill.flows.engine.context.RunContext.save_plot", lambda *_: None)
    monkeypatch.setenv("LAKE", "s3://shop/nightly/")
    root, regular = project.workspace.root, small_shop.events.user_id.value_counts().index[0]
    events, ratings, users = (
        rows.replace({"user_id": {regular: PERSON}})
        for rows in (small_shop.events, small_shop.ratings, small_shop.users)
    )
    events[:-20].to_csv(tmp_path / "events-1.csv", index=False)
    project.configure(
        storage="${LAKE}",
        sources=[
            {"table": "events", "path": "events-*.csv"},
            project.source("ratings", ratings),
            project.source("users", users.assign(visits=1)),
        ],
        segment={"k": 3},
        detect={"orders": {"table": "events"}},
        recommend={"n": 5, "models": ["als", "cf"], "rank_by": "cf"},
    )

    def lose_workspace():
        """All but MLflow's store, which is slow to make."""
        for path in set(root.iterdir()) - {project.workspace.mlflow}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def say(*words, fresh=True):
        if fresh:
            lose_workspace()
        capsys.readouterr()
        assert main([*words, "-c", str(project.file)]) == 0
        return capsys.readouterr().out

    def count(rows):
        return int(say("query", f"select count(*) from {rows}", "--format", "csv").split()[1])

    def run(*flows, **how):
        lose_workspace()
        return {flow: outcome.status for flow, outcome in project.run(*flows, **how).items()}

    def all_objects(name):
        return Workspace(tmp_path / name, "s3://shop/nightly").store.fetch()

    assert set(run().values()) == {"released"}
    assert not (root / "lake").exists()
    assert list(root.glob("releases/*/*")) == [root / "releases/detect/cache"]
    assert set(run().values()) == {"unchanged"}
    assert len(project.output("user_segments")) > 0
    assert {state["release"] for state in json.loads(say("status", "--json"))["flows"].values()} == {1}
    assert "Segment" in say("show", "user", PERSON)
    ratings[["user_id", "item_id"]][:3].to_csv(tmp_path / "pairs.csv", index=False)
    assert pd.read_csv(BytesIO(say("predict", str(tmp_path / "pairs.csv")).encode())).predicted_rating.count() == 3

    events[-50:].to_csv(tmp_path / "events-2.csv", index=False)
    project.source("users", users.assign(visits=2))
    assert run("ingest", "segment", force=True) == {"ingest": "released", "segment": "released"}
    assert count("events") == len(events)
    assert "release 1 is in service" in say("rollback", "segment")
    say("retract", "events-2.csv")
    assert count("events") == len(events) - 20
    give_verdict(Workspace(root, "s3://shop/nightly"), "orders-1", "real")

    before = "\n".join(traces(PERSON, all_objects("before")))
    for place in ("lake/events/part", "users/_former", "segment/2/tables", "train/1/model", "refresh/1/tables"):
        assert place in before
    say("forget", PERSON, fresh=False)
    assert traces(PERSON, all_objects("after")) == traces(PERSON, root) == []
    events.to_csv(tmp_path / "events-3.csv", index=False)
    assert run("ingest") == {"ingest": "released"}
    assert count("events") == (events.user_id != PERSON).sum()
    assert read_verdicts(Workspace(root, "s3://shop/nightly")) == {"orders-1": "real"}


@pytest.mark.parametrize(
    ("flows", "variable", "value", "words"),
    [
        (["ingest"], "AWS_ENDPOINT_URL", "http://127.0.0.1:{port}", "storage: S3 does not answer"),
        (["ingest", "segment"], "AWS_SECRET_ACCESS_KEY", "hunter2", "storage: S3 refuses access"),
    ],
)
def test_a_run_without_s3_fails_at_once_and_alerts(
    project, small_shop, bucket, monkeypatch, capsys, flows, variable, value, words
):
    sent = []
    monkeypatch.setattr("nightmill.flows.engine.delivery.drain", lambda file, *_: sent.append(file.read_text()))
    monkeypatch.setenv(variable, value.format(port=free_port()))
    project.configure(
        storage="s3://shop/nightly",
        sources=[project.source("events", small_shop.events)],
        segment={},
        deliver=[{"to": "http://127.0.0.1/hook", "notify": "failure"}],
    )
    [outcome] = project.run(*flows).values()
    assert outcome.status == "failed"
    assert outcome.headline.startswith(words)
    assert words in sent[0]
    assert "starts again" not in capsys.readouterr().err
