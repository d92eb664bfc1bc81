import pandas as pd
import pytest

from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.evaluation import due

VALIDATED = {"ndcg": 0.3, "accuracy_against_bestsellers": 2.0}


def other_item(events):
    return events.assign(item_id=events.item_id.mask(events.index == 100, "other"))


@pytest.mark.parametrize(
    ("days", "change", "retracted", "lead", "why"),
    [
        (1, lambda events: events, 0, 1.8, None),
        (1, lambda events: pd.concat([events, events[-900:-890]]), 0, 1.8, None),
        (7.5, lambda events: events, 0, 1.8, "within 7 days"),
        (1, lambda events: events[events.user_id != events.user_id.dropna().iloc[0]], 0, 1.8, "changed or gone"),
        (1, other_item, 0, 1.8, "changed or gone"),
        (1, lambda events: events, 1, 1.8, "retracted"),
        (5.5, lambda events: events, 0, 1.8, "large part"),
        (1, lambda events: events, 0, 1.2, "lost half"),
        (1, lambda events: pd.concat([events, *[events[-200:]] * 15]), 0, 1.8, "grown"),
    ],
)
def test_a_night_continues_unless_validation_is_due(shop, monkeypatch, days, change, retracted, lead, why):
    monkeypatch.setattr(due, "FEWEST_ROWS", 0)
    monkeypatch.setattr(due, "LATE_DAYS", 5)
    then = shop.events.time.max() - pd.Timedelta(days=days)
    before = due.Trained.of(
        build_dataset({"events": shop.events[shop.events.time <= then]}, {}, None), {"retracted": "0"}, None
    )
    published = {"published_users": 500, "published_ndcg": lead / 10, "published_popular_ndcg": 0.1}
    found = due.why_validate(
        before,
        build_dataset({"events": change(shop.events)}, {}, None),
        {"retracted": str(retracted)},
        10,
        VALIDATED,
        published,
    )
    assert why in found if why else found is None
