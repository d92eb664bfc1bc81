import numpy as np
import pandas as pd
import pytest
from scipy.special import hyp2f1

from nightmill.lib.core.now import day_of
from nightmill.lib.value.at_risk import is_at_risk
from nightmill.lib.value.history import History
from nightmill.lib.value.lifetime import Lifetime, fit_gamma_gamma, fit_lifetime


def test_a_customer_is_known_as_they_stood_then(read, at):
    lines = [
        ("a", 0, "1", 2, 10),
        ("a", 0, "1", 1, 5),
        ("a", 40, "2", 1, 30),
        ("a", 40.2, "3", 1, 8),
        ("a", 45, "2", -1, 30),
        ("a", 60, "4", 1, 7),
        ("a", 85, "5", 1, 100),
        ("later", 55, "6", 1, 9),
        ("only returns", 3, "7", -1, 9),
        (None, 10, "8", 1, 999),
    ]
    events = pd.DataFrame(lines, columns=["user_id", "time", "order_id", "quantity", "price"])
    purchases = read(events.assign(time=at(events.time)), at(90))
    customers = History(purchases, day_of(at(90))).customers(30, days_ago=40)
    assert purchases.users[customers.index].tolist() == ["a"]
    expected = {"purchases": 2, "orders": 3, "spend": 33, "returned": 30, "tenure": 50, "recency": 10}
    expected |= {"last_orders": 2, "last_spend": 8, "next_orders": 1, "next_spend": 7}
    assert customers.iloc[0][list(expected)].to_dict() == pytest.approx(expected)


def test_the_lifetime_models_find_the_planted_parameters(planted, read, at):
    customers = History(read(planted(users=8000), at(450)), day_of(at(450))).customers(90)
    timing, money = fit_lifetime(customers), fit_gamma_gamma(customers)
    assert (timing.r, timing.alpha, timing.a / (timing.a + timing.b)) == pytest.approx((0.8, 30, 0.1), rel=0.15)
    assert money.p * money.gamma / (money.q - 1) == pytest.approx(50, rel=0.08)


def test_expected_purchases_match_the_papers_closed_form_and_stay_finite_for_daily_buyers():
    r, alpha, a, b, ahead = 0.243, 4.414, 0.793, 2.426, 39
    x, span, tenure = np.array([0, 2, 7, 29]), np.array([0, 30.4, 29.4, 37.7]), 38.9
    closed = hyp2f1(r + x, b + x, a + b + x - 1, ahead / (alpha + tenure + ahead))
    closed = (a + b + x - 1) / (a - 1) * (1 - ((alpha + tenure) / (alpha + tenure + ahead)) ** (r + x) * closed)
    closed /= 1 + (x > 0) * a / (b + x - 1) * ((alpha + tenure) / (alpha + span)) ** (r + x)
    customers = pd.DataFrame(
        {"purchases": [*x + 1, 3000], "tenure": [tenure] * 4 + [3000], "recency": [*tenure - span, 0]}
    )
    expected = Lifetime(r, alpha, a, b).forecast(customers, ahead)[1]
    assert expected == pytest.approx([*closed, 39], rel=0.01)


def test_a_regular_buyer_is_at_risk_when_overdue_by_their_own_rhythm(read, at):
    ago = {
        "overdue": 70 + 12 * np.arange(8),
        "clockwork, a month late": 60 + 30 * np.arange(12),
        "erratic, as late": 60 + np.cumsum([0, 2, 90, 5, 3, 70, 8, 60, 2, 80, 4, 6]),
        "quarterly": 70 + 90 * np.arange(5),
        "too few": 200 + 12 * np.arange(3),
        "one spree": 100 + np.arange(5),
        "long gone": 400 + 12 * np.arange(8),
    }
    events = pd.concat(pd.DataFrame({"user_id": name, "time": at(600 - days)}) for name, days in ago.items())
    purchases = read(events, at(600))
    flags = is_at_risk(History(purchases, day_of(at(600))).customers(90))
    assert set(purchases.users[flags]) == {"overdue", "clockwork, a month late"}
