"""A row's values are in the lake's rows and nowhere else, and those of unused columns not even there."""

import io
import json
import sqlite3
import traceback
from contextlib import closing

import duckdb
import openpyxl
import pandas as pd
import pytest

from nightmill.lib.ingest import table_run

HEAD, GOOD = "user_id,item_id,time,price\n", "ann,tea,2024-03-01,1\n"
OBJECT = '{"user_id": "ann", "item_id": "tea", "time": "2024-03-01"}\n'
REFUSED = {
    "no header": ("events", "zq7@example.org,zq7,2024-03-02,zq7\n", "`header`"),
    "no header, only words": ("events", "zq7,zq7 date,zq7x\n" * 2, "no column for user_id"),
    "a value that is a column's name": ("events", "zq7,price,zq7x\n", "no column for user_id"),
    "values that are usual names": ("users", "zq7,customer,active,44\n", "no column for user_id"),
    "no header, measurements": ("load", "2024-03-01 10:00,zq7,zq7x,zq7y,5\n" * 2, "`header`"),
    "no header, equal values": ("load", "zq7,zq7,5\n" * 2, "2 columns called 'xx9'"),
    "truncated": ("events", HEAD + GOOD + "zq7,zq7", "ends in line 3"),
    "bad values": ("events", HEAD + "zq7,zq7,\"zq7' 'zq7\nzq7\",zq7\n", "line 2: time 'xx9"),
    "date order": ("events", HEAD + "zq7,zq7,07/07/77 7:07,1\nzq7,zq7,01/02/2024,1\n", "`date_order`"),
    "decimal mark": ("events", HEAD + 'zq7,zq7,2024-03-01,"7,077"\n', "'9,999' in line 2"),
    "availability": ("items", "item_id,available\n" + "zq7,zq7\n" * 11, "first in line 2"),
    "truncated JSON": ("events", OBJECT + '{"user_id": "zq7', "line 2"),
    "damaged JSON": ("events", '[{"user_id": zq7}]', "line 1"),
    "ids as keys": ("events", '{"zq7": {"item_id": "zq7"}, "zq7x": {"item_id": "zq7"}}\n', "no column for user_id"),
    "a pivot table": ("events", "Date,Product,zq7 Smith,zq7 Jones\n2024-03-01,tea,1,2\n", "no column for user_id"),
    "addresses as keys": ("users", '{"user_id": "ann", "friends": {"zq7@example.org": 2}}\n', "e-mail address"),
    "rows under an id": ("events", '{"zq7": [{"item_id": "zq7"}]}\n', "no column for user_id"),
    "rows under ids": ("items", '{"zq7": [{"item_id": "zq7"}], "zq7x": [{"item_id": "zq7"}]}\n', "`sheet`"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_place_and_no_value(inbox, case):
    table, text, said = REFUSED[case]
    [refusal] = inbox.take({"a.txt": text}, table=table).refused
    assert said in refusal
    assert not any(value in refusal for value in ("zq7", "07/07", "01/02", "7,077"))
    assert inbox.holding("zq7") == []


def test_a_key_that_holds_addresses_can_be_left_out(inbox):
    row = '{"user_id": "ann", "friends": {"zq7@example.org": 2}}\n'
    assert inbox.take({"a.jsonl": row}, table="users", columns={"friends": None}).refused == []
    assert (inbox.rows("from users"), inbox.holding("zq7")) == ([("ann",)], [])


def test_a_plain_header_is_quoted(inbox):
    assert "'Customer', 'SKU', 'Shipped via'" in inbox.take({"a.csv": "Customer,SKU,Shipped via\na,b,c\n"}).refused[0]


def test_an_unforeseen_error_quotes_no_value(inbox, monkeypatch):
    value = "zq7"
    monkeypatch.setattr(table_run, "compact", lambda *_: duckdb.execute("select ?::int", [value]))
    with pytest.raises(duckdb.ConversionException, match="Could not convert") as caught:
        inbox.take({"a.csv": HEAD + GOOD})
    assert value not in "".join(traceback.format_exception(caught.value))


def test_a_rare_json_key_stays_out_of_the_ledger_and_can_still_be_mapped(inbox):
    inbox.take({"a.jsonl": OBJECT * 2 + OBJECT.replace("}", ', "owes": {"zq7": 5}}')})
    assert inbox.holding("zq7") == []
    assert inbox.take(columns={"price": ["owes.zq7", None]}).refused == []
    assert inbox.rows("select max(price), count(*) from events") == [(5, 3)]


ROWS = pd.DataFrame({"card": "zq7", "user_id": ["ann"] * 4 + ["Lee, B"], "item_id": "tea", "time": "2024-03-01"})
ROWS.loc[4, "time"] = "soon"


def workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in [list(ROWS), *ROWS.to_numpy().tolist()]:
        book.active.append(row)
    book.save(saved)
    return saved.getvalue()


@pytest.mark.parametrize("form", ["csv", "jsonl", "xlsx", "parquet", "sql"])
def test_rejects_keep_only_the_tables_columns(inbox, form):
    if form == "sql":
        inbox.folder.mkdir()
        with closing(sqlite3.connect(inbox.folder / "shop.db")) as db:
            ROWS.to_sql("sales", db, index=False)
        inbox.take(path=None, url=f"sqlite:///{inbox.folder}/shop.db", query="select * from sales")
    else:
        files = {
            "csv": ROWS.to_csv(index=False, sep=";") + "zq7;bob\nzq7;zq7;bob;tea;2024-03-01\n",
            "jsonl": '{"card": "zq7\n["zq7"]\n' + "".join(json.dumps(row) + "\n" for row in ROWS.to_dict("records")),
            "xlsx": workbook(),
            "parquet": ROWS,
        }
        inbox.take({f"a.{form}": files[form]})
    assert inbox.rows("select raw from rejects where raw <> ''") == [('"Lee, B",tea,soon',)]
    assert inbox.holding("zq7") == []
