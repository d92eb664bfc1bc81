"""Thirty nights on which the recommender continues from the night before, against a fresh fit now and then."""

import argparse
import time
from dataclasses import replace

import numpy as np

from benchmarks.measure import hardware
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.data.windows import cut
from nightmill.lib.recommend.evaluation.due import MOST_DAYS
from nightmill.lib.recommend.evaluation.selection import decide
from nightmill.lib.recommend.evaluation.tuning import tune
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.metrics import K, evaluate
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RANKER, RecommendSettings
from nightmill.lib.recommend.training import Training
from nightmill.lib.simulate.shop import simulate_shop

SETTINGS, NIGHTS = RecommendSettings(n=K), 30


def fresh(data: Dataset) -> Recommender:
    training = Training(data, SETTINGS, seed=0)
    tuned = SourceHyperparameters({source: best for source, best, _ in tune(training, SourceHyperparameters())})
    winner = decide(training, tuned, None).winner
    training.validated = winner.backtest.models
    ranker = training.fit_ranker(winner.examples, winner.ranker) if winner.params.rank_by == RANKER else None
    return replace(training.fit_all_rows(winner.params), ranker=ranker)


def continued(data: Dataset, last: Recommender) -> Recommender:
    training = Training(data, SETTINGS, seed=0)
    training.continue_from(last)
    return replace(training.fit_all_rows(last.params), ranker=last.ranker)


def ndcg(recommender: Recommender, data: Dataset, day: float, first: int | None = None) -> np.ndarray:
    """For each user, or each of the `first` so many, who liked something in the horizon after `day`."""
    window = cut(data, recommender.target, day, day + SETTINGS.horizon_days, len(data.user_ids), 0)
    sources = recommender.sources(data.before(day), SETTINGS)
    lists = np.concatenate([shard.lists.items for shard in recommender.recommend(sources, SETTINGS, first=first)])
    listed = np.flatnonzero(window.users < len(lists))
    return evaluate(lists[window.users[listed]], window.relevant[listed], np.zeros(data.shape[1])).ndcg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=8_000)
    users = parser.parse_args().users
    print(hardware("numpy", "numba", "torch"), end="\n\n")
    shop = simulate_shop(users=users, items=users // 8, days=240)
    data = build_dataset({"events": shop.events, "items": shop.items, "users": shop.users}, {}, None)
    first = data.now - SETTINGS.horizon_days - NIGHTS
    recommender = fresh(data.before(first))
    print("| Night | Continued, nDCG@10 | Fresh | Difference | Continued, s | Fresh, s |\n|" + " ---: |" * 6)
    for night in range(1, NIGHTS + 1):
        known, started = data.before(first + night), time.perf_counter()
        recommender = continued(known, recommender)
        if night in (MOST_DAYS, NIGHTS):
            between = time.perf_counter()
            rival, seconds = fresh(known), f"{between - started:.1f} | {time.perf_counter() - between:.1f}"
            own, other = (ndcg(one, data, first + night) for one in (recommender, rival))
            difference = f"{(own - other).mean():+.4f} ± {(own - other).std() / len(own) ** 0.5:.4f}"
            print(f"| {night} | {own.mean():.4f} | {other.mean():.4f} | {difference} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
