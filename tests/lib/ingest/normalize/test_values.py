"""Values that are easily misread are read right, or their file is refused with the setting that settles it."""

from datetime import date, datetime

import pandas as pd
import pytest

from nightmill.lib.ingest.extract.files import find_exports
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.normalize import date_order
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Summary, TableCounts

HEAD = "user_id,item_id,time,price\n"


def column(name, values, key="user_id"):
    return f"{key},{name}\n" + "".join(f"k{n:03},{value}\n" for n, value in enumerate(values))


def test_words_for_nothing_are_no_ids(inbox):
    words = ["NULL", "null", r"\N", "NaN", "nan", "None", "<NA>", "#N/A", " undefined ", "-"]
    lines = "".join(f"{word},x,2024-03-01,{word},{word},{word}\n" for word in [*words, "NA", "Nan"])
    inbox.take({"a.csv": "user_id,item_id,time,order_id,event_id,country\n" + lines + "a,NULL,2024-03-01,,,\n"})
    found = inbox.rows("select user_id, order_id, event_id, country from events order by 1")
    assert found == [("NA",) * 4, ("Nan",) * 4, *[(None,) * 4] * len(words)]
    assert inbox.rows("select reason from rejects") == [("item_id is empty",)]


def test_none_may_be_a_title_but_no_id(inbox):
    frame = pd.DataFrame({"item_id": ["a", "b"], "title": ["None", "NULL"], "brand_id": ["None", "7"]})
    inbox.take({"a.parquet": frame}, table="items")
    assert inbox.rows("from items order by 1") == [("a", "None", None), ("b", None, "7")]


@pytest.mark.parametrize(
    ("delimiter", "day", "prices", "read"),
    [
        ("\t", "13.03.2024", ["1.200 €", "950 €"], [1200, 950]),
        (";", "13.03.2024", ["1.200", "950"], [1200, 950]),
        (";", "2024-03-13", ["1.200", "9,50"], [1200, 9.5]),
        (";", "13.03.2024", ["1.200", "9.5"], [1.2, 9.5]),
        (",", "2024-03-13", ["1.200", "3.125"], [1.2, 3.125]),
        (",", "2024-03-13", ["0.125", "1.200", "950"], [0.125, 1.2, 950]),
        (",", "2024-03-13", ["1.125", "2", "0"], [1.125, 2, 0]),
        (";", "2024-03-13", ["2,5", "3.5"], [2.5, 3.5]),
        (",", "2024-03-13", ["1.200", "950"], None),
        (",", "13.03.2024", ["1.200", "2.500"], None),
        (",", "2024-03-13", ["1.200 EUR"], None),
        ("\t", "13.03.2024", ["1.799 €", "1.689 €"], None),
        (";", "2024-03-13", ["1.200", "2,5", "2,5", "3.5"], None),
    ],
)
def test_the_decimal_mark_is_shown_or_asked_for(inbox, delimiter, day, prices, read):
    lines = [HEAD.strip().split(","), *(["a", str(n), day, price] for n, price in enumerate(prices))]
    summary = inbox.take({"a.csv": "".join(delimiter.join(line) + "\n" for line in lines)})
    if read is None:
        assert "set `decimal`" in summary.refused[0]
        assert inbox.take(decimal=",").refused == []
    else:
        assert inbox.rows("select price from events order by item_id") == [(price,) for price in read]


def test_only_files_that_are_written_alike_settle_a_decimal_mark(inbox):
    inbox.take({"a.csv": HEAD + "a,x,2024-03-01,2.5\n"})
    german = (HEAD + "b,x,13.03.2024,1.200\n").replace(",", ";")
    summary = inbox.take({"b.csv": german, "c.csv": HEAD + 'c,x,2024-03-02,"1,200"\n'})
    assert [refusal.partition(":")[0] for refusal in summary.refused] == ["in/b.csv"]
    inbox.take({"d.csv": german.replace("b;", "d;").replace("1.200", "3,5")})
    assert inbox.rows("select price from events order by user_id") == [(2.5,), (1200,), (1200,), (3.5,)]


