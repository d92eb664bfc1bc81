from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core.events import lines_of
from nightmill.lib.detect.features.matrix import build_features
from nightmill.lib.detect.features.past import Past
from nightmill.lib.detect.features.transactions import NAMES, usual_values
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.simulate.shop import simulate_shop


def compare(lines, timezone="UTC", past=None):
    features = build_features(lines_of(lines), [], DetectorSettings(table="events"), timezone, past=past)
    observed, difference = features.observed, features.values
    return SimpleNamespace(observed=observed, difference=difference, usual=usual_values(observed, difference))


def test_a_line_is_set_against_strictly_earlier_ones():
    minutes = pd.to_timedelta([0, 10, 20, 20, 200], "min")
    lines = pd.DataFrame(
        {"user_id": list("abaaa"), "item_id": list("xyxyx"), "quantity": [1, 7, 50, 2, -3], "price": 2}
    )
    compared = compare(lines.assign(time=pd.Timestamp("2024-01-01", tz="UTC") + minutes), "Asia/Tokyo")
    usual, observed = (pd.DataFrame(values, columns=NAMES) for values in (compared.usual, compared.observed))
    # In logs of 1 + quantity, the item's one line is log 2 and the shop's mean log 4, which counts twice.
    assert usual["quantity for this item"][2] == pytest.approx(32 ** (1 / 3) - 1)
    assert np.isnan(usual["quantity for this item"][0])
    assert observed["order total for this customer"].tolist() == [2, 14, 104, 104, 6]
    assert observed["orders within an hour"].tolist() == [1, 1, 2, 2, 1]
    assert observed["hour of the day"][0] == 9
    assert usual["hour of the day"][1] == pytest.approx(9)


def test_neither_later_lines_nor_row_order_change_a_lines_features():
    lines = simulate_shop(users=60, items=40, days=30).events
    early = lines[lines.time <= lines.time.median()].sample(frac=1, random_state=0)
    np.testing.assert_allclose(compare(early).difference, compare(lines).difference[early.index], atol=1e-9)


def test_an_order_and_an_hour_go_on_from_the_past_and_an_order_ends_after_a_days_pause():
    times = pd.Timestamp("2024-01-01 10:00") + pd.to_timedelta([0, 10, 20, 30, 1500], "min")
    lines, past = pd.DataFrame({"user_id": "a", "order_id": list("12121"), "time": times, "amount": 5}), Past({})
    observed = np.concatenate([compare(lines[line : line + 1], past=past).observed for line in range(5)])
    assert observed[:, NAMES.index("order total for this customer")].tolist() == [5, 5, 10, 10, 5]
    assert observed[:, NAMES.index("orders within an hour")].tolist() == [1, 2, 2, 2, 1]


def test_a_line_without_a_time_has_no_features_and_is_nobodys_past():
    lines = pd.DataFrame({"user_id": "a", "item_id": "x", "quantity": [1, 90, 3]})
    compared = compare(lines.assign(time=["2024-01-01", None, "2024-01-02"]))
    assert np.isnan(compared.difference[1]).all()
    assert compared.usual[2, 0] == pytest.approx(1)


def test_amounts_are_those_that_move_money_and_spellings_of_a_type_are_one_kind():
    types = ["purchase", "Purchase", "Page View", "refund", "cancelled"]
    lines = pd.DataFrame({"user_id": "a", "item_id": "x", "order_id": list("12345"), "type": types, "amount": 8})
    compared = compare(lines.assign(quantity=2, time=pd.date_range("2024-01-01", periods=5, freq="min")))
    observed = pd.DataFrame(compared.observed, columns=NAMES).fillna(-1)
    assert observed["price for this item"].tolist() == [4] * 5
    assert observed["amount for this customer"].tolist() == [8, 8, -1, 8, -1]
    assert observed["orders within an hour"].tolist() == [1, 2, 1, 1, 1]


def test_a_guest_is_compared_with_the_shop_and_not_with_other_guests():
    lines = pd.DataFrame(
        {"user_id": [None, "a"] * 20 + [None, "new"], "item_id": "x", "price": [500, 5] * 20 + [900] * 2}
    )
    compared = compare(lines.assign(time=pd.date_range("2024-01-01", periods=41)[[*range(41), 40]]))
    guest, newcomer = compared.usual[-2:, NAMES.index("order total for this customer")]
    assert guest == pytest.approx(newcomer)
