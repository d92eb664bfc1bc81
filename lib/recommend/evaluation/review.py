"""The tables behind the nightly decision: lists with intervals and by users' activity, and what each source finds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.evaluation.selection import Backtest, Contender, Decision
from nightmill.lib.recommend.ranking.metrics import ListMetrics, evaluate, relevance, resamples
from nightmill.lib.recommend.sources import FALLBACK

MEASURES = ("ndcg", "recall", "coverage", "popularity_bias")
ACTIVITY = ("light", "medium", "heavy")
WITH_UNTOUCHED = "ranker_with_untouched"


def review(decision: Decision) -> tuple[dict[str, pd.DataFrame], dict[str, float]]:
    """The run's tables by name, and its metrics."""
    winner, window = decision.winner, decision.winner.backtest.window
    rankings = leaderboard(winner.rankings | {"all_time_popular": winner.backtest.all_time_popular()})
    contenders = {"new": decision.new.quality, "recent_popularity": decision.new.rankings[FALLBACK]}
    if decision.in_service:
        contenders["in_service"] = decision.in_service.quality
    compared, activity, sources = (
        leaderboard(contenders),
        by_activity(contenders, window),
        source_recall(winner.backtest),
    )
    tables = {
        "leaderboard": rankings.reset_index(names="ranking"),
        "decision": compared.reset_index(names="recipe"),
        "by_activity": activity,
        "sources": sources.reset_index(names="source"),
    }
    new = new_items(winner)
    tables["new_items"] = new.reset_index()
    chosen = new.xs(WITH_UNTOUCHED if winner.learns_untouched else winner.params.rank_by, level="ranking")
    won = activity[activity.ranking == ("new" if winner is decision.new else "in_service")]
    ndcg, bestsellers = rankings.ndcg[winner.params.rank_by], rankings.ndcg[FALLBACK]
    return tables, {
        **({"accuracy_against_bestsellers": ndcg / bestsellers} if bestsellers else {}),
        **rankings.loc[winner.params.rank_by].to_dict(),
        **rankings.ndcg.add_prefix("ndcg_").to_dict(),
        **compared.ndcg.add_prefix("recipe_ndcg_").to_dict(),
        **won.set_index("activity").ndcg.add_prefix("activity_ndcg_").to_dict(),
        **sources.recall.add_prefix("source_recall_").to_dict(),
        **sources.recall_alone.drop("all").add_prefix("source_recall_alone_").to_dict(),
        **{
            f"{items}_items_{measure}": chosen[measure][items]
            for items in chosen.index.drop("all")
            for measure in ("users", "ndcg", "recall")
        },
        "untouched_items_learned": winner.learns_untouched,
        "validation_users": len(window.users),
        "new_recipe_chosen": winner is decision.new,
    }


def leaderboard(rankings: Mapping[str, ListMetrics]) -> pd.DataFrame:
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


def by_activity(rankings: Mapping[str, ListMetrics], window: Window) -> pd.DataFrame:
    """The same for each third of the window's users, by their likes before it."""
    likes = window.history.activity[window.users]
    third, parts = np.searchsorted(np.quantile(likes, [1 / 3, 2 / 3]), likes), []
    for number in np.unique(third):
        users = np.flatnonzero(third == number)
        board = leaderboard({name: quality.of_users(users) for name, quality in rankings.items()})
        group = {"activity": ACTIVITY[number], "users": len(users), "most_likes": likes[users].max()}
        parts.append(board.reset_index(names="ranking").assign(**group)[[*group, "ranking", *board.columns]])
    return pd.concat(parts, ignore_index=True)


def new_items(winner: Contender) -> pd.DataFrame:
    """The same lists' accuracy if only likes of new items count, or only of those among them that had no row."""
    window, history = winner.backtest.window, winner.backtest.window.history
    rankings = {name: winner.rankings[name] for name in (FALLBACK, winner.params.rank_by)}
    rankings |= {WITH_UNTOUCHED: winner.with_untouched} if winner.with_untouched else {}
    untouched, boards = np.arange(window.data.shape[1]) >= history.items, {}
    new = np.append(history.is_new, untouched[history.items :])
    for items, flags in {"all": np.ones_like(new), "new": new, "untouched": untouched}.items():
        relevant = sparse.csr_array(window.relevant * flags)
        relevant.eliminate_zeros()
        if len(users := np.flatnonzero(np.diff(relevant.indptr))):
            own = {name: evaluate(one.lists[users], relevant[users], flags * 0.0) for name, one in rankings.items()}
            boards[items] = leaderboard(own).filter(regex="ndcg|recall").assign(users=len(users))
    return pd.concat(boards, names=["items", "ranking"])


def source_recall(backtest: Backtest) -> pd.DataFrame:
    """The share of a user's later likes that each source retrieved, and that no other did. `all` is their union."""
    pairs, relevant = backtest.candidates.pairs, backtest.window.relevant
    share = (relevance(relevant, pairs.rows, pairs.items) > 0) / np.diff(relevant.indptr)[pairs.rows] / len(pairs.users)
    found = {name: ~np.isnan(ranks) for name, ranks in backtest.candidates.ranks.items()}
    alone = sum(found.values(), np.zeros(len(share))) == 1
    rows = {
        name: (own.sum() / len(pairs.users), share[own].sum(), share[own & alone].sum())
        for name, own in (found | {"all": np.ones(len(share), bool)}).items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["candidates_per_user", "recall", "recall_alone"])


def _measures(quality: ListMetrics, users: np.ndarray | slice) -> list[float]:
    ndcg, recall, bias = (float(values[users].mean()) for values in (quality.ndcg, quality.recall, quality.popularity))
    return [ndcg, recall, quality.coverage(users), bias]
