"""Files that come late, and settings that change after their files were taken."""

import os
import sqlite3

import pytest

from nightmill.lib.ingest import table_run

HEAD = "user_id,item_id,time\n"
A, B, C = "ann,tea,2024-03-01 10:00\n", "bob,jam,2024-03-02 10:00\n", "cy,rye,2024-03-03 10:00\n"
BERLIN = "Europe/Berlin"


def hours(inbox):
    return dict(inbox.rows("select user_id, list(hour(time)) from events group by all"))


@pytest.mark.parametrize("mode", ["auto", "snapshot"])
@pytest.mark.parametrize(
    "names",
    [("items-2024-03-02.csv", "items-2024-03-01.csv"), ("1 Mar 2024.csv", "28 Feb 2024.csv"), ("new.csv", "old.csv")],
)
def test_an_older_export_that_comes_late_changes_nothing(inbox, mode, names):
    inbox.take({names[0]: "item_id,available\ntea,false\n"}, "items", mode=mode)
    inbox.put({names[1]: "item_id,available\ntea,true\n"})
    if names[1] == "old.csv":
        os.utime(inbox.folder / "in/old.csv", (1e9, 1e9))
    inbox.take(table="items", mode=mode)
    assert inbox.rows("from items") == [("tea", False)]
    inbox.retract(names[0])
    assert inbox.rows("from items") == [("tea", True)]


def test_a_file_that_is_overwritten_with_the_same_size_and_time_is_read(inbox):
    for stock in (1, 2):
        inbox.put({"items.csv": f"item_id,stock\ntea,{stock}\n"})
        os.utime(inbox.folder / "in/items.csv", (1e9, 1e9))
        inbox.take(table="items")
    assert inbox.rows("from items") == [("tea", 2)]


def test_a_new_time_zone_reaches_old_rows_and_a_grown_file_stands_in_for_its_past(inbox):
    inbox.take({"all.csv": HEAD + A + "x,y,soon\n" + B})
    assert inbox.take({"all.csv": HEAD + C + B + A}, timezone=BERLIN).refused == []
    assert hours(inbox) == {"ann": [9], "bob": [9], "cy": [9]}


def test_new_columns_replace_the_old_ones(inbox):
    inbox.take({"a.csv": "item_id,name\ntea,Tea\n"}, "items")
    inbox.take(table="items", columns={"title": "name"})
    assert inbox.rows("select column_name from (describe items)") == [("item_id",), ("title",)]
    assert inbox.rows("from items") == [("tea", "Tea")]


@pytest.mark.parametrize("way_on", ["put back", "undo", "retract", "force"])
def test_a_change_that_needs_a_gone_file_stops_the_source_until_the_user_chooses(inbox, way_on):
    inbox.take({"a.csv": HEAD + A + B, "b.csv": HEAD + B})
    (inbox.folder / "in/a.csv").unlink()
    [refusal] = inbox.take({"c.csv": HEAD + C}, timezone=BERLIN).refused
    assert all(word in refusal for word in ("`timezone`", "in/a.csv", "retract", "--force"))
    assert hours(inbox) == {"ann": [10], "bob": [10]}
    if way_on == "retract":
        inbox.retract("a.csv")
    files, zone = {"a.csv": HEAD + A + B} if way_on == "put back" else {}, "UTC" if way_on == "undo" else BERLIN
    assert inbox.take(files, timezone=zone, force=way_on == "force").refused == []
    assert inbox.take(timezone=zone).refused == []
    hour = [10 if way_on == "undo" else 9]
    ann = {"put back": {"ann": [9]}, "retract": {}}.get(way_on, {"ann": [10]})
    assert hours(inbox) == {**ann, "bob": hour, "cy": hour}


def test_a_setting_that_refuses_an_old_file_leaves_the_source_as_it_was(inbox):
    inbox.take({"a.csv": "user_id,item_id,time,sku\nann,tea,2024-03-01 10:00,t\n", "b.csv": HEAD + B})
    summary = inbox.take({"c.csv": HEAD + C}, timezone=BERLIN, columns={"price": "sku"})
    assert summary.refused
    assert hours(inbox) == {"ann": [10], "bob": [10]}


def test_a_retracted_file_stays_out_when_all_files_are_read_again(inbox):
    inbox.take({"a.csv": HEAD + A, "b.csv": HEAD + B})
    inbox.retract("a.csv")
    for _ in range(2):
        inbox.take(timezone=BERLIN)
    assert hours(inbox) == {"bob": [9]}


def test_an_edited_path_keeps_its_files_and_a_new_mode_reaches_them(inbox, monkeypatch):
    inbox.take({"a.csv": HEAD + A + B, "b.csv": HEAD + B})
    with monkeypatch.context() as patch:
        patch.setattr(table_run, "Merge", None)
        assert inbox.take(path="in/*.csv").tables["events"].read == 0
    for mode, rows in (("append", 3), ("snapshot", 1), ("auto", 2)):
        inbox.take(path="in/*", mode=mode)
        assert inbox.rows("select count(*) from events") == [(rows,)]


