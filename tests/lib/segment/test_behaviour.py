from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from nightmill.lib.errors import UserError
from nightmill.lib.segment.behaviour import behaviour, hindsight, user_columns
from nightmill.lib.store import sql

NOW = datetime(2024, 3, 31, 12, tzinfo=UTC)


def lake(table, columns, *rows):
    frame = pd.DataFrame(rows, columns=columns.split())
    if "ago" in frame:
        frame["time"] = [NOW - timedelta(days=days) for days in frame.pop("ago")]
    db = sql.connect()
    db.from_df(frame).create(table)
    return db


def rows(db, table="events", zone="UTC"):
    return {user: tuple(row) for user, row in behaviour(db, table, NOW, zone).iterrows()}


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
    assert rows(db) == {"007": (4, 2, 13), "7": (2, 0, -3)}


@pytest.mark.parametrize("buying", ["Purchase", "checkout", None])
def test_looking_is_not_spending(buying):
    events = [("a", 1, "page_view", 50.0), ("a", 5, buying, 8.0), ("a", 6, buying, 4.0), ("a", 2, "refund", 4.0)]
    db = lake("events", "user_id ago type price", *events, ("b", 3, "add_to_cart", 9.0))
    assert rows(db) == {"a": (5, 2, 8), "b": (3, 0, 0)}


def test_a_bare_log_counts_local_days_and_units():
    db = lake("events", "user_id ago", ("a", 0.45), ("a", 0.55), ("a", 0.55))
    assert list(behaviour(db, "events", NOW, "UTC")) == ["recency_days", "frequency", "units"]
    assert rows(db) == {"a": (0.45, 2, 3)}
    assert rows(db, zone="Asia/Tokyo") == {"a": (0.45, 1, 3)}


def test_ratings_with_and_without_times():
    timed = lake("ratings", "user_id ago rating", ("a", 9, 5.0), ("a", 3, 2.0))
    assert rows(timed, "ratings") == {"a": (3, 2, 3.5)}
    timeless = lake("ratings", "user_id rating", ("a", 5.0), ("a", 2.0))
    features = behaviour(timeless, "ratings", None, "UTC")
    assert features.to_dict("index") == {"a": {"ratings": 2, "mean_rating": 3.5}}
    assert hindsight(timeless, "ratings", features, "UTC") is None


def test_hindsight_sees_nothing_after_its_moment():
    db = lake("events", "user_id ago price", ("a", 100, 1.0), ("a", 5, 70.0), ("a", 0, 70.0), ("new", 3, 1.0))
    past = hindsight(db, "events", behaviour(db, "events", NOW, "UTC"), "UTC")
    assert past.features.to_dict("index") == {"a": {"recency_days": 80, "frequency": 1, "spend": 1}}
    assert past.later.to_dict() == {"a": 2}


def test_columns_of_users_are_found_in_any_case_or_hinted_at():
    db = lake("users", 'user_id Age a"b', ("y", 30.0, "p"), ("x", 40.0, "q"))
    assert user_columns(db, ["age", 'a"b', "AGE"]).reset_index().to_numpy().tolist() == [["x", 40, "q"], ["y", 30, "p"]]
    with pytest.raises(UserError, match="did you mean 'Age'"):
        user_columns(db, ["agee"])
    with pytest.raises(UserError, match="its columns are Age"):
        user_columns(db, [])
