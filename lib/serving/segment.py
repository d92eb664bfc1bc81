"""The segment model as MLflow loads it: rows of features in their own units go in, and segments come out."""

from pathlib import Path

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from nightmill.lib.segment.model import MODEL_FILE, SegmentModel
from nightmill.lib.store.arrays import load_arrays


def _load_pyfunc(path: str) -> SegmentModel:
    return SegmentModel.from_arrays(load_arrays(Path(path) / MODEL_FILE))


def describe(path: Path) -> tuple[ModelSignature, pd.DataFrame]:
    """The example is the median user."""
    scaler = _load_pyfunc(str(path)).scaler
    example = {str(name): str(scaler.level[at]) or float(scaler.fill[at]) for at, name in enumerate(scaler.column)}
    # MLflow refuses 64-bit whole numbers for a double, and that is how counts and ages usually come.
    inputs = [ColSpec("string" if isinstance(value, str) else AnyType(), name) for name, value in example.items()]
    outputs = [ColSpec("long", "segment_id"), ColSpec("string", "segment_name"), ColSpec("double", "distance")]
    return ModelSignature(Schema([*inputs]), Schema([*outputs])), pd.DataFrame([example])
