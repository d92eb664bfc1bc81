import json

import jsonschema
import pytest
import yaml

from nightmill.cli.app import main
from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.release import resume, rollback


@pytest.mark.usefixtures("without_plots")
def test_the_report_opens_with_what_needs_attention(segmented):
    def opening():
        return (segmented.workspace.out / "report.html").read_text().partition("<table>")[0]

    segmented.run()
    assert "Nothing needs attention" in opening()
    segmented.run("segment", overrides=["segment.k=4"])
    rollback(load_project(segmented.file), "segment", None)
    assert "segment is pinned" in opening()
    resume(load_project(segmented.file), "segment")
    segmented.run("ingest", overrides=["sources.0.path=<b>gone"])
    assert "pinned" not in opening()
    assert "ingest: refused.</span> &lt;b&gt;gone: no file matches" in opening()


def test_the_schema_takes_the_examples_and_finds_a_misspelt_key(capsys, pytestconfig):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    for example in (pytestconfig.rootpath / "configs").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(example.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"recommend": {"horizon": 7}}, schema)
