"""The lift's interval on simulated spend, the periods that it is measured in, and its words."""

from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.events import define_events
from nightmill.lib.recommend.evaluation.lift import Lift, estimate_lift
from nightmill.lib.recommend.evaluation.lift_periods import Period, measure_period, updated_record
from nightmill.lib.recommend.evaluation.lift_verdict import lift_headline, lift_sentence, main_row
from nightmill.lib.recommend.holdout import held_out

USERS = np.array([f"u{number}" for number in range(1000)], object)


def day(number):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)


def experiment(random, tail, lift=0.0, share=0.1, users=1000):
    """Most users buy nothing, and what the others spend follows a long-tailed habit."""
    habit = random.lognormal(0, 1.5, users) if tail == "lognormal" else 1 + random.pareto(1.1, users)
    earlier, later = habit * random.lognormal(0, 0.5, (2, users)) * (random.random((2, users)) < 0.4)
    held = random.random(users) < share
    return later * np.where(held, 1, 1 + lift), held, earlier[:, None]


def test_the_groups_are_stable_and_follow_the_share_and_the_seed():
    held = held_out(USERS, 0.2, 0)
    assert 0.17 < held.mean() < 0.23
    assert held[::-7].tolist() == held_out(USERS[::-7], 0.2, 0).tolist()
    assert held_out(USERS, 0.3, 0)[held].all()
    assert held_out(USERS, 0.2, 1)[held].mean() < 0.3
    assert held_out(USERS, 0, 0).tolist() == [False] * len(USERS)


@pytest.mark.parametrize(("tail", "lift"), [("lognormal", 0), ("pareto", 0), ("lognormal", 0.3)])
def test_the_interval_holds_the_true_lift_95_times_in_100(tail, lift):
    random = np.random.default_rng(0)
    found = [estimate_lift(*experiment(random, tail, lift)) for _ in range(300)]
    assert 0.925 < np.mean([one.low < lift < one.high for one in found]) < 0.98


def test_earlier_spend_narrows_the_interval_and_one_huge_order_does_not_move_it():
    random = np.random.default_rng(0)
    habit, held = random.lognormal(0, 1, 4000), random.random(4000) < 0.2
    earlier, later = habit * random.lognormal(0, 0.3, (2, 4000)) * [np.ones(4000), np.where(held, 1, 1.1)]
    plain, adjusted = (estimate_lift(later, held, known[:, None]) for known in (0 * earlier, earlier))
    assert 0 < adjusted.low < 0.1 < adjusted.high < adjusted.low + (plain.high - plain.low) / 2
    later[held.argmax()] = 1e9
    assert estimate_lift(later, held, earlier[:, None]).lift == pytest.approx(adjusted.lift, abs=0.02)


def test_too_few_buyers_or_only_refunds_give_no_figure():
    held, none = np.arange(100) < 50, np.zeros((100, 1))
    assert estimate_lift(np.arange(100.0) // 45, held, none) == Lift()
    assert estimate_lift(np.where(np.arange(100) % 2, 1.0, -5), held, none) == Lift()


def measuring(events):
    db = sql.connect()
    db.register("given", events)
    define_events(db, "from given")
    return partial(measure_period, db, USERS, "UTC")


def test_all_users_count_and_money_is_net_of_returns():
    user = USERS[~held_out(USERS, 0.5, 0)][0]
    lines = [
        (user, 10, "purchase", "before", 1),
        (user, 11, "purchase", "a", 3),
        (user, 11, "purchase", "a", 1),
        (user, 11, "purchase", "b", 1),
        (user, 12, "return", "c", 1),
        (user, 12, "view", None, 1),
        (None, 12, "purchase", "guest", 1),
        (user, 21, "purchase", "after", 1),
    ]
    events = pd.DataFrame(lines, columns=["user_id", "time", "type", "order_id", "quantity"])
    events = events.assign(time=events.time.map(day), item_id="x", price=5.0)
    spend, orders = measuring(events)(Period(day(10), 0.5, 0), day(20), day(10))
    assert spend["personal_users"] + spend["holdout_users"] == len(USERS)
    assert [row["personal"] * row["personal_users"] for row in (spend, orders)] == pytest.approx([20, 2])
    assert (spend["holdout"], spend["lift"]) == (0, None)
    [moneyless] = measuring(events.drop(columns="price"))(Period(day(10), 0.5, 0), day(20), day(10))
    assert moneyless == orders


def night(newest, now, share, seed=0, in_service=None):
    def measure(period, end, before):
        return [{**vars(period), "end": end, "before": before}]

    tonight = Period(day(now), share, seed) if share else None
    return updated_record(newest, newest if in_service is None else in_service, tonight, day(now), measure)


def spans(record):
    return [((row["start"] - day(0)).days, (row["end"] - day(0)).days, row["running"]) for row in record]


def test_a_period_lasts_while_the_groups_do():
    first = night([], 1, 0.1)
    second = night(first, 5, 0.1)
    assert (spans(first), spans(second)) == ([(1, 1, True)], [(1, 5, True)])
    assert spans(night(first, 1, 0.2)) == spans(night(second, 0, 0.1)) == [(1, 1, True)]
    wider, reseeded, off = night(second, 7, 0.2), night(second, 7, 0.1, seed=1), night(second, 7, 0)
    assert spans(wider) == spans(reseeded) == [(1, 7, False), (7, 7, True)]
    assert (wider[-1]["before"], reseeded[-1]["before"]) == (day(1), day(7))
    assert spans(off) == spans(night(off, 9, 0)) == [(1, 7, False)]
    assert spans(night(off, 9, 0.1)) == [(1, 7, False), (9, 9, True)]


def test_a_rollback_ends_the_period_only_if_it_changes_the_groups():
    first = night([], 1, 0.1)
    second = night(first, 5, 0.1)
    assert spans(night(second, 9, 0.1, in_service=first)) == [(1, 9, True)]
    assert spans(night(second, 9, 0.1, in_service=[])) == [(1, 5, False), (9, 9, True)]
    wider = night(night(second, 6, 0.2), 8, 0.2)
    assert spans(night(wider, 9, 0.1, in_service=second)) == [(1, 6, False), (6, 8, False), (9, 9, True)]


@pytest.mark.parametrize(
    ("days", "figures", "other", "words"),
    [
        (14, (0.1, 0.05, 0.15), {}, "Personal lists earn money: over 14 days, spend per user is 10.0% higher"),
        (14, (-0.1, -0.15, -0.05), {}, "Personal lists lose money: over 14 days, spend per user is 10.0% lower"),
        (14, (0.1, 0.05, 0.15), {"measure": "orders"}, "Personal lists bring more orders"),
        (2, (0.1, 0.05, 0.15), {}, "would take about 5 days more"),
        (14, (0.05, -0.01, 0.11), {}, "between -1.0% and +11.0% (95% interval), and it would take about 27 days more"),
        (14, (0, -0.2, 0.2), {}, "over a year more to know, or less with a larger `holdout`"),
        (14, (0, -0.01, 0.01), {}, "little or no difference"),
        (0, (None, None, None), {}, "too few users have bought; look again in 7 days"),
        (14, (0, -0.2, 0.2), {"running": False}, "ended before it could tell"),
    ],
)
def test_the_sentence_gives_a_verdict_or_the_wait(days, figures, other, words):
    row = {"start": day(0), "end": day(days), "measure": "spend", "running": True, "share": 0.1}
    row |= dict(zip(("lift", "low", "high"), figures, strict=True)) | other
    assert words in lift_sentence(main_row([row | {"start": day(-9), "running": False}, row]))
    assert bool(lift_headline(row)) == words.startswith("Personal")
