"""A Redis key for each user, or item, holding JSON. One command sets it, so no reader sees half of a list."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nightmill.lib.core import sql
from nightmill.lib.deliver.payload import Payload
from nightmill.lib.deliver.rows import BATCH_ROWS, plain_rows
from nightmill.lib.store.outputs import Output

T = TypeVar("T")
KEYS_AT_ONCE = 1000


def send(payload: Payload) -> None:
    with Redis.from_url(payload.address, socket_connect_timeout=3, socket_timeout=5, retry=Retry(NoBackoff(), 0)) as db:
        db.ping()
        for table, file in payload.files.items():
            start, current = f"{payload.prefix}{table}:", set[bytes]()
            for chunk in _chunks(_values(file, payload.outputs[table])):
                values = {(start + key).encode(): value for key, value in chunk}
                db.mset(values)
                current.update(values)
            present = db.scan_iter(re.sub(r"[][*?\\]", r"\\\g<0>", start) + "*", KEYS_AT_ONCE)
            for departed in _chunks(key for key in present if key not in current):
                db.unlink(*departed)


def _values(file: Path, output: Output) -> Iterator[tuple[str, str]]:
    with plain_rows(file, times_as_text=True) as rows:
        fields = ", ".join(f"{sql.literal(name)}, {sql.name(name)}" for name in rows.columns if name not in output.key)
        key = f"concat_ws(':', {', '.join(map(sql.name, output.key))})"
        ordered = rows.order(f"{key}, {output.order or 1}").project(f"{key}, json_object({fields})")
        batches = ordered.to_arrow_reader(BATCH_ROWS)
        pairs = (pair for batch in batches for pair in zip(batch[0].to_pylist(), batch[1].to_pylist(), strict=True))
        for name, group in groupby(pairs, itemgetter(0)):
            objects = [text for _, text in group]
            yield name, f"[{','.join(objects)}]" if output.order else objects[0]


def _chunks(things: Iterator[T]) -> Iterator[list[T]]:
    while chunk := list(islice(things, KEYS_AT_ONCE)):
        yield chunk