@pytest.mark.parametrize(
    ("dates", "first"),
    [
        ("24/12/13 24/12/14", "2024-12-13"),
        ("24-01-05 24-02-11 24-06-20 24-09-02", "2024-01-05"),
        ("24/12/13 24/10/31 24/12/31", "2024-12-13"),
        ("13/03/24", "2024-03-13"),
        ("22/03/24 23/03/24", "2024-03-22"),
        ("24/01/24 24/02/24 25/02/24", "2024-01-24"),
        ("3/13/24", "2024-03-13"),
        ("24.12.13", "2013-12-24"),
        ("24-Dec-13", "2013-12-24"),
        ("15/10/23 15/11/23 15/12/23 15/01/24 15/02/24", "2023-10-15"),
        ("24/12/13", None),
        ("22/03/24", None),
    ],
)
def test_a_short_year_is_found_or_asked_for(inbox, dates, first):
    summary = inbox.take({"a.csv": HEAD + "".join(f"a,x,{day},{n}\n" for n, day in enumerate(dates.split()))})
    if first is None:
        assert "set `date_order` to ymd, dmy or mdy" in summary.refused[0]
        inbox.take(date_order="ymd")
        first = "20" + dates.replace("/", "-")
    assert inbox.rows("select time::date::varchar from events where price = 0") == [(first,)]


@pytest.mark.parametrize("written", ["%y/%m/%d", "%d/%m/%y"])
def test_a_reading_that_ends_today_wins(inbox, monkeypatch, written):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(2024, 3, 23, tzinfo=tz)

    monkeypatch.setattr(date_order, "datetime", Clock)
    inbox.take({"a.csv": f"{HEAD}a,x,{date(2024, 3, 22):{written}},1\n"})
    assert inbox.rows("select time::date from events") == [(date(2024, 3, 22),)]


def test_a_year_in_front_is_not_read_by_the_order_of_earlier_files(inbox):
    inbox.take({"a.csv": HEAD + "a,x,13/11/2024,1\n"})
    assert "does not fit" in inbox.take({"b.csv": HEAD + "a,x,24/12/13,1\na,x,24/12/14,1\n"}).refused[0]


def test_a_unit_is_dropped_as_long_as_it_stays_the_same(inbox):
    text = "row_id;cpu;wait;mixed\na;45%;120ms;1s\nb;4,5 %;7 ms;5ms\nc;50;;\n"
    inbox.take({"a.csv": text}, table="fleet")
    inbox.take({"b.csv": "row_id;cpu;wait\nd;1%;2s\ne;2%;3ms\nf;3%;4\n"}, table="fleet")
    assert inbox.rows("from fleet where row_id < 'f' order by 1") == [
        ("a", 45, 120, "1s"),
        ("b", 4.5, 7, "5ms"),
        ("c", 50, None, None),
        ("e", 2, 3, None),
    ]
    assert inbox.rows("select reason from rejects") == [("wait '2s' is not a number in ms",)]


def test_availability_in_a_shops_words(inbox):
    on = ["true", "In Stock", "active", "12", "0.5", "only 3 left", "10+", "https://schema.org/InStock", "verfügbar"]
    off = ["no", "discontinued", "out_of_stock", "Sold out", "archived", "inactive", "not available", "0", "-1", "gone"]
    inbox.take({"a.csv": column("available", ["true"] * 21, "item_id")}, table="items")
    summary = inbox.take({"b.csv": column("available", [*on, *off, "", "NULL"], "item_id")}, table="items")
    read = [flag for (flag,) in inbox.rows("select available from items order by item_id")]
    assert read == [True] * len(on) + [False] * len(off) + [None] * 2
    (warning,) = summary.warnings
    assert warning.startswith("in/b.csv: 1 of its 21 items have an unknown word under available, first in line 20.")
    assert "`columns: {available: null}`" in warning
    summary = inbox.take({"c.csv": column("available", ["kyllä"] * 21, "item_id")}, table="items")
    assert "`columns: {available: null}`" in summary.refused[0]


