"""The columns of the two output tables."""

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
    }
)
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
    }
)
