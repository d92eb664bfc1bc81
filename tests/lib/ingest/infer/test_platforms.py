import csv
import io
import json
from datetime import UTC, datetime

import pandas as pd
import pytest

from nightmill.lib.ingest.infer.platforms import platform_sources

SHOPIFY = (
    "Name,Email,Financial Status,Subtotal,Shipping,Taxes,Total,Discount Amount,Created at,Lineitem quantity,"
    "Lineitem name,Lineitem price,Lineitem sku,Lineitem discount,Billing Name,Billing Country,Cancelled at,"
    "Payment Method,Refunded Amount,Tags\n"
)
DAY = "2024-03-01 09:00:00 -0500"
SHOPIFY_ORDERS = f"""{SHOPIFY}\
#1,ann@example.org,paid,27.00,5.00,0.00,32.00,8.00,{DAY},2,Mug,10.00,MUG,0.00,Ann Lee,GB,,Card,0.00,contest
#1,ann@example.org,,,,,,,{DAY},1,Tea - 250 g / 10,15.00,,5.00,,,,,,
#2,bo@example.org,partially_refunded,20.00,5.00,2.50,27.50,0.00,{DAY},2,Mug,10.00,,0.00,Bo Kim,US,,Card,11.00,
#3,cy@example.org,refunded,25.00,0.00,0.00,25.00,0.00,{DAY},1,Mug,10.00,MUG,0.00,,US,,Card,25.00,
#3,cy@example.org,,,,,,,{DAY},1,Tea - 250 g / 10,15.00,,0.00,,,,,,
#4,di@example.org,paid,10.00,0.00,0.00,10.00,0.00,{DAY},1,Mug,10.00,MUG,0.00,,US,{DAY},Card,0.00,
#5,di@example.org,paid,10.00,0.00,0.00,10.00,0.00,{DAY},1,Mug,10.00,MUG,0.00,,US,,(for testing) Bogus Gateway,0.00,
#6,di@example.org,paid,10.00,0.00,0.00,10.00,0.00,{DAY},1,Mug,10.00,MUG,0.00,,US,,Card,0.00,"vip, Test"
#7,,paid,0.00,0.00,0.00,0.00,10.00,{DAY},1,Mug,10.00,MUG,10.00,,,,Cash,0.00,
"""
SHOPIFY_PRODUCTS = """\
Handle,Title,Vendor,Type,Option1 Value,Option2 Value,Option3 Value,Variant Inventory Tracker,Variant Inventory Qty,\
Variant Inventory Policy,Variant Price,Image Src,Status
mug,Mug,Acme,Kitchen,Default Title,,,,0,deny,10.00,a.jpg,active
tea,Tea,Acme,Drinks,250 g,10,,shopify,3,deny,15.00,b.jpg,active
tea,,,,500 g,10,,shopify,0,deny,25.00,c.jpg,
tea,,,,,,,,,,,d.jpg,
jam,Jam,Acme,,Default Title,,,,0,deny,4.00,e.jpg,draft
rye,Rye,Acme,Food,250 g,10,,shopify,0,continue,2.00,f.jpg,active
rye,,,,500 g,10,,shopify,1,deny,3.00,,
"""
WOO_PRODUCTS = """\
ID,Type,SKU,Name,Published,In stock?,Sale price,Regular price,Categories,Parent
7,variable,,Hoodie,1,1,,,"Clothing > Hoodies, Sale",
8,variation,,Hoodie - Blue,1,1,,45,,id:7
9,simple,CAP,Cap,1,0,16,18,Hats,
"""
WOO_EXPORT = """\
Order Number,Order Status,Order Date,Email (Billing),Phone (Billing),Item #,Item Name,Quantity (- Refund),Item Cost
1,Completed,2024-03-01 09:00,ann@example.org,555,1,Hoodie - Blue,2,40
1,Completed,2024-03-01 09:00,ann@example.org,555,2,Cap,0,16
2,Pending payment,2024-03-01 10:00,bo@example.org,556,1,Cap,1,16
"""
LINES = "select order_id, user_id, item_id, round(amount, 2) from events order by all"


