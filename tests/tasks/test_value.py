import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from nightmill.cli.show import show_one
from nightmill.flows.engine.forget import forget
from nightmill.flows.engine.release import rollback
from nightmill.lib.simulate.shop import simulate_shop


def test_the_forecast_reaches_segments_the_report_a_database_and_mlflow(project, capsys):
    shop, file = simulate_shop(users=700, items=60, days=180, seed=2), project.folder / "shop.db"
    times = shop.events.time.max() - pd.to_timedelta([70 + 12 * step for step in range(8)], unit="D")
    regular = pd.DataFrame({"user_id": "<b>", "item_id": "X", "time": times, "quantity": 1, "price": 9000.0})
    events = pd.concat([shop.events, regular], ignore_index=True)
    deliver = [{"to": f"sqlite:///{file}", "tables": ["customer_value"]}]
    project.configure(
        sources=[project.source("events", events)], value={"horizon_days": 30}, segment={"k": 3}, deliver=deliver
    )

    def delivered():
        with closing(sqlite3.connect(file)) as db:
            return dict(db.execute("select user_id, expected_spend from customer_value"))

    waiting = project.run("ingest", "value", as_of=events.time.min() + pd.Timedelta(days=4))["value"]
    assert (waiting.status, delivered()) == ("released", {})
    assert waiting.headline.startswith("Too little history")
    project.run("value", as_of="2025-05-25T00:00Z")
    earlier = delivered()
    assert {outcome.status for outcome in project.run("value", "segment").values()} == {"released"}

    rows = project.output("customer_value").set_index("user_id")
    assert rows.reason["<b>"] == "bought every 12 days, none for 70"
    assert rows.spend_at_stake["<b>"] == pytest.approx(9000 * 30 / 12)
    by_type = rows.buy_probability.groupby(shop.customer_types).mean()
    assert by_type["loyal"] > 0.85 > 0.25 > by_type["lapsed"]
    assert delivered() == rows.expected_spend.to_dict()
    assert project.output("segments").expected_spend.sum() == pytest.approx(rows.expected_spend.sum())
    assert project.output("value_forecasts").real.notna().tolist() == [True, False]
    assert "<td>&lt;b&gt;</td>" in (project.load().workspace.out / "report.html").read_text()
    show_one(project.load().config.file, "user", "<b>")
    assert "22500.0" in capsys.readouterr().out
    some = events[events.user_id.isin(rows.index[:40])]
    answer = project.model("value").predict(some.assign(time=some.time.astype(str))).set_index("user_id")
    pd.testing.assert_frame_equal(answer, rows[:40])

    rollback(project.load(), "value", None)
    assert delivered() == earlier
    forget(project.load(), "<b>")
    assert set(earlier) - set(delivered()) == {"<b>"}
    assert "<b>" not in set(project.output("value_samples").user_id)
