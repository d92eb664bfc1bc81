import pandas as pd
import pytest

from nightmill.lib.ingest.forgotten import keep_out

HEADER = "user_id,item_id,time\n"


def lines(*users, day=1):
    return "".join(f"{user},a,2024-01-{day:02}\n" for user in users)


@pytest.fixture(autouse=True)
def forget_17(inbox):
    keep_out(inbox.workspace.lake, "17")


def test_their_rows_and_rejects_stay_out_and_look_alikes_and_guests_do_not(inbox):
    bad = "17.0,a,never\n17,a,soon\n170,a,never\n"
    summary = inbox.take({"1.csv": HEADER + lines("17", " 17.0", "017", "170", "") + bad})
    assert inbox.rows("select user_id from events order by 1") == [("017",), ("170",), (None,)]
    assert inbox.rows("select raw from rejects") == [("170,a,never",)]
    counts = summary.tables["events"]
    assert (counts.read, counts.new, counts.rejected, counts.repeated) == (4, 3, 1, 0)
    assert summary.notes == ["in: rows of forgotten people left out: 4."]


def test_a_file_of_theirs_alone_is_taken_once_beside_files_of_another_format(inbox):
    typed = pd.DataFrame({"user_id": [17, 18], "item_id": "a", "time": pd.Timestamp("2024-01-02")})
    summary = inbox.take({"1.csv": HEADER + lines("17"), "2.parquet": typed})
    assert inbox.rows("select user_id from events") == [("18",)]
    assert (summary.refused, inbox.take().tables["events"].files) == ([], 0)


def test_a_snapshot_does_not_bring_them_back(inbox):
    inbox.take({"users.csv": "user_id,age\n17,30\n18,17\n"}, table="users", mode="snapshot")
    assert inbox.rows("select user_id, age from users") == [("18", 17)]
