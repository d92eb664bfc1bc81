"""What the shortcuts for a long log cost in accuracy, each against the defaults on the same users."""

import argparse
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.continued import SETTINGS, fresh, ndcg
from benchmarks.measure import hardware
from nightmill.lib.recommend import recommender
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.evaluation import selection
from nightmill.lib.recommend.kernels import clustered_search
from nightmill.lib.simulate.shop import simulate_shop

SCORED_USERS = 25_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=120_000)
    users = parser.parse_args().users
    print(hardware("numpy", "numba", "torch"), end="\n\n")
    shop = simulate_shop(users=users, items=users // 5, days=366)
    data = build_dataset({"events": shop.events, "items": shop.items, "users": shop.users}, {}, None)
    del shop
    known = data.before(day := data.now - SETTINGS.horizon_days)
    cases: dict[str, AbstractContextManager[Any]] = {
        "The defaults": nullcontext(),
        "Every source stays": patch.object(selection, "idle_sources", lambda *_: []),
        "The exact search": patch.object(clustered_search, "FEWEST_ITEMS", np.inf),
        "A fit on a third of the rows": patch.object(recommender, "MOST_FITTED_ROWS", len(known.rows) // 3),
    }
    print(f"{len(known.rows):,} rows\n\n| Case | nDCG@10 | Difference | Seconds |\n| --- |" + " ---: |" * 3)
    usual = None
    for name, changed in cases.items():
        started = time.perf_counter()
        with changed:
            found = ndcg(fresh(known), data, day, SCORED_USERS)
        gains = found - (usual := found if usual is None else usual)
        difference = f"{gains.mean():+.4f} ± {gains.std() / len(gains) ** 0.5:.4f}"
        print(f"| {name} | {found.mean():.4f} | {difference} | {time.perf_counter() - started:.0f} |", flush=True)


if __name__ == "__main__":
    main()
