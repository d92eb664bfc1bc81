import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import ndcg_score

from nightmill.lib.recommend.evaluation.published import score_published
from nightmill.lib.recommend.ranking.metrics import evaluate


def test_ndcg_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    scores, relevant = random.random((40, 30)), random.random((40, 30)) < random.random((40, 1))
    relevant[:, 0] = True
    lists = np.argsort(-scores)[:, :10]
    quality = evaluate(lists, sparse.csr_array(relevant), np.ones(30))
    assert quality.ndcg.mean() == pytest.approx(ndcg_score(relevant, scores, k=10))
    assert quality.recall == pytest.approx(np.take_along_axis(relevant, lists, 1).sum(1) / relevant.sum(1))


def test_published_lists_are_judged_by_later_new_likes_of_their_users(history_of):
    rows = [("a", "x", 0), ("b", "y", 0), ("c", "y", 0), ("a", "y", 2), ("b", "y", 2), ("new", "x", 2), ("c", "z", 9)]
    history = history_of(events=pd.DataFrame(rows, columns=["user_id", "item_id", "day"]), settings={"repeats": False})
    lists = pd.DataFrame({"user_id": list("aabc"), "rank": [1, 2, 1, 1], "item_id": list("zyxz")})
    start = history.data.rows.day[0]
    figures = score_published(lists, history.data, history.target, start, start + 5, 7)
    assert figures == pytest.approx({"users": 1, "ndcg": 1 / np.log2(3), "recall": 1, "popular_ndcg": 1})