NUMBERS = [str(12000 + n) for n in range(99)]


@pytest.mark.parametrize(
    ("table", "values", "is_number"),
    [
        ("users", [*NUMBERS, "WA1 1DP"], False),
        ("users", [*NUMBERS, "00-950"], False),
        ("users", [*NUMBERS, "S", "M", "XL"], False),
        ("users", [*NUMBERS, "unknown", "#VALUE!", "twenty"], True),
        ("fleet", [*NUMBERS, "error", "timeout", "ERR", "E42", "calibrating", "1O"], True),
        ("fleet", [*NUMBERS, "WA1 1DP", "N1 9GU", "EC1A 1BB"], False),
        ("fleet", [*NUMBERS, "01067"], False),
    ],
)
def test_real_text_makes_a_feature_text_and_faults_do_not(inbox, table, values, is_number):
    text = column("code,load", [f"{value},1" for value in values])
    assert inbox.take({"a.csv": text}, table=table).refused == []
    expected = [float(one) for one in NUMBERS] if is_number else values
    assert [value for (value,) in inbox.rows(f"select code from {table} order by user_id")] == expected


def test_a_later_file_turns_numbers_into_text_and_never_back(inbox):
    inbox.put({"1.csv": column("zip", ["12001"])})
    source = Source(table="users", path="in")
    ingest_sources([source], inbox.workspace, inbox.folder)
    inbox.put(
        {"2.csv": column("zip", ["12002"]), "3.csv": column("zip,age", ["N1 9GU,3"]), "4.csv": column("zip", [4])}
    )
    exports = find_exports("in", inbox.folder)[1:]
    files = [(one, IngestedFile(n, n, "in", one.name, "", 0, 0, "")) for n, one in enumerate(exports, 2)]
    with scratch(inbox.workspace.lake) as db:
        reader = Reader(db, inbox.workspace.lake, "users", "UTC", (), Summary({"users": TableCounts()}))
        reader.read(source, files, [])
        assert (reader.numeric["zip"], reader.numeric["age"]) == (False, True)
        read = [db.sql(f"select zip from {typed.view}").fetchall() for typed in reader.typed]
    assert read == [[("12002",)], [("N1 9GU",)], [("4",)]]


def test_a_refused_file_turns_no_feature_into_text(inbox):
    inbox.take({"a.csv": column("age", [30]), "b.csv": "user_id,age\n,A1\n"}, table="users")
    assert inbox.rows("select age from users") == [(30,)]


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("events", HEAD + 'a,"tea,2024-03-01,1\nb,jam,2024-03-01,1\nc,TV 40",2024-03-01,1\nd,x,2024-03-01,1\n'),
        ("events", HEAD + '"a,tea,2024-03-01,1\nb,jam,2024-03-01,1\nc,TV 40",2024-03-01,1\nd,x,2024-03-01,1\n'),
        ("users", 'user_id,name\na,"Ann\nb,Bob\nc,Cy"\nd,"Di"\n'),
    ],
)
def test_two_stray_quotes_cost_one_row(inbox, table, text):
    inbox.take({"a.csv": text}, table=table)
    assert inbox.rows(f"select user_id from {table} order by 1") == [("b",), ("c",), ("d",)]
    assert inbox.rows("select line, reason from rejects") == [(2, "a quote that is not closed")]


@pytest.mark.parametrize(("last", "items"), [("Total,,3.5", 2), ("Total,Engine oil,3.5", 3)])
def test_a_row_of_totals_is_no_item(inbox, last, items):
    inbox.take({"a.csv": f"item_id,title,kg\na,Tea,1\nb,Jam,2.5\n{last}\n"}, table="items")
    assert inbox.rows("select count(*), (select count(*) from rejects) from items") == [(items, 3 - items)]


