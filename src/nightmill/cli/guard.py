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
        headers = dict(scope.get("headers", ()))
        public = scope["type"] == "lifespan" or scope["path"] == "/health"
        allowed = public or compare_digest(headers.get(b"authorization", b""), expected)
        # MLflow takes every page that is not on localhost for a foreign one, even its own UI.
        if headers.get(b"origin", b"").partition(b"://")[2] == headers.get(b"host"):
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"origin"]
        await (app if allowed else refusal)(scope, receive, send)

    return guard
