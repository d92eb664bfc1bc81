import io
import random
from collections import Counter
from zipfile import ZipFile

import pytest

from nightmill.lib.core.errors import ConfigError

HEAD = "user_id,item_id,time\n"
A, B, C = "ann,tea,2024-03-01\n", "bob,jam,2024-03-02\n", "cy,rye,2024-03-03\n"


def users(inbox):
    return [user for (user,) in inbox.rows("select user_id from events order by 1")]


def story(rng, files):
    """Nights of one to three files, each perhaps followed by the retraction of any file so far."""
    names, left = list(files), []
    while names:
        night = [names.pop(0) for _ in range(min(len(names), rng.randint(1, 3)))]
        left += night
        yield night, left.pop(rng.randrange(len(left))) if rng.random() < 0.8 else None, left


@pytest.mark.parametrize("seed", range(3))
def test_events_end_as_if_the_file_had_never_come(inbox, seed):
    rng = random.Random(seed)
    files = {f"{n}.csv": rng.choices([A, B, C], k=rng.randint(1, 6)) for n in range(8)}
    for night, wrong, left in story(rng, files):
        inbox.take({name: HEAD + "".join(files[name]) for name in night}, mode="overlap")
        if wrong:
            inbox.retract(wrong)
        expected = Counter()
        for name in left:
            expected |= Counter(line.partition(",")[0] for line in files[name])
        assert Counter(users(inbox)) == expected


@pytest.mark.parametrize("table", ["events", "users"])
def test_a_retracted_snapshot_gives_way_to_the_one_before(inbox, table):
    for rows in (A, A + B, B + A, B + C):
        inbox.take({"all.csv": HEAD + rows}, table, mode="snapshot")
    for version, expected in ((4, ["ann", "bob"]), (2, ["ann", "bob"]), (3, ["ann"]), (1, [])):
        inbox.retract("in/all.csv", version)
        assert [user for (user,) in inbox.rows(f"select user_id from {table} order by 1")] == expected


def test_only_the_latest_version_goes_and_it_stays_out_until_it_is_corrected(inbox):
    inbox.take({"a.csv": HEAD + A})
    inbox.take({"a.csv": HEAD + B})
    assert "2 rows became 1" in inbox.retract("a.csv")[0]
    assert "already" in inbox.retract("a.csv")[0]
    inbox.take()
    assert users(inbox) == ["ann"]
    inbox.take({"a.csv": HEAD + B + C})
    assert users(inbox) == ["ann", "bob", "cy"]


def test_a_misread_file_is_read_again_with_new_settings_and_leaves_no_rejects(inbox):
    inbox.take({"a.csv": HEAD + A + B + "x,y,soon\n"})
    inbox.retract("a.csv")
    assert inbox.rows("from rejects") == []
    inbox.take(timezone="Europe/Berlin")
    assert inbox.rows("select hour(time) from events") == [(23,), (23,)]


def test_an_unknown_or_ambiguous_name_changes_nothing(inbox):
    inbox.take({"north/a.csv": HEAD + A, "south/a.csv": HEAD + B})
    for name, message in (("a.csv", "in/north/a.csv, in/south/a.csv"), ("b.csv", "no file b.csv")):
        with pytest.raises(ConfigError, match=message):
            inbox.retract(name)
    assert users(inbox) == ["ann", "bob"]


def test_an_archives_members_overlap_and_are_retracted_together(inbox):
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        archive.writestr("one.csv", HEAD + A + B)
        archive.writestr("two.csv", HEAD + B + C)
    inbox.take({"a.zip": packed.getvalue(), "b.csv": HEAD + C})
    assert users(inbox) == ["ann", "bob", "cy"]
    inbox.retract("a.zip")
    assert users(inbox) == ["cy"]
