from dataclasses import replace

import numpy as np
import pytest

from nightmill.lib.recommend.ranking.ranker import FINALISTS, UNTOUCHED, Ranker


def test_untouched_items_take_no_place_among_the_finalists():
    random, shapes = np.random.default_rng(0), [(1, 1), (1, 8), (1, 8), (8, 4), (1, 4), (4, 1)]
    weights = [random.standard_normal((4, *shape), np.float32) for shape in shapes]
    ranker = Ranker(np.array(["fit"]), np.zeros(1, np.float32), np.ones(1, np.float32), *weights, np.zeros(4))
    ranker = replace(ranker, shortcut=np.full((4, 1, 1), 50, np.float32))

    def scores(untouched):
        fit = np.append(np.linspace(-1, 1, FINALISTS), np.full(untouched, 5)).astype(np.float32)
        columns = {"fit": fit, UNTOUCHED: fit > 1, "content_fit": abs(fit), "user_likes": fit}
        return ranker.score(columns, np.array([0, len(fit)]))[:FINALISTS]

    assert scores(2 * FINALISTS) == pytest.approx(scores(0), abs=1e-4)
