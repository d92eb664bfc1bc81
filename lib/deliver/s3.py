"""Parquet objects under an S3 prefix."""

import os
import shutil

from pyarrow import fs

from nightmill.lib.deliver.parcel import Parcel


def send(parcel: Parcel) -> None:
    """Arrow completes an upload even when it is interrupted, so each goes to a draft, which S3 then copies."""
    store = fs.S3FileSystem(
        region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        connect_timeout=3,
        request_timeout=10,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        background_writes=False,
        allow_delayed_open=True,
    )
    folder, finals = parcel.address.removeprefix("s3://").strip("/"), {}
    for table, file in parcel.files.items():
        name = f"{parcel.prefix}{table}.parquet"
        draft = f"{folder}/.{name}.draft"
        with file.open("rb") as source, store.open_output_stream(draft) as upload:
            shutil.copyfileobj(source, upload)
        finals[draft] = f"{folder}/{name}"
    for draft, final in finals.items():
        store.move(draft, final)
