import itertools
import os
from contextlib import contextmanager
from functools import cache
from unittest import mock

import pyarrow.parquet as pq
import pytest

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.retraction import retract
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store import lake_writer
from nightmill.lib.store.folder import DiskFolder
from nightmill.lib.store.workspace import Workspace

shared_duckdb = cache(sql.connect)


class Inbox:
    """A folder of exports and the workspace that they go into."""

    def __init__(self, folder):
        self.folder = folder
        self.clock = itertools.count(1_700_000_000)

    @property
    def workspace(self):
        return Workspace(self.folder / "workspace")

    def put(self, files):
        """The files are dated in the past, as those of an export that has finished."""
        for name, content in files.items():
            path = self.folder / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str | bytes):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            else:
                content.to_parquet(path)
            os.utime(path, (next(self.clock),) * 2)

    def take(self, files=None, table="events", timezone="UTC", force=False, **settings):
        return self.ingest_sources(files, [{"table": table, "path": "in", **settings}], timezone, force)

    def ingest_sources(self, files, sources, timezone="UTC", force=False):
        self.put(files or {})
        self.sources = [Source(**source) for source in sources]
        return ingest_sources(self.sources, self.workspace, self.folder, timezone, force=force)

    def retract(self, name, version=None):
        return retract(self.workspace, self.sources, self.folder, name, version)

    def holding(self, text):
        """The workspace's files that have `text`, Parquet once it is unpacked."""
        files = [file for file in self.workspace.root.rglob("*") if file.is_file()]
        tables = [file for file in files if file.suffix == ".parquet" and text in str(pq.read_table(file).to_pylist())]
        return tables + [file for file in files if text.encode() in file.read_bytes()]

    def rows(self, query):
        """DuckDB takes longer to start than to answer, so each query gets only a new database in a shared one."""
        lake = self.workspace.lake
        with shared_duckdb().cursor() as db, mock.patch.object(sql, "connect", return_value=db):
            db.execute("detach database if exists lake; attach ':memory:' as lake; use lake; set TimeZone = 'UTC'")
            return lake.connect(lake.versions()).sql(query).fetchall()


@pytest.fixture
def dying(monkeypatch):
    """A block in which ingest is interrupted once it has made so many writes."""

    @contextmanager
    def after(writes):
        left = iter(range(writes))

        def counted(write):
            def wrapped(*arguments, **options):
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return write(*arguments, **options)

            return wrapped

        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "save", counted(Ledger.save))
            patch.setattr(DiskFolder, "replacing", counted(DiskFolder.replacing))
            patch.setattr(lake_writer, "write_rows", counted(lake_writer.write_rows))
            yield

    return after


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path / "shop 1")
