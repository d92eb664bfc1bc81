"""The lake and releases on a real S3 server: faults, kills, retention and moving."""

import shutil
from itertools import count, repeat

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError
from pyarrow import fs

from nightmill.cli.app import main
from nightmill.cli.servers import free_port
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.housekeeping.old_releases import remove_releases
from nightmill.lib.housekeeping.old_versions import remove_versions
from nightmill.lib.store import s3_folder
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.lake_writer import append_rows, write_rows
from nightmill.lib.store.query import connect_read_only
from nightmill.lib.store.s3_client import client, delta_options
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.experiment import Experiment
from nightmill.lib.tracking.ownership import workspace_id

STORAGE = "s3://shop/project"


@pytest.fixture
def workspace(bucket, tmp_path, publish):
    """With a table of one row, and one release."""
    workspace = Workspace(tmp_path / "workspace", STORAGE)
    fill(workspace, publish)
    return workspace


def fill(workspace, publish):
    append_rows(workspace.lake, "load", pa.table({"n": [1]}))
    publish(workspace, "segment", "segments")


def rows(workspace):
    with connect_read_only(workspace) as db:
        return db.sql("select (select list(n order by n) from load), (select count(*) from segments)").fetchall()[0]


def objects(folder):
    found = client().get_file_info(fs.FileSelector(f"shop/project/{folder}", recursive=True))
    return sorted(entry.path.removeprefix(f"shop/project/{folder}/") for entry in found if entry.is_file)


def command(folder, storage, *words):
    (folder / "nightmill.yaml").write_text(f"name: shop\nstorage: '{storage}'\npolicy: {{env: MarsRover-v0}}")
    return main([*words, "-c", str(folder / "nightmill.yaml")])


def test_the_lake_is_plain_delta_and_a_rival_commit_is_refused(workspace):
    rival = DeltaTable(f"{STORAGE}/lake/load", storage_options=delta_options())
    assert pa.table(rival.scan()).to_pydict() == {"n": [1]}
    write_rows(workspace.lake, "load", pa.table({"n": [2]}), mode="overwrite")
    with pytest.raises(CommitFailedError):
        rival.delete("n = 1")
    assert rows(workspace) == ([2], 1)


def test_publishing_can_be_cut_short_at_any_upload(workspace, publish, monkeypatch):
    real = client()

    class Dying:
        """It leaves an empty object, as Arrow does when it is interrupted."""

        def __init__(self, uploads):
            self.left = count(uploads, -1)

        def __getattr__(self, name):
            return getattr(real, name)

        def open_output_stream(self, key, **how):
            if next(self.left) <= 0:
                real.open_output_stream(key).close()
                raise KeyboardInterrupt
            return real.open_output_stream(key, **how)

    for uploads in range(4):
        with monkeypatch.context() as patch:
            patch.setattr(s3_folder, "client", repeat(Dying(uploads)).__next__)
            with pytest.raises(KeyboardInterrupt):
                publish(workspace, "segment", "segments", f"killed_{uploads}")
        shutil.rmtree(workspace.root)
        assert rows(workspace) == ([1], 1)
    assert workspace.releases("segment").numbers() == [1, 2]
    assert list(workspace.releases("segment").folder(2).tables()) == ["killed_3", "segments"]
    publish(workspace, "segment", "segments")
    assert rows(workspace) == ([1], 3)


def test_what_retention_removes_leaves_s3_and_every_cache(workspace, publish, tmp_path, monkeypatch):
    monkeypatch.setattr("nightmill.lib.store.compaction.MOST_SMALL_FILES", 1)
    reader = Workspace(tmp_path / "laptop", STORAGE)
    assert rows(reader) == rows(workspace) == ([1], 1)
    append_rows(workspace.lake, "load", pa.table({"n": [2]}))
    compact(workspace.lake, "load")
    publish(workspace, "segment", "segments")
    workspace.releases("segment").store.write("3/tables/half.parquet", "a killed upload")
    remove_versions(workspace.lake, "load", ())
    remove_releases(workspace.releases("segment"), {2})
    assert objects("releases/segment") == ["2/manifest.json", "2/tables/segments.parquet", "pointer.json"]
    [data] = [name for name in objects("lake/load") if "/" not in name]
    assert {file.name for file in workspace.store.local.rglob("*.parquet")} == {"segments.parquet"}
    assert rows(reader) == ([1, 2], 2)
    assert sorted(file.name for file in reader.store.local.rglob("*.parquet")) == [data, "segments.parquet"]


