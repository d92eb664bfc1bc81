from prefect import get_client

from nightmill.flows import ingest


def test_ingest_releases_when_the_lake_changes_and_names_what_it_refuses(project):
    inbox = project.folder / "in"
    inbox.mkdir()
    (inbox / "a.csv").write_text("rack,time,cpu\n1,2024-03-01,0.5\n2,2024-03-01,0.7\n2,soon,0.1\n")
    project.configure(sources=[{"table": "load", "path": "in"}], detect={"racks": {"table": "load", "entity": "rack"}})
    first = project.run("ingest")["ingest"]
    assert (first.status, first.headline) == ("released", "2 new rows from 1 file, 1 rejected")
    assert project.query("select rack from load order by 1").rack.tolist() == ["1", "2"]
    assert project.query("select line from rejects").line.tolist() == [4]
    assert project.run("ingest")["ingest"].status == "unchanged"

    (inbox / "b.csv").write_text("rack,time,cpu\n1,01/02/2024,0.5\n")
    (inbox / "c.csv").write_text("rack,time,cpu\n1,2024-03-01,0.5\n1,2024-03-02,0.5\n")
    third = project.run("ingest")["ingest"]
    assert (third.status, third.headline) == ("refused", "1 new row from 1 file, 1 already in the lake")
    assert any("in/b.csv" in note and "date_order" in note for note in third.notes)
    assert len(project.query("from load")) == 3


def test_prefect_records_no_value_of_a_source_that_is_set_on_the_command_line(project):
    project.configure(sources=[{"table": "events", "path": "in"}])
    state = ingest(str(project.file), ["sources.0.path=elsewhere", "seed=1"], return_state=True)
    assert "elsewhere: no file matches" in state.message
    with get_client(sync_client=True) as client:
        recorded = client.read_flow_run(state.state_details.flow_run_id).parameters
    assert recorded["overrides"] == ["sources.0.path=***", "seed=1"]