def test_a_snapshot_from_another_path_replaces_the_last(inbox):
    inbox.take({"y.csv": "item_id\njam\n", "x.csv": "item_id\ntea\n"}, "items", path="in/x.csv", mode="snapshot")
    inbox.take(table="items", path="in/y.csv", mode="snapshot")
    assert inbox.rows("from items") == [("jam",)]


@pytest.mark.parametrize("cursor", [None, "id", "time"])
def test_an_edited_query_is_read_again_unless_the_database_has_lost_rows(inbox, tmp_path, cursor):
    def take(query, change="", force=False):
        with sqlite3.connect(tmp_path / "shop.db") as db:
            db.executescript(change)
        source = {"table": "events", "url": f"sqlite:///{tmp_path}/shop.db", "query": query, "cursor": cursor}
        refused = inbox.ingest_sources(None, [source], force=force).refused
        return refused, [price for (price,) in inbox.rows("select price from events order by 1")]

    def sale(number, cents):
        return f"insert into sales values ({number}, null, 'tea', '2024-03-0{number}', {cents});"

    query = "select id, user_id, item_id, time, {} as price from sales"
    take(query.format("cents"), "create table sales (id, user_id, item_id, time, cents);" + sale(1, 100) + sale(2, 200))
    assert take(query.format(" cents "), sale(3, 300)) == ([], [100, 200, 300])
    assert take(query.format("cents / 100"), sale(4, 400)) == ([], [1, 2, 3, 4])
    [refusal], prices = take(query.format("cents / 10"), "delete from sales where id = 1")
    assert "no longer gives some of its rows" in refusal
    assert prices == [1, 2, 3, 4]
    assert take(query.format("cents / 10"), force=True) == ([], [1, 20, 30, 40])
    assert take(query.format("cents / 10"), sale(5, 500)) == ([], [1, 20, 30, 40, 50])


def test_a_gone_correction_is_not_undone_by_reading_the_others_again(inbox):
    head = "user_id,item_id,time,price\n"
    inbox.take({"a.csv": head + "ann,tea,2024-03-01 10:00,100\n", "b.csv": head + "ann,tea,2024-03-01 10:00,80\n"})
    (inbox.folder / "in/b.csv").unlink()
    assert "in/b.csv" in inbox.take(timezone=BERLIN).refused[0]
    assert inbox.rows("select price from events") == [(80,)]


def test_a_new_setting_reaches_the_rows_of_an_earlier_path(inbox):
    inbox.take({"old/a.csv": HEAD + A}, path="in/old")
    inbox.take({"new/b.csv": HEAD + A + B}, path="in/new")
    assert inbox.take(path="in/new", timezone=BERLIN).refused == []
    assert hours(inbox) == {"ann": [9], "bob": [9]}


def test_a_removed_source_holds_up_a_new_time_zone(inbox):
    sources = [{"table": "events", "path": f"in/{name}.csv"} for name in "ab"]
    inbox.ingest_sources({"a.csv": HEAD + A, "b.csv": HEAD + A + B}, sources)
    assert "no longer in `sources`" in inbox.ingest_sources(None, sources[1:], BERLIN).refused[0]
    assert hours(inbox) == {"ann": [10], "bob": [10]}


def test_a_snapshot_that_is_saved_again_as_it_was_becomes_the_newest(inbox):
    for name, item in (("mon", "tea"), ("tue", "jam"), ("mon", "tea")):
        inbox.take({f"{name}.csv": f"item_id\n{item}\n"}, "items", mode="snapshot")
        assert inbox.rows("from items") == [(item,)]


def test_a_feature_that_turns_out_to_be_text_keeps_its_earlier_values(inbox):
    inbox.take({"a.csv": "user_id,postcode\nann,12001\nbob,12002\n"}, "users")
    inbox.take({"b.csv": "user_id,postcode\nbob,WA1 1DP\n"}, "users")
    assert inbox.rows("from users order by 1") == [("ann", "12001"), ("bob", "WA1 1DP")]
    inbox.retract("b.csv")
    assert inbox.rows("from users order by 1") == [("ann", "12001"), ("bob", "12002")]


def test_a_database_whose_ids_start_again_keeps_its_earlier_rows(inbox, tmp_path):
    source = {"table": "events", "url": f"sqlite:///{tmp_path}/shop.db", "query": "select * from sales"}
    for day, user in enumerate(("ann", "bob"), 1):
        with sqlite3.connect(tmp_path / "shop.db") as db:
            db.executescript("drop table if exists sales; create table sales (event_id, user_id, item_id, time)")
            db.executemany(
                f"insert into sales values (?, '{user}', ?, '2024-03-0{day}')", [(n, day + n) for n in range(5)]
            )
        inbox.ingest_sources(None, [source])
    assert inbox.rows("select count(*) from events") == [(10,)]
