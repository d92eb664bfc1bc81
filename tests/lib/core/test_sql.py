import duckdb
import pytest

from nightmill.lib.core import sql

FILL = "create table big as select hash(range) as id from range(6e6::int)"


def test_what_exceeds_the_memory_spills_into_a_folder_that_goes_with_the_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "MEMORY", "30MB")
    monkeypatch.setattr(sql, "_spill_root", tmp_path)
    with sql.connect() as one, sql.connect() as other:
        one.execute(FILL), other.execute(FILL)
        assert len({file.parent for file in tmp_path.glob(".spill-*/*")}) == 2
    assert not list(tmp_path.iterdir())


def test_without_a_workspace_nothing_spills_into_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sql, "_spill_root", None)
    with sql.connect() as db, pytest.raises(duckdb.OutOfMemoryException):
        db.execute(f"set memory_limit = '30MB'; {FILL}")
