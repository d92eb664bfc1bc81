"""Nightly segments, anomaly alerts, recommendations and policies, on Prefect and MLflow."""

import os

from nightmill.lib.core.threads import size_thread_pools

__version__ = "0.1.0"

# Prefect and MLflow read these when they are imported, so they are set before anything else in the package loads.
LIBRARY_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # By default a server that is gone is retried for four minutes. A flow starts again without it sooner.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}
for _name, _value in LIBRARY_DEFAULTS.items():
    os.environ.setdefault(_name, _value)

size_thread_pools()
