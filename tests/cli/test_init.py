import csv
import subprocess
import sys

import pytest

from nightmill.cli.app import main
from nightmill.flows.engine.project import load_project
from nightmill.lib.ingest.infer import totals
from nightmill.lib.ingest.pipeline import ingest_sources

ORDERS = "Customer ID,SKU,Order Date,Qty\n" + "".join(f"c{n % 3},p{n},2024-03-01,2\n" for n in range(10))


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NIGHTMILL_CONFIG", raising=False)
    (tmp_path / "exports").mkdir()
    return tmp_path / "exports"


def ingest(file=None):
    config = (project := load_project(file)).config
    summary = ingest_sources(config.sources, project.workspace, config.folder)
    return {table: counts.new for table, counts in summary.tables.items()}, summary.refused


def test_the_config_takes_todays_files_and_tomorrows(exports, capsys):
    (exports / "orders-2024-03-01.csv").write_text(ORDERS)
    (exports / "films.dat").write_text("".join(f"p{n}::Dr. No ({n})::Action|Spy\n" for n in range(10)))
    assert main(["init", "exports", "-c", "elsewhere/shop.yaml"]) == 0
    assert "user_id = Customer ID" in capsys.readouterr().out
    assert list(load_project("elsewhere/shop.yaml").flows) == ["ingest", "segment", "detect", "train", "refresh"]
    (exports / "orders-2024-03-02.csv").write_text(ORDERS.replace("03-01", "03-02"))
    assert ingest("elsewhere/shop.yaml") == ({"events": 20, "items": 10}, [])


def test_orders_with_prices_get_a_forecast(exports):
    (exports / "orders.csv").write_text(ORDERS.replace("Qty", "Price"))
    assert main(["init", "exports"]) == 0
    assert load_project().config.section("value").horizon_days == 90


def test_open_settings_are_asked_for_and_are_the_only_edits_needed(exports, tmp_path, capsys):
    (exports / "a.csv").write_text(ORDERS.replace("2024-03-01,2", '01/03/2024,"1,200"'))
    assert main(["init", "exports"]) == 0
    said = capsys.readouterr().out
    assert "Edit needed: set `date_order`" in said
    assert "Edit needed: set `decimal`" in said
    assert load_project().config.sources[0].date_order is None
    file = tmp_path / "nightmill.yaml"
    file.write_text(file.read_text().replace("# date_order", "date_order").replace("# decimal", "decimal"))
    assert ingest() == ({"events": 10}, [])


def test_a_doubtful_source_is_counted_and_listed_as_an_edit(exports, tmp_path, capsys):
    lines = "".join(f"{n // 2},c{n // 2},p{n % 3},2024-03-01,1,{20 + n // 2}\n" for n in range(20))
    (exports / "a.csv").write_text(f"Order ID,Customer ID,SKU,Order Date,Qty,Order Total\n{lines}")
    assert main(["init", "exports"]) == 0
    said = capsys.readouterr().out
    assert "events: 10 orders, 20 lines, 10 customers, 3 items" in said
    assert f"`unconfirmed` line: {load_project().config.sources[0].unconfirmed}." in said
    assert not (tmp_path / "workspace").exists()


def test_large_exports_are_not_added_up(exports, capsys, monkeypatch):
    monkeypatch.setattr(totals, "MOST_BYTES", len(ORDERS) - 1)
    (exports / "a.csv").write_text(ORDERS)
    assert main(["init", "exports", "-c", "shop.yaml"]) == 0
    said = capsys.readouterr().out
    assert "`nightmill run ingest -c shop.yaml` loads them and prints their totals" in said
    assert "10 lines" not in said


def test_odd_names_stay_text(exports, capsys):
    entity, odd = "host: #{a}, 'b'", "x\u2028policy: {}\x1b[2J"
    with (exports / "[a] *\nseed: 3 #1.csv").open("w", encoding="utf-8", newline="") as stream:
        lines = [[f"2024-03-01 10:0{n // 2}", f"h{n % 2}", n / 7, "idle"] for n in range(10)]
        csv.writer(stream).writerows([["null", entity, odd, "label"], *lines])
    (exports / "b\npolicy:\n.txt").write_text("Nothing\nhere\n")
    assert main(["init", "exports"]) == 0
    config = load_project().config
    assert (config.seed, config.policy, config.detect["telemetry"].entity) == (0, None, entity)
    assert config.sources[0].columns == {"time": "null", "own_label": "label"}
    assert "\x1b" not in capsys.readouterr().out
    assert ingest() == ({"telemetry": 10}, [])


def test_a_config_is_replaced_only_with_force(exports, tmp_path, capsys):
    (exports / "a.csv").write_text(ORDERS)
    (tmp_path / "nightmill.yaml").write_text("mine")
    assert main(["init", "exports"]) == 2
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / "nightmill.yaml").read_text() == "mine"
    assert main(["init", "exports", "--force"]) == 0
    assert load_project().config.sources[0].path == "exports"


@pytest.mark.parametrize(("path", "message"), [("exprots", "No export is at exprots"), ("exports", "neither times")])
def test_without_a_table_nothing_is_written(exports, tmp_path, capsys, path, message):
    (exports / "a.csv").write_text("user,item\na,b\n")
    assert main(["init", path]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "nightmill.yaml").exists()


def test_init_loads_no_heavy_library(exports):
    (exports / "a.csv").write_text(ORDERS)
    script = (
        "import sys; from nightmill.cli.app import main; assert main(['init', 'exports']) == 0; "
        "assert not {'prefect', 'mlflow', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
