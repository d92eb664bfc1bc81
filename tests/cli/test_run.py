import json
import warnings

import pytest

from nightmill.tasks import ingest as ingest_tasks

pytestmark = pytest.mark.usefixtures("without_plots")


def in_service(project):
    """The bytes of the lake's data, of the releases and of the tables in `out/`."""
    patterns = "lake/**/*.parquet", "lake/*/_delta_log/*.json", "releases/*/[0-9]*/**/*.*", "releases/*/pointer.json"
    root = project.workspace.root
    return {file: file.read_bytes() for pattern in (*patterns, "out/*.parquet") for file in root.glob(pattern)}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "segmnet"], "There is no flow 'segmnet'"),
        (["run", "segment"], "segment is off"),
        (["run", "--set", "policy.gama=1"], "did you mean 'gamma'?"),
        (["run", "--as-of", "yesterday"], "--as-of takes a time"),
        (["run", "--fast"], "--fast"),
        (["rollback", "ingest"], "ingest cannot be rolled back"),
        (["rollback", "policy"], "policy has no release yet"),
        (["query", "from events"], "none yet"),
    ],
)
def test_wrong_usage_exits_with_2_and_creates_nothing(nightmill, tmp_path, words, cause):
    (tmp_path / "nightmill.yaml").write_text("policy:")
    reply = nightmill(tmp_path / "nightmill.yaml", *words)
    assert (reply.code, reply.out) == (2, "")
    assert cause in reply.err
    assert [file.name for file in tmp_path.iterdir()] == ["nightmill.yaml"]


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"name: caf\xe9", "not YAML in UTF-8")])
def test_an_unreadable_config_is_named(nightmill, tmp_path, content, cause):
    if content:
        (tmp_path / "shop.yaml").write_bytes(content)
    reply = nightmill(tmp_path / "shop.yaml", "status")
    assert reply.code == 2
    assert "shop.yaml" in reply.err
    assert cause in reply.err


def test_a_flow_without_its_table_exits_with_1(nightmill, segmented):
    reply = nightmill(segmented.file, "run", "segment")
    assert reply.code == 1
    assert "The lake has no table 'events' yet" in reply.err


def test_an_unreadable_export_is_named_and_changes_nothing(nightmill, segmented):
    assert nightmill(segmented.file, "run").code == 0
    before = in_service(segmented)
    (segmented.folder / "events.parquet").write_bytes(b"PAR1 cut off")
    reply = nightmill(segmented.file, "run")
    assert reply.code == 1
    assert "ingest: events.parquet" in reply.err
    assert "Traceback" not in reply.err
    assert ["segment", "unchanged", "1"] in [line.split()[:3] for line in reply.out.splitlines()]
    assert in_service(segmented) == before
    assert "ingest refused some input\n  events.parquet" in nightmill(segmented.file, "status").out


def test_a_held_release_exits_with_3_until_it_is_forced(nightmill, project, small_shop):
    def call(*words):
        return nightmill(project.file, *words)

    def state():
        return json.loads(call("status", "--json").out)["flows"]["segment"]

    source = {**project.source("events", small_shop.events), "mode": "snapshot"}
    project.configure(sources=[source], segment={"k": 3})
    assert (state()["release"], state()["model_uri"]) == (None, None)
    assert call("run").code == 0
    served = project.output("user_segments")

    project.source("events", small_shop.events.assign(user_id="new" + small_shop.events.user_id))
    held = call("run")
    assert held.code == 3
    assert "Only 0% of the" in held.err
    assert (state()["release"], state()["last_outcome"]["status"]) == (1, "held")
    assert project.output("user_segments").equals(served)

    forced = call("run", "segment", "--force")
    assert forced.code == 0
    assert ["segment", "forced", "2"] in [line.split()[:3] for line in forced.out.splitlines()]
    assert "Only 0% of the" in forced.out
    assert (state()["release"], state()["model_uri"]) == (2, "models:/test-segment@champion")
    assert project.mlflow.get_model_version_by_alias("test-segment", "champion").run_id == state()["run_id"]

    assert "segment release 1 is in service" in call("rollback", "segment").out
    row = next(line for line in call("status").out.splitlines() if line.startswith("segment"))
    assert "1 pinned" in row
    assert f"{len(served)} users in 3 segments" in row
    assert call("resume", "segment").code == 0
    assert not state()["pinned"]


def test_a_setting_that_the_data_does_not_fit_exits_with_2(nightmill, project, small_shop):
    project.configure(sources=[project.source("users", small_shop.users)], segment={"features": ["agee"]})
    reply = nightmill(project.file, "run")
    assert reply.code == 2
    assert "agee" in reply.err


@pytest.mark.filterwarnings("always:an old habit")
def test_warnings_of_libraries_go_to_a_file(nightmill, segmented, monkeypatch):
    take = ingest_tasks.ingest_exports
    monkeypatch.setattr(
        ingest_tasks, "ingest_exports", lambda context: warnings.warn("an old habit", stacklevel=1) or take(context)
    )
    assert nightmill(segmented.file, "run", "ingest").code == 0
    log = (segmented.workspace.logs / "warnings.log").read_text()
    assert "an old habit" in log
    assert "Pandas4Warning" not in log
