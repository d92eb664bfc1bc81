"""The report and `status --check` tell the same story. `NIGHTMILL_TEST_PICTURES=DIR` saves each page as a PNG."""

import html
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import jsonschema
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright
from prefect import Flow, get_client

from nightmill import flows
from nightmill.cli.app import main
from nightmill.flows.engine.project import WORKSPACE_VARIABLE
from nightmill.flows.engine.release import rollback
from nightmill.flows.engine.report import write_report
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.detect.tables import INCIDENTS, as_table

CALM = "Nothing needs attention"
PLUGIN = """
from nightmill.plugin import *

class Settings(Section):
    do: str = ""

def count(context):
    do = context.settings.do
    if do == "die":
        raise KeyboardInterrupt
    if do == "fail":
        raise UserError("The <b>table</b> is upside down.")
    with context.connect() as db:
        rows = db.sql("from items").df()
    rows.to_parquet(context.draft.table("counted"))
    return Result(
        f"{len(rows)} items",
        {"items": len(rows)},
        problems=("Half of the items are gone.",) * (do == "hold"),
        warnings=("The return is -94.",) * (do == "warn"),
        no_better="It has 1, against 2." if do == "lose" else None,
    )

SECTION = ReportSection(trend=Trend("Items", "items"))
COUNT = FlowSpec(count, Settings, tables=["items"], outputs={"counted": Output()}, report=SECTION)
"""


def set_up(project, **settings):
    (project.folder / "counting.py").write_text(PLUGIN)
    (project.folder / "in").mkdir()
    (project.folder / "in" / "a.csv").write_text("item_id\ntea\n")
    project.configure(plugins=["counting"], sources=[{"table": "items", "path": "in"}], count={}, **settings)
    project.run()
    (project.folder / "in" / "b.csv").write_text("item_id\njam\n")
    return project


@pytest.fixture(scope="module")
def first_night(module_project):
    return set_up(module_project)


@pytest.fixture
def shop(first_night, tmp_path):
    return first_night.copy_to(tmp_path / "shop")


@pytest.fixture(scope="module")
def browser():
    """It runs in a thread of its own, since Playwright's event loop must not be in the thread that runs flows."""
    if not shutil.which("chromium"):
        yield lambda look: None
        return
    with ThreadPoolExecutor(1) as thread:
        driver = thread.submit(lambda: sync_playwright().start()).result()
        chromium = thread.submit(driver.chromium.launch, executable_path=shutil.which("chromium")).result()
        yield lambda look: thread.submit(look, chromium).result()
        thread.submit(driver.stop).result()


def night(project, do="", **options):
    with suppress(KeyboardInterrupt):
        project.run(overrides=[f"count.do={do}"] * bool(do) + options.pop("overrides", []), **options)


def refuse(project):
    for number in range(6):
        (project.folder / "in" / f"bad-{number}.csv").write_text(f"who\n{number}\n")
    project.run("ingest", trial=True)


def hold_then_try(project):
    night(project, "hold")
    project.run("count", trial=True)
    project.run("ingest")


def pin(project):
    night(project)
    rollback(project.load(), "count", None)
    night(project)


def fall_behind(project):
    shutil.rmtree(project.workspace.root / "attempts")
    releases = project.load().workspace.releases("count")
    releases.record(releases.last_outcome(), ended=datetime.now(UTC) - timedelta(hours=28))
    write_report(project.load())


UNREACHABLE = ["deliver=[{to: nightmill.yaml/x, tables: [counted]}]"]
OUTCOMES = {
    "released": (night, []),
    "unchanged": (lambda project: [night(project), night(project)], []),
    "no better": (lambda project: night(project, "lose"), []),
    "warned": (lambda project: [night(project, "warn") for _ in range(2)], ["count has warnings", "-94"]),
    "forced": (lambda project: night(project, "hold", force=True), ["--force", "Half of", "nightmill rollback count"]),
    "held": (hold_then_try, ["Half of", "nightmill retract in/b.csv", "nightmill run count --force"]),
    "refused": (refuse, [*(f"bad-{number}.csv" for number in range(6)), "nightmill run"]),
    "undelivered": (lambda project: night(project, overrides=UNREACHABLE), ["could not deliver", "deliver.0"]),
    "failed": (lambda project: night(project, "fail"), ["count failed", "The <b>table</b> is", "nightmill run"]),
    "pinned": (pin, ["count is pinned to release 1", "nightmill resume count"]),
    "stale": (fall_behind, ["Stale: count missed", "nightmill up"]),
}


