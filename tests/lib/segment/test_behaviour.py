from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.events import define_events
from nightmill.lib.segment.behaviour import backtest, behaviour
from nightmill.lib.segment.features import user_features
from nightmill.lib.segment.tables import revenue_shares, typical_items

NOW = datetime(2024, 3, 31, 12, tzinfo=UTC)


def lake(table, columns, *rows):
    frame = pd.DataFrame(rows, columns=columns.split())
    if table != "users" and "item_id" not in frame:
        frame["item_id"] = "x"
    if "ago" in frame:
        frame["time"] = [NOW - timedelta(days=days) for days in frame.pop("ago")]
    db = sql.connect()
    db.from_df(frame).create("stored" if table == "events" else table)
    if table == "events":
        define_events(db, "from stored")
    return db


def rows(db, table="events", zone="UTC"):
    return {user: tuple(row) for user, row in behaviour(db, table, NOW, zone)[0].iterrows()}


def chosen(db, *wanted):
    return user_features(db, [name for (name,) in db.sql("show tables").fetchall()], wanted, NOW, "UTC")


def test_returns_net_off_and_are_no_orders_and_guests_are_left_out():
    db = lake(
        "events",
        "user_id ago order_id quantity price",
        ("007", 10, "a", 2, 5.0),
        ("007", 10, "a", 1, 3.0),
        ("007", 4, "b", 1, 20.0),
        ("007", 1, "c", -1, 20.0),
        ("7", 2, "d", -3, 1.0),
        (None, 0, "e", 9, 9.0),
    )
    assert rows(db) == {"007": (4, 2, 13, 10, 1), "7": (2, 0, -3, 2, 0)}


@pytest.mark.parametrize("buying", ["Purchase", "checkout", None])
def test_looking_is_not_spending(buying):
    events = [("a", 1, "page_view", 50.0), ("a", 5, buying, 8.0), ("a", 6, buying, 4.0), ("a", 2, "refund", 4.0)]
    db = lake("events", "user_id ago type price", *events, ("b", 3, "add_to_cart", 9.0))
    assert rows(db) == {"a": (5, 2, 8, 6, 1), "b": (3, 0, 0, 3, 0)}


def test_other_priced_types_count_beside_purchases_and_an_unpaid_order_counts_for_nothing():
    events = [("a", 9, "purchase", "1", 100.0), ("a", 5, "renewal", "2", 30.0), ("a", 2, "play", None, None)]
    events += [("a", 1, "cancelled", "3", 70.0), ("b", 4, "cancelled", "4", 70.0)]
    db = lake("events", "user_id ago type order_id price", *events)
    assert rows(db) == {"a": (5, 2, 130, 9, 1), "b": (4, 0, 0, 4, 0)}


def test_a_row_after_now_counts_but_its_date_does_not():
    db = lake("events", "user_id ago price", ("a", 9, 5.0), ("a", -25, 7.0), ("b", -25, 1.0))
    assert rows(db) == {"a": (9, 2, 12, 9, 1), "b": (0, 1, 1, 0, 1)}
    rated = lake("ratings", "user_id ago rating", ("a", 9, 5.0), ("a", -25, 2.0), ("b", -25, 2.0))
    assert rows(rated, "ratings") == {"a": (9, 2, 3.5, 1), "b": (0, 1, 2, 1)}


def test_a_bare_log_counts_local_days_and_units():
    db = lake("events", "user_id ago item_id", ("a", 0.45, "x"), ("a", 0.55, "x"), ("a", 0.55, "y"))
    assert list(behaviour(db, "events", NOW, "UTC")[0]) == [
        "recency_days",
        "frequency",
        "units",
        "tenure_days",
        "breadth",
    ]
    assert rows(db) == {"a": (0.45, 2, 3, 0.55, 2)}
    assert rows(db, zone="Asia/Tokyo") == {"a": (0.45, 1, 3, 0.55, 2)}


