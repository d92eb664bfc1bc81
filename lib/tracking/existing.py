"""Logging in to an existing MLflow server."""

import os

from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from nightmill.lib.config.servers import Servers
from nightmill.lib.tracking.answers import PATIENCE_SECONDS, server_fault

OWN_LOGIN = ("USERNAME", "TOKEN", "AUTH", "AWS_SIGV4")


def reach_mlflow(servers: Servers) -> None:
    """Give this process the login, unless the user gave MLflow one, and see that the server takes it."""
    if not any(os.environ.get(f"MLFLOW_TRACKING_{name}") for name in OWN_LOGIN) and (login := servers.credentials()):
        user, _, password = login.partition(":")
        os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)
    try:
        reply = http_request(
            get_default_host_creds(servers.url("mlflow")),
            "/api/2.0/mlflow/experiments/search",
            "GET",
            params={"max_results": 1},
            max_retries=0,
            raise_on_status=False,
            timeout=PATIENCE_SECONDS,
        )
    except MlflowException as error:
        raise server_fault(servers, "mlflow", None) from error
    if not reply.ok or "json" not in reply.headers.get("Content-Type", ""):
        raise server_fault(servers, "mlflow", reply.status_code)
