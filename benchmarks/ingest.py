"""Ingest of simulated shop events from CSV, against DuckDB's bare copy of the same file to Parquet."""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from benchmarks.measure import Measured, hardware, measure
from nightmill.lib.core import sql
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.workspace import Workspace

DAYS = 365
SMALL_FILES = 300


def write_exports(folder: Path, rows: int) -> None:
    """`rows` events as one file and as many, and the day that follows them."""
    day = rows // DAYS
    events = pa.table(simulate_shop(users=rows // 30, items=5000, days=DAYS).events)
    parts = {"big/history.csv": events[:rows], "day/next.csv": events[rows : rows + day]}
    for part in range(SMALL_FILES):
        parts[f"small/{part}.csv"] = events[part * rows // SMALL_FILES : (part + 1) * rows // SMALL_FILES]
    with sql.connect() as db:
        for name, table in parts.items():
            (folder / name).parent.mkdir(exist_ok=True)
            db.from_arrow(table).to_csv(str(folder / name), timestamp_format="%Y-%m-%d %H:%M:%S")


def bare_copy(folder: Path) -> int:
    with sql.connect() as db:
        source, target = (sql.literal(str(folder / name)) for name in ("big/history.csv", "copy.parquet"))
        return int(db.execute(f"copy (from read_csv({source})) to {target}").fetchall()[0][0])


def ingest(folder: Path, path: str, workspace: str) -> int:
    summary = ingest_sources([Source(table="events", path=path)], Workspace(folder / workspace), folder)
    if summary.refused or summary.tables["events"].rejected:
        raise RuntimeError(f"The simulated events were not all taken: {summary}")
    return summary.tables["events"].read


def run_cases(folder: Path) -> dict[str, Measured[int]]:
    cases: dict[str, Callable[[], int]] = {
        "DuckDB's bare copy": partial(bare_copy, folder),
        "One file": partial(ingest, folder, "big", "lakes/big"),
        "The same file, unchanged": partial(ingest, folder, "big", "lakes/big"),
        "A day, into that lake": partial(ingest, folder, "day", "lakes/big"),
        "A day, into an empty lake": partial(ingest, folder, "day", "lakes/day"),
        f"{SMALL_FILES} files": partial(ingest, folder, "small", "lakes/small"),
    }
    measured = {name: measure(work) for name, work in cases.items()}
    shutil.rmtree(folder / "lakes")
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="each case reports its run of median wall time")
    options = parser.parse_args()
    print(hardware("duckdb", "pyarrow", "deltalake"))
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure(partial(write_exports, folder, options.rows))
        print(f"{(folder / 'big/history.csv').stat().st_size / 1e6:.0f} MB of CSV\n")
        runs = [run_cases(folder) for _ in range(options.repeats)]
    medians = {name: sorted((run[name] for run in runs), key=lambda one: one.wall)[len(runs) // 2] for name in runs[0]}
    bare = next(iter(medians.values()))
    print("| Case | Rows read | Wall s | CPU s | Wall ÷ copy | CPU ÷ copy | Peak GB |\n| --- |" + " ---: |" * 6)
    for name, one in medians.items():
        print(
            f"| {name} | {one.result:,} | {one.wall:.2f} | {one.cpu:.2f} "
            f"| {one.wall / bare.wall:.2f} | {one.cpu / bare.cpu:.2f} | {one.peak_gb:.2f} |"
        )


if __name__ == "__main__":
    main()