def story(project, capsys):
    capsys.readouterr()
    code = main(["status", "--check", "-c", str(project.file)])
    return html.unescape((project.workspace.out / "report.html").read_text()), code, capsys.readouterr().out


def check_agreement(project, capsys, browser, name, words):
    page, code, status = story(project, capsys)
    assert (CALM in page, code) == ((False, 1) if words else (True, 0))
    assert [word for word in words if word not in page or word not in status] == []

    def look(chromium):
        for width in (1280, 390):
            tab, asked = chromium.new_page(viewport={"width": width, "height": 800}), []
            tab.on("request", lambda request, asked=asked: asked.append(request.url))
            tab.goto((project.workspace.out / "report.html").as_uri())
            expect(
                tab.get_by_role("heading", name="Needs attention" if words else CALM, exact=True)
            ).to_be_in_viewport()
            if folder := os.environ.get("NIGHTMILL_TEST_PICTURES"):
                tab.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
            tab.locator(".flow a[href='#count']").click()
            expect(tab.get_by_role("cell", name="tea")).to_be_visible()
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert [url for url in asked if not url.startswith("file:")] == []
            tab.close()

    browser(look)


@pytest.mark.parametrize("name", OUTCOMES)
def test_the_report_and_status_agree(shop, capsys, browser, name):
    happen, words = OUTCOMES[name]
    happen(shop)
    check_agreement(shop, capsys, browser, name, words)


def test_tonights_figures_stand_apart_from_those_in_service(shop, capsys):
    night(shop, "lose")
    row = story(shop, capsys)[0].split('<div class="flow">')[2]
    assert re.search(r"no better.*: 2 items<br>It has 1, against 2\..*release 1, \d+ min old.*1 items", row, re.DOTALL)


def test_a_killed_night_is_never_calm_and_the_next_one_settles_it(shop, capsys, browser):
    night(shop, "die")
    page, code, status = story(shop, capsys)
    assert (CALM in page, "has not finished" in page, code, "never finished" in status) == (False, True, 1, True)
    assert 'id="stale"' in page
    shop.run("ingest")
    check_agreement(shop, capsys, browser, "killed", ["never finished", "did not end: count"])
    night(shop)
    check_agreement(shop, capsys, browser, "settled", [])


@pytest.mark.parametrize("starter", ["prefect", "cron"])
def test_a_night_that_cannot_read_its_config_says_so(shop, capsys, browser, monkeypatch, starter):
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(shop.workspace.root))
    good = shop.file.read_text()
    shop.file.write_text(good + "segmnet: {}\n")
    if starter == "cron":
        assert main(["run", "-c", str(shop.file)]) == 2
    else:
        with pytest.raises(ConfigError):
            Flow.__call__(flows.nightly, str(shop.file))  # As Prefect's runner starts it.
    shop.file.write_text(good)
    check_agreement(shop, capsys, browser, "typo", ["failed", "did you mean 'segment'?"])


def test_a_page_that_is_opened_late_says_that_it_is_stale(shop, browser):
    def look(chromium):
        tab = chromium.new_page()
        tab.clock.set_fixed_time(datetime.now(UTC) + timedelta(hours=28))
        tab.goto((shop.workspace.out / "report.html").as_uri())
        expect(tab.get_by_text("This report is stale")).to_be_visible()
        expect(tab.get_by_text(CALM)).to_have_count(0)

    browser(look)


