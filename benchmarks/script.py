"""The yardstick, which is the script that a user would write instead: `python benchmarks/script.py EXPORT LISTS`.

It reads the CSV, fits implicit's ALS and writes everyone's top 20. Run it with BLAS on one thread, as implicit asks.
"""

import sys

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

TOP = 20


def main(export: str, lists: str) -> None:
    rows = pd.read_csv(export, usecols=["user_id", "item_id"], engine="pyarrow").dropna()
    (user, user_ids), (item, item_ids) = pd.factorize(rows["user_id"]), pd.factorize(rows["item_id"])
    counts = csr_matrix((np.ones(len(rows), np.float32), (user, item)))
    model = AlternatingLeastSquares(factors=64, iterations=15, use_gpu=False, random_state=0)
    model.fit(counts, show_progress=False)
    everyone = np.arange(len(user_ids))
    items, scores = model.recommend(everyone, counts, N=TOP)
    top = {"user_id": user_ids[everyone.repeat(TOP)], "item_id": item_ids[items.ravel()], "score": scores.ravel()}
    pd.DataFrame(top).to_parquet(lists)


if __name__ == "__main__":
    main(*sys.argv[1:])
