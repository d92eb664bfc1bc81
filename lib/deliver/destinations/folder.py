"""Parquet files in a folder."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from nightmill.lib.deliver.payload import Payload
from nightmill.lib.store.atomic import replacing


def send(payload: Payload) -> None:
    """No file is replaced until all are copied."""
    folder = payload.base / Path(payload.address).expanduser()
    with ExitStack() as drafts:
        for table, file in payload.files.items():
            shutil.copyfile(file, drafts.enter_context(replacing(folder / f"{payload.prefix}{table}.parquet")))
