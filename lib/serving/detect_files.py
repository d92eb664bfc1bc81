"""A detector on disk. Each field of all baselines shares one array, since a fleet would otherwise need thousands."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.baseline import Baseline
from nightmill.lib.detect.density import Density
from nightmill.lib.detect.detector import Detector
from nightmill.lib.detect.gaussians import Mixture
from nightmill.lib.detect.scaling import Scaling
from nightmill.lib.store.arrays import load_arrays, save_arrays

NUMBERS = ("typical", "spread", "step", "persistent", "limit")


def save_detector(file: Path, detector: Detector) -> None:
    lists: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for baseline in detector.baselines.values():
        density = baseline.density
        numbers = [*(getattr(baseline, name) for name in NUMBERS), len(density.mixtures)]
        own = {"numbers": numbers, "rhythm": baseline.rhythm, "known": density.known, "sizes": density.sizes}
        for part in (own, vars(density.scaling), *map(vars, density.mixtures)):
            for name, values in part.items():
                lists[name].append(np.asarray(values))
    lists["excuses"] = list(detector.excuses.values())
    arrays = {
        "detector": np.array([detector.threshold, detector.alerts_per_week]),
        "entities": np.array(list(detector.baselines), str),
        "owners": np.array(list(detector.excuses), str),
    }
    for name, members in lists.items():
        arrays[name] = np.concatenate([member.ravel() for member in members] or [np.empty(0)])
        arrays[f"{name}.shapes"] = np.array([member.shape for member in members], int)
    save_arrays(file, arrays)


def load_detector(file: Path) -> Detector:
    arrays, baselines = load_arrays(file), {}

    def members(name: str) -> Iterator[Any]:
        end = 0
        for shape in arrays[f"{name}.shapes"]:
            start, end = end, end + shape.prod()
            yield arrays[name][start:end].reshape(shape)

    stored = {name: members(name) for name in arrays if f"{name}.shapes" in arrays}

    def following(kind: Any) -> Any:
        return kind(*(next(stored[field.name]) for field in fields(kind)))

    for entity in arrays["entities"].tolist():
        typical, spread, step, persistent, limit, count = next(stored["numbers"]).tolist()
        mixtures = tuple(following(Mixture) for _ in range(int(count)))
        density = Density(next(stored["known"]), following(Scaling), tuple(map(int, next(stored["sizes"]))), mixtures)
        baselines[entity] = Baseline(density, typical, spread, next(stored["rhythm"]), step, bool(persistent), limit)
    threshold, alerts_per_week = arrays["detector"].tolist()
    excuses = dict(zip(arrays["owners"].tolist(), stored["excuses"], strict=True))
    return Detector(baselines, threshold, alerts_per_week, excuses)
