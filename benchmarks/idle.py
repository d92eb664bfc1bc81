"""A night with nothing new beside a trivial Prefect flow, as whole processes, on a running and a temporary server."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from benchmarks.measure import hardware
from benchmarks.shop import write_shop
from nightmill.cli.servers import HOST, on_free_ports, prefect_server
from nightmill.lib.store.workspace import Addresses, Workspace

EVENTS, REPEATS, TARGET = 40_000, 7, 1.5
POLICY = "policy: {env: MarsRover-v0, steps: 10000, compare_textbook: false}\n"
NIGHT = [str(Path(sys.executable).with_name("nightmill")), "run"]
TRIVIAL = [sys.executable, "-c", "from prefect import flow\n@flow\ndef trivial(): pass\ntrivial()"]


def clocked(command: list[str], folder: Path, env: Mapping[str, str]) -> tuple[float, float]:
    """Wall and CPU seconds. A temporary server's CPU counts, and a running one's does not."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with {done.returncode}: {done.stderr}")
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(server: str, folder: Path, env: Mapping[str, str], repeats: int) -> None:
    """The first round is not counted: it migrates Prefect's database and fills the caches."""
    rounds = [(*clocked(NIGHT, folder, env), *clocked(TRIVIAL, folder, env)) for _ in range(repeats + 1)][1:]
    wall, cpu, peer_wall, peer_cpu = map(median, zip(*rounds, strict=True))
    figures = (
        f"{wall:.2f} | {peer_wall:.2f} | {wall / peer_wall:.2f} | {cpu:.2f} | {peer_cpu:.2f} | {cpu / peer_cpu:.2f}"
    )
    print(f"| {server} | {figures} | {TARGET} |", flush=True)


def run(repeats: int = REPEATS) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shop(folder, EVENTS)
        with (folder / "nightmill.yaml").open("a") as config:
            config.write(POLICY)
        # Both sides run on bytecode, as they do when they are installed.
        dropped = ("PYTHONDONTWRITEBYTECODE", "NIGHTMILL_CONFIG", "PREFECT_API_URL", "PREFECT_API_KEY")
        env = {name: value for name, value in os.environ.items() if name not in dropped}
        env |= {"PREFECT_HOME": str(folder / "peer"), "no_proxy": HOST}
        env |= {"PREFECT_SERVER_EPHEMERAL_ENABLED": "true", "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300"}
        clocked(NIGHT, folder, env)
        print("| Prefect server | Idle night, s | Trivial flow, s | Ratio | CPU s | CPU s | CPU ratio | Target |")
        print("| --- |" + " ---: |" * 7)
        workspace, ports = Workspace(folder / "workspace"), on_free_ports()
        with workspace.lock("up"), prefect_server(workspace, ports, temporary=False):
            workspace.announce(Addresses(prefect=ports.url("prefect"), mlflow=ports.url("mlflow")))
            compare("Running", folder, env | {"PREFECT_API_URL": f"{ports.url('prefect')}/api"}, repeats)
        compare("Temporary", folder, env, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=REPEATS)
    run(parser.parse_args().repeats)
    print(hardware("prefect", "mlflow"))


if __name__ == "__main__":
    main()
