"""A whole first night at two sizes, and a refresh after 1% new events, each as the command that a user types."""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.measure import hardware, measure
from benchmarks.shop import LATER, write_shop
from nightmill.lib.store.workspace import Workspace

WARM_UP_EVENTS = 20_000
"""A first, unreported night compiles the Numba loops, which an installation does once."""


@dataclass(frozen=True)
class Run:
    wall: float
    peak_gb: float
    """The command and its temporary Prefect server together, sampled every 50 ms."""
    flows: dict[str, float]


def run_nightmill(folder: Path, *flows: str) -> Run:
    started, peak = time.perf_counter(), 0
    command = [str(Path(sys.executable).with_name("nightmill")), "run", *flows]
    with (folder / "run.log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
        family, listed = [process], 0.0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if time.perf_counter() - listed > 2:
                    family, listed = [process, *process.children(recursive=True)], time.perf_counter()
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.05)
    wall, workspace = time.perf_counter() - started, Workspace(folder / "workspace")
    ended = {
        flow: outcome for flow in flows or workspace.flows() if (outcome := workspace.releases(flow).last_outcome())
    }
    if process.returncode or any(outcome.status != "released" for outcome in ended.values()):
        raise RuntimeError(f"Not every flow released:\n{(folder / 'run.log').read_text()}")
    return Run(wall, peak / 1e9, {flow: outcome.seconds for flow, outcome in ended.items()})


def first_night(folder: Path, events: int) -> Run:
    measure(partial(write_shop, folder, events))
    return run_nightmill(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    events = parser.parse_args().events
    print(hardware("numpy", "numba", "torch", "implicit", "duckdb", "prefect"), end="\n\n")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        first_night(folder / "warm-up", WARM_UP_EVENTS)
        tenth, whole = first_night(folder / "tenth", events // 10), first_night(folder / "whole", events)
        (folder / "whole" / LATER).rename(folder / "whole/exports/events" / LATER)
        refresh = run_nightmill(folder / "whole", "ingest", "refresh")
    cases = {
        f"First night, {events // 10:,} events": tenth,
        f"First night, {events:,} events": whole,
        "`ingest` and `refresh` after 1% more": refresh,
    }
    print(f"| Case | Wall s | Peak GB | {' | '.join(whole.flows)} |\n| --- |" + " ---: |" * (2 + len(whole.flows)))
    for name, run in cases.items():
        seconds = " | ".join(f"{run.flows[flow]:.0f}" if flow in run.flows else "" for flow in whole.flows)
        print(f"| {name} | {run.wall:.0f} | {run.peak_gb:.2f} | {seconds} |")
    print(f"\nTen times the events take {whole.wall / tenth.wall:.1f}× the time.")
    print(f"The refresh takes {refresh.wall / whole.wall:.2f} of the night.")


if __name__ == "__main__":
    main()
