"""An export behind a URL, fetched into a file."""

from pathlib import Path

import httpx

from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.core.secrets import expand, scrubbed
from nightmill.lib.ingest.extract.database.cursors import Bookmark
from nightmill.lib.ingest.settings import Source

MOST_BYTES = 50 * 2**30
TIMEOUT_SECONDS = 60


def download(source: Source, last: Bookmark, file: Path) -> Bookmark | None:
    """None where the server says that nothing has changed since `last`."""
    assert source.path
    headers = {name: expand(value) for name, value in source.headers.items()}
    headers |= {"If-None-Match": last.value} if last.value else {}
    url, timeout = expand(source.path), source.timeout or TIMEOUT_SECONDS
    try:
        with httpx.stream(
            "GET", url, headers=headers, timeout=timeout, follow_redirects=not source.headers
        ) as response:
            if response.status_code == httpx.codes.NOT_MODIFIED:
                return None
            if response.status_code != httpx.codes.OK:
                kind = TransientError if response.is_server_error or response.status_code == 429 else UserError
                phrase = httpx.codes.get_reason_phrase(response.status_code)  # The server's own may repeat the URL.
                raise kind(f"the server answered {response.status_code} {phrase}")
            with file.open("wb") as copy:
                for chunk in response.iter_bytes():
                    if max(copy.tell(), int(response.headers.get("Content-Length", 0))) > MOST_BYTES:
                        raise UserError(f"it has more than {MOST_BYTES >> 30} GiB, which is the limit of a download")
                    copy.write(chunk)
            return Bookmark(response.headers.get("ETag"))
    except (httpx.InvalidURL, httpx.LocalProtocolError, httpx.UnsupportedProtocol, ValueError) as error:
        raise UserError(f"its `path` or one of its `headers` is malformed ({type(error).__name__})") from None
    except httpx.HTTPError as error:
        cause = scrubbed(mask_quoted(str(error)) or type(error).__name__, [source.path])
        kind = TransientError if isinstance(error, httpx.TransportError) else UserError
        raise kind(f"it cannot be fetched ({cause})") from None
