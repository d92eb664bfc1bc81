import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from nightmill.lib.value import checks
from nightmill.lib.value.forecast import make_forecast, why_too_little
from nightmill.lib.value.published import Record

NOW = 360


@pytest.fixture(scope="module")
def night(read, at):
    def night(events, now=NOW, horizon=90, record=None):
        purchases = read(events, at(now))
        return make_forecast(purchases, at(now), horizon, record or Record.empty(), seed=0), purchases

    return night


@pytest.fixture(scope="module")
def events(planted):
    return planted()


@pytest.fixture(scope="module")
def found(night, events):
    return night(events)[0]


@pytest.fixture(scope="module")
def spent(at):
    def spent(events, found, start, end):
        later = events[events.time.between(at(start), at(end), "right")]
        return later.groupby("user_id").amount.sum().reindex(found.customers.user_id, fill_value=0).to_numpy()

    return spent


def test_a_fading_cohort_is_forecast_better_than_by_last_period(found, events, spent):
    rows, real, last = found.customers, spent(events, found, NOW, NOW + 90), spent(events, found, NOW - 90, NOW)
    assert roc_auc_score(real > 0, rows.buy_probability) > roc_auc_score(real > 0, last) + 0.02
    assert abs(np.log(rows.expected_spend.sum() / real.sum())) < 0.12 < np.log(last.sum() / real.sum())
    assert found.total.low < real.sum() < found.total.high
    by_chance = pd.Series(real > 0).groupby(pd.qcut(rows.buy_probability, 4, labels=False))
    assert by_chance.mean().tolist() == pytest.approx(rows.buy_probability.groupby(by_chance.ngroup()).mean(), abs=0.07)
    assert (rows.expected_orders >= rows.buy_probability).all()


def test_a_young_shop_gets_the_lifetime_forecast_and_a_wider_interval(night, events, found, spent):
    young, purchases = night(events, now=100)
    assert young.model.weights[1].tolist() == [1, 1, 1]
    assert young.total.expected == pytest.approx(spent(events, young, 100, 190).sum(), rel=0.2)
    assert young.total.high / young.total.low > found.total.high / found.total.low
    assert "BG/NBD" in checks.notes(young, purchases)[0]


def test_too_little_history_is_named(events, read, at):
    assert "take 30 days of orders, and there are 20" in why_too_little(read(events, at(20)), at(20), 90)
    assert "repeat purchases" in why_too_little(read(events.drop_duplicates("user_id"), at(NOW)), at(NOW), 90)
    assert "no known customer" in why_too_little(read(events.assign(user_id=None), at(NOW)), at(NOW), 90)


def test_wholesalers_guests_and_a_placeholder_date_leave_the_others_forecasts_alone(night, events, found, at):
    big = pd.DataFrame({"user_id": ["w1", "w2", "w3", None] * 20, "time": at(np.arange(80) * 4.4), "amount": 1e5})
    odd = pd.DataFrame({"user_id": ["old"], "time": pd.Timestamp(0, tz="UTC"), "amount": 9.0})
    rows = night(pd.concat([events, big, odd]))[0].customers.set_index("user_id")
    assert rows.expected_spend[found.customers.user_id].sum() == pytest.approx(found.total.expected, rel=0.08)
    assert rows.expected_spend[["w1", "w2", "w3"]].tolist() == pytest.approx([4.5e5] * 3, rel=0.5)


def test_a_missing_export_makes_nobody_look_lapsed(night, events, found, at):
    holed, purchases = night(events[~events.time.between(at(310), at(355))])
    assert holed.total.expected == pytest.approx(found.total.expected, rel=0.2)
    assert holed.customers.at_risk.sum() < 1.1 * found.customers.at_risk.sum()
    assert "no orders from 2024-11-06 to 2024-12-20" in checks.notes(holed, purchases)[0]


def test_last_years_season_is_expected_again(night, planted, spent):
    events = planted(users=2000, days=960, joining=960, season=0.8)
    before_summer = night(events, now=860)[0]
    assert before_summer.model.methods.season > 1.2
    assert before_summer.total.expected == pytest.approx(spent(events, before_summer, 860, 950).sum(), rel=0.25)


def test_a_shop_that_closes_for_the_winter_is_expected_to_close_again(night, planted, spent):
    events = planted(users=1000, days=730, joining=500)
    events = events[events.time.dt.month.between(5, 9)]
    closing = night(events, now=630)[0]
    assert closing.total.expected == pytest.approx(spent(events, closing, 630, 720).sum(), rel=0.5)


def test_monthly_subscribers_are_expected_to_pay_when_a_bill_is_due(night, at):
    bills, rng = pd.date_range("2024-01-01", periods=18, freq="MS", tz="UTC"), np.random.default_rng(0)
    spans = zip(rng.integers(0, 12, 400), rng.geometric(0.04, 400), strict=True)
    rows = [(str(user), day) for user, (first, months) in enumerate(spans) for day in bills[first : first + months]]
    events = pd.DataFrame(rows, columns=["user_id", "time"]).assign(amount=20.0)
    due, last = 20 * (events.time == bills[-1]).sum(), (bills[-1] - at(0)).days
    assert night(events, now=last - 7, horizon=14)[0].total.expected == pytest.approx(due, rel=0.2)
    assert night(events, now=last, horizon=14)[0].total.expected < 0.1 * due


def test_without_prices_orders_are_forecast(night, events, found):
    plain, purchases = night(events.drop(columns="amount"))
    assert plain.customers[["expected_spend", "spend_at_stake"]].isna().all(axis=None)
    assert plain.total.expected == pytest.approx(found.customers.expected_orders.sum(), rel=0.05)
    assert checks.problems(plain, purchases, None) == []
    assert "no order has a price" in checks.problems(plain, purchases, found.total)[0]


def test_a_published_forecast_is_scored_once_its_horizon_has_passed(night, events, found, spent):
    between = night(events, now=NOW + 1, record=found.record)[0].record
    assert between.forecasts.real.isna().all()
    later, purchases = night(events, now=NOW + 90, record=between)
    real, rows = spent(events, found, NOW, NOW + 90), later.record.forecasts
    assert rows.real.tolist() == pytest.approx([real.sum(), np.nan, np.nan], nan_ok=True)
    assert rows.buyers[0] == (real > 0).sum()
    assert rows.roc_auc[0] == pytest.approx(roc_auc_score(real > 0, found.customers.buy_probability))
    assert set(later.record.samples.start) == {later.total.start}
    assert checks.problems(later, purchases, found.total) == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda rows, new: rows.assign(amount=rows.amount.mask(new, 100 * rows.amount)), "expected spend went from"),
        (
            lambda rows, new: rows.assign(amount=rows.amount.mask(new, rows.amount / 100)),
            "The usual order of 2024-12-27",
        ),
        (lambda rows, new: rows.assign(user_id=rows.user_id.mask(new)), "No known customer has bought in the last"),
        (lambda rows, new: rows[rows.user_id > "5"], "customers, and the forecast in service has"),
    ],
)
def test_a_broken_export_holds_the_release_back(night, events, found, at, damage, cause):
    broken, purchases = night(damage(events, events.time > at(NOW)), now=NOW + 12)
    assert cause in " ".join(checks.problems(broken, purchases, found.total))
