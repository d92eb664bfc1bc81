import pytest

from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.release import rollback
from nightmill.lib.store.releases import Pointer


@pytest.mark.parametrize(("pinned", "served"), [(False, 2), (True, 3)])
def test_rolling_back_train_brings_its_newest_lists_along_unless_they_are_pinned(project, publish, pinned, served):
    project.configure(sources=[{"table": "events", "path": "events.csv"}], recommend={})
    for model in (1, 2):
        publish(project.workspace, "train")
        for _ in range(3 - model):
            publish(project.workspace, "refresh", "candidates", upstream=model)
    lists = project.workspace.releases("refresh")
    lists.point(Pointer(release=3, pinned=pinned))

    rollback(load_project(project.file), "train", None)
    assert lists.pointer() == Pointer(release=served, pinned=pinned)
    assert project.output("candidates").release.max() == served
