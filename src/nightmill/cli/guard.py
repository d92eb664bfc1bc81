"""MLflow's server behind one login, apart from its health check. MLflow loads it as the app `nightmill`."""

import os
from base64 import b64encode
from hmac import compare_digest

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nightmill.cli.servers import LOGIN_VARIABLE


def guarded_mlflow() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    if not (login := os.environ.get(LOGIN_VARIABLE)):
        raise SystemExit(f"Put the user:password that MLflow should ask for in {LOGIN_VARIABLE}.")
    expected = b"Basic " + b64encode(login.encode())
    refusal = Response(status_code=401, headers={"WWW-Authenticate": 'Basic realm="nightmill"'})

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        public = scope["type"] == "lifespan" or scope["path"] == "/health"
        allowed = public or compare_digest(dict(scope["headers"]).get(b"authorization", b""), expected)
        await (app if allowed else refusal)(scope, receive, send)

    return guard