def test_titles_may_span_lines(inbox):
    titles = ["Tea\ngreen, loose", "Milk\n1,5 l", 'A "big" jar,\nred,\n\nround', "Jam\nsweet,red"]
    text = pd.DataFrame({"item_id": ["i1", "i2", "i3", "i4"], "title": titles}).to_csv(index=False)
    inbox.take({"a.csv": text}, table="items")
    assert inbox.rows("select title from items order by item_id") == [(title,) for title in titles]


@pytest.mark.parametrize(
    ("encoding", "title"),
    [("cp1251", "Чай зелёный"), ("cp932", "りんごジュース"), ("gbk", "笔记本电脑"), ("cp1253", "Τσάι πράσινο")],
)
def test_another_encoding_is_asked_for(inbox, encoding, title):
    content = column("title", ["Plain tea", title] * 20, "item_id").encode(encoding)
    assert "set `encoding`" in inbox.take({"a.csv": content}, table="items").refused[0]
    inbox.take(table="items", encoding=encoding)
    assert inbox.rows("select max(title) from items") == [(title,)]


def test_short_western_files_need_no_setting(inbox):
    titles = ["é", "Größe", "Hääpäivä", "Maçã", "2.50\xa0€ off", "Men’s tea", "½ m²", "Créé à Noël"]  # noqa: RUF001
    files = {f"{n}.csv": f"item_id,title\n{n},{title}\n".encode("cp1252") for n, title in enumerate(titles)}
    inbox.take(files, table="items")
    assert inbox.rows("select title from items order by item_id") == [(title,) for title in titles]


def test_a_stray_byte_spoils_no_other_row(inbox):
    titles = ["Café crème", "Größe L", "Pâté", "Jamón ibérico"] * 5
    content = b"item_id,title\na,A\xe9\n" + "".join(f"{n:02},{title}\n" for n, title in enumerate(titles)).encode()
    assert "set `encoding`" in inbox.take({"a.csv": content}, table="items").refused[0]
    inbox.take(table="items", encoding="utf-8")
    assert inbox.rows("select title from items order by item_id") == [(title,) for title in titles]
    assert inbox.rows("select line, raw from rejects") == [(2, "")]


def test_an_encoding_that_is_set_for_one_file_leaves_utf8_files_as_they_are(inbox):
    inbox.take({"a.csv": "item_id,title\na,Сыр\n"}, table="items")
    inbox.take({"b.csv": "item_id,title\nb,Чай\n".encode("cp1251")}, table="items", encoding="cp1251")
    assert inbox.rows("select title from items order by item_id") == [("Сыр",), ("Чай",)]


def test_prices_without_cents_and_times_without_separators(inbox):
    inbox.take({"a.csv": "user_id;item_id;time;price\na;x;202403131015;12,-\nb;x;13.03.2024 10.15;R$ 1.200,-\n"})
    assert inbox.rows("select strftime(time, '%Y-%m-%d %H:%M'), price from events order by 2") == [
        ("2024-03-13 10:15", 12),
        ("2024-03-13 10:15", 1200),
    ]


def test_a_second_header_in_another_order_is_refused(inbox):
    text = "user_id,item_id,time\nann,tea,2024-03-01\nitem_id,user_id,time\njam,bob,2024-03-02\n"
    assert "line 3 is a second header" in inbox.take({"a.csv": text}).refused[0]


def test_a_status_may_have_its_words_among_the_values_of_a_long_table(inbox):
    lines = "".join(f"2024-03-01 10:{n:02},cpu,{n}.5\n2024-03-01 10:{n:02},status,ok\n" for n in range(40))
    assert inbox.take({"a.csv": "time,metric,value\n" + lines}, table="telemetry").refused == []
    assert inbox.rows("select metric, min(value), count(*) from telemetry group by 1 order by 1") == [
        ("cpu", "0.5", 40),
        ("status", "ok", 40),
    ]
