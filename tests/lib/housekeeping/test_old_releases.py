import pytest

from nightmill.lib.housekeeping.old_releases import needed_releases, remove_releases
from nightmill.lib.store.releases import Pointer
from nightmill.lib.store.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def prune(workspace, flow):
    related = {"train": (None, ["refresh"]), "refresh": ("train", [])}.get(flow, ())
    remove_releases(workspace.releases(flow), needed_releases(workspace, flow, 2, *related))
    return workspace.releases(flow).numbers()


def test_the_release_in_service_and_the_one_before_it_stay_and_no_number_comes_again(workspace, publish):
    for _ in range(7):
        publish(workspace, "segment", "segments")
    releases = workspace.releases("segment")
    releases.point(Pointer(release=3, pinned=True))
    (releases.folder(1).path / "manifest.json").unlink()
    assert prune(workspace, "segment") == [2, 3, 6, 7]
    assert sorted(path.name for path in releases.root.iterdir()) == ["2", "3", "6", "7", "pointer.json"]
    assert releases.next_number() == 8


def test_hourly_lists_leave_the_newest_of_each_kept_model(workspace, publish):
    for model in range(1, 6):
        publish(workspace, "train")
        prune(workspace, "train")
        for _ in range(3):
            publish(workspace, "refresh", upstream=model)
            prune(workspace, "refresh")
    assert prune(workspace, "refresh") == [12, 14, 15]
    assert prune(workspace, "train") == [4, 5]


def test_a_model_stays_while_lists_name_it_or_are_being_made(workspace, publish):
    for _ in range(5):
        publish(workspace, "train")
    with workspace.lock("flow-refresh"):
        assert prune(workspace, "train") == [1, 2, 3, 4, 5]
        publish(workspace, "refresh", upstream=1)
    assert prune(workspace, "train") == [1, 4, 5]
