"""A file as people save it gives the clean file's rows, or a refusal that names the cause."""

import gzip
import os
from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pytest

from nightmill.lib.ingest.formats import delimited
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source

HEAD = "user_id,item_id,time,price\n"
TEXT = HEAD + "Zoë,tea,2024-03-01 10:00:00,2.5\n007,jam,2024-03-13 15:00:00,1200\n"
CLEAN = [
    ("Zoë", "tea", datetime(2024, 3, 1, 10, tzinfo=UTC), 2.5),
    ("007", "jam", datetime(2024, 3, 13, 15, tzinfo=UTC), 1200),
]
EVENTS = "select user_id, item_id, time, price from events order by time"
GOOD = "ann,tea,2024-03-01,1\n"


def parquet_bytes():
    return pd.DataFrame(CLEAN, columns=HEAD.strip().split(",")).to_parquet()


FORMS = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16 tabs": TEXT.replace(",", "\t").encode("utf-16"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 1),
    "gzip": gzip.compress(TEXT.encode()),
    "double colon": TEXT.replace(",", "::"),
    "no final newline": TEXT.strip(),
    "title and blanks": 'Orders "March,,,\n,,,\n' + TEXT.replace("user_id", " User ID ") + "\n,,,\n  \n",
    "joined files": TEXT.replace("007", HEAD + "007"),
    "spaces before quotes": TEXT.replace(",tea", ', "tea"'),
    "trailing delimiter": TEXT.replace("2.5", "2.5,"),
    "german": "user_id;item_id;time;price\nZoë;tea;01.03.2024 10:00;2,50 €\n007;jam;13.03.2024 15:00;1.200,00\n",
    "american": HEAD + 'Zoë,tea,3/1/24 10:00 AM,$2.50\n007,jam,3/13/24 3:00 PM,"1,200"\n',
    "month names": HEAD + 'Zoë,tea,01-Mar-24 10:00,2.5\n007,jam,"March 13, 2024 15:00",1200\n',
    "offsets": HEAD + "Zoë,tea,2024-03-01T05:00:00-05:00,2.5\n007,jam,2024-03-13 16:00:00 +0100,1200\n",
    "epoch": HEAD + "Zoë,tea,1709287200,2.5\n007,jam,1710342000000,1200\n",
    "spreadsheet days": HEAD + "Zoë,tea,45352.416666667,2.5\n007,jam,45364.625,1200\n",
    "parquet": parquet_bytes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_rows(inbox, form):
    assert inbox.take({"a.txt": FORMS[form]}).refused == []
    assert inbox.rows(EVENTS) == CLEAN
    assert inbox.rows("from rejects") == []


