"""JSON, workbooks, SQLite and archives give the rows that a clean CSV gives, or a refusal that names the cause."""

import gzip
import io
import json
import os
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from nightmill.lib.ingest.extract.files import find_exports
from nightmill.lib.ingest.formats import json_text, packing, raw_table
from nightmill.lib.ingest.formats.opening import open_export, sheet_names
from nightmill.lib.ingest.idle import idle_summary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile

HEAD = ["user_id", "item_id", "time", "price"]
CLEAN = [
    ("Zoë", "85123", datetime(2024, 3, 1, 10, tzinfo=UTC), 1.234),
    ("007", "jam", datetime(2024, 3, 13, tzinfo=UTC), 1200),
]
CELLS = [HEAD, ["Zoë", 85123, datetime(2024, 3, 1, 10), 1.234], ["007", "jam", date(2024, 3, 13), "1200"]]  # noqa: DTZ001
OBJECTS = [
    {"user_id": "Zoë", "item_id": 85123, "time": 1709287200000, "price": 1.234},
    {"price": 1200, "time": "2024-03-13", "item_id": "jam", "user_id": "007"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in OBJECTS)
CSV = "user_id,item_id,time,price\nZoë,85123,2024-03-01 10:00,1.234\n007,jam,2024-03-13,1200\n"
XLS = Path(__file__).with_name("orders.xls").read_bytes()
"""`CELLS` in the sheet Orders, after a sheet Notes, as xlwt writes them. It stores Zoë in one byte a letter."""
ORDERS = """
    create table "order lines" (user_id, item_id, time, price, picture);
    insert into "order lines" values
        ('Zoë', 85123, 1709287200, 1.234, zeroblob(99)), ('007', 'jam', '2024-03-13', 1200.0, null);
"""


def database(script):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(script)
        return db.serialize()


def ods(rows, last='<table:table-cell table:number-columns-repeated="16384"/>', manifest=""):
    """As LibreOffice does, it fills the sheet to its end with empty cells."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if isinstance(value, date):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    body += f'<table:table-row table:number-rows-repeated="1048000">{last}</table:table-row>'
    content = f'<office:document-content><table:table table:name="Data">{body}</table:table></office:document-content>'
    return zipped({"mimetype": packing.ODS, "content.xml": content, "META-INF/manifest.xml": manifest})


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(files):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return saved.getvalue()


def read(inbox, content, table="events", **settings):
    """The rows as the reader hands them on, which is much quicker than the way through the lake."""
    inbox.put({"a": content})
    [export] = find_exports("in", inbox.folder)
    with open_export(export, Source(table=table, path="in", **settings)) as sheet:
        return [row for chunk in sheet.chunks for row in chunk.to_pylist()]


def test_every_format_gives_the_same_rows(inbox):
    forms = [
        LINES,
        LINES.strip().replace("\n", "\r\n\r\n").encode("utf-16"),
        gzip.compress(LINES.encode("utf-8-sig")),
        json.dumps(OBJECTS),
        zipped({"a.json": json.dumps(OBJECTS, indent=2)}),
        "\n".join(json.dumps(record, indent=2) for record in OBJECTS),
        workbook(Notes=[["Made by the shop"]], Orders=[[], ["March"], [], *CELLS[:2], [" "], HEAD, CELLS[2]]),
        gzip.compress(workbook(Orders=[[None, *row] for row in CELLS])),
        zipped({"a.xlsx": workbook(Orders=CELLS)}),
        XLS,
        gzip.compress(XLS),
        ods(CELLS),
        zipped({"a.ods": ods(CELLS)}),
        database(f"{ORDERS} create table customers (user_id); create view copy as select * from 'order lines'"),
        gzip.compress(database(ORDERS)),
        json.dumps({"orders": OBJECTS}, indent=1).encode("utf-16"),
        zipped({"out/": "", "out/a.csv": CSV, "__MACOSX/out/._a.csv": "\0", "README.txt": "Orders"}),
        zipped({"a.csv.gz": gzip.compress(CSV.encode())}),
        zipped({"a.parquet": pd.DataFrame(CLEAN, columns=HEAD).to_parquet()}),
    ]
    summary = inbox.take({f"{number}.dat": form for number, form in enumerate(forms)})
    assert summary.refused == []
    assert (summary.tables["events"].read, summary.tables["events"].rejected) == (2 * len(forms), 0)
    assert inbox.rows("select user_id, item_id, time, price from events order by time") == CLEAN


def test_typed_numbers_are_not_read_with_the_decimal_comma(inbox):
    files = {"a.xlsx": workbook(Data=[["cpu"], [1.234], ["2,5"]]), "b.jsonl": '{"cpu": 3.456}\n'}
    inbox.take(files, table="fleet", decimal=",")
    inbox.take({"c.jsonl": '{"cpu": 4.567}\n'}, table="fleet")
    assert inbox.rows("select cpu from fleet order by 1") == [(1.234,), (2.5,), (3.456,), (4.567,)]


def test_json_keeps_digits_lists_and_late_keys(inbox, monkeypatch):
    monkeypatch.setattr(raw_table, "CHUNK_CELLS", 6)
    names = ['a "b", c', "d|e\\", "null", "é\nf"]
    records = [
        {"item_id": 2**70 + 1, "categories": names},
        {"item_id": 17850.0, "categories": "x|y"},
        {"item_id": "z", "categories": [], "available": False, "box": {"kg": 0.5}},
    ]
    inbox.take({"a.json": json.dumps(records)}, table="items")
    assert inbox.rows('select item_id, categories, available, "box.kg" from items order by 1') == [
        (str(2**70 + 1), names, None, None),
        ("17850", ["x", "y"], None, None),
        ("z", [], False, 0.5),
    ]


def test_bad_json_lines_are_rejected_with_their_line(inbox):
    good = '{"user_id": %s, "item_id": "x", "time": "2024-03-01"}'
    bad = ['{"user_id": "a", "ite', "[1]", good % "[1]", good % '{"a": 1}', good % r'"\ud83d"', "[" * 5000]
    inbox.take({"a.jsonl": bad[0] + "\n\n" + LINES * 4 + "\n".join(bad[1:]) + "\n"})
    kept = ["", *[",x,2024-03-01"] * 3, ""]
    assert inbox.rows("select line, raw from rejects order by 1") == [(1, ""), *enumerate(kept, 11)]
    assert inbox.rows("select count(*) from events") == [(8,)]


def test_an_unfinished_json_line_waits(inbox):
    inbox.put({"a.jsonl": LINES[:-9]})
    os.utime(inbox.folder / "in" / "a.jsonl")
    summary = inbox.take()
    assert (summary.refused, summary.tables["events"].new) == ([], 1)
    assert "line 2 is unfinished" in summary.notes[0]
    assert inbox.take({"a.jsonl": LINES}).tables["events"].new == 1


@pytest.mark.parametrize(("indent", "lines"), [(None, range(1, 201)), (1, range(2, 602, 3))])
def test_an_array_is_streamed_and_numbered(inbox, monkeypatch, indent, lines):
    monkeypatch.setattr(json_text, "LONGEST_RECORD", 40)
    rows = read(inbox, json.dumps([{"item_id": line} for line in lines], indent=indent), "items")
    assert [(row["item_id"], row["_line"]) for row in rows] == [(str(line), line) for line in lines]


def test_a_workbook_rejects_ids_that_it_has_spoilt(inbox):
    rows = read(inbox, workbook(Data=[[], [], ["item_id"], [10**15 - 1], [], [2**53 + 1], ["#REF!"]]), "items")
    assert [(row["_line"], row["item_id"]) for row in rows] == [(4, "9" * 15), (6, None), (7, None)]
    assert "15 digits" in rows[1]["_problem"]
    assert "#REF!" in rows[2]["_problem"]


def test_a_formula_without_a_result_is_not_taken_for_empty(inbox):
    rows = [[None, "item_id", "kg"], [None, "a", None], [None, "b", "=1+1"], [None, "c", 2]]
    first, second, third = read(inbox, workbook(Data=rows), "items")
    assert (first["_problem"], third["_problem"]) == (None, None)
    assert second["_problem"].startswith("kg is a formula without a result")


def test_the_sheet_is_chosen_by_setting_or_by_its_columns(inbox):
    content = workbook(March=CELLS[:2], April=CELLS[::2])
    assert [row["user_id"] for row in read(inbox, content, sheet="april")] == ["007"]
    with pytest.raises(BadFile, match=r"no sheet 'May'.*'March', 'April'"):
        read(inbox, content, sheet="May")
    assert read(inbox, workbook(Notes=[["About"], ["Load"]], Data=[["cpu"], [5]]), "fleet")[0]["cpu"] == "5"
    assert read(inbox, workbook(Data=[["title"], ["Tea"]]), "fleet")[0]["title"] == "Tea"
    assert len(read(inbox, workbook(Data=CELLS[1:]), header=HEAD)) == 2


WRAPPERS = {
    "paging": {"count": 2, "next": None, "links": [{"rel": "self"}], "results": OBJECTS, "errors": []},
    "envelope": {"code": 200, "request_id": "a", "type": "list", "shop": {"id": 1}, "timestamp": 1, "data": OBJECTS},
    "deeper": {"data": {"orders": OBJECTS, "tags": ["new"]}, "meta": {"user_id": "admin"}},
    "several": {"customers": [{"user_id": "ann"}], "orders": OBJECTS},
    "GraphQL": {"data": {"orders": {"edges": [{"cursor": "a", "node": row} for row in OBJECTS], "pageInfo": {}}}},
    "array of pages": [{"page": 1, "orders": OBJECTS[:1]}, {"page": 2, "orders": OBJECTS[1:]}],
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", WRAPPERS)
def test_a_wrapped_array_is_read_as_the_array(inbox, form, indent):
    rows = read(inbox, json.dumps(WRAPPERS[form], indent=indent))
    assert [(row["user_id"], row["item_id"]) for row in rows] == [("Zoë", "85123"), ("007", "jam")]


@pytest.mark.parametrize(("indent", "gap"), [(None, ""), (None, "\n"), (1, "\n")])
def test_pages_are_streamed_and_a_failed_one_is_a_bad_row(inbox, monkeypatch, indent, gap):
    monkeypatch.setattr(json_text, "LONGEST_RECORD", 40)
    items = [{"item_id": str(number)} for number in range(60)]
    pages = [{"items": part, "has_more": True} for part in ([], items[:30], items[30:])] + [{"error": "busy"}]
    *rows, failed = read(inbox, gap.join(json.dumps(page, indent=indent) for page in pages), "items")
    assert [{"item_id": row["item_id"]} for row in rows] == items
    assert len({row["_line"] for row in rows}) == 60
    assert "a page without" in failed["_problem"]
    assert read(inbox, '{"orders": [], "page": 1}') == []


@pytest.mark.parametrize(
    ("fields", "copies"),
    [({"id": 1}, 1), ({"orderID": 1}, 1), ({"customer": {"id": 1}}, 1), ({"time": 1}, 1), ({"date": 1, "total": 2}, 2)],
)
def test_an_order_with_its_lines_is_a_row(inbox, fields, copies):
    order = {"items": [{"id": 7, "sku": "tea"}, {"id": 8, "sku": "jam"}], **fields}
    for text in (json.dumps(order) + "\n", json.dumps(order, indent=1), json.dumps([order])):
        assert ["jam" in row["items"] for row in read(inbox, text * copies, "sample")] == [True] * copies
    assert [row["sku"] for row in read(inbox, json.dumps(order), "sample", sheet="items")] == ["tea", "jam"]


def test_sheets_tables_and_arrays_are_listed_and_chosen(inbox):
    tables = "create table a (id integer primary key autoincrement); create virtual table b using fts5(text);"
    arrays = json.dumps({"data": {"orders": OBJECTS, "returns": OBJECTS[1:]}})
    inbox.put({"1": XLS, "2": database(ORDERS + tables), "3": arrays, "4": json.dumps({"data": OBJECTS}), "5": CSV})
    assert list(map(sheet_names, find_exports("in", inbox.folder))) == [
        ["Notes", "Orders"],
        ["order lines", "a"],
        ["data.orders", "data.returns"],
        [],
        [],
    ]


def test_two_sheets_of_a_file_feed_one_table_and_are_retracted_together(inbox):
    sources = [{"table": "events", "path": "in", "sheet": year} for year in ("2023", "2024")]
    years = json.dumps({"2023": OBJECTS[:1], "2024": OBJECTS[1:]})
    for files in ({"shop.json": years}, {}):
        assert not inbox.ingest_sources(files, sources).refused
        assert inbox.rows("select count(*) from events") == [(2,)]
    inbox.retract("in/shop.json")
    assert inbox.rows("select count(*) from events") == [(0,)]


def test_sheet_names_an_array_a_table_or_a_view(inbox):
    arrays = json.dumps({"data": {"orders": OBJECTS, "returns": OBJECTS[1:]}})
    tables = database(f"{ORDERS} create view returns as select * from 'order lines' where item_id = 'jam'")
    for content in (arrays, tables):
        assert [row["user_id"] for row in read(inbox, content, sheet="Returns")] == ["007"]
        with pytest.raises(BadFile, match=r"has no (array|table) 'May'; set `sheet` to one of .*returns"):
            read(inbox, content, sheet="May")


def test_sqlite_bytes_and_order(inbox):
    content = database("""
        create table items (item_id, title, picture, notes);
        create index covering on items (item_id, title, picture);
        insert into items values (x'ff01', cast(x'5a6feb' as text), zeroblob(99), ''), (9007199254740993, 'Zoë', 1, '');
    """)
    rows = read(inbox, content, "items", encoding="cp1252", columns={"notes": None})
    assert [row["_raw"] for row in rows] == ["ff01,Zoë,", "9007199254740993,Zoë,1"]


def test_rows_in_the_write_ahead_log_are_not_missed(inbox):
    inbox.put({"shop.db": b""})
    path = inbox.folder / "in" / "shop.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as shop:
        shop.executescript(f"pragma journal_mode = wal; {ORDERS}")
        before = path.read_bytes()
        assert inbox.take().tables["events"].new == 2
        shop.execute("begin")
        shop.execute("insert into 'order lines' values ('bob', 'tea', '2024-03-14', 2, null)")
        assert idle_summary(inbox.sources, inbox.workspace, inbox.folder, "UTC")
        shop.execute("commit")
        assert not idle_summary(inbox.sources, inbox.workspace, inbox.folder, "UTC")
        summary = inbox.take()
        assert (summary.refused, summary.tables["events"].new, path.read_bytes()) == ([], 1, before)
    assert inbox.take().refused == []
    assert inbox.rows("select count(*) from events") == [(3,)]


def test_another_users_database_gets_no_log_and_must_keep_still(inbox, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: -1)
    inbox.put({"a": b""})
    with closing(sqlite3.connect(path := inbox.folder / "in" / "a")) as shop:
        shop.executescript(f"pragma journal_mode = wal; {ORDERS}")
    assert len(read(inbox, path.read_bytes())) == 2
    assert list(path.parent.iterdir()) == [path]
    [export] = find_exports("in", inbox.folder)
    with pytest.raises(BadFile, match="changed while"), open_export(export, Source(table="events", path="in")):
        path.touch()


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(saved := io.BytesIO())
    return saved.getvalue()


REFUSALS = {
    "array is still open": json.dumps(OBJECTS)[:-1],
    "truncated or damaged: the record that starts in line 8": json.dumps(OBJECTS, indent=1)[:-9],
    "ends inside the JSON of line 2": LINES[:-9],
    "starts in line 1 ": "// orders\n" + json.dumps(OBJECTS, indent=1),
    "ends inside the JSON of line 1": json.dumps({"orders": OBJECTS})[:-2],
    "arrays 'orders' and 'returns' could each be meant; choose one with `sheet`": json.dumps(
        {"orders": OBJECTS, "returns": OBJECTS}
    ),
    "those under 'orders', name that key with `sheet`": json.dumps({"id": "export 7", "orders": OBJECTS}),
    "Line 1 is not valid JSON": "// pages\n" + json.dumps({"orders": OBJECTS}) + "\n",
    "holds no JSON objects": json.dumps({"columns": HEAD, "data": [[1, 2, 3, 4]]}),
    "tables 'order lines' and 'old' could each": database(f"{ORDERS} create table old (user_id, item_id, time)"),
    "in table 'b', it has no .*`sheet` chooses among 'a', 'b'": database("create table a (x); create table b (y)"),
    "ends inside a page": database(ORDERS)[:-9],
    "SQLite cannot read it": database(ORDERS)[:4096],
    "not utf-8 text": database(f"{ORDERS} update 'order lines' set user_id = cast(x'eb' as text)"),
    "spans 1,048,003 rows and 99 columns": ods(
        CELLS, '<table:table-cell table:number-columns-repeated="99" office:value-type="float" office:value="1"/>'
    ),
    "a password": XLS.replace(b"\xe1\0\2\0\xb0\4", b"\x2f\0\2\0\1\0"),
    "by a password": XLS.replace("Workbook".encode("utf-16-le"), "EncryptedPackage".encode("utf-16-le")),
    "protected by a password": ods(CELLS, manifest="<manifest:encryption-data/>"),
    "is truncated or damaged": XLS[:-600],
    "no JSON objects": "[[1, 2], [3, 4]]",
    "line 3 has more than 1,000,000": LINES + json.dumps({"a": "x" * 10**6}),
    "5,000 different keys": "".join(f'{{"key{n}": 1}}\n' for n in range(5001)),
    "'March' and 'April' could each be meant; choose one with `sheet`": workbook(March=CELLS, April=CELLS),
    "in sheet 'Data', it has no column for time": workbook(Data=[row[:2] for row in CELLS]),
    "30,000,000 cells": far_cell(),
    "truncated or damaged": workbook(Data=CELLS)[:-30],
    "damaged": zipped({"xl/workbook.xml": "<"}),
    "other than xlsx": zipped({"mimetype": "", "content.xml": ""}),
    "without an export": zipped({"README": ""}),
    "zip archive of 2 files": zipped({"a.csv": CSV, "b.csv": CSV}),
    "3 times over": gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV.encode())))),
    "HTML": "<!DOCTYPE html><title>Sign in</title>",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_cause(inbox, cause):
    with pytest.raises(BadFile, match=cause):
        read(inbox, REFUSALS[cause])


@pytest.mark.parametrize(
    "pack",
    [gzip.compress, lambda data: zipped({"a.csv": data}), lambda data: zipped({"xl/workbook.xml": data})],
    ids=["gzip", "zip", "xlsx"],
)
def test_a_bomb_is_refused(inbox, monkeypatch, pack):
    monkeypatch.setattr(packing, "ANY_RATIO_BELOW", 10**6)
    with pytest.raises(BadFile, match="200 times its own size"):
        read(inbox, pack(b"\n" * 2 * 10**6))


def test_members_are_exports_of_their_own(inbox):
    inbox.put({"a.zip": zipped({"10.jsonl": LINES, "9.csv": CSV, "LICENSE": ""}), "b.csv": CSV, "c.zip": "PK"})
    exports = find_exports("in", inbox.folder)
    source = Source(table="events", path="in")
    found = packing.with_members(exports, source)
    assert [export.name for export in found] == ["in/a.zip/9.csv", "in/a.zip/10.jsonl", "in/b.csv", "in/c.zip"]
    assert found[0].digest == found[2].digest != found[1].digest
    with open_export(found[1], source) as sheet:
        assert next(sheet.chunks)["time"].to_pylist() == ["1709287200000", "2024-03-13"]
    assert packing.with_members(exports, source.model_copy(update={"mode": "snapshot"})) == exports
