"""The value model as MLflow loads it: customers' order lines go in, and each customer's forecast comes out."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tzdata  # noqa: F401  Makes it a requirement of the model, for systems without time zones of their own.
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.events import OPTIONAL, define_given_events
from nightmill.lib.core.ids import plain_id
from nightmill.lib.core.now import day_of
from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.lib.value.model import ValueModel
from nightmill.lib.value.purchases import Floats, read_purchases
from nightmill.lib.value.tables import COLUMNS, customer_value

MODEL_FILE = "value.npz"
KINDS = {"str": "string", "float64": "double", "bool": "boolean"}


@dataclass(frozen=True)
class ServedValue:
    model: ValueModel
    now: datetime
    gaps: Floats
    timezone: str

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """The forecast starts where the release's did, or at the newest line if that is later."""
        lines = model_input.dropna(axis="columns", how="all")
        if missing := [column for column in ("user_id", "time") if column not in lines]:
            raise UserError(f"Each order line needs a `{missing[0]}`.")
        users = lines["user_id"].astype("str").map(plain_id, na_action="ignore")
        lines = lines.assign(user_id=users, time=self._moments(lines["time"]), item_id=lines.get("item_id"))
        now = max(self.now, lines["time"].max().to_pydatetime())
        if now > self.now + timedelta(days=max(self.model.horizon, 30)):
            raise UserError(f"A line is dated {now:%Y-%m-%d}, long after this model's {self.now:%Y-%m-%d}.")
        with sql.connect() as db:
            define_given_events(db, lines)
            purchases = read_purchases(db, now, self.timezone)
        if self.model.has_prices and not purchases.spend.any():
            raise UserError("The model forecasts spend, and no line is a purchase with a `price` or an `amount`.")
        return customer_value(self.model, purchases, day_of(now), self.gaps)

    def _moments(self, times: pd.Series) -> pd.Series:
        """As in the exports, a time without an offset is in the config's zone."""
        texts = times.astype("str")
        moments, local = (
            pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce"),
            ~texts.str.contains(r":.*[Z+-]"),
        )
        if moments.isna().any():
            raise UserError("Each order line needs a `time` that is written like 2025-01-31 14:00.")
        zoned = moments.dt.tz_localize(None).dt.tz_localize(self.timezone, np.ones(len(times), bool), "shift_forward")
        return moments.mask(local, zoned.dt.tz_convert(UTC))

    def save(self, folder: Path) -> None:
        own = {"now": np.array(self.now.isoformat()), "gaps": self.gaps, "timezone": np.array(self.timezone)}
        save_arrays(folder / MODEL_FILE, self.model.arrays() | own)


def _load_pyfunc(path: str) -> ServedValue:
    arrays = load_arrays(Path(path) / MODEL_FILE)
    now = datetime.fromisoformat(arrays["now"].item())
    return ServedValue(ValueModel.from_arrays(arrays), now, arrays["gaps"], arrays["timezone"].item())


def describe(path: Path) -> tuple[ModelSignature, pd.DataFrame]:
    """The example is a made-up customer with two orders."""
    times = [(_load_pyfunc(str(path)).now - pd.Timedelta(days=ago)).isoformat() for ago in (30, 10)]
    inputs = [
        ColSpec(AnyType(), name, required=name in ("user_id", "time"))
        for name in ("user_id", "time", "item_id", *OPTIONAL)
    ]
    outputs = [ColSpec(KINDS[kind], name, required=False) for name, kind in COLUMNS.items()]
    example = pd.DataFrame({"user_id": "example", "time": times, "amount": 50.0})
    return ModelSignature(Schema([*inputs]), Schema([*outputs])), example
