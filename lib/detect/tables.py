"""The columns of the output tables."""

from typing import Any

import pyarrow as pa

TIME = pa.timestamp("us", "UTC")

SCORES = pa.schema(
    {
        "detector": pa.string(),
        "row_id": pa.string(),
        "entity": pa.string(),
        "time": TIME,
        "log_density": pa.float64(),
        "log_epsilon": pa.float64(),
        "own_score": pa.float64(),
        "score": pa.float64(),
        "flagged": pa.bool_(),
        "reason": pa.string(),
        "incident_id": pa.string(),
        "order_id": pa.string(),
        "item_id": pa.string(),
        "hindsight": pa.bool_(),
        "release": pa.int64(),
        "row_key": pa.int64(),
        "probability": pa.float64(),
    }
)
REPEATING = ["detector", "entity", "log_epsilon", "incident_id", "order_id", "item_id", "release"]
"""The columns of `SCORES` that gain from dictionary encoding."""
INCIDENTS = pa.schema(
    {
        "detector": pa.string(),
        "incident_id": pa.string(),
        "entity": pa.string(),
        "start": TIME,
        "end": TIME,
        "rows": pa.int64(),
        "peak_score": pa.float64(),
        "reason": pa.string(),
        "order_id": pa.string(),
        "hindsight": pa.bool_(),
        "release": pa.int64(),
        "label": pa.string(),
        "item_id": pa.string(),
        "fault_id": pa.string(),
        "probability": pa.float64(),
    }
)
INCIDENT_SERIES = pa.schema(
    {
        "detector": pa.string(),
        "incident_id": pa.string(),
        "entity": pa.string(),
        "feature": pa.string(),
        "time": TIME,
        "value": pa.float64(),
        "expected": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
        "release": pa.int64(),
    }
)


def as_table(rows: Any, schema: pa.Schema) -> pa.Table:
    """`rows` is a pandas frame."""
    return pa.Table.from_pandas(rows, schema, preserve_index=False).replace_schema_metadata()
