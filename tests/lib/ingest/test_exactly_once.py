import os
import random
import shutil
from collections import Counter

import pytest

from nightmill.lib.ingest.normalize import reader

HEAD = "user_id,item_id,time\n"
A, B, C = "ann,tea,2024-03-01\n", "bob,jam,2024-03-02\n", "cy,rye,2024-03-03\n"


def users(inbox):
    return [user for (user,) in inbox.rows("select user_id from events order by 1")]


@pytest.mark.parametrize("seed", range(3))
def test_a_log_cut_into_overlapping_files_comes_together(inbox, seed):
    rng = random.Random(seed)
    days = [[(f"u{rng.randrange(2)}", f"2024-03-{day:02}") for _ in range(rng.randrange(1, 5))] for day in range(1, 25)]
    cuts = [days[max(0, start - rng.randrange(6)) : start + 3] for start in range(0, 24, 3)]
    rng.shuffle(cuts)
    for night in (cuts[:4], cuts[4:5], cuts[5:]):
        texts = [HEAD + "".join(f"{user},x,{day}\n" for rows in cut for user, day in rows) for cut in night]
        inbox.take({f"{place}.csv": text for place, text in enumerate(texts)})
    found = inbox.rows("select user_id, strftime(time, '%Y-%m-%d') from events")
    assert Counter(found) == Counter(row for rows in days for row in rows)


def test_twins_stay_and_repeats_are_counted(inbox):
    inbox.take({"a.csv": HEAD + A + A})
    counts = inbox.take({"b.csv": HEAD + A + A + A + B}).tables["events"]
    assert (counts.read, counts.new, counts.repeated) == (4, 2, 2)
    assert users(inbox) == ["ann", "ann", "ann", "bob"]


def test_unchanged_renamed_and_moved_files_are_not_read(inbox, monkeypatch, tmp_path):
    inbox.take({"a.csv": HEAD + A, "b.csv": HEAD + B})
    versions = inbox.workspace.lake.versions()
    monkeypatch.setattr(reader, "open_export", None)
    (inbox.folder / "in" / "b.csv").rename(inbox.folder / "in" / "old.csv")
    inbox.take()
    inbox.folder = shutil.copytree(inbox.folder, tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "shop 1")
    assert inbox.take().tables["events"].read == 0
    assert inbox.workspace.lake.versions() == versions
    assert users(inbox) == ["ann", "bob"]


def test_a_copy_makes_no_new_version(inbox):
    inbox.take({"a.csv": HEAD + A})
    versions = inbox.workspace.lake.versions()
    inbox.take({"copy.csv": HEAD + A})
    assert inbox.workspace.lake.versions() == versions


def test_a_new_or_reordered_column_does_not_double_an_overlap(inbox):
    inbox.take({"a.csv": HEAD + A + B})
    inbox.take({"b.csv": "country,time,item_id,user_id\nUK,2024-03-02,jam,bob\nFR,2024-03-03,rye,cy\n"})
    inbox.take({"c.csv": HEAD + B + C})
    assert inbox.rows("select user_id, country from events order by 1") == [("ann", None), ("bob", "UK"), ("cy", "FR")]


def test_a_purchase_is_no_repeat_of_another_sources_view(inbox):
    files = {"views.csv": HEAD + A, "orders.csv": "user_id,item_id,time,price\nann,tea,2024-03-01,2\n"}
    inbox.ingest_sources(files, [{"table": "events", "path": f"in/{name}"} for name in files])
    assert inbox.rows("select price from events order by 1") == [(2,), (None,)]


def test_append_keeps_equal_rows_of_different_files_but_not_of_the_same(inbox):
    inbox.take({"north.csv": HEAD + A, "south.csv": HEAD + A + B, "south copy.csv": HEAD + A + B}, mode="append")
    inbox.take({"north.csv": HEAD + A + B}, mode="append")
    assert users(inbox) == ["ann", "ann", "bob", "bob"]


def test_keys_are_updated_in_order_of_delivery(inbox):
    inbox.take({"1.csv": "item_id,title,available\ntea,Tea,true\njam,Jam,true\n"}, table="items")
    inbox.take({"10.csv": "item_id,available,kg\ntea,no,2\n", "9.csv": "item_id,available,kg\ntea,yes,1\n"}, "items")
    assert inbox.rows("from items order by 1") == [("jam", "Jam", True, None), ("tea", "Tea", False, 2)]
    counts = inbox.take({"11.csv": "item_id,title,available\ntea,Tea,true\njam,Jam,true\n"}, "items").tables["items"]
    assert (counts.new, counts.updated, counts.repeated) == (0, 1, 1)
    assert inbox.rows("from items order by 1") == [("jam", "Jam", True, None), ("tea", "Tea", True, 2)]


