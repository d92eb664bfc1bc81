"""Reaching S3 as the usual `AWS_*` variables say, for Arrow and for delta-rs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from deltalake.exceptions import DeltaError
from pyarrow import fs

from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.core.secrets import scrubbed

CONNECT_SECONDS, SILENT_SECONDS, ATTEMPTS = 3, 20, 3
SECRETS = "${AWS_SECRET_ACCESS_KEY} ${AWS_SESSION_TOKEN} ${AWS_ACCESS_KEY_ID}"
FROM_S3 = re.compile(r"AWS Error|S3 error|Generic S3|Error performing [A-Z]+ http")
REFUSED = re.compile(r"ACCESS_DENIED|AccessDenied|INVALID_ACCESS_KEY|SIGNATURE_DOES|Expired|InvalidToken|40[13] [UF]")
AWAY = re.compile(
    r"NETWORK_CONNECTION|REQUEST_TIMEOUT|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE|error sending request|"
    r"(HTTP status|status code:) 5\d\d"
)


class StorageError(UserError, OSError):
    """An S3 call failed. It is an OSError, so that code which handles a failing disk handles this too."""


class UnreachableError(StorageError, TransientError, ConnectionError):
    """S3 did not answer, and a retry may succeed."""


def region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


def endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def new_client(silent_seconds: int, attempts: int) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        region=region(),
        endpoint_override=endpoint(),
        connect_timeout=CONNECT_SECONDS,
        request_timeout=silent_seconds,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=attempts),
        background_writes=False,
        allow_delayed_open=True,
    )


def client() -> fs.S3FileSystem:
    """The client is cached while the AWS variables stay the same, so that its connections are reused."""
    return _client(frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_")))


@lru_cache(maxsize=1)
def _client(variables: frozenset[tuple[str, str]]) -> fs.S3FileSystem:
    return new_client(SILENT_SECONDS, ATTEMPTS)


def delta_options() -> dict[str, str]:
    """A commit is a conditional put. By default delta-rs would try an absent server for three minutes."""
    options = {
        "aws_region": region(),
        "aws_endpoint_url": endpoint(),
        "aws_allow_http": str((endpoint() or "").startswith("http://")).lower(),
        "aws_conditional_put": "etag",
        "connect_timeout": f"{CONNECT_SECONDS}s",
        "max_retries": str(ATTEMPTS - 1),
    }
    return {name: value for name, value in options.items() if value}


@contextmanager
def explained(address: str) -> Iterator[None]:
    """Turns a client's error into one that names the setting, says what to do and holds no secret."""
    try:
        yield
    except (OSError, DeltaError) as error:
        if not FROM_S3.search(said := str(error)):
            raise
        cause = scrubbed(said, [SECRETS]).rstrip(".")
        if "NO_SUCH_KEY" in said:
            raise FileNotFoundError(f"storage: a file under {address} is gone. ({cause})") from None
        if AWAY.search(said):
            advice = f"S3 does not answer for {address}. Check AWS_ENDPOINT_URL and the network"
            raise UnreachableError(f"storage: {advice}. ({cause})") from None
        if REFUSED.search(said):
            advice = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do in the bucket"
            raise StorageError(f"storage: S3 refuses access to {address}. {advice}. ({cause})") from None
        advice = "Check that the bucket exists, and AWS_REGION and AWS_ENDPOINT_URL"
        raise StorageError(f"storage: {address} cannot be used. {advice}. ({cause})") from None
