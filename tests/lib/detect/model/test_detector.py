import pickle

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core.events import lines_of
from nightmill.lib.detect.features.matrix import build_features
from nightmill.lib.detect.model.detector import ROWS_PER_FIT, fit_detector
from nightmill.lib.detect.model.lines import fit_line_detector
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.simulate.shop import simulate_shop

SETTINGS = DetectorSettings(table="live", entity="host", fit_on="normal")


def machine(host, level, count=1500, seed=0):
    rng = np.random.default_rng(seed)
    traffic = rng.uniform(100, 900, count)
    cpu = level + traffic / 20 + rng.normal(size=count)
    return pd.DataFrame({"host": host, "cpu": cpu, "traffic": traffic, "memory": rng.normal(50, 2, count)})


def features(rows, settings=SETTINGS):
    return build_features(rows, ["cpu", "memory", "traffic"], settings, "UTC")


@pytest.fixture(scope="module")
def detector():
    return fit_detector(features(pd.concat([machine("a", 10), machine("b", 40, seed=1)])), SETTINGS, seed=0)


def test_each_machine_has_its_own_baseline_and_a_new_one_the_fleets(detector):
    rows = pd.DataFrame({"host": ["a", "b", "new", "new"], "cpu": [65, 65, 65, 400], "traffic": 500, "memory": 50})
    scores = detector.predict(features(rows), explain=True)
    assert scores.flagged.tolist() == [True, False, False, True]
    assert scores.flagged.equals(scores.log_density < scores.log_epsilon)


def test_a_reason_gives_observed_and_expected_values(detector):
    rows = pd.DataFrame({"host": "a", "cpu": [35, 35], "traffic": 500, "memory": [90, 50]})
    reason, none = detector.predict(features(rows), explain=True).reason
    assert reason.startswith("memory 90 (expected ")
    assert float(reason.removeprefix("memory 90 (expected ").removesuffix(")")) == pytest.approx(50, abs=2)
    assert pd.isna(none)


def test_normal_rows_are_rarely_flagged_with_or_without_gaps(detector):
    rows = machine("a", 10, count=5000, seed=2)
    assert detector.predict(features(rows)).flagged.mean() < 0.004
    assert detector.predict(features(rows.assign(cpu=np.nan))).flagged.mean() < 0.003


def test_a_score_does_not_depend_on_the_other_rows(detector):
    rows = machine("b", 45, seed=3)
    whole, part = (detector.predict(features(given)).score[:100].to_numpy() for given in (rows, rows[:100]))
    assert part == pytest.approx(whole)


def test_a_fault_in_the_window_does_not_become_normal():
    settings = DetectorSettings(table="live")
    rows = machine("a", 10)
    rows.loc[700:800, "memory"] += 30
    detector = fit_detector(features(rows, settings), settings, seed=0)
    again = machine("a", 10, count=100, seed=5).eval("memory = memory + 36")
    assert detector.predict(features(again, settings)).flagged.all()


def test_an_hourly_job_is_normal_and_a_jump_beyond_it_is_not():
    settings = DetectorSettings(table="live")
    memory = np.random.default_rng(0).normal(np.where(np.arange(3000) % 60, 50, 70), 0.5).round()
    rows = machine("a", 10, count=3000).assign(memory=memory)
    rows["time"] = pd.date_range("2024-01-01", periods=3000, freq="min")
    detector = fit_detector(features(rows, settings), settings, seed=0)
    assert detector.predict(features(rows, settings)).flagged[::60].mean() < 0.1
    assert detector.predict(features(rows[:1440:60].assign(memory=95), settings)).flagged.all()


def test_partitions_carry_only_their_own_rows_and_give_the_same_detector(monkeypatch):
    rows = features(pd.concat([machine(host, level, count=100) for level, host in enumerate("abcde")]))
    whole, sent = fit_detector(rows, SETTINGS, seed=0), []

    def elsewhere(work, partitions):
        for partition in partitions:
            sent.append({name: len(own.values) for name, own in partition.items()})
            yield pickle.loads(pickle.dumps(work))(pickle.loads(pickle.dumps(partition)))

    monkeypatch.setattr("nightmill.lib.detect.model.detector.PARTITION_ROWS", 2 * ROWS_PER_FIT)
    pd.testing.assert_frame_equal(
        fit_detector(rows, SETTINGS, 0, elsewhere).predict(rows), whole.predict(rows), check_exact=True
    )
    assert sent == [{"a": 100, "b": 100}, {"c": 100, "d": 100}, {"e": 100}]


def test_lines_fitted_on_a_sample_and_scored_in_batches_keep_the_budget_of_all(monkeypatch):
    shop, settings = (
        simulate_shop(users=300, items=80, days=70),
        DetectorSettings(table="events", alerts_per_week=0.5, quantile=0.05),
    )
    lines = build_features(lines_of(shop.events), [], settings, "UTC")
    monkeypatch.setattr("nightmill.lib.detect.model.lines.MOST_FITTED_LINES", 1000)
    detector = fit_line_detector(lines, settings, seed=0)
    whole, new = detector.predict(lines, explain=True), np.arange(len(shop.events)) % 3 > 0
    hours = set(zip(lines.owners[whole.flagged], lines.seconds[whole.flagged] // 3600, strict=True))
    assert len(hours) == int(0.5 * np.ptp(lines.seconds) / (7 * 86_400))

    monkeypatch.setattr("nightmill.lib.detect.model.detector.BATCH_ROWS", 700)
    pd.testing.assert_frame_equal(detector.predict(lines, new, explain=True), whole[new].reset_index(drop=True))
