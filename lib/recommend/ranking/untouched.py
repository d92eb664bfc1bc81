"""Learning how likely a user is to like an item that nobody has touched yet, against all their other candidates.

These items are kept apart from the networks' examples, so the order of the other items does not depend on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.data.tags import Tags
from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.kernels.scorers import Eligible, Pairs, TableScorer
from nightmill.lib.recommend.ranking.metrics import relevance
from nightmill.lib.recommend.ranking.ranker import untouched_inputs

DEPTH = 20
FEWEST_HITS = 20
RIDGE = 0.02


@dataclass(frozen=True)
class UntouchedExamples:
    """For each user of a window, the untouched items whose tags fit their likes best."""

    pairs: Pairs
    inputs: Floats
    gains: Floats
    other_gains: Floats
    """Per user, the weight of what they liked among their other candidates."""

    @classmethod
    def of(cls, window: Window, others: Pairs) -> "UntouchedExamples | None":
        history, items, tags = window.history, window.untouched, window.data.item_tags
        if not tags.matrix[items].nnz:
            return None
        tastes, profiles = history.content_among(Tags(tags.matrix[np.r_[: history.items, items]], tags.names))
        scorer = TableScorer(tastes, sparse.csr_array(profiles[history.items :].T))
        anything = Eligible(np.ones(len(items), bool), sparse.csr_array((history.users, len(items))))
        best = scorer.retrieve(window.users, anything, DEPTH)
        found = Pairs.of(window.users, np.nonzero(best >= 0)[0], best[best >= 0])
        pairs = Pairs(found.users, found.starts, items[found.items])
        inputs = untouched_inputs(scorer.score(found), np.log1p(history.activity)[window.users[pairs.rows]])
        gains, other_gains = (relevance(window.relevant, one.rows, one.items) for one in (pairs, others))
        return cls(pairs, inputs, gains, np.bincount(others.rows, other_gains, len(window.users)).astype(float))


def fit_untouched(windows: Sequence[UntouchedExamples]) -> Floats:
    """The weights of a multinomial logit, in which a user's other candidates together are one choice of score 0.

    There are none where too few untouched items were liked.
    """
    if sum(np.count_nonzero(window.gains) for window in windows) < FEWEST_HITS:
        return np.empty(0)
    offsets = np.cumsum([0, *(len(window.other_gains) for window in windows)])
    rows: Ints = np.concatenate([window.pairs.rows + offset for window, offset in zip(windows, offsets, strict=False)])
    inputs, gains, others = (
        np.concatenate([getattr(window, part) for window in windows]) for part in ("inputs", "gains", "other_gains")
    )
    # Each user who liked any of their candidates counts once.
    totals = others + np.bincount(rows, gains, len(others))
    kept = totals[rows] > 0
    rows, inputs, shares = rows[kept], inputs[kept].astype(float), gains[kept] / totals[rows[kept]]

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = inputs @ weights
        odds = np.exp(np.minimum(scores, 50))
        sums = 1 + np.bincount(rows, odds)
        value = np.log(sums).sum() - shares @ scores + RIDGE * weights @ weights / 2
        return value, (odds / sums[rows] - shares) @ inputs + RIDGE * weights

    return np.asarray(optimize.minimize(loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B", tol=1e-6).x)
