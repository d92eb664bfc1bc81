from datetime import UTC, datetime, timedelta

from nightmill.lib.ingest.freshness import Freshness


def warnings(rows, hours_apart=24):
    freshness, start = Freshness(), datetime(2024, 3, 1, tzinfo=UTC)
    said = {run: freshness.record(start + timedelta(hours=run * hours_apart), count) for run, count in enumerate(rows)}
    return {run: words for run, words in said.items() if words}


def test_a_nightly_source_is_stale_from_its_first_missed_night():
    found = warnings([9000, 100, 90, 110, 0, 0])
    assert list(found) == [4, 5]
    assert "nothing new for 2 days" in found[5]


def test_a_daily_file_under_hourly_runs_and_a_known_weekend_raise_nothing():
    assert not warnings(([100] + [0] * 23) * 6, hours_apart=1)
    assert list(warnings([100, 100, 100, 100, 100, 0, 0] * 3)) == [5, 6]


def test_volume_is_set_against_earlier_nights_but_not_the_first():
    assert warnings([9000, 100, 90, 110, 60, 10, 2000]) == {
        5: "brought 10 new rows, where 95 are usual",
        6: "brought 2,000 new rows, where 90 are usual",
    }


def test_nights_add_up_to_few_files_and_a_usual_volume(inbox):
    for night in range(20):
        summary = inbox.take({f"{night}.csv": f"user_id,item_id,time\nann,tea,2024-03-{night + 1:02}\n"})
    lake = inbox.workspace.lake
    assert summary.tables["events"].usual == 1
    assert len(lake.files("events", lake.version("events"))) < 6
    assert inbox.rows("select count(*), count(distinct time) from events") == [(20, 20)]


def test_an_unusual_volume_is_a_warning_that_names_the_file_to_retract(inbox):
    for night, rows in enumerate([1, 1, 1, 1, 9], start=1):
        lines = "".join(f"user{number},tea,2024-03-{night:02}\n" for number in range(rows))
        summary = inbox.take({f"night {night}.csv": f"user_id,item_id,time\n{lines}"})
        assert (summary.notes, len(summary.warnings)) == ([], rows > 1)
    assert "`nightmill retract 'in/night 5.csv'`" in summary.warnings[0]
