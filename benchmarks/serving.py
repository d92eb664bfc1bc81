"""The time of one request to the model of `refresh`: directly, through MLflow's pyfunc, and through its server."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import mlflow.pyfunc
import numpy as np
import pandas as pd

from benchmarks.measure import hardware
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.candidates import gather
from nightmill.lib.recommend.ranking.features import build_features
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.ranker_training import FIRST, NETWORKS, SECOND
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RANKER, RecommendSettings
from nightmill.lib.recommend.training import Training
from nightmill.lib.serving import refresh
from nightmill.lib.serving.train_files import save_lists, save_snapshot
from nightmill.lib.tracking.portable import portable_model

ITEMS, USERS, EVENTS, CATEGORIES, REQUESTS = 50_000, 10_000, 400_000, 100, 200
Row = dict[str, Any]


def shop() -> Dataset:
    """Each user buys mostly from one category, where a few items sell best."""
    random = np.random.default_rng(0)
    users = random.integers(USERS, size=EVENTS)
    category = np.where(random.random(EVENTS) < 0.7, users % CATEGORIES, random.integers(CATEGORIES, size=EVENTS))
    items = (random.random(EVENTS) ** 2 * (ITEMS // CATEGORIES)).astype(int) * CATEGORIES + category
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.sort(random.random(EVENTS)) * 365, unit="D")
    events = pd.DataFrame(
        {"user_id": users, "item_id": items, "time": times, "quantity": 1.0, "price": 1.0 + items % 50}
    )
    titles = [" ".join(f"word{word}" for word in words) for words in random.integers(3000, size=(ITEMS, 4))]
    catalogue = {"item_id": range(ITEMS), "title": titles, "categories": [[f"c{n % CATEGORIES}"] for n in range(ITEMS)]}
    return build_dataset({"events": events, "items": pd.DataFrame(catalogue)}, {}, None)


def save_model(folder: Path) -> None:
    """The ranker has its usual size and random weights, which take as long as learned ones. No list is saved."""
    data, settings, random = shop(), RecommendSettings(repeats=True), np.random.default_rng(0)
    training = Training(data, settings, 0, replace(Budget.for_rows(EVENTS), tower_steps=50))
    params = SourceHyperparameters(rank_by=RANKER).for_sources(settings.source_specs())
    models = training.fit(History(data, training.target), params)
    recommender = Recommender(training.target, params, models, training.budget.depth)
    sources = recommender.sources(data, settings)
    names = np.array(list(build_features(sources).of(sources, gather(sources, np.arange(1), 1))))
    shapes = (len(names), 1), (len(names), FIRST), (1, FIRST), (FIRST, SECOND), (1, SECOND), (SECOND, 1)
    weights = (random.standard_normal((NETWORKS, *shape), np.float32) for shape in shapes)
    ranker = Ranker(names, np.zeros(len(names), np.float32), np.ones(len(names), np.float32), *weights)
    save_snapshot(folder, replace(recommender, ranker=ranker), sources, settings, 0)
    save_lists(folder, sources, settings, np.zeros((0, settings.n), np.int32))


def requests() -> dict[str, list[Row]]:
    recent = np.random.default_rng(1).integers(ITEMS, size=(REQUESTS, 10)).astype(str).tolist()
    return {
        "A visitor with 10 items": [{"recent_items": items} for items in recent],
        "A user with 10 more items": [{"user_id": str(n), "recent_items": items} for n, items in enumerate(recent)],
        "A user in a category": [{"user_id": str(n), "category": f"c{n % 7}"} for n in range(REQUESTS)],
    }


def milliseconds(ask: Callable[[Any], Any], inputs: list[Any]) -> str:
    """The median, and the 95th percentile in brackets. The first request, which compiles the loops, is left out."""
    ask(inputs[0])
    seconds = []
    for one in inputs:
        start = time.perf_counter()
        ask(one)
        seconds.append(time.perf_counter() - start)
    return "{:.1f} ({:.1f})".format(*1000 * np.percentile(seconds, [50, 95]))


@contextmanager
def served(model: Path) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["models", "serve", "-m", str(model), "--env-manager", "local", "-h", "127.0.0.1", "-p", str(port)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (
        subprocess.Popen(
            [sys.executable, "-m", "mlflow", *command],
            cwd=model.parent,
            env=os.environ | {"PATH": path},
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    client.get("/ping")
                    break
                time.sleep(0.5)
            yield client
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def report(files: Path) -> None:
    with portable_model(refresh, files, files.parent) as saved, served(saved) as client:
        pyfunc = mlflow.pyfunc.load_model(str(saved))

        def post(row: Row) -> None:
            client.post("/invocations", json={"dataframe_records": [row]}).raise_for_status()

        print(f"Milliseconds for one request with {ITEMS:,} items: the median, and the 95th percentile.\n")
        print("| Request | The model | Through `mlflow.pyfunc` | Through `mlflow models serve` |\n|---|---:|---:|---:|")
        for name, rows in requests().items():
            frames = [pd.DataFrame([row]) for row in rows]
            ways = (pyfunc._model_impl.predict, frames), (pyfunc.predict, frames), (post, rows)
            print(f"| {name} | {' | '.join(milliseconds(*way) for way in ways)} |", flush=True)
    print(f"\n{hardware('numpy', 'numba', 'mlflow')}")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        save_model(Path(temporary) / "files")
        report(Path(temporary) / "files")
