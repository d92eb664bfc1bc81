"""Parquet files in a folder."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from nightmill.lib.deliver.parcel import Parcel
from nightmill.lib.store.atomic import replacing


def send(parcel: Parcel) -> None:
    """No file is replaced until all are copied."""
    folder = parcel.base / Path(parcel.address).expanduser()
    with ExitStack() as drafts:
        for table, file in parcel.files.items():
            shutil.copyfile(file, drafts.enter_context(replacing(folder / f"{parcel.prefix}{table}.parquet")))
