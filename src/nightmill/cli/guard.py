"""MLflow's server behind one login. MLflow loads it as the app `nightmill`."""

import os
from base64 import b64encode
from hmac import compare_digest

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nightmill.cli.servers import LOGIN_VARIABLE


def guarded_mlflow() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    expected = b"Basic " + b64encode(os.environ[LOGIN_VARIABLE].encode())
    refusal = Response(status_code=401, headers={"WWW-Authenticate": 'Basic realm="nightmill"'})

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        allowed = scope["type"] == "lifespan" or compare_digest(
            dict(scope["headers"]).get(b"authorization", b""), expected
        )
        await (app if allowed else refusal)(scope, receive, send)

    return guard
