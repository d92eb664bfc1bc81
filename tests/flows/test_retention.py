import pandas as pd

from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.release import rollback


def test_nights_leave_the_last_releases_with_their_models_and_rows(project, small_shop, without_plots):
    lake, releases, events = project.workspace.lake, project.workspace.releases("segment"), small_shop.events

    def deliver(rows_short):
        source = project.source("events", events[:-rows_short].assign(price=rows_short)) | {"mode": "snapshot"}
        project.configure(sources=[source], segment={"k": 3}, retention={"releases": 2})
        return project.run("ingest")["ingest"]

    def count(version):
        return lake.connect({"events": version}).sql("select count(*) from events").fetchall()[0][0]

    deliver(9)
    with project.workspace.lock("flow-detect"):
        for rows_short in (8, 7):
            deliver(rows_short)
        assert count(0) == len(events) - 9, "a running flow may have pinned it"
    (spilled := project.workspace.root / ".spill-killed").mkdir()
    first = project.run("segment")["segment"]
    assert not spilled.exists()
    project.run("segment", trial=True)
    for rows_short in (6, 5):
        deliver(rows_short)
        assert project.run("segment")["segment"].status == "released"

    kept = releases.manifests()
    assert [release.number for release in kept] == [2, 3]
    assert [count(release.inputs["events"]) for release in kept] == [len(events) - 6, len(events) - 5]
    assert len(list((lake.root / "events").glob("*.parquet"))) == 2
    files = project.workspace.mlflow / "artifacts"
    assert {folder.name for folder in files.glob("models/*")} == {release.model_id for release in kept}
    assert {one.tags["release"] for one in project.mlflow.search_model_versions()} == {"2", "3"}
    assert project.mlflow.get_run(first.run_id).data.metrics["k"] == 3
    ingested = {release.run_id for release in project.workspace.releases("ingest").manifests()}
    assert {table.parents[2].name for table in files.glob("*/artifacts/tables/intake.json")} == ingested

    assert rollback(load_project(project.file), "segment", None).number == 2
    model = project.model("segment")
    assert len(model.predict(pd.DataFrame(model.input_example))) == 1
