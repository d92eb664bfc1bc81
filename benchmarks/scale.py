"""A first night and the next beside the script that a user would write, then each command and each registered model."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.measure import hardware, measure
from benchmarks.shop import LATER, write_shop
from nightmill.cli.servers import HOST, free_port
from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.store.workspace import Workspace

WARM_UP_ROWS = 6_000
"""Two small, unreported nights compile the Numba loops, which an installation does once."""
NIGHTMILL, DASK = (str(Path(sys.executable).with_name(name)) for name in ("nightmill", "dask"))


@dataclass(frozen=True)
class Run:
    wall: float
    peak_gb: float
    """The command and all that it started, such as Prefect's server, together. Sampled every 50 ms."""
    printed: str
    flows: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Cluster:
    options: Sequence[str] = ()
    """Those of `nightmill run`."""
    processes: Sequence[psutil.Process] = ()


def run(folder: Path, *command: str, beside: Sequence[psutil.Process] = (), **variables: str) -> Run:
    """The memory of the processes `beside` counts too."""
    started, peak, log = time.perf_counter(), 0, folder / "run.log"
    with log.open("w") as output:
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=output, env=os.environ | variables)
        family, listed = [process], 0.0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if time.perf_counter() - listed > 2:
                    family = [one for head in (process, *beside) for one in (head, *head.children(recursive=True))]
                    listed = time.perf_counter()
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {process.returncode}:\n{log.read_text()}")
    return Run(time.perf_counter() - started, peak / 1e9, log.read_text())


def night(folder: Path, cluster: Cluster) -> Run:
    ran = run(folder, NIGHTMILL, "run", *cluster.options, beside=cluster.processes)
    print(ran.printed, file=sys.stderr, flush=True)
    workspace = Workspace(folder / "workspace")
    outcomes = filter(None, (workspace.releases(flow).last_outcome() for flow in workspace.flows()))
    return replace(ran, flows={one.flow: one.seconds for one in sorted(outcomes, key=lambda one: one.ended)})


def two_nights(folder: Path, table: str, cluster: Cluster) -> dict[str, Run]:
    later = folder / "exports" / table / LATER
    later.unlink(missing_ok=True)
    first = night(folder, cluster)
    later.hardlink_to(folder / LATER)
    return {"First night": first, "The next night": night(folder, cluster)}


