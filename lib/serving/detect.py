"""All detectors of a release as one MLflow model, and their files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tzdata  # noqa: F401  Makes it a requirement of the model, for systems without time zones of their own.
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from numpy.typing import NDArray
from pydantic import TypeAdapter

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.events import lines_of
from nightmill.lib.detect.features import transactions
from nightmill.lib.detect.features.fraud_rates import LabelPeriod, label_context
from nightmill.lib.detect.features.matrix import FeatureSpec, build_features
from nightmill.lib.detect.features.shape import in_plain_words, prepare_input
from nightmill.lib.detect.model.baseline import Baseline
from nightmill.lib.detect.model.classifier import Classifier
from nightmill.lib.detect.model.classifying import classify
from nightmill.lib.detect.model.density import Density
from nightmill.lib.detect.model.detector import Detector, DetectorModel
from nightmill.lib.detect.model.gaussians import Mixture
from nightmill.lib.detect.model.scaling import Scaling
from nightmill.lib.core.trees import Trees
from nightmill.lib.store.arrays import load_arrays, save_arrays

OUTPUTS = {
    "log_density": "double",
    "log_epsilon": "double",
    "score": "double",
    "flagged": "boolean",
    "reason": "string",
    "probability": "double",
}
SPECS = TypeAdapter(dict[str, FeatureSpec])
NUMBERS = ("typical", "spread", "step", "persistent", "limit")


@dataclass(frozen=True)
class Detectors:
    by_name: Mapping[str, DetectorModel]

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Score each row with the detector that its `detector` column names, which may be left out if there is one.

        Rows with times are compared with the earlier rows of the same input.
        """
        rows = model_input.reset_index(drop=True)
        if "detector" not in rows:
            rows = rows.assign(detector=next(iter(self.by_name)) if len(self.by_name) == 1 else None)
        if not rows["detector"].isin(self.by_name).all():
            raise UserError(f"Each row needs a `detector` that is one of: {', '.join(self.by_name)}.")
        parts = []
        for name, mine in rows.groupby("detector"):
            model = self.by_name[name]
            spec, detector = model.spec, model.detector
            given, places = prepare_input(spec.shape, mine.reindex(columns=spec.given()), spec.settings.entity)
            if spec.settings.table == "events":
                lines = mine.reindex(columns=[*transactions.NEEDED, *transactions.OPTIONAL])
                given = given.assign(**lines_of(lines.assign(time=pd.to_datetime(lines["time"], utc=True))))
            features = build_features(given, spec.numeric, spec.settings, spec.timezone, categories=spec.categories)
            if not mine.columns.isin(spec.shape.values or spec.shape.inputs(spec.numeric) or spec.given()).any():
                raise UserError(f"The rows have none of the columns that '{name}' scores: {', '.join(spec.given())}.")
            found = detector.predict(features, explain=True)
            if model.classifier:
                places = np.arange(len(given))
                context = label_context(given, spec, features.seconds, places, np.empty(0), model.classifier.period)
                classify(model.classifier, found, detector, features, np.ones(len(given), bool), context)
            found["reason"] = in_plain_words(found["reason"], given, spec.shape)
            parts.append(found.reindex(columns=list(OUTPUTS)).iloc[places].set_axis(mine.index))
        scores = pd.concat(parts).sort_index() if parts else pd.DataFrame(columns=list(OUTPUTS))
        return scores.set_axis(model_input.index)


def save_detectors(path: Path, models: Mapping[str, DetectorModel]) -> None:
    specs = {name: model.spec for name, model in models.items()}
    (path / "detectors.json").write_bytes(SPECS.dump_json(specs, indent=2))
    for number, model in enumerate(models.values()):
        save_arrays(path / f"{number}.npz", detector_arrays(model.detector))
        if classifier := model.classifier:
            numbers = np.array([*classifier.period, classifier.typical, classifier.spread, classifier.decides])
            save_arrays(path / f"{number}-classifier.npz", vars(classifier.trees) | {"numbers": numbers})