def header_of(content):
    if isinstance(content, pd.DataFrame):
        return list(content)
    if content.startswith("{"):
        return list(pd.json_normalize(list(map(json.loads, content.splitlines()))))
    return next(csv.reader(io.StringIO(content)))


def take(inbox, content, *others, name="export", with_items=False):
    queries = platform_sources(header_of(content), list(map(header_of, others))).queries
    chosen = list(queries.items())[: None if with_items else 1]
    sources = [{"table": table, "path": "in", "query": query} for table, query in chosen]
    summary = inbox.ingest_sources({name: content}, sources)
    assert (summary.refused, inbox.rows("from rejects")) == ([], [])


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def test_shopify_orders_count_the_money_that_was_kept(inbox):
    take(inbox, SHOPIFY_ORDERS)
    assert inbox.rows(LINES) == [
        ("#1", "ann@example.org", "Mug", 18),
        ("#1", "ann@example.org", "Tea - 250 g / 10", 9),
        ("#2", "bo@example.org", "Mug", 10),
        ("#7", None, "Mug", 0),
    ]
    assert inbox.holding("Ann Lee") == []


def test_a_shopify_order_that_is_refunded_later_goes(inbox):
    first = "".join(SHOPIFY_ORDERS.splitlines(keepends=True)[:4])
    take(inbox, first, name="orders_1.csv")
    take(inbox, first.replace(",paid,", ",refunded,"), name="orders_2.csv")
    assert inbox.rows(LINES) == [("#2", "bo@example.org", "Mug", 10)]


def test_a_query_names_only_the_columns_that_are_there(inbox):
    header = "Name,Email,Discount Amount,Created at,Lineitem quantity,Lineitem name,Lineitem price\n"
    take(inbox, f"{header}#1,a@example.org,3,{DAY},2,Mug,10\n#1,,,,1,Jam,10\n")
    assert inbox.rows(LINES) == [("#1", "a@example.org", "Jam", 9), ("#1", "a@example.org", "Mug", 18)]


def test_shopify_products_get_the_names_of_order_lines(inbox):
    take(inbox, SHOPIFY_PRODUCTS)
    assert inbox.rows("select item_id, categories, available, price from items order by all") == [
        ("Jam", [], False, 4),
        ("Mug", ["Kitchen"], True, 10),
        ("Rye - 250 g / 10", ["Food"], True, 2),
        ("Rye - 500 g / 10", ["Food"], True, 3),
        ("Tea - 250 g / 10", ["Drinks"], True, 15),
        ("Tea - 500 g / 10", ["Drinks"], False, 25),
    ]


def test_shopify_customers_give_no_name_address_or_phone(inbox):
    header = "Customer ID,First Name,Email,Accepts Email Marketing,Default Address Country Code,Phone,Total Orders\n"
    take(inbox, f"{header}'1,Annika,a@example.org,yes,GB,+44 20,2\n'2,Bo,,no,US,+1 555,0\n")
    assert inbox.rows("select user_id, country from users") == [("a@example.org", "GB")]
    assert inbox.holding("Annika") == inbox.holding("+44 20") == []


def woo_order(number, status, customer, lines, refunds=()):
    total = sum(money for *_, money in lines) * 1.1 + 5
    return {
        "id": number,
        "status": status,
        "date_created": "2024-03-01T09:00:00",
        "total": f"{total:.2f}",
        "shipping_total": "5.00",
        "shipping_tax": "0.00",
        "customer_id": customer,
        "billing": {"first_name": "Annika", "email": f"buyer{number}@example.org", "country": "GB"},
        "line_items": [
            {"product_id": item, "name": name, "quantity": 2, "total": f"{money:.2f}"} for item, name, money in lines
        ],
        "refunds": [{"id": 99, "reason": "", "total": refund} for refund in refunds],
    }


