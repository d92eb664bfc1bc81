"""A source's exports as local files, through its spec. Each member of a zip archive is an export of its own."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nightmill.lib.core.errors import TransientError, UserError, one_line
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.core.plugins import resolved
from nightmill.lib.core.secrets import scrubbed
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.extract.files import find_exports, oldest_first
from nightmill.lib.ingest.formats.packing import with_members
from nightmill.lib.ingest.settings import Fetched, Source


def local_exports(sources: Sequence[Source], folder: Path, workspace: Path) -> dict[str, list[Export]]:
    """By label, for the sources whose files are read where they are. `folder` is the config's."""
    found = (_call(source, None, folder) for source in sources if source.spec.local)
    return {one.source.label: with_members(oldest_first(one.exports, workspace), one.source) for one in found}


def fetch_exports(source: Source, bookmark: str | None, spool: Path) -> Fetched:
    """Any error of the source becomes a `UserError` that shows no secret, and no value of a row."""
    try:
        found = _call(source, bookmark, Path(tempfile.mkdtemp(dir=spool)))
    except Exception as error:  # A plug-in may raise anything.
        kind = TransientError if isinstance(error, TransientError | ConnectionError | TimeoutError) else UserError
        cause = str(error) if isinstance(error, UserError) else mask_quoted(one_line(error))
        # A header's value is hidden as a URL's query is.
        secrets = [source.path or source.url or "", *(f"?{value}" for value in source.headers.values())]
        raise kind(f"{source.label} (for {source.table}): {scrubbed(cause, secrets)}") from None
    return replace(found, exports=with_members(found.exports, source))


def _call(source: Source, bookmark: str | None, folder: Path) -> Fetched:
    result = resolved(source.spec.fetch)(source, bookmark, folder)
    if isinstance(result, Fetched):
        return result
    if not isinstance(result, str | None):
        raise UserError(f"its plug-in must return the bookmark as text or None, not as {type(result).__name__}")
    exports = [Export.fetched(f"{source.label}/{file.name}", file.path) for file in find_exports(".", folder)]
    return Fetched(source, exports, result)
