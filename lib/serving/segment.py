"""The segment model as MLflow loads it: rows of features in their own units go in, and segments come out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from nightmill.lib.segment.model import MODEL_FILE, SegmentModel
from nightmill.lib.store.arrays import load_arrays


@dataclass(frozen=True)
class Assigner:
    model: SegmentModel

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        return self.model.assign(model_input)


def _load_pyfunc(path: str) -> Assigner:
    return Assigner(SegmentModel.from_arrays(load_arrays(Path(path) / MODEL_FILE)))


def describe(path: Path) -> tuple[ModelSignature, pd.DataFrame]:
    """The example is the median user."""
    scaler = _load_pyfunc(str(path)).model.scaler
    example = dict(zip(scaler.column.tolist(), map(_typical, scaler.level, scaler.fill), strict=True))
    # MLflow refuses 64-bit whole numbers for a double, and that is how counts and ages usually come.
    inputs = [ColSpec("string" if isinstance(value, str) else AnyType(), name) for name, value in example.items()]
    outputs = [ColSpec("long", "segment_id"), ColSpec("string", "segment_name"), ColSpec("double", "distance")]
    return ModelSignature(Schema([*inputs]), Schema([*outputs])), pd.DataFrame([example])


def _typical(level: str, median: float) -> str | float:
    return str(level) or float(median)
