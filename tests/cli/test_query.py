import csv
import io
import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from nightmill.lib.store.lake_writer import append_rows
from nightmill.lib.store.workspace import Workspace

TITLES = ["=1+1", "-4.5", "@home", 'a, "b"\nc', "[red]x\x1b[2J"]


@pytest.fixture
def query(nightmill, tmp_path):
    (tmp_path / "nightmill.yaml").write_text("sources: [{table: items, path: items.csv}]")
    rows = {"item_id": [f"00{n}" for n in range(5)], "title": TITLES, "added": [datetime(2024, 3, 1, tzinfo=UTC)] * 5}
    append_rows(Workspace(tmp_path / "workspace").lake, "items", pa.table({**rows, "_delivery": [1] * 5}))
    return lambda *words: nightmill(tmp_path / "nightmill.yaml", "query", *words)


def test_piped_output_is_csv_in_which_no_cell_is_a_formula(query):
    rows = list(csv.DictReader(io.StringIO(query("from items").out)))
    assert rows[0] == {"item_id": "000", "title": "'=1+1", "added": "2024-03-01 00:00:00+00"}
    assert [row["title"] for row in rows] == ["'=1+1", "-4.5", "'@home", *TITLES[3:]]
    assert [row["title"] for row in csv.DictReader(io.StringIO(query("from items", "--raw").out))] == TITLES
    assert query("select item_id, title from items where false").out == "item_id,title\n"


def test_json_keeps_types_and_every_column(query):
    sql = "select title, added, 1.5 as x, 'nan'::double as x, [1, 2] as x_1 from items limit 1"
    assert json.loads(query(sql, "--format", "json").out) == [
        {"title": "=1+1", "added": "2024-03-01T00:00:00+00:00", "x": 1.5, "x_2": None, "x_1": [1, 2]}
    ]
    assert json.loads(query("from items where false", "--format", "json").out) == []


def test_a_table_shows_text_as_text_and_says_when_it_is_cut(query):
    assert "[red]x [2J" in query("from items", "--format", "table").out
    assert "first 200 rows" in query("from range(201)", "--format", "table").err


@pytest.mark.parametrize("sql", ["describe items", "summarize items", "show tables", "from items;"])
def test_tables_can_be_explored(query, sql):
    reply = query(sql)
    assert reply.code == 0
    assert "item" in reply.out
    assert "_shape" not in reply.out


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("delete from items", "only reads"),
        ("copy items to '{folder}/workspace/lake/copy.csv'", "only reads"),
        ("select 1; drop view items", "only reads"),
        ("from read_text('{folder}/nightmill.yaml')", "Permission"),
        ("from itms", "The tables are: items"),
        ("selec 1", "syntax error"),
        ("select title::int from items", "Conversion"),
    ],
)
def test_what_is_not_a_sound_read_is_refused(query, tmp_path, sql, cause):
    reply = query(sql.format(folder=tmp_path))
    assert (reply.code, reply.out) == (2, "")
    assert cause in reply.err
    assert not list(tmp_path.rglob("copy.csv"))
