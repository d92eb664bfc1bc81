from datetime import UTC, datetime

import pyarrow as pa
import pytest

from nightmill.lib.core.errors import UserError
from nightmill.lib.store.folder import DiskFolder
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import append_rows, replace_rows_of_files


def rows(delivery, day, **more):
    columns = {"time": datetime(2024, 3, day, tzinfo=UTC), "_delivery": delivery, **more}
    return pa.Table.from_pylist([columns])


def test_versions_are_pinned_and_later_columns_reach_older_rows(tmp_path):
    lake = Lake(DiskFolder(tmp_path))
    append_rows(lake, "load", rows(1, 1))
    append_rows(lake, "load", rows(2, 2, cpu=0.5))
    append_rows(lake, "_private", rows(1, 1))
    assert lake.versions() == {"load": 1}
    assert lake.connect({"load": 0}).sql("from load").columns == ["time"]
    assert lake.connect({"load": 1}).sql("select cpu from load order by time").fetchall() == [(None,), (0.5,)]
    early = lake.connect({"load": 1}, as_of=datetime(2024, 3, 1, tzinfo=UTC))
    assert early.sql("select day(time) from load").fetchall() == [(1,)]


def test_events_get_whichever_of_price_and_amount_they_lack(tmp_path):
    lake = Lake(DiskFolder(tmp_path))
    append_rows(lake, "events", rows(1, 1, quantity=1.0))
    append_rows(lake, "events", rows(2, 2, quantity=-2.0, price=3.0))
    append_rows(lake, "events", rows(3, 3, quantity=4.0, amount=10.0))
    assert lake.connect({"events": 0}).sql("from events").columns == ["time", "quantity"]
    query = "select price, amount from events order by time"
    assert lake.connect({"events": 1}).sql(query).fetchall() == [(None, None), (3, -6)]
    assert lake.connect({"events": 2}).sql(query).fetchall() == [(None, None), (3, -6), (2.5, 10)]


def test_replacing_a_delivery_leaves_the_others(tmp_path):
    lake = Lake(DiskFolder(tmp_path))
    append_rows(lake, "load", pa.concat_tables([rows(1, 1), rows(2, 2)]))
    replace_rows_of_files(lake, "load", {2, 3}, rows(3, 9).to_reader())
    assert lake.connect(lake.versions()).sql("select day(time) from load order by 1").fetchall() == [(1,), (9,)]


def test_a_table_that_is_made_anew_is_read_anew(tmp_path):
    lake = Lake(DiskFolder(tmp_path))
    for column in ("cpu", "disk"):
        lake.folder("load").clear()
        append_rows(lake, "load", rows(1, 1, **{column: 0.5}))
        assert lake.connect(lake.versions()).sql(f"select {column} from load").fetchall() == [(0.5,)]


def test_a_path_that_delta_cannot_use_is_named(tmp_path):
    with pytest.raises(UserError, match=r"'\[' in it"):
        append_rows(Lake(DiskFolder(tmp_path / "shop [1]" / "lake")), "load", rows(1, 1))
