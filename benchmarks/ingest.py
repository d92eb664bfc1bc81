"""Ingest of simulated shop events from CSV, against DuckDB's bare copy of the same file to Parquet."""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from benchmarks.measure import Measured, hardware, measure
from nightmill.lib.core import sql
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.workspace import Workspace

COPY = "DuckDB's bare copy"
DAYS = 365
SMALL_FILES = 300
ORDERS = "select order_id as id, min(user_id) as customer, min(time) as placed, 'paid' as state from sales group by id"
LINES = "select order_id, item_id as sku, quantity as qty, price from sales"
WHOLE_IDS = "* replace ({})".format(
    ", ".join(f"{name}[2:]::int as {name}" for name in ("user_id", "item_id", "order_id"))
)
GERMAN = """* replace (
    strftime(timezone('Europe/Berlin', time), '%d.%m.%Y %H:%M:%S') as time, replace(price::varchar, '.', ',') as price
)"""
ISO = "%Y-%m-%d %H:%M:%S"
JOIN = """
    select o.customer as user_id, l.sku as item_id, o.placed as time, o.id as order_id, l.qty as quantity, l.price
    from orders as o join lines as l on l.order_id = o.id where o.state <> 'test'
"""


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
            db.from_arrow(table).to_csv(str(folder / name), timestamp_format=ISO)
        whole = db.from_arrow(parts["big/history.csv"]).project(WHOLE_IDS)
        whole.to_csv(str(folder / "semicolons.csv"), sep=";", timestamp_format=ISO)
        whole.project(GERMAN).to_csv(str(folder / "german.csv"), sep=";")
        for name in ("big/history.csv", "day/next.csv"):
            # Each three rows are an order, so that the lines are as many as the events.
            numbered = f"* replace ('{name[0]}' || row_number() over () // 3 as order_id)"
            db.from_arrow(parts[name]).project(numbered).create_view("sales")
            for kind, rows_of_kind in {"orders": ORDERS, "lines": LINES}.items():
                file = (folder / name).parent.with_name(f"{kind}_{name[:3]}.csv")
                db.sql(rows_of_kind).to_csv(str(file), timestamp_format=ISO)


def bare_copy(folder: Path, path: str) -> int:
    with sql.connect() as db:
        source, target = (sql.literal(str(folder / name)) for name in (path, "copy.parquet"))
        return int(db.execute(f"copy (from read_csv({source})) to {target}").fetchall()[0][0])


def ingest(folder: Path, path: str, workspace: str, timezone: str = "UTC") -> int:
    return _ingest(Source(table="events", path=path), folder, workspace, timezone)


def ingest_joined(folder: Path, ending: str) -> int:
    files: dict[str, Any] = {"orders": f"orders_{ending}", "lines": f"lines_{ending}"}
    return _ingest(Source(table="events", files=files, query=JOIN), folder, "lakes/joined")


def _ingest(source: Source, folder: Path, workspace: str, timezone: str = "UTC") -> int:
    summary = ingest_sources([source], Workspace(folder / workspace), folder, timezone)
    if summary.refused or summary.tables["events"].rejected:
        raise RuntimeError(f"The simulated events were not all taken: {summary}")
    return summary.tables["events"].read


def run_cases(folder: Path) -> dict[str, Measured[int]]:
    cases: dict[str, Callable[[], int]] = {
        COPY: partial(bare_copy, folder, "big/history.csv"),
        "One file": partial(ingest, folder, "big", "lakes/big"),
        "The same file, unchanged": partial(ingest, folder, "big", "lakes/big"),
        "A day, into that lake": partial(ingest, folder, "day", "lakes/big"),
        "A day, into an empty lake": partial(ingest, folder, "day", "lakes/day"),
        f"{SMALL_FILES} files": partial(ingest, folder, "small", "lakes/small"),
        "Orders joined with their lines": partial(ingest_joined, folder, "big.csv"),
        "A day of both, into that lake": partial(ingest_joined, folder, "*"),
        f"{COPY}, semicolons": partial(bare_copy, folder, "semicolons.csv"),
        "Whole-number ids and semicolons": partial(ingest, folder, "semicolons.csv", "lakes/semicolons"),
        f"{COPY}, German": partial(bare_copy, folder, "german.csv"),
        "German dates and decimals, local time": partial(ingest, folder, "german.csv", "lakes/german", "Europe/Berlin"),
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
    bare = medians[COPY]
    print("| Case | Rows read | Wall s | CPU s | Wall ÷ copy | CPU ÷ copy | Peak GB |\n| --- |" + " ---: |" * 6)
    for name, one in medians.items():
        bare = one if name.startswith(COPY) else bare
        print(
            f"| {name} | {one.result:,} | {one.wall:.2f} | {one.cpu:.2f} "
            f"| {one.wall / bare.wall:.2f} | {one.cpu / bare.cpu:.2f} | {one.peak_gb:.2f} |"
        )


if __name__ == "__main__":
    main()