@pytest.mark.parametrize(("refunds", "kept"), [((), 40), (("-11.00", "-11.00"), 20)])
def test_woocommerce_orders_from_the_api(inbox, refunds, kept):
    orders = [
        woo_order(1, "completed", 5, [(7, "Hoodie - Blue", 80), (0, "Old cap", 10)]),
        woo_order(2, "processing", 0, [(7, "Hoodie - Red", 40)], refunds),
        *(
            woo_order(3 + n, status, 5, [(7, "Hoodie", 9)])
            for n, status in enumerate(["refunded", "failed", "pending"])
        ),
    ]
    take(inbox, json_lines(orders), with_items=not refunds)
    assert inbox.rows(LINES) == [("1", "5", "7", 80), ("1", "5", "Old cap", 10), ("2", "buyer2@example.org", "7", kept)]
    assert inbox.holding("Annika") == []


def test_woocommerce_order_export(inbox):
    take(inbox, WOO_EXPORT, with_items=True)
    assert inbox.rows("select title from items order by all") == [("Cap",), ("Hoodie - Blue",)]
    assert inbox.rows(LINES) == [("1", "ann@example.org", "Hoodie - Blue", 80)]


@pytest.mark.parametrize(("others", "ids"), [((), ["7", "9"]), ((WOO_EXPORT,), ["Hoodie - Blue", "Cap"])])
def test_woocommerce_products_get_the_ids_that_the_orders_have(inbox, others, ids):
    take(inbox, WOO_PRODUCTS, *others)
    assert inbox.rows("select item_id, categories, available from items order by available desc") == [
        (ids[0], ["Clothing", "Hoodies", "Sale"], True),
        (ids[1], ["Hats"], False),
    ]


def ga4_event(second, name, items, order="(not set)", user=None):
    return {
        "event_timestamp": str((1_709_283_600 + second) * 10**6 + 1),
        "event_name": name,
        "event_params": [{"key": "page_title", "value": {"string_value": "Secret page"}}],
        "user_id": user,
        "user_pseudo_id": "1234567.1700000010",
        "ecommerce": {"transaction_id": order},
        "items": [
            {"item_id": item, "item_name": title, "item_category": "(not set)", "price": 10.0, "quantity": "2"}
            for item, title in items
        ],
    }


@pytest.mark.parametrize("write", [json_lines, pd.DataFrame])
def test_ga4_events(inbox, write):
    mug, jam = ("007", "Mug"), ("(not set)", "Jam")
    events = [
        ga4_event(0, "page_view", []),
        ga4_event(1, "view_promotion", [("(not set)", "(not set)")]),
        ga4_event(2, "view_item", [mug]),
        ga4_event(3, "gift_wrap_chosen", [mug]),
        ga4_event(4, "purchase", [mug, jam], "T1", "ann"),
        ga4_event(5, "purchase", [mug, jam], "T1", "ann"),
        ga4_event(6, "refund", [jam], "T1", "ann"),
        ga4_event(7, "purchase", [mug], "T2", "ann"),
        ga4_event(8, "refund", [], "T2", "ann"),
    ]
    take(inbox, write(events), with_items=True)
    assert inbox.rows(LINES) == [
        ("T1", "ann", "007", 20),
        ("T1", "ann", "Jam", -20),
        ("T1", "ann", "Jam", 20),
        (None, "1234567.1700000010", "007", 0),
    ]
    assert inbox.rows("select epoch(min(time))::int from events") == [
        (datetime(2024, 3, 1, 9, 0, 2, 0, UTC).timestamp(),)
    ]
    assert inbox.rows("select item_id, title from items order by all") == [mug, ("Jam", "Jam")]
    assert inbox.holding("Secret page") == []


def test_ga4_fields_that_are_always_null_are_missing_from_json(inbox):
    take(inbox, json_lines([ga4_event(0, "view_item", []) | {"items": [{"item_id": "007"}]}]))
    assert inbox.rows("select item_id, type from events") == [("007", "view_item")]


def test_other_layouts_are_not_taken_for_a_platform():
    assert platform_sources(["Name", "Email", "Created at", "ID", "Type", "Title", "status", "items"]) is None