REFUSALS = {
    "item_id": "user_id,product,time\nann,tea,2024-03-01\n",
    "date_order": HEAD + "ann,tea,01/02/2024,1\n",
    "`decimal`": HEAD.replace(",", ";") + "ann;tea;2024-03-01;1.200\n",
    "`header`": GOOD,
    "truncated: it ends in line 3": HEAD + GOOD + "bob,ja",
    "truncated or damaged": gzip.compress((HEAD + GOOD * 500).encode())[:-12],
    "damaged": parquet_bytes()[:-20],
    "quote opens in line 2": HEAD + 'ann,tea,2024-03-01,"1\n' + GOOD * 3,
    "2 columns called 'price'": HEAD.replace("\n", ",Price\n") + GOOD.replace("\n", ",2\n"),
    "20 of its 120 rows are bad, the first in line 102": HEAD + GOOD * 100 + "ann,tea,soon,1\n" * 20,
    "1,000,000 characters": HEAD + GOOD * 50 + "x" * 1_100_000 + ",tea,2024-03-01,1\n",
    "a PDF": b"%PDF-1.7",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_file_is_refused_and_its_neighbours_go_in(inbox, cause):
    first, second = (HEAD + line for line in TEXT.replace("2.5", "2").splitlines(keepends=True)[1:])
    [message] = inbox.take({"a.csv": first, "b.csv": REFUSALS[cause], "c.csv": second}).refused
    assert message.startswith("in/b.csv: ")
    assert cause in message
    assert inbox.rows("select user_id from events order by time") == [("Zoë",), ("007",)]
    assert inbox.rows("from rejects") == []


def test_a_refused_file_leaves_no_lake_and_is_taken_once_the_setting_is_there(inbox):
    assert inbox.take({"a.csv": REFUSALS["date_order"]}).refused
    assert inbox.workspace.lake.versions() == {}
    inbox.take(date_order="mdy")
    assert inbox.rows("select month(time), day(time) from events") == [(1, 2)]


def test_date_order_is_shared_between_files_and_remembered(inbox):
    inbox.take({"a.csv": HEAD + "a,x,01/02/2024,1\n", "b.csv": HEAD + "b,x,13/02/2024,1\n"})
    summary = inbox.take({"c.csv": HEAD + "c,x,03/02/2024,1\n", "d.csv": HEAD + "d,x,02/03/2024,1\nd,x,02/14/2024,1\n"})
    assert inbox.rows("select user_id, month(time) from events order by 1") == [("a", 2), ("b", 2), ("c", 2)]
    assert ["in/d.csv" in message for message in summary.refused] == [True]


@pytest.mark.parametrize("chunk", [30, delimited.CHUNK])
def test_rejects_have_the_line_of_the_file(inbox, monkeypatch, chunk):
    monkeypatch.setattr(delimited, "CHUNK", chunk)
    bad = ["a,x,soon,1", "a,,2024-03-01,1", "a,x,2024-03-01,inf", "a,x,2999-01-01,1", "a,x", "a,x,2024-03-01,1,2"]
    text = "Title\n" + HEAD + GOOD * 50 + 'a,"two\n\nlines",2024-03-01,1\n\n' + "\n".join(bad) + "\n"
    assert inbox.take({"a.csv": text}).tables["events"].rejected == 6
    assert inbox.rows("select line, raw from rejects order by line") == list(enumerate([*bad[:4], "", ""], 57))
    assert inbox.rows("select table_name, file, reason from rejects where line = 57") == [
        ("events", "in/a.csv", "time 'soon' is not a time")
    ]
    assert inbox.take({"a.csv": text + GOOD}).tables["events"].new == 1
    assert inbox.rows("select (select count(*) from events), count(*) from rejects") == [(52, 6)]


def test_ids_stay_as_written(inbox):
    ids = {"007": "007", "7": "7", " 8 ": "8", "17850.0": "17850", "1.50": "1.50", "NA": "NA", "": None}
    ids["9007199254740993"] = "9007199254740993"
    inbox.take({"a.csv": HEAD + "".join(f"{written},x,2024-03-01,{n}\n" for n, written in enumerate(ids))})
    assert inbox.rows("select user_id from events order by price") == [(read,) for read in ids.values()]


def test_parquet_types_match_the_same_rows_as_text(inbox):
    frame = pd.DataFrame(
        {
            "user_id": [17850.0, float("nan")],
            "item_id": [2**63 - 1, 5],
            "time": pd.to_datetime(["2024-07-01 12:00", "2024-07-02 12:00"]).as_unit("ns"),
            "price": [Decimal("1.10"), None],
            "type": pd.Categorical(["buy", "view"]),
        },
        index=[4, 9],
    )
    text = frame.to_csv()
    summary = inbox.take({"a.parquet": frame, "b.csv": text}, timezone="Europe/Berlin")
    assert summary.tables["events"].repeated == 2
    assert inbox.rows("select user_id, item_id, hour(time), price, type from events order by time") == [
        ("17850", str(2**63 - 1), 10, 1.1, "buy"),
        (None, "5", 10, None, "view"),
    ]


def test_daylight_saving_loses_no_row(inbox):
    times = ["2024-03-31 02:30:00", "2024-10-27 02:30:00", "2024-10-27 02:30:00", "2024-07-01T12:00:00Z"]
    inbox.take({"a.csv": HEAD + "".join(f"a,x,{time},1\n" for time in times)}, timezone="Europe/Berlin")
    assert inbox.rows("select month(time), hour(time) from events order by 1") == [(3, 1), (7, 12), (10, 1), (10, 1)]


def test_a_headerless_catalogue_keeps_its_quotes(inbox):
    text = '001::"Cats" live, 12" (1998)::Drama|Music\n002::Alien::\n'
    inbox.take({"a.dat": text}, table="items", header=["item_id", "title", "categories"])
    assert inbox.rows("from items order by 1") == [
        ("001", '"Cats" live, 12" (1998)', ["Drama", "Music"]),
        ("002", "Alien", None),
    ]


def test_lists_and_flags_from_parquet(inbox):
    frame = pd.DataFrame({"item_id": ["a", "b"], "categories": [["x|y", " z"], []], "available": [1, 0]})
    inbox.take({"a.parquet": frame}, table="items")
    assert inbox.rows("from items order by 1") == [("a", ["x|y", "z"], True), ("b", [], False)]


def test_measurements_keep_their_own_columns(inbox):
    text = ',Host,"CPU ""%"".5m",zip,rack,later,Label\n0,web,0.5,01067,1,,1\n1,db,NA,10115,2,,\n'
    inbox.put({"a.csv": text})
    ingest_sources([Source(table="fleet", path="in")], inbox.workspace, inbox.folder, ids={"fleet": ["rack"]})
    inbox.take({"b.csv": "host,rack,later\nmail,3,4\n"}, table="fleet")
    assert inbox.rows('select host, "CPU ""%"".5m", zip, rack, later, label from fleet order by rack') == [
        ("web", 0.5, "01067", "1", None, 1),
        ("db", None, "10115", "2", None, None),
        ("mail", None, None, "3", 4, None),
    ]


def test_an_unfinished_last_line_waits(inbox, monkeypatch):
    monkeypatch.setattr(delimited, "SETTLED_SECONDS", 0)
    inbox.put({"a.csv": HEAD + GOOD + "bob,ja"})
    os.utime(inbox.folder / "in" / "a.csv")
    summary = inbox.take()
    assert (summary.refused, summary.tables["events"].new) == ([], 1)
    assert "line 3 is unfinished" in summary.notes[0]
    inbox.take({"a.csv": HEAD + GOOD + "bob,jam,2024-03-02,1\n"})
    assert inbox.rows("select item_id from events order by time") == [("tea",), ("jam",)]


@pytest.mark.parametrize("host", ["怀澜佬肺怀", "a−b", "Zoë"])
def test_valid_utf8_is_never_taken_for_another_encoding(inbox, host):
    inbox.take({"a.csv": f"host,time,cpu\n{host},2024-03-01,0.5\nweb,2024-03-02,1\nTotal,,1.5\n"}, table="fleet")
    assert inbox.rows("select host from fleet order by time") == [(host,), ("web",)]


def test_columns_may_carry_any_name(inbox):
    head = "row_id,file,text,line,held,fresh,select,_delivery\n"
    inbox.take({"a.csv": head + "a,1,2,3,4,5,6,7\nb,1,2,3,4,5,6,7\n"}, table="web-logs")
    inbox.take({"b.csv": head + "a,9,2,3,4,5,6,7\nc,inf,2,3,4,5,6,7\n"}, table="web-logs")
    assert inbox.rows('from "web-logs" order by 1') == [("a", 9, 2, 3, 4, 5, 6, 7), ("b", 1, 2, 3, 4, 5, 6, 7)]
    assert inbox.rows("select file, line from rejects") == [("in/b.csv", 3)]