def test_a_copy_is_fetched_once_and_again_when_either_side_changes(workspace, tmp_path):
    def table(workspace):
        return workspace.releases("segment").in_service().table("segments")

    reader = Workspace(tmp_path / "laptop", STORAGE)
    assert table(reader).stat().st_ino == table(reader).stat().st_ino
    table(reader).write_text("damaged")
    assert rows(reader) == ([1], 1)
    with workspace.releases("segment").folder(1).store.editing() as folder:
        pd.DataFrame({"release": range(5)}).to_parquet(folder / "tables" / "segments.parquet")
    assert rows(reader) == ([1], 5)


def test_a_query_reaches_only_the_tables(workspace):
    with connect_read_only(Workspace(workspace.root, STORAGE)) as db:
        for place in (workspace.root / "storage.txt", f"{STORAGE}/releases/segment/pointer.json"):
            with pytest.raises(duckdb.Error, match="disabled by configuration"):
                db.sql(f"from read_text('{place}')").fetchall()


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{port}", "does not answer"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "refuses access"),
        ("AWS_ACCESS_KEY_ID", "hunter2", "refuses access"),
        ("BUCKET", "missing", "no bucket 'missing'"),
    ],
)
def test_a_fault_is_named_and_never_looks_empty(workspace, tmp_path, monkeypatch, capsys, variable, value, words):
    monkeypatch.setenv("BUCKET", "shop")
    monkeypatch.setenv(variable, value.format(port=free_port()))
    assert command(tmp_path, "s3://${BUCKET}/project", "status") == 1
    said = capsys.readouterr()
    assert said.out == ""
    assert words in said.err
    assert "hunter2" not in said.err
    if variable != "BUCKET":
        # The fault comes in the middle of a run.
        lake, releases = workspace.lake, workspace.releases("segment")
        for step in (lake.versions, releases.pointer, lambda: append_rows(lake, "load", pa.table({"n": [2]}))):
            with pytest.raises(OSError, match=words) as fault:
                step()
            assert "hunter2" not in str(fault.value)


@pytest.mark.parametrize("storage", ["shop/lake", "s3://me:hunter2@shop", "s3://shop/../x", "${WRONG}", "${UNSET}"])
def test_a_wrong_setting_is_named_and_not_quoted(storage, aws, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WRONG", "s3://me:hunter2@shop")
    assert command(tmp_path, storage, "status") == 2
    said = capsys.readouterr().err
    assert "storage" in said
    assert "hunter2" not in said


def test_a_newer_format_on_s3_is_refused(workspace, tmp_path):
    workspace.store.write("format.json", '{"version": 99, "written_by": "9.0"}')
    with pytest.raises(ConfigError, match="format version 99"):
        rows(Workspace(tmp_path / "laptop", STORAGE))


def test_moving_to_s3_and_back_takes_a_copy(bucket, tmp_path, publish):
    root, disk = tmp_path / "workspace", fs.LocalFileSystem()
    fill(Workspace(root), publish)
    Workspace(root).record_format()
    for name in ("lake", "releases"):
        with pytest.raises(ConfigError, match="holds a lake or releases of its own"):
            rows(Workspace(root, STORAGE))
        fs.copy_files(str(root / name), f"shop/project/{name}", disk, client())
        shutil.rmtree(root / name)
    with pytest.raises(ConfigError, match=f"s3://shop/mistyped holds no lake, but this workspace had one at {root}"):
        rows(Workspace(root, "s3://shop/mistyped"))
    assert rows(Workspace(root, STORAGE)) == ([1], 1)
    fill(Workspace(root, STORAGE), publish)
    for elsewhere in ("s3://shop/another", None):
        with pytest.raises(ConfigError, match=f"had one at {STORAGE}"):
            rows(Workspace(root, elsewhere))
    fs.copy_files("shop/project", str(root), client(), disk)
    assert rows(Workspace(root)) == ([1, 1], 2)
    assert not (root / "cache").exists()


def test_a_mistyped_prefix_is_noticed_from_the_first_write(bucket, tmp_path):
    Workspace(tmp_path, STORAGE).record_format()
    with pytest.raises(ConfigError, match=f"had one at {STORAGE}"):
        Workspace(tmp_path, "s3://shop/mistyped").record_format()
    assert Workspace(tmp_path, STORAGE).lake.versions() == {}


def test_a_new_workspace_owns_the_runs_and_models_of_the_lost_one(workspace, tmp_path):
    first, heir = workspace_id(workspace), Workspace(tmp_path / "heir", STORAGE)
    marks = [Experiment(one, "", "").mark for one in (workspace, heir)]
    assert marks == [{"nightmill.workspace": first}] * 2
    assert workspace_id(heir) != first
