"""A simulated server fleet with a daily cycle and planted faults."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightmill.lib.simulate.clock import DAY, timestamps

# By kind of fault, how far it moves each metric, as a share of the machine's usual level.
FAULTS = {
    "spike": {"latency": 2.5, "cpu": 0.9},
    "leak": {"memory": 0.7},
    "busy while idle": {"cpu": 0.7},
    "disk storm": {"disk_io": 3.0},
}
USUAL = {"cpu": 35.0, "memory": 45.0, "traffic": 400.0, "latency": 80.0, "disk_io": 25.0}
"""In percent, percent, requests a second, milliseconds and megabytes a second."""
QUIETEST_HOUR = 3


@dataclass(frozen=True)
class Fleet:
    telemetry: pd.DataFrame
    """`time`, `host` and the metrics in `USUAL`, in time order."""
    faults: pd.DataFrame
    """`host`, `start` and `end` (the first and last faulty row), `kind`, and `metrics`, a tuple of those behind it."""


def simulate_fleet(*, machines: int = 8, days: int = 14, step_minutes: int = 5, seed: int = 0) -> Fleet:
    """Every second machine has a fault in the last two days. Each has at most one in any earlier week."""
    if machines < 1 or days < 1 or not 1 <= step_minutes <= 120:
        raise ValueError(
            f"A fleet needs a machine, a day and steps of 1 to 120 minutes; got {machines}, {days} and {step_minutes}."
        )
    rng = np.random.default_rng(seed)
    seconds = np.arange(0, days * DAY, step_minutes * 60)
    times = timestamps(seconds, days)
    hosts = np.array([f"host-{number:0{max(2, len(str(machines)))}}" for number in range(1, machines + 1)])

    def noise(deviation: float) -> np.ndarray:
        return rng.normal(0, deviation, (len(seconds), machines))

    cycle = 1 - 0.6 * np.cos(2 * np.pi * (seconds / DAY - QUIETEST_HOUR / 24))
    load = cycle[:, None] * np.exp(noise(0.06))
    level = {
        "cpu": 0.2 + 0.8 * load + noise(0.035),
        "memory": 0.95 + 0.05 * load + noise(0.02),
        "traffic": load,
        "latency": (0.85 + 0.15 * load) * np.exp(noise(0.06)),
        "disk_io": (0.6 + 0.4 * load) * np.exp(noise(0.1)),
    }

    faults = []
    for number, (machine, day) in enumerate(_fault_days(machines, days, rng)):
        kind = list(FAULTS)[number % len(FAULTS)]
        # A machine that is busy at night shows a cpu that is normal by day: only the traffic beside it gives it away.
        hour = rng.uniform(QUIETEST_HOUR - 1, QUIETEST_HOUR) if kind == "busy while idle" else rng.uniform(6, 18)
        minutes = rng.uniform(120, 180) if kind == "leak" else rng.uniform(30, 75)
        first, length = int((day * 24 + hour) * 60 / step_minutes), max(2, round(minutes / step_minutes))
        course = np.linspace(0.25, 1, length) if kind == "leak" else 1
        for metric, rise in FAULTS[kind].items():
            level[metric][first : first + length, machine] += rise * course
        faults.append((str(hosts[machine]), times[first], times[first + length - 1], kind, tuple(FAULTS[kind])))

    metrics = {name: (level[name] * usual * rng.uniform(0.7, 1.2, machines)).ravel() for name, usual in USUAL.items()}
    telemetry = pd.DataFrame({"time": times.repeat(machines), "host": np.tile(hosts, len(seconds)), **metrics})
    telemetry[["cpu", "memory"]] = telemetry[["cpu", "memory"]].clip(0, 100)
    planted = pd.DataFrame(faults, columns=["host", "start", "end", "kind", "metrics"])
    return Fleet(telemetry.round(dict.fromkeys(USUAL, 2)), planted.sort_values("start", ignore_index=True))


def _fault_days(machines: int, days: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Pairs of machine and day, the recent ones first."""
    recent = [(machine, max(0, days - 1 - machine // 2 % 2)) for machine in range(0, machines, 2)]
    earlier = [
        (machine, int(rng.integers(max(0, week_end - 7), week_end)))
        for week_end in range(days - 7, 0, -7)
        for machine in range(machines)
        if rng.random() < 0.5
    ]
    return recent + earlier
