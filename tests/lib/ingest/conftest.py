import itertools
import os

import pytest

from nightmill.lib.ingest.intake import take_sources
from nightmill.lib.ingest.retraction import retract
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.workspace import Workspace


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
        return self.take_sources(files, [{"table": table, "path": "in", **settings}], timezone, force)

    def take_sources(self, files, sources, timezone="UTC", force=False):
        self.put(files or {})
        self.sources = [Source(**source) for source in sources]
        return take_sources(self.sources, self.workspace, self.folder, timezone, force=force)

    def retract(self, name, version=None):
        return retract(self.workspace, self.sources, self.folder, name, version)

    def rows(self, sql):
        lake = self.workspace.lake
        return lake.connect(lake.versions()).sql(sql).fetchall()


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path / "shop 1")
