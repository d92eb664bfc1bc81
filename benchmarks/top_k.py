"""The exact top 100 for all users with their seen items masked, against implicit's `recommend` on the same vectors."""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.measure import hardware, measure
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.kernels.scorers import Eligible, Pairs, VectorScorer
from nightmill.lib.recommend.ranking.retrieval import build_scorer
from nightmill.lib.recommend.ranking.shards import split
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import als
from nightmill.lib.recommend.training import Training
from nightmill.lib.simulate.shop import simulate_shop

K, CHECKED_EVERY, TRIAL_USERS = 100, 50, 10_000
KINDS = {"als": "ALS, fitted to a simulated shop", "random": "Random normal"}


def write_vectors(folder: Path, users: int, items: int) -> None:
    data = build_dataset({"events": simulate_shop(users=users, items=items).events}, {}, None)
    training, params = Training(data, RecommendSettings(models=("als",), repeats=False), 0), SourceHyperparameters()
    history, random = History(data, training.target), np.random.default_rng(0)
    fitted = build_scorer(als.SPEC, history, training.fit(history, params), params, data.available)
    vectors = fitted.user_vectors, fitted.item_vectors
    np.savez(folder / "als.npz", *vectors)
    np.savez(folder / "random.npz", *(random.standard_normal(side.shape, np.float32) for side in vectors))
    sparse.save_npz(folder / "seen.npz", history.excluded)


def load(folder: Path, kind: str) -> tuple[VectorScorer, sparse.csr_array]:
    return VectorScorer(*np.load(folder / f"{kind}.npz").values()), sparse.load_npz(folder / "seen.npz")


def checked(source: VectorScorer, best: np.ndarray, seconds: float) -> tuple[float, np.ndarray]:
    """Users a second, and some lists' scores. Items may tie, so the lists themselves need not agree."""
    users = np.arange(0, len(best), CHECKED_EVERY)
    scores = source.score(Pairs.of(users, np.arange(len(users)).repeat(K), best[users].ravel()))
    return len(best) / seconds, scores * (best[users].ravel() >= 0)


def ours(folder: Path, kind: str) -> tuple[float, np.ndarray]:
    source, seen = load(folder, kind)
    eligible = Eligible(np.ones(seen.shape[1], bool), seen)
    source.retrieve(np.arange(1), eligible, K)
    started = time.perf_counter()
    with thread_pool() as threads:
        parts = threads.map(lambda users: source.retrieve(np.array(users), eligible, K), split(seen.shape[0]))
        best = np.concatenate(list(parts))
    return checked(source, best, time.perf_counter() - started)


def peer(folder: Path, kind: str, threads: tuple[int, int], users: int | None = None) -> tuple[float, np.ndarray]:
    """`threads` are implicit's own and those of BLAS."""
    source, seen = load(folder, kind)
    seen = sparse.csr_matrix(seen[:users])
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(source.user_vectors.shape[1], num_threads=threads[0])
    model.user_factors, model.item_factors = source.user_vectors, source.item_vectors
    with threadpool_limits(threads[1], "blas"):
        started = time.perf_counter()
        best = model.recommend(np.arange(seen.shape[0]), seen, N=K)[0]
    return checked(source, best, time.perf_counter() - started)


def compare(folder: Path, kind: str) -> str:
    settings = {(own, blas) for own in (1, usable_cpus()) for blas in (1, usable_cpus())}
    threads = max(settings, key=lambda one: measure(partial(peer, folder, kind, one, TRIAL_USERS)).result[0])
    theirs, mine = measure(partial(peer, folder, kind, threads)), measure(partial(ours, folder, kind))
    np.testing.assert_allclose(mine.result[1], theirs.result[1], atol=1e-4)
    return (
        f"| {KINDS[kind]} | {mine.result[0]:,.0f} | {theirs.result[0]:,.0f} | {threads[0]}, {threads[1]} "
        f"| {mine.result[0] / theirs.result[0]:.2f}× | {mine.peak_gb:.2f} | {theirs.peak_gb:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=250_000)
    parser.add_argument("--items", type=int, default=50_000)
    options = parser.parse_args()
    print(hardware("numba", "implicit"), end="\n\n")
    print("| Vectors | Users a second | implicit's | Its best threads: own, BLAS | Ratio | Peak GB | implicit's |")
    print("| --- |" + " ---: |" * 6)
    with TemporaryDirectory() as scratch:
        measure(partial(write_vectors, Path(scratch), options.users, options.items))
        for kind in KINDS:
            print(compare(Path(scratch), kind), flush=True)


if __name__ == "__main__":
    main()
