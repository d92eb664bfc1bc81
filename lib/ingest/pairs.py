"""Reading the pairs of user and item that `predict` is asked about, as tolerantly as an export."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.opening import open_export
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile, read_id

IDS = ("user_id", "item_id")


def read_pairs(file: Path, sources: Sequence[Source]) -> pd.DataFrame:
    """Both ids and then the file's other columns, all as text. The ids may be called as in any of `sources`.

    A bad line refuses the file, since leaving it out would shift the answers against the questions.
    """
    try:
        status = file.stat()
        # As a source of `users`, the file keeps its other columns.
        own = {name: tuple(own for one in sources for own in one.own_names(name)) or name for name in IDS}
        source = Source(table="users", path=str(file), columns=own)
        with open_export(Export(file.name, file, status.st_size, status.st_mtime_ns), source) as raw:
            chunks = [part.cast(pa.schema(dict.fromkeys(part.column_names, pa.string()))) for part in raw.chunks]
        if raw.waiting:
            raise BadFile(f"line {raw.waiting[0]} is unfinished")
        rows = pa.concat_tables(chunks).to_pandas() if chunks else pd.DataFrame(columns=IDS, dtype="str")
        for name in IDS:
            rows[name] = rows[name].fillna("").map(read_id)
        if "_problem" in rows and (line := rows["_problem"].first_valid_index()) is not None:
            raise BadFile(f"line {rows['_line'][line]} has {rows['_problem'][line]}")
    except (BadFile, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).partition(". Map one")[0]
        raise UserError(f"Cannot take {file}: {cause}. It needs a header line with user_id and item_id.") from None
    return rows[[name for name in rows.columns if not name.startswith("_")]].fillna("")
