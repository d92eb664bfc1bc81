import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from nightmill.lib.detect.features.fraud_rates import DAY, LabelPeriod, label_context
from nightmill.lib.detect.features.matrix import FeatureSpec, build_features
from nightmill.lib.detect.model.classifying import classify
from nightmill.lib.detect.model.detector import fit_detector
from nightmill.lib.detect.run import supervised
from nightmill.lib.detect.run.examples import choose_examples
from nightmill.lib.detect.settings import DetectorSettings


def test_saved_trees_give_scikit_learns_log_odds(monkeypatch):
    rng, fit, models = np.random.default_rng(0), HistGradientBoostingClassifier.fit, []
    rows = rng.normal(size=(500, 3))
    real = rows[:, 0] + rows[:, 2] > 1
    rows[:, 1], rows[::7, 2] = np.nan, np.nan
    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", lambda *given: models.append(fit(*given)) or models[0])
    trees = supervised.fit_trees(rows, real, np.where(real, 1.0, 4.0), 0)
    assert trees.predict(rows) == pytest.approx(models[0].decision_function(rows[:, [0, 2]]) - np.log(4))


@pytest.mark.parametrize("unknown", [0, np.nan])
def test_the_delay_is_how_far_the_labels_lag_the_newest_row(unknown):
    seconds = np.arange(10_000) * DAY / 100
    labels = pd.Series(np.where((np.arange(10_000) % 50 == 0) & (seconds < 80 * DAY), 1, unknown))
    labels[9900] = 1
    examples = choose_examples(labels, seconds, True, 0)
    assert np.array(examples.period) / DAY == pytest.approx([79.5, 99])
    assert examples.ages[examples.later].mean() / DAY == pytest.approx(20, abs=1)
    assert seconds[examples.places].max() == examples.period.settled


def test_a_line_sees_only_the_labels_that_were_known():
    lines = pd.DataFrame({"user_id": "a", "item_id": "x", "label": [0, 1, 1, 0, 0, 1, 1]})
    spec = FeatureSpec(settings=DetectorSettings(table="events"), numeric=[], timezone="UTC")
    period, ages = LabelPeriod(2 * DAY, 5 * DAY), np.array([0.5, 0]) * DAY
    found = label_context(lines, spec, np.arange(7) * DAY, np.array([2, 1, 6]), ages, period)
    assert found["frauds of this item"].tolist() == [1, 0, 3]
    # The lines after the settled ones may yet be charged back, so they do not end a run of frauds.
    assert found["frauds in a row of this item"][6] == 3


@pytest.mark.parametrize("learnable", [True, False])
def test_labels_on_metrics_serve_only_where_they_beat_the_density(learnable):
    rng, settings = np.random.default_rng(0), DetectorSettings(table="live")
    rows = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["cpu", "queue"])
    real = (rows.cpu > 1.8) if learnable else pd.Series(rng.random(3000) < 0.04)
    rows["time"] = pd.date_range("2024-01-01", periods=3000, freq="h", tz="UTC")
    rows.loc[2900, "queue"] = 30
    features, context = build_features(rows, ["cpu", "queue"], settings, "UTC"), pd.DataFrame(index=rows.index)
    examples = choose_examples(real.astype(float).where(rows.index < 2000), features.seconds, False, 0)
    plain = fit_detector(features, settings, 0, chosen=np.asarray(rows.index < 2000))
    detector, classifier, metrics = supervised.learn_from_labels(plain, features, examples, context, 0)
    scores = detector.predict(features, explain=True)
    classify(classifier, scores, detector, features, np.ones(3000, bool), context)

    assert metrics["supervised"] == learnable
    assert scores.probability.notna().tolist() == (rows.index >= 2000).tolist()
    assert scores.flagged[~real].mean() < 0.01
    assert (scores.flagged[2000:][real[2000:]].mean() > 0.9) == learnable
    assert scores.score[2900] > scores.score[~scores.flagged].max()
    assert scores.reason[2900].startswith("queue 30")
