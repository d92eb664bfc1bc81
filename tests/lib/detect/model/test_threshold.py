import numpy as np
import pytest
from sklearn.metrics import f1_score

from nightmill.lib.detect.model.threshold import by_f1, by_quantile, cross_validated, label_metrics


@pytest.mark.parametrize("seed", range(10))
def test_the_sweep_finds_the_best_f1_among_tied_scores(seed):
    rng = np.random.default_rng(seed)
    anomalous = np.arange(60) < rng.integers(1, 50)
    scores = (rng.normal(size=60) + anomalous * rng.uniform(-1, 2)).round()
    best = max(f1_score(anomalous, scores >= level) for level in set(scores))
    assert label_metrics(scores > by_f1(scores, anomalous), anomalous)["f1"] == pytest.approx(best)


def test_the_quantile_ignores_faults_but_not_a_heavy_tail():
    scores = np.linspace(0, 1, 10_000)
    assert (scores > by_quantile(scores, scores >= 0, 0.001, 0.02)).sum() == 10
    assert (scores > by_quantile(scores, scores < 0.99, 0.001, 0.02)).sum() == 110
    assert (scores > by_quantile(scores, scores < 0.9, 0.001, 0.02)).sum() == 200
    scores[9_000:] += 5
    assert (scores > by_quantile(scores, scores < 0.9, 0.001, 0.02)).sum() == 1000


def test_cross_validation_does_not_flatter_a_useless_score():
    rng = np.random.default_rng(0)
    scores, anomalous = rng.random(300), np.arange(300) < 12
    fitted = label_metrics(scores > by_f1(scores, anomalous), anomalous)
    assert cross_validated(scores, anomalous)["f1"] < fitted["f1"]
    assert cross_validated(scores + 2 * anomalous, anomalous) == {"precision": 1, "recall": 1, "f1": 1}
    assert cross_validated(scores[5:], anomalous[5:]) == {}
