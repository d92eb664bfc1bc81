"""Logging to one MLflow run by its id, which works from any thread or process."""

import math
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from nightmill.lib.tracking.ownership import WORKSPACE_TAG

OWNER_TAG = "nightmill.owner"
FILES_TAG = "nightmill.files"
"""`kept` until retention has removed the run's plots and tables."""
LONGEST_PARAM = 6000


@dataclass(frozen=True)
class TrackedRun:
    tracking_uri: str
    run_id: str

    @property
    def client(self) -> MlflowClient:
        return MlflowClient(self.tracking_uri, self.tracking_uri)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Nested mappings become dotted names."""
        entries = [Param(_key(name), str(value)[:LONGEST_PARAM]) for name, value in dict(_flatten(params)).items()]
        self.client.log_batch(self.run_id, params=entries)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        self._log((name, step, value) for name, value in metrics.items())

    def log_curve(self, name: str, points: Iterable[tuple[int, float]]) -> None:
        """`points` are pairs of step and value."""
        self._log((name, step, value) for step, value in points)

    def log_table(self, name: str, rows: pd.DataFrame) -> None:
        """A small table that MLflow's UI previews."""
        # MLflow looks for images in `object` columns, and pandas warns if text columns of its own dtype match too.
        self.client.log_table(self.run_id, rows.astype(object), f"tables/{name}.json")

    def set_tags(self, tags: Mapping[str, str]) -> None:
        for name, value in tags.items():
            self.client.set_tag(self.run_id, name, value)

    @contextmanager
    def child(self, name: str) -> Iterator["TrackedRun"]:
        """A run nested under this one, which ends as FAILED if the block raises."""
        parent = self.client.get_run(self.run_id)
        tags = {name: parent.data.tags[name] for name in (OWNER_TAG, WORKSPACE_TAG, FILES_TAG)}
        tags["mlflow.parentRunId"] = self.run_id
        run_id = self.client.create_run(parent.info.experiment_id, tags=tags, run_name=name).info.run_id
        status = "FAILED"
        try:
            yield TrackedRun(self.tracking_uri, run_id)
            status = "FINISHED"
        finally:
            self.client.set_terminated(run_id, status)

    def _log(self, points: Iterable[tuple[str, int, float]]) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(_key(name), float(value), now, int(step)) for name, step, value in points if math.isfinite(value)
        ]
        self.client.log_batch(self.run_id, metrics=metrics)


def _key(name: str) -> str:
    """Names come from users' columns, and MLflow allows few signs. A digest keeps `cpu %` and `cpu #` apart."""
    allowed = re.sub(r"^\.|[^\w.\- ]", "_", name)[:250]
    return name if allowed == name else f"{allowed[:240]}-{zlib.crc32(name.encode()):08x}"


def _flatten(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
