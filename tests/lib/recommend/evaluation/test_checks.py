import pandas as pd
import pytest

from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.evaluation.checks import count_drops, quality_drop, unknown_ids


def test_counts_may_fall_but_not_collapse():
    before = {"rows": 1000, "users": 10, "listed_items": 400}
    assert not list(count_drops(before, {"rows": 600, "users": 1, "listed_items": 150}))
    assert [*count_drops(before, {"rows": 1000, "users": 10, "listed_items": 12})] == [
        "Coverage collapsed. The items that are in some list fell from 400 to 12."
    ]


def test_quality_must_halve_beyond_doubt():
    before = {"ndcg": 0.3, "ndcg_low": 0.28, "validation_users": 900}
    assert not list(quality_drop(before, {"ndcg": 0.12, "ndcg_high": 0.15}))
    assert "0.300 to 0.050" in next(quality_drop(before, {"ndcg": 0.05, "ndcg_high": 0.06}))
    assert "no known user" in next(quality_drop(before, {}))


@pytest.mark.parametrize("column", [None, "user_id", "item_id"])
def test_an_export_whose_ids_changed_form_is_noticed(shop, column):
    events, moment = shop.events.copy(), shop.events.time.max() - pd.Timedelta(days=3)
    if column:
        events.loc[events.time > moment, column] = events[column].str.lower()
    found = list(unknown_ids(build_dataset({"events": events}, {}, None), moment))
    assert [column in problem for problem in found] == ([True] if column else [])