def test_on_s3_and_existing_servers_the_links_and_an_outage_show(project, bucket, capsys, browser, monkeypatch):
    prefect = os.environ["PREFECT_API_URL"].removesuffix("/api")
    set_up(project, storage="s3://shop/report", servers={"prefect_url": prefect, "mlflow_ui_url": "http://127.0.0.1:1"})
    check_agreement(project, capsys, browser, "s3", [])
    release, page = project.load().workspace.releases("count").in_service().manifest(), story(project, capsys)[0]
    assert f'href="{prefect}/runs/flow-run/{release.flow_run_id}"' in page
    assert f'href="http://127.0.0.1:1/#/experiments/{release.experiment_id}/runs/{release.run_id}' in page
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        night(project)
    check_agreement(project, capsys, browser, "s3-away", ["failed", "S3 refuses access"])


def test_every_new_incident_is_listed_until_it_is_labelled(project, publish, capsys):
    project.configure(sources=[{"table": "load", "path": "in"}], detect={}, schedules={})
    publish(project.workspace, "detect", "incidents")
    old = pd.Timestamp("2024-01-01", tz="UTC")
    rows = pd.DataFrame({"incident_id": [f"web-{number}" for number in range(9)], "peak_score": range(9)})
    rows = rows.assign(
        detector="web", entity="host", start=old, end=old, rows=1, reason="load", hindsight=False, release=1
    )
    file = project.workspace.releases("detect").in_service().table("incidents")
    # With the columns of an older version.
    pq.write_table(as_table(rows.reindex(columns=INCIDENTS.names), INCIDENTS).select(range(12)), file)
    assert main(["label", "web-0", "harmless", "-c", str(project.file)]) == 0
    page, _, status = story(project, capsys)
    assert all("8 incidents are new" in told and "nightmill show incident web-8" in told for told in (page, status))
    assert all(name in page for name in rows.incident_id)
    assert "web-0, labelled harmless" in page


def test_the_queue_has_a_shared_fault_once_and_then_the_likeliest_cases(project, publish, capsys):
    items = project.source("items", pd.DataFrame({"item_id": ["7"], "title": ["Blue mug"]}))
    project.configure(sources=[items, project.source("load", pd.DataFrame({"cpu": [1.5]}))], detect={}, schedules={})
    project.run("ingest")
    publish(project.workspace, "detect", "incidents")
    hosts = pd.DataFrame({"incident_id": list("abcde"), "entity": list("vwxyz"), "detector": "web", "fault_id": "a"})
    cases = pd.DataFrame({"incident_id": list("fgh"), "detector": "pay", "item_id": "7", "probability": [0.2, 0.8, 1]})
    rows = pd.concat([hosts, cases]).assign(rows=1, peak_score=1, reason="odd", hindsight=False, release=1)
    file = project.workspace.releases("detect").in_service().table("incidents")
    pq.write_table(as_table(rows.assign(start=None, end=None, order_id=None, label=None), INCIDENTS), file)
    config = ["-c", str(project.file)]
    assert main(["label", "h", "real", *config]) == main(["show", "incident", "g", *config]) == 0
    assert "Blue mug (7)" in capsys.readouterr().out
    page, _, status = story(project, capsys)
    assert re.search(r"v and 4 more at once: odd \(\W?a\W?\).*\(\W?g\W?\).*\(\W?f\W?\)", status, re.DOTALL)
    assert "expect about 1 of all 2 (50%) to be real; of the 1 that you chose to label, you found 1 real" in page
    assert "Precision of web: unknown until you label" in page
    assert "Blue mug" in page


def test_prefect_keeps_a_typed_name_explains_its_form_and_states_the_cause(shop):
    named = flows.count.with_options(flow_run_name="before-lunch")
    states = [flow(str(shop.file), ["count.do=fail"], return_state=True) for flow in (named, flows.count)]
    with get_client(sync_client=True) as client:
        names = [client.read_flow_run(state.state_details.flow_run_id).name for state in states]
    assert names == ["before-lunch", "count: failed"]
    assert repr(states[1].result(raise_on_failure=False)) == "count (failed): The <b>table</b> is upside down."
    for flow in (flows.nightly, flows.count):
        assert all(field.get("description") for field in flow.parameters.properties.values())


def test_the_schema_takes_the_examples_and_finds_a_misspelt_key(capsys, pytestconfig):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    for example in (pytestconfig.rootpath / "configs").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(example.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"recommend": {"horizon": 7}}, schema)
