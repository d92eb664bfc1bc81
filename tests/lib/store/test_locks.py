from nightmill.lib.store.workspace import Workspace


def test_asking_after_a_dead_run_leaves_its_lock_file_as_a_trace(tmp_path):
    workspace = Workspace(tmp_path)
    with workspace.lock("run"):
        assert workspace.is_locked("run")
    assert not workspace.is_locked("run")
    assert (workspace.locks / "run.lock").exists()
