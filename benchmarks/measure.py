"""Measuring a function in a process of its own, and describing the machine."""

import os
import platform
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Generic, TypeVar

from nightmill.lib.core.threads import usable_cpus

T = TypeVar("T")


@dataclass(frozen=True)
class Measured(Generic[T]):
    result: T
    wall: float
    cpu: float
    """Seconds, summed over all threads."""
    peak_gb: float
    """The process's largest resident size, imports included."""


def measure(work: Callable[[], T]) -> Measured[T]:
    """The clocks start once the module of `work` is imported. `work` must pickle: bind arguments with `partial`.

    On Linux a child's peak memory starts at its parent's, so prepare large inputs through `measure` too.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_clocked, work).result()


def _clocked(work: Callable[[], T]) -> Measured[T]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measured(result, wall, cpu, peak / 1e9)


def hardware(*libraries: str) -> str:
    """The machine, its load in the last minute, and the versions of Python and of `libraries`."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    versions = ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in libraries)])
    return (
        f"{model[1] if model else platform.machine()}, {usable_cpus()} cores, {memory:.0f} GB, {platform.system()}, "
        f"load {os.getloadavg()[0]:.1f}; {versions}"
    )
