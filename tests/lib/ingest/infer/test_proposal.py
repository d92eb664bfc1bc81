import gzip
import io
import zipfile

import pandas as pd
import pytest

from nightmill.lib.ingest.infer import file_groups
from nightmill.lib.ingest.infer.proposal import propose


def rows(pattern, header=None, count=40):
    lines = [
        pattern.format(n=n + 1, user=n % 7 + 1, item=n % 5 + 1, small=n % 3 + 1, minute=n // 2, host=n % 2)
        for n in range(count)
    ]
    return "\n".join([header, *lines] if header else lines) + "\n"


ORDERS = rows("u{user},p{item},2024-03-01 10:{minute:02}", "customer,sku,date")


@pytest.fixture
def look(tmp_path):
    def look(files, *paths):
        for name, content in files.items():
            (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return propose([str(tmp_path / path) for path in paths or ["data"]], tmp_path)

    return look


@pytest.mark.parametrize(
    ("name", "text", "table", "roles"),
    [
        (
            "a.csv",
            rows(
                "{n},{user},{item},2024-03-01,{small},9.5,28.5,DE",
                "Order No,Client_Ref,productCode,Placed On,Qty,Unit Price (EUR),Total Price,ship_country",
            ),
            "events",
            {
                "user_id": "Client_Ref",
                "item_id": "productCode",
                "time": "Placed On",
                "quantity": "Qty",
                "price": "Unit Price (EUR)",
                "order_id": "Order No",
                "country": "ship_country",
            },
        ),
        (
            "a.csv",
            rows("{user};{item};45352;2,5", "Kundennummer;Artikelnummer;Bestelldatum;Preis"),
            "events",
            {"user_id": "Kundennummer", "item_id": "Artikelnummer", "time": "Bestelldatum", "price": "Preis"},
        ),
        (
            "a.csv",
            rows("17092800000{minute:02},{user},view,{item}", "timestamp,visitorid,event,itemid"),
            "events",
            {"user_id": "visitorid", "item_id": "itemid", "time": "timestamp", "type": "event"},
        ),
        (
            "a.csv",
            rows("r{user},B0{item},{small}", "reviewerID,asin,stars"),
            "ratings",
            {"user_id": "reviewerID", "item_id": "asin", "rating": "stars"},
        ),
        (
            "a.csv",
            rows("{user},{item},9,{small}", "user_id,wine_id,store_id,rating"),
            "ratings",
            {"user_id": "user_id", "item_id": "wine_id", "rating": "rating"},
        ),
        ("a.csv", rows("2024-03-01,{user},{item}", "time,user,idle"), "telemetry", {"time": "time"}),
        ("customers.csv", rows("{n},Ann Lee,3{small}", "id,name,age"), "users", {"user_id": "id"}),
        ("products.csv", rows("{n},Desk Lamp {n}", "id,name"), "items", {"item_id": "id", "title": "name"}),
        ("a.csv", rows("2024-03-01,0.{n},2500{small}", "day,cpu_user,wait_time"), "telemetry", {"time": "day"}),
    ],
)
def test_tables_and_columns_are_recognised_by_names_and_values(look, name, text, table, roles):
    [guess] = look({name: text}).guesses
    assert (guess.table, guess.match.roles) == (table, roles)


@pytest.mark.parametrize(
    ("pattern", "table", "header"),
    [
        ("{user}::00{item}::{small}::13650291{minute:02}", "ratings", ("user_id", "item_id", "rating", "time")),
        ("B{n}::Desk Lamp::Home|Light", "items", ("item_id", "title", "categories")),
        ("{user}\t{item}\t{small}", "ratings", ("user_id", "item_id", "rating")),
        ("00{n}::Up, and Away ({n})::Crime|Drama", "items", ("item_id", "title", "categories")),
        ("2024-03-01 10:{minute:02},u{user},p{item},view", "events", ("time", "user_id", "item_id", "type")),
        ("2024-03-01 10:{minute:02},h{host},0.{n}", "telemetry", ("time", "column_2", "column_3")),
    ],
)
def test_a_file_without_a_header_gets_one(look, pattern, table, header):
    [guess] = look({"a.dat": rows(pattern)}).guesses
    assert (guess.table, guess.main.header) == (table, header)


@pytest.mark.parametrize(("column", "value"), [("Machine", "rack-1-{host}"), ("sensor_id", "{host}"), ("x", "b{host}")])
def test_the_entity_is_the_column_that_tells_machines_apart(look, column, value):
    text = rows(f"2024-03-01 10:{{minute:02}},eu,{value},0.{{n}}", f"time,region,{column},load")
    [guess] = look({"a.csv": text}).guesses
    assert (guess.match.entity, guess.match.numbers) == (column, ("load",))


@pytest.mark.parametrize(
    ("header", "pattern", "entity"),
    [
        ("time,__name__,device,instance,job,value", "m{small},sd{item},web:9100,node,0.{n}", "instance"),
        (
            "time,Namespace,MetricName,Unit,InstanceId,Average,Sum",
            "AWS,m{small},u{small},i-{host},0.{n},1",
            "InstanceId",
        ),
        ("time,Namespace,MetricName,Unit,Average", "AWS,m{host},u{host},0.{n}", None),
        ("time,metric,box,value", "m{small},b{host},0.{n}", "box"),
    ],
)
def test_in_long_format_neither_the_metric_nor_its_labels_are_the_entity(look, header, pattern, entity):
    [guess] = look({"a.csv": rows("2024-03-01 10:{minute:02}," + pattern, header)}).guesses
    assert (guess.table, guess.match.entity) == ("telemetry", entity)
    assert guess.match.metric in ("name__", "MetricName", "metric")


def test_a_mixed_folder_gets_a_glob_for_each_series_and_names_the_rest(look):
    files = {f"orders_2024-03-0{day}.csv": ORDERS for day in (1, 2)} | {
        "orders_2024-03-03.csv": "customer,sku,date\n",
        "orders_notes.csv": "Call Ann, then Bob.\nThe export runs at two.\n",
        "stock_2024-03-01.csv.gz": gzip.compress(rows("p{n},Lamp", "sku,title").encode()),
        "tags.csv": rows("{user},{item},funny,1365029107", "userId,movieId,tag,timestamp"),
        "README.md": "# Exports\n",
    }
    proposal = look(files)
    assert {guess.table: guess.paths for guess in proposal.guesses} == {
        "events": ["data/orders_[0-9]*-[0-9]*-[0-9]*.csv"],
        "items": ["data/stock_*.gz"],
    }
    left_out = {files[0].name for files, _ in proposal.left_out}
    assert left_out == {"orders_2024-03-03.csv", "orders_notes.csv", "tags.csv"}


def test_files_that_were_not_named_stay_out(look):
    files = dict.fromkeys(("a.csv", "b.csv", "c.csv"), ORDERS)
    assert look(files, "data/a.csv", "data/b.csv").guesses[0].paths == ["data/a.csv", "data/b.csv"]
    assert look(files, "data/a.csv", "data/b.csv", "data/c.csv").guesses[0].paths == ["data/*.csv"]


def test_a_long_series_is_sampled(look, monkeypatch):
    opened, take_sample = [], file_groups.take_sample
    monkeypatch.setattr(file_groups, "take_sample", lambda *given: opened.append(given) or take_sample(*given))
    [guess] = look({f"{n}.csv": ORDERS for n in range(100)}).guesses
    assert (guess.paths, len(guess.files), len(opened)) == (["data"], 100, file_groups.OPENED)


def test_measurements_of_normal_running_are_fitted_on(look):
    frame = pd.DataFrame({"host": "a", "at": pd.date_range("2024-03-01", periods=9, tz="UTC"), "cpu": 0.5})
    live, normal = look({"now/a.parquet": frame.to_parquet(), "train/a.parquet": frame.to_parquet()}).guesses
    assert (live.mapping, live.match.entity, live.fit_on) == ({"time": "at"}, "host", normal.table)


def test_one_file_settles_the_date_order_for_all(look):
    first, later = (ORDERS.replace("2024-03-01", date) for date in ("03/01/2024", "03/13/2024"))
    [guess] = look({"1.csv": first, "2.csv": later}).guesses
    assert (guess.date_order, guess.questions) == ("mdy", [])


def test_an_archive_is_a_source_if_its_files_have_one_layout(look):
    def packed(*texts):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for n, text in enumerate(texts):
                archive.writestr(f"{n}.csv", text)
        return buffer.getvalue()

    proposal = look({"days.zip": packed(ORDERS, ORDERS), "mixed.zip": packed(ORDERS, rows("p{n},Lamp", "sku,title"))})
    [guess], [([file], cause)] = proposal.guesses, proposal.left_out
    assert (guess.table, guess.paths, file.name) == ("events", ["data/days.zip"], "mixed.zip")
    assert "unpack it first" in cause
