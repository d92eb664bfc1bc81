from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from nightmill.lib.housekeeping.old_versions import remove_versions
from nightmill.lib.store.folder import DiskFolder
from nightmill.lib.store.lake import Lake


@pytest.fixture
def lake(tmp_path):
    """Version n of `t` holds the one row n."""
    lake = Lake(DiskFolder(tmp_path))
    for number in range(6):
        commit = CommitProperties(app_transactions=[Transaction("release", 9)] if number == 0 else None)
        write_deltalake(lake.root / "t", pa.table({"n": [number]}), mode="overwrite", commit_properties=commit)
    return lake


def read(lake, version):
    return lake.connect({"t": version}).sql("from t").fetchall()


def test_named_versions_and_the_newest_stay_and_the_rest_goes(lake):
    (lake.root / "t" / "part-of-a-dead-writer.parquet").touch()
    remove_versions(lake, "t", {2, 4})
    assert [read(lake, version) for version in (2, 4, 5)] == [[(2,)], [(4,)], [(5,)]]
    assert len(list((lake.root / "t").glob("*.parquet"))) == 3
    assert sorted(int(file.stem) for file in (lake.root / "t").glob("_delta_log/*.json")) == [2, 3, 4, 5]
    assert DeltaTable(lake.root / "t").transaction_version("release") == 9


def test_a_named_version_that_is_gone_is_passed_over_and_writing_goes_on(lake):
    remove_versions(lake, "t", ())
    remove_versions(lake, "t", {1})
    write_deltalake(lake.root / "t", pa.table({"n": [6]}), mode="append")
    assert lake.versions() == {"t": 6}
    assert sorted(read(lake, 6)) == [(5,), (6,)]


def test_it_can_be_cut_short_at_any_file(lake, monkeypatch):
    remove_versions(lake, "t", {1, 2, 3, 4})
    unlink, kills = Path.unlink, []

    def die_after(file):
        unlink(file)
        kills.append(file)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "unlink", die_after)
    for _ in range(7):
        with pytest.raises(KeyboardInterrupt):
            remove_versions(lake, "t", {4})
        assert (read(lake, 4), read(lake, 5)) == ([(4,)], [(5,)])
    remove_versions(lake, "t", {4})
    assert len(list((lake.root / "t").glob("*.parquet"))) == 2
