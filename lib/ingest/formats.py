"""Opening an export with the reader for its format, which its first bytes give."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from zlib import error as ZlibError

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nightmill.lib.ingest.delimited import read_delimited
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.sheet import Refusal, Sheet, map_columns

UNREAD = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"%PDF": "a PDF",
    b'{"': "JSON",
    b"[{": "JSON",
}


@contextmanager
def open_sheet(export: Export, source: Source) -> Iterator[Sheet]:
    """Whatever is wrong with the file, now or while its chunks are read, becomes a `Refusal`."""
    try:
        with ExitStack() as stack:
            stream: BufferedIOBase = stack.enter_context(export.path.open("rb"))
            if packed := _start(stream).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            start = b"".join(_start(stream).split())
            for magic, kind in UNREAD.items():
                if start.startswith(magic):
                    raise Refusal(f"it is {kind}, not delimited text or Parquet")
            if start.startswith(b"PAR1"):
                file = pq.ParquetFile(pa.BufferReader(stream.read()) if packed else export.path)
                yield Sheet(_parquet_chunks(stack.enter_context(file), source))
            else:
                yield read_delimited(stream, source, None if packed else export)
    except UnicodeError as error:
        raise Refusal(f"it is not {getattr(error, 'encoding', 'readable')} text throughout; set `encoding`") from None
    except (EOFError, ZlibError, gzip.BadGzipFile, pa.ArrowException) as error:
        raise Refusal(f"it is truncated or damaged ({error})") from None
    except OSError as error:
        raise Refusal(f"it cannot be read ({error.strerror or error})") from None


def _start(stream: BufferedIOBase) -> bytes:
    start = stream.read(16)
    stream.seek(0)
    return start


def _parquet_chunks(file: pq.ParquetFile, source: Source) -> Iterator[pa.Table]:
    header = file.schema_arrow.names
    columns = {column: header[place] for column, place in map_columns(header, source).items()}
    line = 1
    for batch in file.iter_batches(columns=list(set(columns.values()))):
        lines = np.arange(line, line + len(batch))
        yield pa.table({column: batch[own] for column, own in columns.items()} | {"_line": lines})
        line += len(batch)
