"""Seeing that an existing MLflow server answers, and takes the login."""

from mlflow.environment_variables import MLFLOW_TRACKING_AWS_SIGV4
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.servers import Servers
from nightmill.lib.tracking.location import log_in_to_mlflow
from nightmill.lib.tracking.server_errors import TIMEOUT_SECONDS, server_fault


def reach_mlflow(servers: Servers) -> None:
    log_in_to_mlflow(servers)
    try:
        reply = http_request(
            get_default_host_creds(servers.url("mlflow")),
            "/api/2.0/mlflow/experiments/search",
            "GET",
            params={"max_results": 1},
            max_retries=0,
            raise_on_status=False,
            timeout=TIMEOUT_SECONDS,
        )
    except MlflowException as error:
        raise server_fault(servers, "mlflow", None) from error
    except (AttributeError, KeyError) as error:  # How the signing library meets missing credentials, or no region.
        if not MLFLOW_TRACKING_AWS_SIGV4.get():
            raise
        raise ConfigError("MLFLOW_TRACKING_AWS_SIGV4 needs AWS credentials and AWS_DEFAULT_REGION.") from error
    if not reply.ok or "json" not in reply.headers.get("Content-Type", ""):
        raise server_fault(servers, "mlflow", reply.status_code)
