"""An export behind a URL, fetched into a file."""

from pathlib import Path

import httpx

from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.settings import Fetched, Source

MAX_BYTES = 50 * 2**30
TIMEOUT_SECONDS = 60


def fetch(source: Source, etag: str | None, folder: Path) -> Fetched:
    headers = source.header_values() | ({"If-None-Match": etag} if etag else {})
    url, timeout, file = source.address(), source.timeout or TIMEOUT_SECONDS, folder / "export"
    try:
        with httpx.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=not source.headers) as reply:
            if reply.status_code == httpx.codes.NOT_MODIFIED:
                return Fetched(source, [], etag)
            if reply.status_code != httpx.codes.OK:
                kind = TransientError if reply.is_server_error or reply.status_code == 429 else UserError
                phrase = httpx.codes.get_reason_phrase(reply.status_code)  # The server's own may repeat the URL.
                raise kind(f"the server answered {reply.status_code} {phrase}")
            with file.open("wb") as copy:
                for chunk in reply.iter_bytes():
                    if max(copy.tell(), int(reply.headers.get("Content-Length", 0))) > MAX_BYTES:
                        raise UserError(f"it has more than {MAX_BYTES >> 30} GiB, which is the limit of a download")
                    copy.write(chunk)
            return Fetched(source, [Export.fetched(source.label, file)], reply.headers.get("ETag"))
    except (httpx.InvalidURL, httpx.LocalProtocolError, httpx.UnsupportedProtocol, ValueError) as error:
        raise UserError(f"its `path` or one of its `headers` is malformed ({type(error).__name__})") from None
    except httpx.HTTPError as error:
        kind = TransientError if isinstance(error, httpx.TransportError) else UserError
        raise kind(f"it cannot be fetched ({mask_quoted(str(error)) or type(error).__name__})") from None
