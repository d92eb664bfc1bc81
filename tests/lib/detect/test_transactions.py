import numpy as np
import pandas as pd
import pytest

from nightmill.lib.detect.transactions import compare_with_past
from nightmill.lib.simulate.shop import simulate_shop


def test_a_line_is_set_against_strictly_earlier_ones():
    minutes = pd.to_timedelta([0, 10, 20, 20, 200], "min")
    lines = pd.DataFrame(
        {"user_id": list("abaaa"), "item_id": list("xyxyx"), "quantity": [1, 7, 50, 2, -3], "price": 2}
    )
    compared = compare_with_past(lines.assign(time=pd.Timestamp("2024-01-01", tz="UTC") + minutes), "Asia/Tokyo")
    # In logs of 1 + quantity, the item's one line is log 2 and the shop's mean log 4, which counts twice.
    assert compared["quantity for this item"].usual[2] == pytest.approx(32 ** (1 / 3) - 1)
    assert np.isnan(compared["quantity for this item"].usual[0])
    assert compared["order total for this customer"].observed.tolist() == [2, 14, 104, 104, 6]
    assert compared["orders within an hour"].observed.tolist() == [1, 1, 2, 2, 1]
    assert compared["hour of the day"].observed[0] == 9


def test_neither_later_lines_nor_row_order_change_a_lines_features():
    lines = simulate_shop(users=60, items=40, days=30).events
    early = lines[lines.time <= lines.time.median()].sample(frac=1, random_state=0)
    whole = compare_with_past(lines, "UTC")
    for name, part in compare_with_past(early, "UTC").items():
        np.testing.assert_allclose(part.difference, whole[name].difference[early.index], atol=1e-9)
