"""How the lists that were really in service did, judged by what their users liked afterwards."""

import numpy as np
import pandas as pd
from scipy import sparse

from nightmill.lib.recommend.arrays import positions
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import Target
from nightmill.lib.recommend.kernels.scorers import Eligible, TableScorer, largest_per_row
from nightmill.lib.recommend.ranking.metrics import K, evaluate

MOST_ROWS = 10_000_000
"""Recent popularity goes by no more than these."""


def score_published(
    lists: pd.DataFrame, data: Dataset, target: Target, start: float, end: float, half_life: float
) -> dict[str, float] | None:
    """nDCG and recall over the days after `start` up to `end`, beside what recent popularity would have reached.

    `lists` has `user_id`, `rank` up to 10 and `item_id`. None where no user with a list liked anything.
    """
    first, last = np.searchsorted(data.rows.day, [start, end], "right")
    past, later = data.rows[:first], data.rows[first:last]
    owners, items = positions(data.user_ids, lists.user_id), positions(data.item_ids, lists.item_id)
    later = later[target.liked(later) & (later.user >= 0) & np.isin(later.user, owners)]
    relevant = sparse.csr_array((np.ones(len(later), bool), (later.user, later.item)), data.shape)
    own = past[:0] if target.repeats else past[np.isin(past.user, later.user, kind="table")]
    taken = sparse.csr_array((np.ones(len(own), bool), (own.user, own.item)), data.shape)
    relevant = sparse.csr_array(relevant > taken)
    users = np.flatnonzero(np.diff(relevant.indptr))
    if not len(users):
        return None

    shown = np.full((data.shape[0] + 1, K), -1)
    shown[owners, lists["rank"].to_numpy() - 1] = items
    past = past[-MOST_ROWS:]
    votes = target.liked(past) * past.weight * np.exp2((past.day - start) / half_life)
    popularity = np.bincount(past.item, votes, data.shape[1]).astype(float)
    best = largest_per_row(popularity[None] * data.available, K + int(np.diff(taken.indptr).max()))
    popular = TableScorer(sparse.csr_array(np.ones((data.shape[0], 1))), best)
    plain = popular.retrieve(users, Eligible(data.available, taken), K)
    quality, baseline = (evaluate(one, relevant[users], popularity) for one in (shown[users], plain))
    return {
        "users": len(users),
        "ndcg": float(quality.ndcg.mean()),
        "recall": float(quality.recall.mean()),
        "popular_ndcg": float(baseline.ndcg.mean()),
    }
