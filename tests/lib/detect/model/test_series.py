import numpy as np
import pandas as pd
import pytest

from nightmill.lib.detect.features.matrix import build_features
from nightmill.lib.detect.model.detector import fit_detector
from nightmill.lib.detect.model.threshold import level_for
from nightmill.lib.detect.settings import DetectorSettings

SETTINGS = DetectorSettings(table="live", fit_on="normal")
PER_DAY = 144


def office(first_day, days, seed=0):
    """Traffic is high in Berlin's afternoon, on working days alone. Day 0 is a Monday."""
    times = pd.date_range("2024-03-04", periods=60 * PER_DAY, freq="10min", tz="Europe/Berlin")
    times, rng = times[first_day * PER_DAY :][: days * PER_DAY], np.random.default_rng(seed)
    busy = (1 - np.cos(2 * np.pi * (times.hour + times.minute / 60 - 3) / 24)) * (times.day_of_week < 5)
    noise = rng.normal(size=(2, len(times)))
    return pd.DataFrame({"time": times, "traffic": 100 + 200 * busy + 10 * noise[0], "memory": 50 + noise[1]})


def features(rows):
    return build_features(rows, ["memory", "traffic"], SETTINGS, "Europe/Berlin")


@pytest.fixture(scope="module")
def detector():
    return fit_detector(features(office(0, 21)), SETTINGS, 0)


def test_quiet_weeks_raise_nothing_even_across_a_change_of_the_clocks(detector):
    assert not detector.predict(features(office(21, 14, seed=1))).flagged.any()


@pytest.mark.parametrize("hour", [3, 5 * 24 + 15], ids=["Monday night", "Saturday afternoon"])
def test_an_afternoons_traffic_is_strange_at_other_times(detector, hour):
    rows = office(21, 6, seed=1)
    rows.loc[6 * hour, "traffic"] = 480
    scores = detector.predict(features(rows), explain=True)
    assert np.flatnonzero(scores.flagged).tolist() == [6 * hour]
    assert float(scores.reason[6 * hour].split()[-1].strip(")")) == pytest.approx(100, abs=25)


def test_a_lasting_shift_alerts_once_and_becomes_the_baseline(detector):
    rows = office(21, 20, seed=1)
    rows.loc[PER_DAY : 17 * PER_DAY, "memory"] += 15
    rows.loc[4 * PER_DAY, "memory"] += 12
    flagged = np.flatnonzero(detector.predict(features(rows)).flagged)
    assert flagged[0] == PER_DAY
    assert np.diff(flagged[:-1]).max() <= 12
    assert flagged[-2] < 3 * PER_DAY
    assert flagged[-1] == 4 * PER_DAY


def test_a_noisy_machine_stays_near_its_budget(detector):
    rows = office(21, 35, seed=1)
    rows["memory"] += 3 * np.random.default_rng(0).standard_t(2, len(rows))
    flagged = np.flatnonzero(detector.predict(features(rows)).flagged[7 * PER_DAY :])
    assert (np.diff(flagged) > 12).sum() / 4 == pytest.approx(SETTINGS.alerts_per_week, rel=0.35)


@pytest.mark.parametrize("seed", range(5))
def test_the_level_for_a_budget_agrees_with_counting_runs(seed):
    peaks = np.random.default_rng(seed).integers(30, size=60).astype(float)

    def runs(level):
        return (np.diff((peaks > level).astype(int), prepend=0) == 1).sum()

    level = level_for(peaks, 4)
    assert max(runs(higher) for higher in np.arange(level, 30)) <= 4 < runs(level - 0.5)


def noise(count, step="5min"):
    values = np.random.default_rng(0).normal(50, 1, (count, 2))
    times = pd.date_range("2024-01-01", periods=count, freq=step, tz="UTC")
    return pd.DataFrame(values, columns=["memory", "traffic"]).assign(time=times)


def scored(rows, past, **settings):
    """The rows after the first `past`, by a detector that was fitted on those."""
    settings, new = DetectorSettings(table="live", **settings), np.arange(len(rows)) >= past
    given = build_features(rows, ["memory", "traffic"], settings, "UTC")
    scores = fit_detector(given, settings, 0, chosen=~new).predict(given, new, explain=True)
    return scores.set_axis(rows.index[new])


@pytest.mark.parametrize("step", ["s", "5min", "h", "D"])
def test_the_score_follows_a_fault_at_any_step(step):
    rows = noise(800, step)
    rows.loc[600:604, "memory"] += 12
    scores = scored(rows, 500)
    assert scores.index[scores.flagged].tolist() == [600, 601, 602, 603, 604]
    assert scores.score.loc[600:604].min() > scores.score.drop(range(600, 650)).max()


def test_a_shift_in_daily_rows_becomes_the_baseline():
    rows = noise(300, "D")
    rows.loc[220:, "memory"] += 12
    flagged = scored(rows, 200).flagged
    assert flagged.loc[220:225].all()
    assert not flagged.loc[232:].any()


def test_a_noisy_count_at_zero_is_flagged_once_it_stays_there():
    rows = noise(3000).assign(traffic=np.random.default_rng(1).geometric(0.02, 3000))
    rows.loc[[2200, *range(2500, 2572)], "traffic"] = 0
    scores = scored(rows, 2016)
    assert scores.flagged.loc[2515:2571].all()
    assert not scores.flagged.drop(range(2500, 2572)).any()
    assert "traffic 0 (expected" in scores.reason[2571]
    assert scores.flagged.equals(scores.log_density < scores.log_epsilon)


def test_one_row_far_beyond_a_skewed_features_range_is_flagged():
    rows = noise(3000).assign(traffic=np.random.default_rng(1).exponential(size=3000))
    rows.loc[2500, "traffic"] = 50
    assert scored(rows, 2016).query("flagged").index.tolist() == [2500]


@pytest.mark.parametrize("fitted_until", [8, 11, 15])
def test_a_leak_stays_flagged_while_it_grows_even_after_a_refit(fitted_until):
    rows = noise(16 * 288)
    rows["memory"] += 8 * (rows.index / 288 - 8).to_numpy().clip(0)
    assert scored(rows, fitted_until * 288).flagged.loc[9 * 288 :].all()


def test_a_feature_that_always_grew_is_no_leak():
    rows = noise(11 * 288)
    rows["memory"] += 8 * rows.index / 288
    assert not scored(rows, 10 * 288).flagged.any()


@pytest.mark.parametrize(("budget", "expected"), [(12, 0), (16, 16), (24, 24)])
def test_a_quiet_machine_alerts_only_when_asked_for_more_than_the_default(budget, expected):
    flagged = np.flatnonzero(scored(noise(4 * 2016), 2016, alerts_per_week=budget).flagged)
    assert (np.diff(flagged, prepend=-99) > 24).sum() / 3 == pytest.approx(expected, rel=0.25)


def test_a_noisy_feature_does_not_raise_the_threshold_for_a_quiet_one():
    rows = noise(4032).assign(traffic=np.random.default_rng(1).standard_t(1.5, 4032))
    rows.loc[2500::200, "memory"] += 10
    assert scored(rows, 2016).flagged.loc[2500::200].all()
