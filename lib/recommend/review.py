"""The tables behind the nightly decision: lists with intervals and by users' activity, and what each source finds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nightmill.lib.recommend.metrics import Quality, is_wanted, resamples
from nightmill.lib.recommend.validation import Trial
from nightmill.lib.recommend.windows import Window

MEASURES = ("ndcg", "recall", "coverage", "popularity_bias")
ACTIVITY = ("light", "medium", "heavy")


def leaderboard(rankings: Mapping[str, Quality]) -> pd.DataFrame:
    """A row per ranking, and each measure with its 95% bootstrap interval over users as `_low` and `_high`."""
    rows = {}
    for name, quality in rankings.items():
        values = _measures(quality, slice(None))
        drawn = np.array([_measures(quality, users) for users in resamples(len(quality.ndcg))])
        # A resample repeats users and so covers fewer items. Its spread is right, but must be centred.
        low, high = np.quantile(drawn - drawn.mean(axis=0), [0.025, 0.975], axis=0) + values
        rows[name] = np.column_stack([values, low, high]).ravel().clip(0, 1)
    columns = [measure + part for measure in MEASURES for part in ("", "_low", "_high")]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def by_activity(rankings: Mapping[str, Quality], window: Window) -> pd.DataFrame:
    """The same for each third of the window's users, by their likes before it."""
    likes = window.history.activity[window.users]
    third, parts = np.searchsorted(np.quantile(likes, [1 / 3, 2 / 3]), likes), []
    for number in np.unique(third):
        users = np.flatnonzero(third == number)
        board = leaderboard({name: quality.of_users(users) for name, quality in rankings.items()})
        group = {"activity": ACTIVITY[number], "users": len(users), "most_likes": likes[users].max()}
        parts.append(board.reset_index(names="ranking").assign(**group)[[*group, "ranking", *board.columns]])
    return pd.concat(parts, ignore_index=True)


def source_recall(trial: Trial) -> pd.DataFrame:
    """The share of a user's later likes that each source retrieved, and that no other did. `all` is their union."""
    pairs, wanted = trial.candidates.pairs, trial.window.wanted
    share = (is_wanted(wanted, pairs.rows, pairs.items) > 0) / np.diff(wanted.indptr)[pairs.rows] / len(pairs.users)
    found = {name: ~np.isnan(ranks) for name, ranks in trial.candidates.ranks.items()}
    alone = sum(found.values(), np.zeros(len(share))) == 1
    rows = {
        name: (own.sum() / len(pairs.users), share[own].sum(), share[own & alone].sum())
        for name, own in (found | {"all": np.ones(len(share), bool)}).items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["candidates_per_user", "recall", "recall_alone"])


def _measures(quality: Quality, users: np.ndarray | slice) -> list[float]:
    ndcg, recall, bias = (float(values[users].mean()) for values in (quality.ndcg, quality.recall, quality.popularity))
    return [ndcg, recall, quality.coverage(users), bias]
