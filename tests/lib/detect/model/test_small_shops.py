import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core.events import lines_of
from nightmill.lib.detect.features.matrix import build_features
from nightmill.lib.detect.model.lines import fit_line_detector
from nightmill.lib.detect.settings import DetectorSettings


def shop(hour="00:00", zone="UTC", **columns):
    """300 orders on 300 of 700 days, so across several changes of summer time."""
    rng = np.random.default_rng(0)
    days = pd.date_range(f"2022-01-01 {hour}", periods=700, tz=zone)[np.sort(rng.permutation(700)[:300])]
    ids = {"user_id": rng.integers(30, size=300), "item_id": np.arange(300) % 20, "order_id": range(300)}
    return pd.DataFrame(ids).astype(str).assign(time=days.tz_convert("UTC"), **columns)


def reasons(lines, timezone="UTC"):
    settings = DetectorSettings(table="events")
    features = build_features(lines_of(lines), [], settings, timezone, categories=lines.filter(["country"]).columns)
    detector = fit_line_detector(features, settings, 0, chosen=np.isfinite(features.values).any(axis=1))
    return detector.predict(features, explain=True).reason.dropna()


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin"])
@pytest.mark.parametrize(("hour", "zone"), [("00:00", "UTC"), ("00:00", "Europe/Berlin"), ("12:00", "America/Denver")])
def test_dates_at_one_hour_have_no_hour(hour, zone, timezone):
    features = build_features(shop(hour, zone), [], DetectorSettings(table="events"), timezone)
    assert np.isnan(features.values[:, -1]).all()


@pytest.mark.parametrize("columns", [{}, {"quantity": 1}, {"quantity": 1, "price": 0.99}])
def test_lines_that_are_all_alike_are_no_incident(columns):
    assert reasons(shop(**columns), "Europe/Berlin").empty


def test_a_few_hours_among_dates_are_no_incident():
    lines = shop("12:00", quantity=1)
    lines.loc[[100, 200], "time"] += pd.Timedelta(minutes=437)
    assert reasons(lines).empty


def test_the_first_departure_from_a_constant_quantity_is_flagged():
    lines = shop(quantity=1)
    lines.loc[299, "quantity"] = 500
    assert reasons(lines).to_dict() == {299: "quantity for this item 500 (expected 1)"}


def test_without_hours_orders_are_counted_by_the_day():
    lines = shop()
    lines.loc[270:, ["user_id", "time"]] = ["7", lines.time.max()]
    assert reasons(lines)[299].startswith("orders on one day 30 ")


def test_a_dear_item_is_compared_with_its_own_price():
    lines = shop(price=10.0)
    lines.loc[[250, 260, 270], ["item_id", "price"]] = [["dear", 300], ["dear", 300], ["dear", 3]]
    found = reasons(lines)
    assert found.index[found.str.contains("price")].tolist() == [270]
    assert found[270].startswith("price for this item 3 (expected 300)")


def test_at_a_terminal_only_a_large_amount_is_suspect():
    lines = shop(price=np.random.default_rng(0).lognormal(4, 0.7, 300))
    lines.loc[[280, 290], "price"] = [0.05, 9000]
    assert reasons(lines).index.tolist() == [290]


def test_a_country_is_suspect_where_it_is_new_for_a_customer_who_stays_at_home():
    lines = pd.concat(
        [shop(price=10.0).assign(time=lambda rows, n=n: rows.time + pd.Timedelta(days=700 * n)) for n in range(4)],
        ignore_index=True,
    )
    lines["country"] = np.where(
        lines.user_id == "3", lines.index.astype(str), np.where(lines.user_id < "2", "FR", "DE")
    )
    last = lines.index[lines.user_id == "7"][-1]
    lines.loc[last, "country"] = "FR"
    assert reasons(lines).loc[300:].to_dict() == {last: "new country for this customer"}
