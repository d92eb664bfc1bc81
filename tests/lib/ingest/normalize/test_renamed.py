"""An export that renames a column is refused with the `columns` entry that reads both its old and its new files."""

import re

import pytest
import yaml

from nightmill.lib.ingest.ledger import Dialect, IngestedFile
from nightmill.lib.ingest.normalize.renamed import renamed_columns
from nightmill.lib.ingest.settings import Source


def events(names, values, user="a"):
    return f"user_id,item_id,time,{names}\n{user},tea,2024-03-01,{values}\n"


ORDERS = events("quantity,price,order_id", "2,5,o1")
RENAMED = events("order_id,Unit Price,n", "o2,5,-1", "b")


def advice(refusal, which=0):
    return yaml.safe_load("{" + re.findall(r"add `(.*?)`", refusal)[which] + "}")


@pytest.mark.parametrize("nights", [[["old"], ["new"]], [["new"], ["old"]], [["old", "new"]], [["new", "old"]]])
def test_the_refusal_gives_the_mapping_in_any_order_of_arrival(inbox, nights):
    for night, names in enumerate(nights):
        files = {f"{night}{n}-{name}.csv": {"old": ORDERS, "new": RENAMED}[name] for n, name in enumerate(names)}
        refused = inbox.take(files).refused
    [refusal] = refused
    assert refusal.partition(":")[0].endswith("old.csv" if nights[0] == ["new"] else "new.csv")
    assert advice(refusal) == {"quantity": ["quantity", "n"], "price": ["price", "unit_price"]}
    assert inbox.take(columns=advice(refusal)).refused == []
    # A file that is in the lake already is not the reader's to read again.
    read = ("a", 2, 5) if nights[0] == ["new"] else ("b", -1, 5)
    assert read in inbox.rows("select user_id, quantity, price from events")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.csv", events("quantity,order_id", "1,o2")),
        ("b.csv", events("quantity,order_id,note", "1,o2,gift")),
        ("b.csv", events("seconds,referrer,session", "12,mail,s1")),
        ("b.csv", events("type,seconds,scrolled", "view,12,0.5")),
        ("views.csv", events("seconds,scrolled", "12,0.5")),
    ],
)
def test_a_file_that_only_lacks_columns_goes_in(inbox, name, text):
    assert inbox.take({"a.csv": ORDERS, name: text}).refused == []


def test_the_other_advice_takes_the_file_as_it_is(inbox):
    files = {"a.csv": "item_id,available,kg\na,true,1\n", "b.csv": "item_id,status,kg\nb,new,1\n"}
    [refusal] = inbox.take(files, table="items").refused
    assert advice(refusal, 1) == {"available": ["available", None]}
    assert inbox.take(table="items", columns=advice(refusal, 1)).refused == []


def test_the_advice_allows_for_files_without_the_column(inbox):
    files = {"a.csv": ORDERS, "b.csv": events("type", "view"), "c.csv": events("qty,price,order_id", "1,5,o2")}
    [refusal] = inbox.take(files).refused
    assert advice(refusal) == {"quantity": ["quantity", "qty", None]}


def file(columns=(), header="", kinds=""):
    columns, header = (("user_id", "item_id", "time", *names) if names else () for names in (columns, header.split()))
    return IngestedFile(1, 1, "in", "a.csv", "", 0, 0, "", columns=columns, dialect=Dialect(header=header, kinds=kinds))


def test_earlier_files_count_even_if_their_header_is_unknown():
    source, earlier = Source(table="events", path="in"), [file(["quantity", "price"])]
    [refusal] = renamed_columns(source, [file(header="price n", kinds="xxtnn")], earlier).values()
    assert advice(str(refusal)) == {"quantity": ["quantity", "n"]}
    assert not list(renamed_columns(source, [file(header="price note", kinds="xxtnx")], earlier))


def test_price_and_amount_stand_in_for_one_another():
    files = [file(header="price", kinds="xxtn"), file(header="tax amount", kinds="xxtnn")]
    assert not list(renamed_columns(Source(table="events", path="in"), files, []))


@pytest.mark.parametrize(("columns", "order"), [({"event_id": None}, None), ({"order_id": "event_id"}, "o1")])
def test_an_event_id_that_is_no_key_can_be_left_out_or_given_away(inbox, columns, order):
    inbox.take({"a.csv": events("event_id", "o1") + "a,jam,2024-03-01,o1\n"}, columns=columns)
    assert inbox.rows("select * exclude (user_id, item_id, time), 1 from events") == [(order, 1) if order else (1,)] * 2
