"""Scoring beside PyOD's nearest neighbours, and a whole `nightmill run detect` on large fleets."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.measure import hardware, measure
from nightmill.lib.simulate.fleet import USUAL, simulate_fleet

REFERENCE_ROWS = 100_000
FLEETS = ((1_000, 1), (10_000, 24))
"""Machines, and the minutes between their rows."""


def telemetry(machines: int, step: int) -> pd.DataFrame:
    """A simulated day of 20 metrics, with a row every `step` minutes."""
    fleets = [simulate_fleet(machines=machines, days=1, step_minutes=step, seed=seed).telemetry for seed in range(4)]
    metrics = [fleet[list(USUAL)].add_suffix(f"_{number}") for number, fleet in enumerate(fleets)]
    return pd.concat([fleets[0][["time", "host"]], *metrics], axis=1)


def rows_a_second(peer: bool) -> float:
    rows = telemetry(100, 1).drop(columns=["time", "host"]).sample(frac=1, random_state=0)
    reference, live = rows[:REFERENCE_ROWS], rows[REFERENCE_ROWS:]
    if peer:  # Each side runs in a process of its own, which loads only that side's libraries.
        from pyod.models.knn import KNN

        standard = ((rows - reference.mean()) / reference.std()).to_numpy()
        score = partial(KNN(n_jobs=-1).fit(standard[:REFERENCE_ROWS]).decision_function, standard[REFERENCE_ROWS:])
    else:
        from nightmill.lib.detect.features.matrix import build_features
        from nightmill.lib.detect.model.detector import fit_detector
        from nightmill.lib.detect.settings import DetectorSettings

        settings = DetectorSettings(table="live", fit_on="reference")
        fitted, scored = (build_features(part, list(rows), settings, "UTC") for part in (reference, live))
        score = partial(fit_detector(fitted, settings, 0).predict, scored, explain=True)
    start = time.perf_counter()
    assert np.isfinite(score() if peer else score()["score"]).all()
    return len(live) / (time.perf_counter() - start)


def prepare_fleet(folder: Path, machines: int, step: int) -> None:
    telemetry(machines, step).to_parquet(folder / "telemetry.parquet")
    sources = [{"table": "telemetry", "path": "telemetry.parquet"}]
    config = {"sources": sources, "detect": {"fleet": {"table": "telemetry", "entity": "host"}}}
    (folder / "nightmill.yaml").write_text(yaml.safe_dump(config))
    subprocess.run(
        [Path(sys.executable).with_name("nightmill"), "run", "ingest"], cwd=folder, capture_output=True, check=True
    )


def detect_fleet(folder: Path) -> float:
    """The flow's own seconds."""
    from nightmill.cli.app import main  # Its start-up is part of the measurement.

    assert main(["run", "detect", "-c", str(folder / "nightmill.yaml")]) == 0
    return float(json.loads((folder / "workspace/releases/detect/outcome.json").read_text())["seconds"])


if __name__ == "__main__":
    print(hardware("numpy", "pyod"))
    ours, theirs = (measure(partial(rows_a_second, peer)).result for peer in (False, True))
    print(
        f"Rows a second, with {REFERENCE_ROWS:,} reference rows: {ours:,.0f}; PyOD {theirs:,.0f}; {ours / theirs:.0f}×"
    )
    walls = []
    for machines, step in FLEETS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(partial(prepare_fleet, Path(scratch), machines, step))
            fleet = measure(partial(detect_fleet, Path(scratch)))
        walls.append(fleet.result)
        print(
            f"{machines:,} machines × 20 metrics × {1440 // step:,} rows: {fleet.result:.0f} s in the flow "
            f"({fleet.result / walls[0]:.1f}× the first), {fleet.wall:.0f} s with start-up, {fleet.peak_gb:.2f} GB"
        )