def load_detectors(path: Path) -> dict[str, DetectorModel]:
    specs = enumerate(SPECS.validate_json((path / "detectors.json").read_bytes()).items())
    return {
        name: DetectorModel(
            spec, _load_detector(path / f"{number}.npz"), _load_classifier(path / f"{number}-classifier.npz")
        )
        for number, (name, spec) in specs
    }


def _load_classifier(file: Path) -> Classifier | None:
    if not file.exists():
        return None
    arrays = load_arrays(file)
    settled, newest, typical, spread, decides = arrays.pop("numbers").tolist()
    return Classifier(Trees(**arrays), LabelPeriod(settled, newest), typical, spread, bool(decides))


def _load_pyfunc(path: str) -> Detectors:
    return Detectors(load_detectors(Path(path)))


def describe(path: Path) -> tuple[ModelSignature, Any]:
    specs = SPECS.validate_json((path / "detectors.json").read_bytes())
    columns = dict.fromkeys(["detector", *(column for spec in specs.values() for column in spec.given())])
    # Each detector has columns of its own, and MLflow would refuse whole numbers for a double.
    inputs = Schema([ColSpec(AnyType(), column, required=False) for column in columns])
    outputs = Schema(
        [ColSpec(kind, column, required=column not in ("reason", "probability")) for column, kind in OUTPUTS.items()]
    )
    name, spec = next(iter(specs.items()))
    numbers = {*spec.numeric, *spec.shape.values}
    example = {"detector": name} | {column: 1.0 if column in numbers else "a" for column in spec.given()}
    if "time" in example:
        example["time"] = "2024-01-01T12:00:00Z"
    for column in example.keys() & {"quantity", "price", "amount", "label"}:
        example[column] = 1.0
    return ModelSignature(inputs, outputs), pd.DataFrame([example])


def detector_arrays(detector: Detector) -> dict[str, NDArray[Any]]:
    """Each field of all baselines shares one array, since a fleet would otherwise need thousands."""
    lists: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for baseline in detector.baselines.values():
        density = baseline.density
        numbers = [*(getattr(baseline, name) for name in NUMBERS), len(density.mixtures)]
        own = {"numbers": numbers, "rhythm": baseline.seasonality, "known": density.known, "sizes": density.sizes}
        for part in (own, vars(density.scaling), *map(vars, density.mixtures)):
            for name, values in part.items():
                lists[name].append(np.asarray(values))
    lists["excuses"] = list(detector.suppressions.values())
    arrays = {
        "detector": np.array([detector.threshold, detector.alerts_per_week]),
        "entities": np.array(list(detector.baselines), str),
        "owners": np.array(list(detector.suppressions), str),
    }
    for name, members in lists.items():
        arrays[name] = np.concatenate([member.ravel() for member in members] or [np.empty(0)])
        arrays[f"{name}.shapes"] = np.array([member.shape for member in members], int)
    return arrays


def _load_detector(file: Path) -> Detector:
    arrays, baselines = load_arrays(file), {}

    def members(name: str) -> Iterator[Any]:
        end = 0
        for shape in arrays[f"{name}.shapes"]:
            start, end = end, end + shape.prod()
            yield arrays[name][start:end].reshape(shape)

    stored = {name: members(name) for name in arrays if f"{name}.shapes" in arrays}

    def read_next(kind: Any) -> Any:
        return kind(*(next(stored[field.name]) for field in fields(kind)))

    for entity in arrays["entities"].tolist():
        typical, spread, step, persistent, limit, count = next(stored["numbers"]).tolist()
        mixtures = tuple(read_next(Mixture) for _ in range(int(count)))
        density = Density(next(stored["known"]), read_next(Scaling), tuple(map(int, next(stored["sizes"]))), mixtures)
        baselines[entity] = Baseline(density, typical, spread, next(stored["rhythm"]), step, bool(persistent), limit)
    threshold, alerts_per_week = arrays["detector"].tolist()
    suppressions = dict(zip(arrays["owners"].tolist(), stored["excuses"], strict=True))
    return Detector(baselines, threshold, alerts_per_week, suppressions)
