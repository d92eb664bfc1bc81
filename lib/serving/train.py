"""The recommender as an MLflow model: user ids in, lists out. It knows the data of the night that it was trained."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import ColSpec, DataType, Schema

from nightmill.lib.serving.refresh import EXAMPLE, ITEM_IDS, ServedRecommender


class ServedLists(ServedRecommender):
    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        users = pd.DataFrame({"user_id": model_input["user_id"].astype("str").str.strip()})
        return users.assign(item_ids=super().predict(users).item_ids.to_numpy())


def _load_pyfunc(path: str) -> ServedLists:
    return ServedLists(Path(path))


def describe(path: Path) -> tuple[ModelSignature, pd.DataFrame]:
    user = ColSpec(DataType.string, "user_id")
    return ModelSignature(Schema([user]), Schema([user, ColSpec(ITEM_IDS, "item_ids")])), EXAMPLE