def test_a_clearly_newer_file_wins_whatever_its_name(inbox):
    inbox.put({"feb.csv": "user_id,country\nann,FR\n", "jan.csv": "user_id,country\nann,UK\n"})
    os.utime(inbox.folder / "in" / "jan.csv", (1e9, 1e9))
    inbox.take(table="users")
    assert inbox.rows("from users") == [("ann", "FR")]


def test_event_ids_update_and_rows_without_one_stay(inbox):
    head = "event_id," + HEAD
    inbox.take({"a.csv": head + f"1,{A},{B},{B}"})
    inbox.take({"b.csv": head + f"1,cy,tea,2024-03-01\n,{B}2,{C}"})
    assert users(inbox) == ["bob", "bob", "cy", "cy"]


def test_ratings_are_keyed_only_without_times(inbox):
    inbox.take({"a.csv": "user_id,item_id,rating\nann,tea,1\n"}, table="ratings")
    timed = "user_id,item_id,rating,time\nann,tea,3,2024-03-01\nann,tea,4,2024-03-02\n"
    inbox.take({"b.csv": timed, "c.csv": "user_id,item_id,rating\nann,tea,2\n"}, table="ratings")
    assert inbox.rows("select rating from ratings order by 1") == [(2,), (3,), (4,)]


def test_a_snapshot_replaces_its_own_source_only(inbox):
    sources = [{"table": "items", "path": "in/full*", "mode": "snapshot"}, {"table": "items", "path": "in/extra*"}]
    inbox.ingest_sources({"full1.csv": "item_id\ntea\njam\n", "extra.csv": "item_id,kg\ntea,1\ngift,2\n"}, sources)
    summary = inbox.ingest_sources({"full2.csv": "item_id\nrye\n", "full3.csv": "item_id\ntea\noat\n"}, sources)
    assert (summary.tables["items"].new, summary.tables["items"].removed) == (1, 1)
    versions = inbox.workspace.lake.versions()
    summary = inbox.ingest_sources({"full4.csv": "item_id\noat\ntea\n", "full5.csv": "item_id\n"}, sources)
    assert "full5.csv" in summary.refused[0]
    assert inbox.workspace.lake.versions() == versions
    assert inbox.rows("from items order by 1") == [("gift", 2), ("oat", None), ("tea", 1)]


def test_a_snapshot_of_events(inbox):
    inbox.take({"a.csv": HEAD + A + B}, mode="snapshot")
    counts = inbox.take({"a.csv": HEAD + B + C + C}, mode="snapshot").tables["events"]
    assert (counts.new, counts.removed, users(inbox)) == (2, 1, ["bob", "cy", "cy"])


@pytest.mark.parametrize("mode", ["auto", "append"])
@pytest.mark.parametrize("writes", [1, 2, 3])
def test_a_run_that_dies_between_two_writes_is_made_good(inbox, dying, mode, writes):
    inbox.take({"a.csv": HEAD + A}, mode=mode)
    with dying(writes), pytest.raises(KeyboardInterrupt):
        inbox.take({"b.csv": HEAD + B + B + "x,y,soon\n"}, mode=mode)
    inbox.take({"b.csv": HEAD + B + B + "x,y,soon\n" + C}, mode=mode)
    assert users(inbox) == ["ann", "bob", "bob", "cy"]
    assert inbox.rows("select line from rejects") == [(4,)]


def test_many_small_files_make_one_commit(inbox):
    inbox.take({f"{n}.csv": f"{HEAD}{n},x,{1_700_000_000 + n}\n" for n in range(60)} | {".hidden": "x", "README": "x"})
    assert inbox.workspace.lake.versions() == {"events": 0, "rejects": 0}
    assert len(users(inbox)) == 60


def test_a_path_without_files_is_refused_unless_it_delivered_before(inbox):
    assert "no file matches" in inbox.take().refused[0]
    inbox.take({"a.csv": HEAD + A})
    shutil.rmtree(inbox.folder / "in")
    summary = inbox.take()
    assert (summary.refused, len(summary.warnings), users(inbox)) == ([], 1, ["ann"])
