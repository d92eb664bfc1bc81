"""The recommender as an MLflow model: user ids in, lists out. It holds the lists of the night that it was trained."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import LISTS


class ServedLists:
    def __init__(self, folder: Path) -> None:
        arrays = load_arrays(folder / LISTS)
        self.users = pd.Index(arrays["user_ids"])
        self._items = arrays["item_ids"]
        # The last row holds the popular items, which is where the position of an unknown user, -1, leads.
        self._lists = arrays["lists"]

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        ids = model_input["user_id"].astype("str").str.strip()
        lists = [self._items[row[row >= 0]].tolist() for row in self._lists[self.users.get_indexer(ids)]]
        return pd.DataFrame({"user_id": ids, "item_ids": lists})


def _load_pyfunc(path: str) -> ServedLists:
    return ServedLists(Path(path))


def describe(path: Path) -> tuple[ModelSignature, pd.DataFrame]:
    """The example names no real user, as MLflow keeps it in several places."""
    user = ColSpec(DataType.string, "user_id")
    signature = ModelSignature(Schema([user]), Schema([user, ColSpec(Array(DataType.string), "item_ids")]))
    return signature, pd.DataFrame({"user_id": ["a new visitor"]}, dtype=object)
