"""One small shop, in the layouts that shops export it in."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
import yaml

from nightmill.lib.core.events import LINES as EVENT_LINES
from nightmill.lib.ingest.infer.config_text import config_text
from nightmill.lib.ingest.infer.database_tables import without_password
from nightmill.lib.ingest.infer.proposal import propose
from nightmill.lib.ingest.pipeline import ingest_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.workspace import Workspace


def _lines():
    rng = np.random.default_rng(0)
    rows = [
        (order, place + 1, order % 12 + 1, int(item) + 1, int(rng.integers(1, 5)), rng.choice([0, 0, 0.1, 0.25]))
        for order in range(1, 61)
        for place, item in enumerate(rng.choice(15, rng.integers(1, 4), replace=False))
    ]
    frame = pd.DataFrame(rows, columns=["order", "place", "user", "item", "units", "rate"])
    frame = frame.assign(line=frame.index + 1, price=frame["item"] * 3 + 0.95, cancelled=frame.order % 11 == 0)
    frame = frame.assign(gross=(frame.price * frame.units).round(2), title="Lamp no. " + frame["item"].astype(str))
    frame = frame.assign(net=(frame.gross * (1 - frame.rate)).round(2), group=frame["item"] % 3 + 1)
    placed = pd.Timestamp("2024-03-01 09:00") + pd.to_timedelta(frame.order, "D")
    return frame.assign(
        off=(frame.gross - frame.net).round(2),
        order_off=(frame.gross - frame.net).groupby(frame.order).transform("sum").round(2),
        total=frame.groupby("order").net.transform("sum").round(2),
        placed=placed.astype(str),
        shipped=(placed + pd.Timedelta(days=3)).astype(str),
        status=np.where(frame.cancelled, "Canceled", "Complete"),
        staff=frame.order % 9 + 1,
        person="Ann Lee " + frame.user.astype(str),
        mail="ann" + frame.user.astype(str) + "@example.org",
        phone="555-01" + frame.user.astype(str),
        shelf=frame.group.map({1: "Desk", 2: "Floor", 3: "Wall"}),
        cost=(frame.price / 2).round(2),
        code="S10_" + frame["item"].astype(str),
        buyer="c" + frame.order.astype(str) + "f",
        copy=frame["item"] * 2 + frame.order % 2 + 100,
        percent=frame.rate * 100,
    )


LINES = _lines()
KEPT = LINES[~LINES.cancelled]
REFUNDS = LINES[LINES.cancelled].assign(status="Refunded").eval("units = -units \n gross = -gross")
WITH_REFUNDS = pd.concat([LINES.assign(status="Paid"), REFUNDS])


def table(columns, per=None, rows=LINES):
    """`columns` is like `OrderID=order price`. With `per`, there is one row for each value of that column."""
    rows = rows.drop_duplicates(per).sort_values(per) if per else rows
    pairs = [pair.split("=") for pair in columns.split()]
    return pd.DataFrame({pair[0].replace("+", " "): rows[pair[-1]] for pair in pairs})


def nested():
    orders = [
        {
            "id": order,
            "created_at": rows.placed.iloc[0],
            "test": bool(rows.cancelled.iloc[0]),
            "total": rows.total.iloc[0],
            "customer": {"id": int(rows.user.iloc[0]), "email": rows.mail.iloc[0]},
            "items": table("id=line product_id=item name=title qty=units price discount=off", rows=rows).to_dict(
                "records"
            ),
        }
        for order, rows in LINES.groupby("order")
    ]
    return {"orders.json": json.dumps(orders)}


def first_line_only():
    rows = table("Order+No=order Customer=mail Date=placed Status=status Total=total SKU=code Qty=units Price=price")
    rows = rows.astype(str).assign(**{"Receipt Number": ""})
    rows.loc[LINES.place > 1, ["Customer", "Date", "Status", "Total"]] = ""
    return {"orders.csv": rows}


NORTHWIND = {
    "orders.csv": table("orderID=order customerID=user employeeID=staff shippedDate=shipped orderDate=placed", "order"),
    "order_details.csv": table("orderID=order productID=item unitPrice=price quantity=units discount=rate"),
    "products.csv": table("productID=item productName=title categoryID=group unitPrice=price", "item"),
    "categories.csv": table("categoryID=group categoryName=shelf", "group"),
    "customers.csv": table("customerID=user contactName=person phone Kontakt=mail age=staff", "user"),
}
CHINOOK = {
    "Invoice": table("InvoiceId=order CustomerId=user InvoiceDate=placed Total=total", "order"),
    "InvoiceLine": table("InvoiceLineId=line InvoiceId=order TrackId=item UnitPrice=price Quantity=units"),
    "Track": table("TrackId=item Name=title GenreId=group Bytes=copy UnitPrice=price", "item"),
    "Genre": table("GenreId=group Name=shelf", "group"),
    "Artist": table("ArtistId=staff Name=person", "staff"),
    "Customer": table("CustomerId=user FirstName=person Email=mail SupportRepId=staff", "user"),
}
SHOPS = {
    # The files, the lines that count, the column with their money, and whether items have titles and categories.
    "northwind": (NORTHWIND, LINES, "net", (True, True)),
    "chinook-sqlite": ({"shop.db": CHINOOK}, LINES, "gross", (True, True)),
    "chinook-workbook": ({"shop.xlsx": CHINOOK}, LINES, "gross", (True, True)),
    "nested": (nested(), KEPT, "net", (True, False)),
    "first-line-only": (first_line_only(), KEPT, "gross", None),
    "olist": (
        {
            "olist_orders_dataset.csv": table(
                "order_id=order customer_id=buyer order_status=status order_purchase_timestamp=placed", "order"
            ),
            "olist_order_items_dataset.csv": table(
                "order_id=order order_item_id=place product_id=code seller_id=staff shipping_limit_date=shipped "
                "price freight_value=cost"
            ),
            "olist_customers_dataset.csv": table(
                "customer_id=buyer customer_unique_id=user customer_city=shelf", "order"
            ),
            "olist_products_dataset.csv": table(
                "product_id=code product_category_name=shelf product_weight_g=copy", "item"
            ),
            "olist_order_payments_dataset.csv": table(
                "order_id=order payment_installments=units payment_value=total", "order"
            ),
            "olist_geolocation_dataset.csv": table("zip_code_prefix=copy lat=cost lng=net city=shelf"),
        },
        KEPT,
        "price",
        (False, True),
    ),
    "grocer": (
        {
            "transactions.csv": table(
                "household_id=user store_id=staff basket_id=order product_id=item quantity=units sales_value=net "
                "retail_disc=off transaction_timestamp=placed"
            ),
            "products.csv": table("product_id=item department=shelf", "item"),
            "coupon_redemptions.csv": table("household_id=user coupon_upc=copy redemption_date=placed"),
        },
        LINES,
        "net",
        (False, True),
    ),
    "sakila": (
        {
            "rental.csv": table(
                "rental_id=line rental_date=placed inventory_id=copy customer_id=user return_date=shipped"
            ),
            "payment.csv": table("payment_id=line customer_id=user rental_id=line amount=price payment_date=placed"),
            "inventory.csv": table("inventory_id=copy film_id=item store_id=group", "copy"),
            "film.csv": table("film_id=item title replacement_cost=cost", "item"),
            "film_category.csv": table("film_id=item category_id=group last_update=shipped", "item"),
            "film_actor.csv": table("actor_id=staff film_id=item last_update=shipped"),
            "customer.csv": table("customer_id=user first_name=person address_id=user last_update=shipped", "user"),
            "store.csv": table("store_id=group address_id=group last_update=shipped", "group"),
            "category.csv": table("category_id=group name=shelf", "group"),
        },
        LINES,
        "price",
        (True, True),
    ),
    "adventure-works": (
        {
            "SalesOrderHeader.csv": table(
                "SalesOrderID=order OrderDate=placed AccountNumber=buyer CustomerID=user SalesPersonID=staff", "order"
            ),
            "SalesOrderDetail.csv": table(
                "SalesOrderID=order SalesOrderDetailID=line OrderQty=units ProductID=item UnitPrice=price "
                "UnitPriceDiscount=rate LineTotal=net ModifiedDate=shipped"
            ),
            "Product.csv": table("ProductID=item Name=title ProductNumber=code ProductSubcategoryID=group", "item"),
            "ProductSubcategory.csv": table("ProductSubcategoryID=group Name=shelf", "group"),
        },
        LINES,
        "net",
        (True, True),
    ),
    "classicmodels": (
        {
            "orders.csv": table("orderNumber=order orderDate=placed status customerNumber=user", "order"),
            "orderdetails.csv": table("orderNumber=order productCode=code quantityOrdered=units priceEach=price"),
            "products.csv": table("productCode=code productName=title productLine=shelf buyPrice=cost", "item"),
            "payments.csv": table("customerNumber=user checkNumber=buyer paymentDate=shipped amount=total", "order"),
        },
        KEPT,
        "gross",
        (True, True),
    ),
    "bike-stores": (
        {
            "orders.csv": table("order_id=order customer_id=user order_date=placed staff_id=staff", "order"),
            "order_items.csv": table(
                "order_id=order item_id=place product_id=item quantity=units list_price=price discount=rate"
            ),
            "products.csv": table("product_id=item product_name=title list_price=price", "item"),
            "stocks.csv": table("store_id=staff product_id=item quantity=units"),
        },
        LINES,
        "net",
        (True, False),
    ),
    "magento": (
        {
            "sales_order.csv": table(
                "entity_id=order status customer_id=user grand_total=total created_at=placed", "order"
            ),
            "sales_order_item.csv": table(
                "item_id=line order_id=order sku=code name=title qty_ordered=units base_cost=cost price "
                "discount_percent=percent discount_amount=off row_total=gross"
            ),
        },
        KEPT,
        "net",
        (True, False),
    ),
    "square": (
        {
            "items-2024.csv": table(
                "Date=placed Category=shelf Item=title Qty=units Gross+Sales=gross Discounts=off Net+Sales=net "
                "Transaction+ID=order Customer+ID=user Customer+Name=person"
            ).assign(SKU=LINES.code.where(LINES["item"] < 3))
        },
        LINES,
        "net",
        (True, True),
    ),
    "prices-in-the-catalogue": (
        {
            "orders.csv": table("id=order customer=user date=placed", "order"),
            "lines.csv": table("id=line order_id=order product_id=item quantity=units"),
            "products.csv": table("id=item name=title cost price", "item"),
            "exchange_rates.csv": table("date=placed currency=shelf rate=cost"),
        },
        LINES,
        "gross",
        (True, False),
    ),
    "a-total-called-price": (
        {"a.csv": table("user item time=placed quantity=units price=gross")},
        LINES,
        "gross",
        None,
    ),
    "a-price-called-amount": (
        {"a.csv": table("user item time=placed quantity=units amount=price")},
        LINES,
        "gross",
        None,
    ),
    "the-orders-total-on-each-line": (
        {"a.csv": table("order user item time=placed quantity=units unit_cost=cost price amount=total")},
        LINES,
        "gross",
        None,
    ),
    "refunds-as-negative-rows": (
        {"a.csv": table("user item time=placed quantity=units price status", rows=WITH_REFUNDS)},
        WITH_REFUNDS,
        "gross",
        None,
    ),
    "returns-apart": (
        {
            "sales.csv": table("user item time=placed quantity=units price"),
            "returns.csv": table("user item return_date=shipped quantity=units price", rows=LINES[LINES.cancelled]),
        },
        WITH_REFUNDS,
        "gross",
        None,
    ),
    "the-orders-discount": (
        {
            "orders.csv": table("id=order customer=user date=placed discount=order_off", "order"),
            "lines.csv": table("order_id=order product_id=item quantity=units price"),
        },
        LINES,
        "net",
        None,
    ),
    "credit-notes-in-cents": (
        {
            "a.csv": table("user item date=placed quantity=units price_cents=price Belegart=status", rows=WITH_REFUNDS)
            .eval("quantity = abs(quantity) \n price_cents = price_cents * 100")
            .replace({"Paid": "Rechnung", "Refunded": "Gutschrift"})
        },
        WITH_REFUNDS,
        "gross",
        None,
    ),
    "a-gross-total-with-two-discounts-and-a-cross": (
        {
            "a.csv": table("user item time=placed quantity=units item-price=gross").assign(
                item_discount=LINES.off.where(LINES.line % 2 == 0, 0),
                coupon_discount=LINES.off.where(LINES.line % 2 == 1, 0),
                cancelled=np.where(LINES.cancelled, "X", ""),
            )
        },
        KEPT,
        "net",
        None,
    ),
    "refunded-units": (
        {"a.csv": table("user item time=placed qty=units price").assign(qty_refunded=LINES.units * LINES.cancelled)},
        LINES.assign(gross=LINES.gross * ~LINES.cancelled),
        "gross",
        None,
    ),
    "percent": (
        {"a.csv": table("user item time=placed quantity=units price discount_pct=percent")},
        LINES,
        "net",
        None,
    ),
}


def write(files, folder):
    folder.mkdir()
    for name, content in files.items():
        if name.endswith(".db"):
            with closing(sqlite3.connect(folder / name)) as db:
                for title, rows in content.items():
                    rows.to_sql(title, db, index=False)
        elif name.endswith(".xlsx"):
            with pd.ExcelWriter(folder / name) as book:
                for title, rows in content.items():
                    rows.to_excel(book, sheet_name=title, index=False)
        else:
            (folder / name).write_text(content if isinstance(content, str) else content.to_csv(index=False))


@pytest.fixture
def sources(tmp_path):
    def sources(files, path=None):
        write(files, tmp_path / "data")
        return yaml.safe_load(config_text(propose([path or str(tmp_path / "data")], tmp_path), tmp_path))["sources"]

    return sources


@pytest.mark.parametrize(
    ("columns", "queried", "value"),
    [
        ({"price": 2.5}, False, {"horizon_days": 90}),
        ({"amount": 2.5}, False, {"horizon_days": 90}),
        ({"price": 2.5, "discount": 0.1}, True, {"horizon_days": 90}),
        ({"quantity": 2}, False, None),
    ],
)
def test_orders_with_prices_turn_the_value_flow_on(tmp_path, columns, queried, value):
    rows = {"user_id": list("abcabc"), "item_id": list("xyzzxy"), "time": pd.date_range("2024-03-01", periods=6)}
    write({"orders.csv": pd.DataFrame(rows | columns)}, tmp_path / "data")
    config = yaml.safe_load(config_text(propose([str(tmp_path / "data")], tmp_path), tmp_path))
    assert ("query" in config["sources"][0], config.get("value")) == (queried, value)


def ingested(sources, folder):
    workspace = Workspace(folder / "workspace")
    assert not ingest_sources([Source(**source) for source in sources], workspace, folder).refused
    return workspace.lake.connect(workspace.lake.versions())


def assert_books(db, lines, money):
    totals = "count(*), count(distinct user_id), count(distinct item_id), min(time)::date::text, sum(amount)"
    expected = (len(lines), 12, 15, "2024-03-02", pytest.approx(lines[money].sum(), abs=0.5))
    assert db.sql(f"select {totals} from {EVENT_LINES}").fetchall() == [expected]


@pytest.mark.parametrize("shop", SHOPS)
def test_a_shops_exports_give_its_books_without_an_edit(sources, tmp_path, shop):
    files, lines, money, described = SHOPS[shop]
    found = sources(files)
    assert {source["table"] for source in found} <= {"events", "items", "users"}
    with ingested(found, tmp_path) as db:
        assert_books(db, lines, money)
        if described:
            items = db.sql("from items semi join events using (item_id)").df()
            titles = items.title.nunique() if "title" in items else 0
            shelves = set(items.categories.dropna().explode()) if "categories" in items else set()
            assert (titles == 15, shelves == {"Desk", "Floor", "Wall"}) == described
        for name in {source["table"] for source in found} - {"events"}:
            assert not any(sign in db.table(name).df().to_csv() for sign in ("Ann Lee", "@", "555-"))


def test_a_databases_tables_are_inputs(sources, tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "")
    server = sa.create_engine(
        postgres.replace(":", "+psycopg:", 1), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
    )
    with server.connect() as db:
        db.exec_driver_sql("create database chinook")
    with sa.create_engine(server.url.set(database="chinook"), poolclass=sa.NullPool).begin() as db:
        for name, rows in CHINOOK.items():
            rows.to_sql(name, db, index=False)
    found = sources({}, postgres.removesuffix("postgres") + "chinook")
    assert server.url.password not in str(found)
    with ingested(found, tmp_path) as db:
        assert_books(db, LINES, "gross")


def test_a_stock_correction_gives_no_title(sources, tmp_path):
    corrections = LINES[:2].assign(title=["damaged", ""], price=0, user="")
    rows = table("user item time=placed description=title price", rows=pd.concat([LINES, corrections]))
    with ingested(sources({"a.csv": rows})[1:], tmp_path) as db:
        assert set(db.table("items").df().title) == set(LINES.title)


@pytest.mark.parametrize("url", ["postgresql://ann:{}@localhost/shop", "mysql://localhost/shop?password={}&user=ann"])
def test_a_password_gives_way_to_a_variable(monkeypatch, url):
    monkeypatch.setenv("SHOP_PASSWORD", "")
    assert without_password(url.format("s3cret"), "SHOP_PASSWORD") == url.format("${SHOP_PASSWORD}")
    assert Source(table="users", url=url.format("${SHOP_PASSWORD}"), query="select 1").address() == url.format("s3cret")


@pytest.mark.parametrize(
    ("files", "doubt"),
    [
        ({"a.csv": table("user_id=user courier_id=staff time=placed")}, "no other column is an id"),
        (
            {"a.csv": table("user item=copy time=placed"), "products.csv": NORTHWIND["products.csv"]},
            "of its values are in products",
        ),
        ({"a.csv": table("user time=placed").assign(sku=LINES.code.where(LINES["item"] < 3))}, "of it is empty"),
        ({"a.csv": table("order user item time=placed total")}, "the whole order's money"),
        (
            {"a.csv": table("user item time=placed price=copy").assign(discount=LINES.place * 5)},
            "percentages and money alike",
        ),
        (NORTHWIND | {"orders.csv": NORTHWIND["orders.csv"][:36]}, "only 60% of the values of orderID"),
    ],
)
def test_a_doubtful_guess_is_unconfirmed(sources, files, doubt):
    assert doubt in sources(files)[0]["unconfirmed"]


def test_orders_without_their_lines_are_no_events(sources):
    found = sources({name: NORTHWIND[name] for name in ("orders.csv", "products.csv")})
    assert [(source["table"], source["mode"]) for source in found] == [("items", "snapshot")]


def test_keys_are_found_beyond_the_sample(sources):
    products = pd.DataFrame({"product_id": range(5000, 0, -1), "title": "Lamp"})
    events, items = sources({"a.csv": table("user item time=placed"), "products.csv": products})
    assert (events.keys(), items["mode"]) == ({"table", "path", "columns"}, "snapshot")
