"""The recommender as an MLflow model that answers requests: a user, recent items and filters in, lists out."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Schema

from nightmill.lib.core.ids import plain_id
from nightmill.lib.recommend.requests.responder import Query, Responder
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import LISTS, SNAPSHOT

ITEM_IDS = Array(DataType.string)
ANSWER = pd.Index(["item_ids"])
EXAMPLE = pd.DataFrame({"user_id": ["a new visitor"]}, dtype=object)
"""It names no real user, as MLflow keeps it in several places. Its answer is a saved list, so it compiles no loop."""


class ServedRecommender:
    def __init__(self, folder: Path) -> None:
        saved = load_arrays(folder / LISTS)
        self._users = {user: row for row, user in enumerate(saved["user_ids"].tolist())}
        # The last row holds the popular list.
        self._items, self._lists = saved["item_ids"], saved["lists"]
        # A train release of an earlier version has every user's list, and no snapshot.
        self._responder = Responder(np.load(folder / SNAPSHOT)) if (folder / SNAPSHOT).exists() else None

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        # Through arrays, since pandas takes longer over one row than the ranker does.
        names, lists = model_input.columns.tolist(), np.empty((len(model_input), 1), object)
        for place, row in enumerate(model_input.to_numpy(object)):
            lists[place, 0] = self.answer(_query(dict(zip(names, row, strict=True))))
        return pd.DataFrame(lists, model_input.index, ANSWER, dtype=object)

    def answer(self, query: Query) -> list[str]:
        """A saved list where one answers the query, and else one that is made now."""
        row = self._users.get(query.user_id, -1)
        if responder := self._responder:
            held_out = responder.holds_out(query.user_id)
            unsaved = row < 0 and not held_out and responder.knows(query.user_id)
            if (
                unsaved
                or query.recent_items
                or query.category
                or query.exclude
                or (query.n or 0) > self._lists.shape[1]
            ):
                return responder.answer(query)
            row = -1 if held_out else row
        items = self._lists[row, : query.n]
        return list(self._items[items[items >= 0]].tolist())


def _query(row: dict[str, Any]) -> Query:
    given = {name: value for name, value in row.items() if not (pd.api.types.is_scalar(value) and pd.isna(value))}
    texts = {name: _text(given[name]) for name in ("user_id", "category") if name in given}
    recent, exclude = (_item_ids(name, given.get(name, ())) for name in ("recent_items", "exclude"))
    n = given.get("n")
    if n is not None and not (pd.api.types.is_number(n) and n >= 1 and n % 1 == 0):
        raise MlflowException.invalid_parameter_value(f"n must be a whole number from 1, not {n!r}.")
    return Query(texts.get("user_id"), recent, texts.get("category"), exclude, None if n is None else int(n))


def _item_ids(name: str, ids: Any) -> list[str]:
    if not pd.api.types.is_list_like(ids):
        raise MlflowException.invalid_parameter_value(f"{name} must be a list of item ids, not {ids!r}.")
    return list(map(_text, ids))


def _text(value: Any) -> str:
    return plain_id(str(value).strip())


def _load_pyfunc(path: str) -> ServedRecommender:
    return ServedRecommender(Path(path))


def describe(path: Path) -> tuple[ModelSignature, pd.DataFrame]:
    # A row that lacks a column has NaN there, which MLflow refuses for any type. So `_query` checks them.
    names = ("user_id", "category", "recent_items", "exclude", "n")
    inputs = Schema([ColSpec(AnyType(), name, required=False) for name in names])
    return ModelSignature(inputs, Schema([ColSpec(ITEM_IDS, "item_ids")])), EXAMPLE
