"""All detectors of a release as one MLflow model, and their files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tzdata  # noqa: F401  Makes it a requirement of the model, for systems without time zones of their own.
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from pydantic import BaseModel, TypeAdapter

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.events import lines_of
from nightmill.lib.detect import transactions
from nightmill.lib.detect.detector import Detector
from nightmill.lib.detect.features import build_features
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.serving.detect_files import load_detector, save_detector

OUTPUTS = {
    "log_density": "double",
    "log_epsilon": "double",
    "score": "double",
    "flagged": "boolean",
    "reason": "string",
}


class Recipe(BaseModel, frozen=True):
    """How a detector's features are made from a table."""

    settings: DetectorSettings
    numeric: list[str]
    timezone: str

    def makes_features_of(self, other: "Recipe") -> bool:
        """Whether a detector fitted by this recipe can score the features of the other."""
        same_columns = self.numeric == other.numeric or self.settings.table == "events"
        return same_columns and (self.settings, self.timezone) == (other.settings, other.timezone)

    def inputs(self) -> list[str]:
        lines = (*transactions.NEEDED, *transactions.OPTIONAL) if self.settings.scores_transactions else ("time",)
        return list(dict.fromkeys([*filter(None, [self.settings.entity]), *lines, *self.numeric]))


RECIPES = TypeAdapter(dict[str, Recipe])


@dataclass(frozen=True)
class Detectors:
    by_name: Mapping[str, tuple[Recipe, Detector]]

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Score each row with the detector that its `detector` column names, which may be left out if there is one.

        Rows with times are set against the earlier rows of the same input.
        """
        rows = model_input.reset_index(drop=True)
        if "detector" not in rows:
            rows = rows.assign(detector=next(iter(self.by_name)) if len(self.by_name) == 1 else None)
        if not rows["detector"].isin(self.by_name).all():
            raise UserError(f"Each row needs a `detector` that is one of: {', '.join(self.by_name)}.")
        parts = []
        for name, mine in rows.groupby("detector"):
            recipe, detector = self.by_name[name]
            given = mine.reindex(columns=recipe.inputs())
            if recipe.settings.table == "events":
                lines = mine.reindex(columns=[*transactions.NEEDED, *transactions.OPTIONAL])
                given = given.assign(**lines_of(lines.assign(time=pd.to_datetime(lines["time"], utc=True))))
            features = build_features(given, recipe.numeric, recipe.settings, recipe.timezone)
            if not mine.columns.isin(recipe.numeric or recipe.inputs()).any():
                raise UserError(
                    f"The rows have none of the columns that '{name}' scores: {', '.join(recipe.inputs())}."
                )
            parts.append(detector.judge(features, explain=True)[list(OUTPUTS)].set_axis(mine.index))
        scores = pd.concat(parts).sort_index() if parts else pd.DataFrame(columns=list(OUTPUTS))
        return scores.set_axis(model_input.index)

    def save(self, path: Path) -> None:
        recipes = {name: recipe for name, (recipe, _) in self.by_name.items()}
        (path / "detectors.json").write_bytes(RECIPES.dump_json(recipes, indent=2))
        for number, (_, detector) in enumerate(self.by_name.values()):
            save_detector(path / f"{number}.npz", detector)


def load_detectors(path: Path) -> Detectors:
    recipes = RECIPES.validate_json((path / "detectors.json").read_bytes())
    loaded = [load_detector(path / f"{number}.npz") for number in range(len(recipes))]
    return Detectors(dict(zip(recipes, zip(recipes.values(), loaded, strict=True), strict=True)))


def _load_pyfunc(path: str) -> Detectors:
    return load_detectors(Path(path))


def describe(path: Path) -> tuple[ModelSignature, Any]:
    recipes = RECIPES.validate_json((path / "detectors.json").read_bytes())
    columns = dict.fromkeys(["detector", *(column for recipe in recipes.values() for column in recipe.inputs())])
    # Each detector has columns of its own, and MLflow would refuse whole numbers for a double.
    inputs = Schema([ColSpec(AnyType(), column, required=False) for column in columns])
    outputs = Schema([ColSpec(kind, column, required=column != "reason") for column, kind in OUTPUTS.items()])
    name, recipe = next(iter(recipes.items()))
    example = {"detector": name, **dict.fromkeys(recipe.inputs(), "a"), **dict.fromkeys(recipe.numeric, 1.0)}
    if "time" in example:
        example["time"] = "2024-01-01T12:00:00Z"
    for column in example.keys() & {"quantity", "price", "amount"}:
        example[column] = 1.0
    return ModelSignature(inputs, outputs), pd.DataFrame([example])
