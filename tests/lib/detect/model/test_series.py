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
