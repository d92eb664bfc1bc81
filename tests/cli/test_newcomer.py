"""The commands of the README and the first guide as a newcomer types them, and then the review in a browser."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pandas as pd
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from nightmill.cli.servers import on_free_ports
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.tracking.server_errors import listens

ROOT, PATIENCE = Path(__file__).parents[2], 300
TITLE = "<script>alert(1)</script> [bold] $5"


def commands(page):
    """`make` runs these very tests, and `up` never ends, so it is started by the test that needs it."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines()]
    return [line for line in lines if not line.startswith(("make ", "source ", "nightmill up"))]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    home, shop = tmp_path_factory.mktemp("home"), simulate_shop(users=120, items=40, days=60, seed=1)
    (home / "exports").mkdir()
    shop.events.to_csv(home / "exports" / "orders.csv", index=False)
    shop.items.assign(title=TITLE + shop.items.title).to_csv(home / "exports" / "products.csv", index=False)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "MLFLOW", "NIGHTMILL"))}
    env |= {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    script = "\n".join(commands("docs/start.md") + commands("README.md"))
    done = subprocess.run(["bash", "-e", "-c", script], cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {"cwd": home / "shop", "env": env, "text": True, "stdout": subprocess.PIPE}


def say(shell, *words):
    return subprocess.run(["nightmill", *words], **shell, stderr=subprocess.STDOUT).stdout


def test_show_explains_users_and_items_and_suggests_near_ids(shell):
    first = pd.read_parquet(shell["cwd"] / "workspace/out/recommendations.parquet").iloc[0]
    user = say(shell, "show", "user", first.user_id)
    assert all(words in user for words in ("Segment", "Latest events", first.item_id, first.reason, TITLE))
    assert "Similar items" in say(shell, "show", "item", first.item_id)
    assert f"Did you mean '{first.user_id}'" in say(shell, "show", "user", first.user_id.lower())


@pytest.mark.parametrize("words", [["--help"], ["status"], ["show", "user", "U0001"], ["query", "from events limit 1"]])
def test_quick_commands_import_no_heavy_library(shell, words):
    imported = say({**shell, "env": shell["env"] | {"PYTHONPROFILEIMPORTTIME": "1"}}, *words)
    assert "| nightmill" in imported
    assert not re.search(r"\| +(prefect|mlflow|torch|sklearn|numba)$", imported, re.MULTILINE)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_browser_finds_the_night_in_mlflow_and_in_the_report(shell):
    config = shell["cwd"] / "nightmill.yaml"
    servers = on_free_ports().model_dump(include={"prefect_port", "mlflow_port"})
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"servers": servers, "schedules": {}}))
    with subprocess.Popen(["nightmill", "up"], **shell) as up, sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page, asked = browser.new_page(viewport={"width": 390, "height": 800}), []
            page.on("request", lambda request: asked.append(request.url))
            page.goto((shell["cwd"] / "workspace/out/report.html").as_uri())
            expect(page.locator("h2:visible").first).to_contain_text("attention")
            page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")
            ingest_run = page.locator("#ingest").get_by_role("link", name="MLflow").get_attribute("href")
            expect(page.locator("ol li").first).to_contain_text(TITLE)
            for row in pd.read_parquet(shell["cwd"] / "workspace/out/segments.parquet").itertuples():
                expect(page.get_by_role("cell", name=f"{row.segment_id}: {row.name}")).to_be_visible()
            expect(page.get_by_text("cannot be shown")).to_have_count(0)
            assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 3
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            assert [url for url in asked if not url.startswith(("file:", "data:"))] == []

            page = browser.new_page(viewport={"width": 1400, "height": 900})
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
            page.goto(next(line for line in up.stdout if line.startswith("MLflow")).split()[1])
            page.get_by_role("link", name=re.compile("night of")).last.click(timeout=PATIENCE * 200)
            expect(page.get_by_role("link", name="refresh: release 1")).to_be_visible(timeout=60_000)
            page.get_by_role("tab", name="Artifacts").click()
            expect(page.get_by_text("report.html").first).to_be_visible(timeout=60_000)
            page.goto(re.sub(r":\d+", f":{servers['mlflow_port']}", ingest_run, count=1))
            expect(page.get_by_text(re.compile(r"^\d,\d{3} new rows from")).first).to_be_visible(timeout=60_000)
            assert not re.search(r"\\|&#", page.locator("main").inner_text())
        finally:
            up.terminate()


def test_mlflow_serves_the_recommender(shell):
    status, port = yaml.safe_load(say(shell, "status", "--json")), on_free_ports().mlflow_port
    words = ["models", "serve", "-m", status["flows"]["train"]["model_uri"], "-p", str(port), "--env-manager", "local"]
    env = shell["env"] | {"MLFLOW_TRACKING_URI": status["tracking_uri"], "MLFLOW_DISABLE_TELEMETRY": "true"}
    # The tether takes the server's own children along when its input closes.
    tethered = [sys.executable, "-m", "nightmill.cli.tether", "mlflow", *words]
    with subprocess.Popen(tethered, cwd=shell["cwd"], env=env, stdin=subprocess.PIPE, start_new_session=True) as server:
        while not listens(port):
            assert server.poll() is None
            time.sleep(0.2)
        asked = {"dataframe_records": [{"user_id": "U0001"}]}
        answer = httpx.post(f"http://127.0.0.1:{port}/invocations", json=asked, timeout=PATIENCE, trust_env=False)
    lists = pd.read_parquet(shell["cwd"] / "workspace/out/recommendations.parquet").query("user_id == 'U0001'")
    assert answer.json()["predictions"] == [{"user_id": "U0001", "item_ids": lists.item_id.tolist()}]
