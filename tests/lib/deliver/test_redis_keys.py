import json

import pyarrow as pa
import pytest
from redis import Redis

from nightmill.flows.engine.delivery import deliver_tables


@pytest.fixture
def db(redis_url, monkeypatch):
    monkeypatch.setenv("REDIS", redis_url)
    with Redis.from_url(redis_url, decode_responses=True) as db:
        db.flushdb()
        yield db


def test_a_users_list_is_one_value_in_the_order_of_rank(shop, db):
    lists = {"user_id": ["007", "b:é", "007"], "rank": [10, 1, 2], "score": pa.array([0.1, 1, float("nan")], "float32")}
    popular = {"scope": ["all", "country"], "value": [None, "UK"], "rank": [1, 1], "item_id": ["tea", "jam"]}
    shop.release("refresh", recommendations=lists, popular_items=popular)
    config = shop.config({"to": "${REDIS}", "tables": ["recommendations", "popular_items"]})
    assert deliver_tables(config, "refresh") == []
    assert {key: json.loads(db.get(key)) for key in db.scan_iter()} == {
        "shop:recommendations:007": [{"rank": 2, "score": None}, {"rank": 10, "score": 0.1}],
        "shop:recommendations:b:é": [{"rank": 1, "score": 1}],
        "shop:popular_items:all": [{"rank": 1, "item_id": "tea"}],
        "shop:popular_items:country:UK": [{"rank": 1, "item_id": "jam"}],
    }


def test_a_measures_lift_is_one_value_with_the_latest_period_last(shop, db):
    shop.release("refresh", list_lift={"start": [2, 1], "end": [3, 2], "measure": ["spend"] * 2, "lift": [None, 0.5]})
    assert deliver_tables(shop.config({"to": "${REDIS}", "tables": ["list_lift"]}), "refresh") == []
    periods = json.loads(db.get("shop:list_lift:spend"))
    assert periods == [{"start": 1, "end": 2, "lift": 0.5}, {"start": 2, "end": 3, "lift": None}]


def test_departed_users_go_and_other_keys_stay(shop, db):
    config = shop.config({"to": "${REDIS}", "tables": ["user_segments"]})
    db.set("shop:basket:1", "tea")
    for users in (range(2500), range(2400, 2600)):
        shop.segments(*map(str, users))
        assert deliver_tables(config, "segment") == []
        assert set(db.scan_iter(count=1000)) == {"shop:basket:1", *(f"shop:user_segments:{user}" for user in users)}
    assert json.loads(db.get("shop:user_segments:2599")) == {"segment_id": 1}
