import pandas as pd
import pytest

from nightmill.flows.detect import DETECT
from nightmill.lib.store.atomic import replacing
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.releases import Pointer
from nightmill.lib.store.workspace import Addresses, Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half(path):
        with replacing(path) as draft:
            draft.write_text("ne")
            raise OSError("disk full")

    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half(tmp_path / "file")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"file": "old"}


def test_a_draft_left_by_a_crash_is_no_part_of_the_next_release(workspace, publish):
    releases = workspace.releases("detect")
    releases.start_draft().table("half").write_text("PAR1")
    assert (releases.numbers(), releases.in_service()) == ([], None)
    publish(workspace, "detect", "incidents")
    assert list(releases.in_service().tables()) == ["incidents"]


def test_out_follows_the_pointer_and_is_mended(workspace, publish):
    publish(workspace, "detect", "incidents")
    publish(workspace, "detect", "incidents", "extra")
    (workspace.out / "incidents.parquet").write_text("edited")
    (workspace.out / "mine.parquet").write_text("a user's file")
    workspace.releases("detect").point(Pointer(release=1))
    follow_outputs(workspace, "detect", DETECT.outputs)
    assert sorted(file.stem for file in workspace.out.iterdir()) == ["incidents", "mine"]
    assert pd.read_parquet(workspace.out / "incidents.parquet").release.tolist() == [1]


def test_history_takes_each_releases_own_rows_once(workspace, publish):
    publish(workspace, "detect", "anomaly_scores")
    publish(workspace, "detect", "anomaly_scores")
    for number in (2, 1):
        workspace.releases("detect").point(Pointer(release=number))
        follow_outputs(workspace, "detect", DETECT.outputs)
    with workspace.lake.connect(workspace.lake.versions()) as db:
        assert db.sql("from anomaly_history order by 1").fetchall() == [(1,), (2,)]


def test_servers_count_only_while_up_holds_its_lock(workspace):
    servers = Addresses(prefect="prefect", mlflow="mlflow")
    with workspace.lock("up"):
        workspace.announce(servers)
        assert workspace.servers() == servers
    assert workspace.servers() is None
