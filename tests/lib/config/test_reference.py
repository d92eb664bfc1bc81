import runpy
from pathlib import Path

DOCS = Path(__file__).parents[3] / "docs"


def test_the_config_reference_is_current_and_explains_every_setting():
    page = runpy.run_path(str(DOCS / "config_reference.py"))["reference"]()
    assert (DOCS / "config.md").read_text(encoding="utf-8") == page, "Run python docs/config_reference.py"
    assert [line for line in page.splitlines() if line.endswith("|  |")] == []