def test_ratings_with_and_without_times():
    timed = lake("ratings", "user_id ago rating", ("a", 9, 5.0), ("a", 3, 2.0))
    assert rows(timed, "ratings") == {"a": (3, 2, 3.5, 1)}
    timeless = lake("ratings", "user_id rating", ("a", 5.0), ("a", 2.0))
    features = behaviour(timeless, "ratings", None, "UTC")[0]
    assert features.to_dict("index") == {"a": {"ratings": 2, "mean_rating": 3.5, "mainstream": 1}}
    assert backtest(timeless, "ratings", features, None, "UTC") is None


def test_taste_is_the_best_liked_category_and_how_popular_the_rated_items_are():
    rated = [("a", "hit", 5.0), ("a", "rare", 1.0), ("b", "hit", 2.0), ("b", "odd", 5.0), ("c", "hit", 1.0)]
    db = lake("ratings", "user_id item_id rating", *rated)
    db.sql("create table items as from (values ('hit', ['Pop']), ('odd', ['Jazz', 'Soul'])) t(item_id, categories)")
    features = behaviour(db, "ratings", None, "UTC")[0]
    assert features.taste.fillna("none").to_dict() == {"a": "Pop", "b": "Jazz", "c": "none"}
    assert features.mainstream.to_dict() == {"a": 0.7, "b": 0.7, "c": 1}


def test_typical_items_are_kept_ones_that_set_a_segment_apart():
    bought = [(user, "bread", 1) for user in "abcd"] + [(user, "wine", 1) for user in "ab"]
    bought += [(user, "hat", quantity) for user in "cd" for quantity in (1, -1)] + [(user, "tea", 1) for user in "cd"]
    db = lake("events", "user_id item_id quantity ago", *((*line, 1) for line in bought))
    db.sql("create table items as select 'wine' as item_id, 'Red wine' as title")
    members = pd.DataFrame({"user_id": list("abcde"), "segment_id": [1, 1, 2, 2, 2]})
    assert typical_items(db, chosen(db).chosen, members).fillna("").to_numpy().tolist() == [
        [1, 1, "wine", "Red wine", 2, 1, 2],
        [2, 1, "tea", "", 2, 2 / 3, 2],
    ]
    assert revenue_shares(members, pd.Series({"a": 10, "b": 20, "c": 10, "other": 99})).to_dict() == {1: 0.75, 2: 0.25}


def test_backtest_sees_nothing_after_its_moment():
    db = lake(
        "events",
        "user_id ago price",
        ("a", 100, 1.0),
        ("a", 5, 70.0),
        ("a", 0, 70.0),
        ("new", 3, 1.0),
        ("new", -25, 1.0),
    )
    past = backtest(db, "events", behaviour(db, "events", NOW, "UTC")[0], NOW, "UTC")
    assert past.features.to_dict("index") == {
        "a": {"recency_days": 80, "frequency": 1, "spend": 1, "tenure_days": 80, "breadth": 1}
    }
    assert past.later.to_dict() == {"a": 2}


def test_columns_of_users_are_found_in_any_case_or_hinted_at():
    db = lake("users", 'user_id Age a"b', ("y", 30.0, "p"), ("x", 40.0, "q"))
    assert chosen(db, "age", 'a"b', "AGE").rows.reset_index().to_numpy().tolist() == [["x", 40, "q"], ["y", 30, "p"]]
    with pytest.raises(UserError, match="did you mean 'Age'"):
        chosen(db, "agee")
    for wanted in [], ["behaviour"], ["age", "spend"]:
        with pytest.raises(UserError, match=r"the columns of users are Age.*behaviour needs events or ratings"):
            chosen(db, *wanted)


@pytest.fixture
def shop():
    """`c` has bought but is missing from users, and `idle` has not bought."""
    db = lake("events", "user_id ago price", ("a", 100, 1.0), ("a", 0, 70.0), ("b", 50, 5.0), ("c", 1, 9.0))
    people = "('a', 30, 'weekly', null), ('b', 40, 'never', null), ('idle', 50, 'never', 'pro')"
    db.sql(f"create table users as from (values {people}) t(user_id, age, Frequency, plan)")
    return db


def test_a_mix_covers_the_users_in_the_log_and_counts_the_unmatched(shop):
    mix = chosen(shop, "Behavior", "age")
    assert mix.rows.drop(columns="age").equals(chosen(shop).rows)
    assert mix.rows.age.fillna(0).to_dict() == {"a": 30, "b": 40, "c": 0}
    assert [note[-3:] for note in mix.notes] == [" 1.", " 1."]
    assert chosen(shop).notes == chosen(shop, "age").notes == ()


