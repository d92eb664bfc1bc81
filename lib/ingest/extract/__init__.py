"""The built-in sources of rows. Their clients are slow to import, so each function is named as text."""

from nightmill.lib.ingest.settings import QUERY_SCHEME, RowSourceSpec

FILES = RowSourceSpec(("",), f"{__name__}.files:fetch", local=True)
URL = RowSourceSpec(("http", "https"), f"{__name__}.url:fetch")
DATABASE = RowSourceSpec((QUERY_SCHEME,), f"{__name__}.database:fetch", partitioned=True)
