"""Replay nights of a small simulated shop, and show how the time per night and the workspace grow."""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import yaml

from benchmarks.measure import hardware
from nightmill.cli.servers import on_free_ports, prefect_server, use_prefect
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.workspace import Workspace

PAST_DAYS = 120
BUDGET = Budget(windows=2, window_users=200, trials=1, tower_steps=1, ranker_steps=1, depth=20, sweeps=1)
CONFIG = {
    "name": "nights",
    "sources": [{"table": "events", "path": "exports/*.csv"}],
    "segment": {"k": 3},
    "detect": {"orders": {"table": "events"}},
    "recommend": {"n": 10, "models": ["als"], "sources": ["als", "trending"], "rank_by": "als"},
}
PARTS = {
    "Exports": "exports",
    "Lake": "workspace/lake",
    "Releases": "workspace/releases",
    "`out/`": "workspace/out",
    "MLflow's files": "workspace/mlflow/artifacts",
    "MLflow's database": "workspace/mlflow/mlflow.db*",
    "Prefect's database": "workspace/prefect/prefect.db*",
    "Whole workspace": "workspace",
}


def megabytes(folder: Path, pattern: str) -> float:
    files = [file for path in folder.glob(pattern) for file in (path, *path.rglob("*")) if file.is_file()]
    return sum({stat.st_ino: stat.st_size for stat in map(Path.stat, files)}.values()) / 1e6  # Hard links count once.


def replay(folder: Path, nights: int) -> pd.DataFrame:
    """A row of figures for each night. The first night takes the shop's past."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from nightmill.flows.engine.context import RunOptions
    from nightmill.flows.engine.night import run_flows

    events = simulate_shop(users=300, items=60, days=PAST_DAYS + nights, seed=1).events
    ends = pd.date_range(end=events.time.max().ceil("D"), periods=nights)
    config, rows = folder / "nightmill.yaml", {}
    config.write_text(yaml.safe_dump(CONFIG))
    (folder / "exports").mkdir()
    for night, end in enumerate(ends, 1):
        new = events[(events.time <= end) & ((night == 1) | (events.time > end - pd.Timedelta(days=1)))]
        new.to_csv(folder / "exports" / f"{end:%Y-%m-%d}.csv", index=False)
        request = RunOptions(str(config), None, end.to_pydatetime(), force=False, trial=False)
        wall, cpu = time.perf_counter(), time.process_time()
        outcomes = run_flows(["ingest", "segment", "detect", "train", "refresh"], request)
        rows[night] = {
            "Wall s per night": time.perf_counter() - wall,
            "CPU s per night": time.process_time() - cpu,
            "Releases per night": sum(outcome.status == "released" for outcome in outcomes),
            "Rows": (events.time <= end).sum(),
            **{f"{part}, MB": megabytes(folder, pattern) for part, pattern in PARTS.items()},
        }
        faults = [
            f"{outcome.flow} {outcome.status}: {outcome.headline}" for outcome in outcomes if not outcome.succeeded
        ]
        print(f"Night {night}:", *(f"{value:.2f}" for value in rows[night].values()), *faults, flush=True)
    EventsWorker.drain_all()
    APILogWorker.drain_all()
    return pd.DataFrame.from_dict(rows, orient="index")


def show(figures: pd.DataFrame) -> None:
    """Figures per night are medians over a sixth of the nights, and sizes are those after the last of them."""
    width = max(len(figures) // 6, 1)
    ends = sorted({min(2 * width, len(figures)), min(4 * width, len(figures)), len(figures)})
    print("\n| Nights |", " | ".join(f"{end - width + 1} to {end}" for end in ends), "|")
    print("| --- |" + " ---: |" * len(ends))
    for name, column in figures.items():
        values = [column.loc[end - width + 1 : end].median() if "night" in str(name) else column[end] for end in ends]
        digits = 0 if name in ("Rows", "Releases per night") else 2
        print(f"| {name} |", " | ".join(f"{value:,.{digits}f}" for value in values), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=60)
    nights = parser.parse_args().nights
    with tempfile.TemporaryDirectory() as folder, patch.object(Budget, "for_rows", lambda rows: BUDGET):
        workspace, ports = Workspace(Path(folder, "workspace")), on_free_ports()
        use_prefect(workspace, ports.url("prefect"))
        with prefect_server(workspace, ports, temporary=True):
            show(replay(Path(folder), nights))
    print(hardware("prefect", "mlflow", "deltalake", "duckdb"))


if __name__ == "__main__":
    main()