def test_the_backtest_of_a_mix_has_the_chosen_features_as_they_stood(shop):
    past = chosen(shop, "spend", "age", "plan").backtest
    assert past.features.to_dict("index") == {"a": {"spend": 1, "age": 30}, "b": {"spend": 5, "age": 40}}
    assert past.later.to_dict() == {"a": 1, "b": 0}


def test_a_column_of_users_wins_over_behaviour_of_its_name(shop):
    alone, mix = chosen(shop, "frequency"), chosen(shop, "behaviour", "frequency")
    assert alone.rows.to_dict() == {"Frequency": {"a": "weekly", "b": "never", "idle": "never"}}
    assert alone.spend.to_dict() == {"a": 71, "b": 5, "c": 9}
    assert list(mix.rows) == ["recency_days", "spend", "tenure_days", "breadth", "Frequency"]
    assert mix.notes[0] == "The feature 'Frequency' is the column of users, not behaviour."
    shop.sql("alter table users rename age to behaviour")
    assert chosen(shop, "behaviour").rows.behaviour.tolist() == [30, 40, 50]


def test_a_mix_that_cannot_be_made_names_the_cause(shop):
    with pytest.raises(UserError, match="did you mean 'spend'"):
        chosen(shop, "spent", "age")
    shop.sql("update users set user_id = '00' || user_id")
    with pytest.raises(UserError, match="none of the 3 users in events is among the 3 in users"):
        chosen(shop, "spend", "age")
    shop.sql("drop table users")
    assert list(chosen(shop, "spend", "breadth").rows) == ["spend", "breadth"]
    with pytest.raises(UserError, match="no source gives columns of users, and behaviour is recency_days, frequency"):
        chosen(shop, "spend", "plan")


def test_spend_follows_the_amount_however_many_units_it_buys():
    lines = ("petrol", 1, 12_000, None, 30.0), ("discount", 1, 2, 50.0, 80.0), ("no money", 1, 5, None, None)
    features = behaviour(lake("events", "user_id ago quantity price amount", *lines), "events", NOW, "UTC")[0]
    assert features["spend"].to_dict() == {"petrol": 30, "discount": 80, "no money": 0}
    assert "units" not in features


def test_small_batches_give_the_same_features_and_items(monkeypatch):
    rng = np.random.default_rng(0)
    lines = rng.integers([0, 0, 0, -1, 0], [400, 30, 9, 3, 50], (5000, 5))
    db = lake(
        "events", "user_id item_id order_id quantity ago", *((*map(str, one[:3]), *one[3:]) for one in lines.tolist())
    )
    monkeypatch.setattr("nightmill.lib.segment.behaviour.BATCH", 300)
    features, bought = behaviour(db, "events", NOW, "UTC")
    counts = (
        "count(distinct order_id) filter (quantity > 0), sum(quantity), count(distinct item_id) filter (quantity > 0)"
    )
    expected = db.sql(f"select {counts} from stored group by user_id order by user_id").fetchall()
    assert features[["frequency", "units", "breadth"]].to_numpy().tolist() == [list(row) for row in expected]
    kept = "select item_id from stored group by user_id, item_id having sum(quantity) > 0"
    takers = bought.takers(pd.Series(1, features.index)).set_index("item_id")["users"]
    assert takers.to_dict() == dict(db.sql(f"select item_id, count(*) from ({kept}) group by all").fetchall())


@pytest.mark.parametrize("table", ["events", "ratings"])
def test_a_large_shops_backtest_takes_whole_users(monkeypatch, table):
    db = lake(table, "user_id ago rating", *((str(user), ago, 3.0) for user in range(400) for ago in (50, 30, 0)))
    monkeypatch.setattr("nightmill.lib.segment.behaviour.BACKTEST_USERS", 100)
    past = backtest(db, table, behaviour(db, table, NOW, "UTC")[0], NOW, "UTC")
    assert 70 < len(past.features) < 130
    assert set(past.later) == {1}