@contextmanager
def local_cluster(workers: int, folder: Path) -> Iterator[Cluster]:
    """A scheduler and workers on loopback, which share the cores."""
    if not workers:
        yield Cluster()
        return
    address, threads = f"tcp://{HOST}:{free_port()}", max(usable_cpus() // workers, 1)
    local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    scheduler = ["scheduler", "--port", address.rpartition(":")[2]]
    worker = ["worker", address, "--nthreads", str(threads), "--no-nanny", "--memory-limit", "0"]
    with (folder / "dask.log").open("w") as log, ExitStack() as stack:
        processes = []
        for words in (scheduler, *[worker] * workers):
            process = stack.enter_context(subprocess.Popen([DASK, *words, *local], cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
            processes.append(psutil.Process(process.pid))
        yield Cluster(["--set", f"dask={address}"], processes)


def show_nights(folder: Path, table: str, workers: int, *, with_script: bool) -> None:
    command = [str(Path(__file__).with_name("script.py")), f"exports/{table}/history.csv", "lists.parquet"]
    one_thread = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    script = partial(run, folder, sys.executable, "-P", *command, beside=(), **one_thread)
    before = script() if with_script else None
    with local_cluster(workers, folder) as cluster:
        cases = two_nights(folder, table, cluster)
    # A shared machine's speed drifts, so the yardstick is the mean of a run before the nights and one after.
    yardstick = before and replace(before, wall=(before.wall + script().wall) / 2)
    first = cases["First night"]
    print(f"| Case | Wall s | × the script | Peak GB | {' | '.join(first.flows)} | Outside the flows |")
    print("| --- |" + " ---: |" * (4 + len(first.flows)))
    if yardstick:
        print(f"| The script | {yardstick.wall:.0f} | 1 | {yardstick.peak_gb:.2f} |" + " |" * (1 + len(first.flows)))
    for name, one in cases.items():
        ratio = f"{one.wall / yardstick.wall:.2f}" if yardstick else ""
        seconds = " | ".join(f"{part:.1f}" for part in (*one.flows.values(), one.wall - sum(one.flows.values())))
        print(f"| {name} | {one.wall:.0f} | {ratio} | {one.peak_gb:.2f} | {seconds} |")
    for name, one in cases.items():
        if "value" in one.flows:
            print(f"\n{name}: `value` takes {one.flows['value'] / one.flows['segment']:.2f}× the time of `segment`.")


def call_model(tracking_uri: str, model_uri: str) -> list[float]:
    """The seconds of loading, of the first call and of the second, with MLflow imported."""
    import mlflow.pyfunc

    mlflow.set_tracking_uri(tracking_uri)
    times = [time.perf_counter()]
    model = mlflow.pyfunc.load_model(model_uri)
    for _ in range(2):
        times.append(time.perf_counter())
        model.predict(model.input_example)
    return [end - start for start, end in zip(times, [*times[1:], time.perf_counter()], strict=True)]


def show_models(folder: Path) -> None:
    status = json.loads(run(folder, NIGHTMILL, "status", "--json").printed)
    print("\n| Model | Load s | First call s | Second call s | Peak GB |\n| --- | ---: | ---: | ---: | ---: |")
    for flow, state in status["flows"].items():
        if state["model_uri"]:
            called = measure(partial(call_model, status["tracking_uri"], state["model_uri"]))
            print(f"| {flow} | {' | '.join(f'{part:.2f}' for part in called.result)} | {called.peak_gb:.2f} |")


def show_commands(folder: Path, table: str) -> None:
    """The last two change the workspace, so a reused one has no file left to retract."""
    sample = f"select user_id, item_id from {table} where user_id is not null limit 1"
    user, item = run(folder, NIGHTMILL, "query", sample).printed.split()[-1].split(",")
    commands = [
        ["init", "exports", "--config", "proposed.yaml", "--force"],
        ["status"],
        ["show", "user", user],
        ["show", "item", item],
        ["query", f"select item_id, count(*) from {table} group by 1 order by 2 desc limit 10"],
        ["audience", item],
        *([["retract", f"exports/{table}/{LATER}"]] if (folder / "exports" / table / LATER).exists() else []),
        ["forget", user],
    ]
    print("\n| Command | Wall s | Peak GB |\n| --- | ---: | ---: |")
    for words in commands:
        ran = run(folder, NIGHTMILL, *words)
        name = " ".join(words[: 2 if words[0] == "show" else 1])
        print(f"| `{name}` | {ran.wall:.1f} | {ran.peak_gb:.2f} |", flush=True)
    (folder / "exports" / table / LATER).unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000, help="the rows before the first night")
    parser.add_argument("--users", type=int, default=0, help="by default one for 40 events")
    parser.add_argument("--items", type=int, default=0, help="by default one for 200 events")
    parser.add_argument("--ratings", action="store_true", help="ratings in place of events")
    parser.add_argument("--dask", type=int, default=0, metavar="N", help="run the nights on N local workers")
    parser.add_argument("--no-script", action="store_true", help="leave out the yardstick")
    parser.add_argument("--folder", type=Path, help="keep the exports and workspace here, or reuse those that it has")
    given = parser.parse_args()
    table = "ratings" if given.ratings else "events"
    print(hardware("numpy", "numba", "torch", "implicit", "duckdb", "prefect"), end="\n\n", flush=True)
    with TemporaryDirectory() as scratch:
        folder = (given.folder or Path(scratch, "shop")).absolute()
        if not (folder / "nightmill.yaml").exists():
            measure(partial(write_shop, folder, given.events, given.users, given.items, table))
            if given.events > WARM_UP_ROWS:
                measure(partial(write_shop, Path(scratch, "warm-up"), WARM_UP_ROWS, table=table))
                two_nights(Path(scratch, "warm-up"), table, Cluster())
        if not (folder / "workspace").exists():
            show_nights(folder, table, given.dask, with_script=not given.no_script)
        show_models(folder)
        show_commands(folder, table)


if __name__ == "__main__":
    main()
