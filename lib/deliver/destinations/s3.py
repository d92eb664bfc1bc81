"""Parquet objects under an S3 prefix."""

import shutil

from nightmill.lib.deliver.payload import Payload
from nightmill.lib.store.s3_client import new_client


def send(payload: Payload) -> None:
    """Arrow completes an upload even when it is interrupted, so each goes to a draft, which S3 then copies."""
    store = new_client(silent_seconds=10, attempts=1)
    folder, finals = payload.address.removeprefix("s3://").strip("/"), {}
    for table, file in payload.files.items():
        name = f"{payload.prefix}{table}.parquet"
        draft = f"{folder}/.{name}.draft"
        with file.open("rb") as source, store.open_output_stream(draft) as upload:
            shutil.copyfileobj(source, upload)
        finals[draft] = f"{folder}/{name}"
    for draft, final in finals.items():
        store.move(draft, final)
