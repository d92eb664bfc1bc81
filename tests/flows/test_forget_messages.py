from nightmill.cli.app import main
from nightmill.lib.housekeeping.erase_messages import erase_from_messages
from nightmill.lib.store.releases import Outcome

PERSON = "zq7@example.org"


def test_a_message_that_quotes_the_person_is_masked_wherever_it_was_recorded(project, monkeypatch, traces):
    def fail(*_):
        raise ValueError(f"cannot read {PERSON + ',tea'!r} in line 17")

    monkeypatch.setattr("nightmill.tasks.ingest.ingest_sources", fail)
    project.configure(sources=[{"table": "events", "path": "in"}])
    assert project.run()["ingest"].status == "failed"
    places = " ".join(traces("zq7", project.workspace.root))
    assert all(place in places for place in ("outcome.json", "report.html", "error.log", "error.txt", "mlflow.db"))
    assert main(["forget", PERSON, "-c", str(project.file)]) == 0
    assert traces("zq7", project.workspace.root) == []
    assert "'xx9@xxxxxxx.xxx,xxx' in line 17" in project.workspace.releases("ingest").last_outcome().headline


def test_a_short_id_spoils_no_other_message(project):
    project.configure(sources=[{"table": "events", "path": "in"}])
    releases = project.workspace.releases("ingest")
    releases.record(Outcome(flow="ingest", status="refused", headline="17 rows", notes=("'170'", r"it has '17\tjam'")))
    assert erase_from_messages(project.workspace, "17") == []
    assert (releases.last_outcome().headline, *releases.last_outcome().notes) == (
        "17 rows",
        "'170'",
        r"it has '99\xxxx'",
    )
