import json
import random

import pandas as pd
import pytest
from pydantic import ValidationError

from nightmill.lib.core import sql
from nightmill.lib.housekeeping.erase_rows import erase_from_inputs
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.ingest.idle import idle_summary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.transform import parts

ORDERS, LINES = "id,customer,placed,state,phone\n", "order_id,sku,qty,total\n"
JOIN = """select o.customer as user_id, l.sku as item_id, o.placed as time, o.id as order_id, l.qty as quantity,
    l.total as amount from orders o join lines l on l.order_id = o.id where o.state <> 'test'"""
FILES = {"orders": "in/orders*", "lines": "in/lines*"}
SOLD = "select user_id, item_id, amount from events order by all"
FIRST = {
    "orders1.csv": ORDERS + "1,007,2024-03-01,paid,555-0101\n2,bob,2024-03-01,paid,555-0102\n",
    "lines1.csv": LINES + "1,tea,2,10\n",
}


def joined(inbox, files=None, query=JOIN, inputs=FILES, **settings):
    return inbox.ingest_sources(files, [{"table": "events", "files": inputs, "query": query}], **settings)


def test_lines_and_orders_wait_for_each_other(inbox):
    summary = joined(inbox, FIRST)
    assert inbox.rows(SOLD) == [("007", "tea", 10)]
    assert inbox.rows("from waiting_rows") == [("events", "orders", "lines", 1, "in/orders1.csv", 3)]
    assert (summary.tables["events"].files, summary.tables["events"].new) == (2, 1)
    joined(
        inbox,
        {"orders2.csv": ORDERS + "3,cy,2024-03-02,test,\n", "lines2.csv": LINES + "2,jam,1,7\n3,jam,1,99\n4,rye,4,2\n"},
    )
    assert inbox.rows("select input, rows from waiting_rows") == [("lines", 1)]
    joined(inbox, {"orders3.csv": ORDERS + "2,bob,2024-03-01,paid,\n4,di,2024-03-03,paid,\n"})
    assert inbox.rows(SOLD) == [("007", "tea", 10), ("bob", "jam", 7), ("di", "rye", 2)]
    assert inbox.rows("from waiting_rows") == []
    assert idle_summary(inbox.sources, inbox.workspace, inbox.folder, "UTC")
    assert not inbox.holding("555-0101")


def test_two_sources_with_one_query_keep_their_inputs_when_they_change_places(inbox):
    sources = [{"table": "events", "files": FILES | {"lines": f"in/lines{n}*"}, "query": JOIN} for n in (1, 2)]
    first = inbox.ingest_sources(FIRST | {"lines2.csv": LINES + "2,jam,1,7\n"}, sources)
    idle = idle_summary(inbox.sources[::-1], inbox.workspace, inbox.folder, "UTC")
    assert [one.first_line for one in idle.waiting] == [3, 2]
    assert idle.waiting == first.waiting
    assert inbox.ingest_sources({}, sources[::-1]).tables["events"].files == 0


def test_corrections_replace_rows_and_retraction_undoes_them(inbox):
    joined(inbox, FIRST | {"lines2.csv": LINES + "2,jam,1,7\n"})
    later = {"orders2.csv": ORDERS + "2,bob,2024-03-01,test,\n", "lines3.csv": LINES + "1,tea,2,8\n1,rye,1,3\n"}
    joined(inbox, later)
    assert inbox.rows(SOLD) == [("007", "rye", 3), ("007", "tea", 8)]
    joined(inbox, {"lines4.csv": LINES + "1,tea,-1,-4\n"})
    assert inbox.rows("select sum(amount) from events") == [(7,)]
    for name in ("lines4.csv", *later):
        inbox.retract(f"in/{name}")
    assert inbox.rows(SOLD) == [("007", "tea", 10), ("bob", "jam", 7)]
    for name in ("lines1.csv", "lines2.csv"):
        inbox.retract(f"in/{name}")
    assert inbox.rows(SOLD) == []


def test_values_arrive_as_the_readers_understand_them(inbox):
    orders = "Nr;Kunde;Datum;Storniert am\n0012;007;13.03.2024 10:00;\n0013;008;14.03.2024 11:00;15.03.2024\n"
    lines = "Auftrag;Artikel;Menge;Preis\n0012;001;2;1.200,50 €\n0013;002;1;3,00 €\n0012;003;viele;1,00 €\n"
    lines += "".join(f"0013;1{n};1;1,00 €\n" for n in range(3))
    query = """select kunde as user_id, artikel as item_id, datum as time, nr as order_id, menge * preis as amount
        from orders join lines on auftrag = nr where coalesce("Storniert am" > datum + interval 5 day, true)"""
    joined(inbox, {"orders.csv": orders, "lines.csv": lines}, query, timezone="Europe/Berlin")
    assert inbox.rows("select user_id, item_id, hour(time), order_id, amount from events") == [
        ("007", "001", 9, "0012", 2401)
    ]
    assert inbox.rows("select table_name, file, line from rejects") == [("events.lines", "in/lines.csv", 4)]


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_nested_lines_are_unnested_and_lose_their_unused_fields(inbox, form):
    def order(number, *lines):
        details = [{"sku": sku, "qty": qty, "price": 1.5, "gift_note": "for Granny"} for sku, qty in lines]
        return {
            "id": number,
            "placed": "2024-03-01T10:00:00",
            "customer": {"id": "007", "street": "Elm"},
            "details": details,
        }

    query = """select customer.id as user_id, line.sku as item_id, placed as time, id as order_id,
        line.qty * line.price as amount from rows, unnest(details) as t(line)"""
    for night, orders in enumerate([[order(1, ("01", 2), ("2", 1)), order(2, ("3", 1))], [order(1, ("01", 4))]]):
        content = json.dumps(orders) if form == "json" else pd.DataFrame(orders)
        assert not inbox.take({f"{night}.{form}": content}, query=query).refused
    assert inbox.rows(SOLD) == [("007", "01", 6), ("007", "3", 1.5)]
    assert not inbox.holding("Granny")
    assert not inbox.holding("Elm")


@pytest.mark.parametrize("window", ["partition by no order by _line", "order by _line"])
def test_a_status_on_the_first_line_is_filled_down_after_a_correction_too(inbox, window):
    def export(*orders):
        lines = [
            f"{no},ann,2024-03-01,{state},tea,1\n{no if 'no' in window else ''},,,,jam,2\n" for no, state in orders
        ]
        return "no,who,day,state,sku,total\n" + "".join(lines)

    filled = ", ".join(
        f"last_value({name} ignore nulls) over ({window}) as {name}" for name in ("no", "who", "day", "state")
    )
    query = f"""with filled as (select sku, total, {filled} from rows)
        select who as user_id, sku as item_id, day as time, no as order_id, total as amount
        from filled where state = 'paid'"""
    inbox.take({"1.csv": export((1, "paid"), (2, "paid"), (3, "void"))}, query=query)
    inbox.take({"2.csv": export((2, "refunded"), (3, "paid"), (4, "paid"))}, query=query)
    assert inbox.rows("select order_id, sum(amount) from events group by all order by all") == [
        ("1", 3),
        ("3", 3),
        ("4", 3),
    ]


def test_a_pivot_makes_wide_measurements(inbox):
    query = "pivot rows on metric using avg(value) group by time, host"
    rows = [f"2024-03-01 10:0{n},web,{metric},{n}\n" for n in range(6) for metric in ("cpu", "disk")]
    for name, part in {"1.csv": rows[:7], "2.csv": rows[4:]}.items():
        assert not inbox.take({name: "time,host,metric,value\n" + "".join(part)}, table="metrics", query=query).refused
    assert inbox.rows("select cpu, disk from metrics order by time") == [(n, n) for n in range(6)]


def test_the_newest_title_in_the_order_files_wins(inbox):
    query = "select sku as item_id, name as title from rows where name is not null"
    inbox.take({"1.csv": "no,sku,name,email\n1,a,Tea,x@y.org\n2,b,Jam,\n3,a,Tea,\n"}, table="items", query=query)
    inbox.take({"2.csv": "no,sku,name,email\n4,a,Green tea,\n5,b,,\n"}, table="items", query=query)
    assert inbox.rows("from items order by all") == [("a", "Green tea"), ("b", "Jam")]


def test_variants_whose_title_is_filled_down_stay_apart(inbox):
    query = "select any_value(title) over (partition by handle) || ' ' || size as item_id from rows"
    inbox.take({"1.csv": "handle,title,size\ntea,Tea,S\ntea,,L\nrye,Rye,S\nrye,,L\n"}, table="items", query=query)
    assert inbox.rows("select count(*) from items") == [(4,)]


def test_an_edit_takes_effect_on_past_rows(inbox):
    joined(inbox, FIRST | {"lines2.csv": LINES + "2,jam,1,7\n"})
    joined(inbox, query=JOIN + " and o.phone <> '555-0101'")
    assert inbox.rows(SOLD) == [("bob", "jam", 7)]
    (inbox.folder / "in/orders1.csv").unlink()
    doubled = JOIN.replace("l.total", "2 * l.total")
    assert not joined(inbox, {"orders2.csv": ORDERS}, doubled).refused
    assert inbox.rows(SOLD) == [("007", "tea", 20), ("bob", "jam", 14)]


def test_an_edit_that_needs_a_column_of_a_missing_file_stops(inbox):
    joined(inbox, FIRST)
    (inbox.folder / "in/orders1.csv").unlink()
    [cause] = joined(inbox, {"orders2.csv": ORDERS}, JOIN + " and o.phone is not null").refused
    assert "`query` changed" in cause
    assert inbox.rows(SOLD) == [("007", "tea", 10)]


def test_a_source_gains_and_loses_a_query(inbox):
    inbox.take({"1.csv": "user_id,item_id,time,amount\nann,tea,2024-03-01,2\ntest,tea,2024-03-01,9\n"})
    inbox.take(query="select * replace (amount / 2 as amount) from rows where user_id <> 'test'")
    assert inbox.rows(SOLD) == [("ann", "tea", 1)]
    inbox.take()
    assert inbox.rows(SOLD) == [("ann", "tea", 2), ("test", "tea", 9)]
    assert set(inbox.workspace.lake.versions(inputs=True)) == {"events", "rejects"}


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (JOIN.replace("o.customer", "o.client"), 'column named "client"'),
        (JOIN.replace("join", "jion"), "syntax error"),
        (JOIN.replace("as quantity", "as qty"), "no column 'qty'"),
        (JOIN.replace(" as user_id", ""), "no column user_id"),
        (JOIN.replace("l.total", "l.sku::int"), "Could not convert string 'xxx'"),
        (JOIN + " and o.id in (select column0 from read_csv('SECRET'))", "disabled by configuration"),
        (JOIN.replace("join lines", "join line"), "the inputs are called orders, lines"),
        (JOIN + "; select 1", "one SELECT"),
        ("copy (select 1) to 'SECRET'", "one SELECT"),
    ],
)
def test_a_wrong_query_is_named_and_changes_nothing(inbox, query, words):
    joined(inbox, FIRST)
    (secret := inbox.folder / "secret.csv").write_text("1\n")
    [cause] = joined(inbox, query=query.replace("SECRET", str(secret))).refused
    assert cause.startswith("the query for events over in/orders* and in/lines*: ")
    assert words in cause
    assert inbox.rows(SOLD) == [("007", "tea", 10)]


PAID = "select customer as user_id, 'tea' as item_id, placed as time, o.id as order_id, {} as amount from orders o {}"
AN_ORDER = ORDERS + "1,ann,2024-03-01 10:15:42,paid,\n"


@pytest.mark.parametrize(
    ("query", "first", "second", "total"),
    [
        pytest.param(
            PAID.format("sum(p.sum)", "join lines p on p.order_id = o.id group by all"),
            "payment_id,order_id,sum\np1,1,60\n",
            "payment_id,order_id,sum\np2,1,40\np1,1,50\n",
            90,
            id="payments",
        ),
        pytest.param(
            PAID.format(7, "where exists (from lines s where s.order_id = o.id and s.status = 'paid')"),
            "order_id,status\n1,paid\n",
            "order_id,status\n1,shipped\n",
            7,
            id="a log of statuses",
        ),
        pytest.param(
            PAID.format(
                9, "union all select customer, 'tea', day, id, -r.sum from lines r join orders on id = order_id"
            ),
            "order_id,day,sum\n1,2024-03-03,2\n",
            "order_id,day,sum\n1,2024-03-04,2\n",
            5,
            id="refunds",
        ),
        pytest.param(
            """select who as user_id, sku as item_id, day as time, lpad(no, 3, '0') as order_id, total as amount
            from lines where who in (select customer from orders)""",
            "no,who,sku,day,total\n001,ann,tea,2024-03-01 10:15:42,3\n",
            "no,who,sku,day,total\n1,ann,tea,2024-03-01 10:15,4\n",
            4,
            id="saved by a spreadsheet",
        ),
    ],
)
def test_a_second_file_adds_to_a_row_or_corrects_it(inbox, query, first, second, total):
    assert not joined(inbox, {"orders.csv": AN_ORDER, "lines1.csv": first}, query).refused
    assert not joined(inbox, {"lines2.csv": second}, query).refused
    assert inbox.rows("select sum(amount) from events") == [(total,)]


def test_a_lookup_that_turns_out_to_repeat_its_key_is_refused(inbox):
    query = JOIN.replace("where", "join tags t on t.sku = l.sku where").replace("l.total as", "l.total * t.share as")
    inputs = FILES | {"tags": "in/tags*"}
    joined(inbox, FIRST | {"tags1.csv": "sku,share\ntea,1\n"}, query, inputs)
    [cause] = joined(inbox, {"tags2.csv": "sku,share\njam,0.4\njam,0.6\n"}, query, inputs).refused
    assert "several rows for one value" in cause


def test_a_sum_counts_an_order_once_whatever_its_status(inbox):
    query = "select customer as user_id, sum(total) as spend from rows where state <> 'test' group by 1"
    inbox.take({"1.csv": "id,customer,state,total\n1,c,paid,10\n2,c,paid,5\n3,c,paid,1\n"}, table="users", query=query)
    inbox.take({"2.csv": "id,customer,state,total\n1,c,shipped,10\n2,c,test,5\n"}, table="users", query=query)
    assert inbox.rows("from users") == [("c", 11)]


def test_a_rating_is_corrected_through_a_lookup(inbox):
    query = "select email as user_id, sku as item_id, stars as rating from r join c on no = who"
    source = {"table": "ratings", "files": {"r": "in/r*", "c": "in/c*"}, "query": query}
    inbox.ingest_sources({"c.csv": "no,email\n1,a@b.de\n", "r1.csv": "who,sku,stars\n1,tea,4\n"}, [source])
    inbox.ingest_sources({"r2.csv": "who,sku,stars\n1,tea,2\n"}, [source])
    db = sql.connect()
    assert sql.count(db, inbox.workspace.lake.rows(db, "ratings.r", 1)) == 1
    assert inbox.rows("select rating from ratings") == [(2,)]


def test_a_renamed_column_refuses_its_file(inbox):
    joined(inbox, FIRST)
    [cause] = joined(inbox, {"lines2.csv": "order_id,sku,qty,sum\n2,jam,1,7\n"}).refused
    assert "total: [total, sum]" in cause
    joined(inbox, inputs=FILES | {"lines": {"path": "in/lines*", "columns": {"total": ["total", "sum"]}}})
    assert inbox.rows(SOLD) == [("007", "tea", 10), ("bob", "jam", 7)]


def test_a_forgotten_person_leaves_every_input_and_stays_out(inbox):
    files = {
        "people.csv": "no,email\n1,Ann@example.org\n2,bob@example.org\n",
        "orders1.csv": ORDERS + "10,1,2024-03-01,paid,\n11,2,2024-03-01,paid,\n",
        "lines1.csv": LINES + "10,pills,1,5\n11,jam,1,7\n",
    }
    query = JOIN.replace("o.customer as", "lower(p.email) as").replace(
        "where", "left join people p on p.no = o.customer where"
    )
    inputs = FILES | {"people": "in/people*"}
    joined(inbox, files, query, inputs)
    erase_from_inputs(inbox.workspace.lake, Person("ann@example.org"))
    assert not [file for text in ("Ann@", "pills") for file in inbox.holding(text) if "events" not in file.parts]
    joined(inbox, {name.replace(".", "_again."): text + "\n" for name, text in files.items()}, query, inputs)
    joined(
        inbox,
        {"orders2.csv": ORDERS + "12,1,2024-03-02,paid,\n", "lines2.csv": LINES + "12,pills,1,5\n"},
        query,
        inputs,
    )
    assert inbox.rows(SOLD) == [("bob@example.org", "jam", 7)]
    assert inbox.workspace.lake.version("waiting_rows") is None


def test_a_night_computes_only_the_parts_that_it_reaches(inbox, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 10)
    orders = "".join(f"{n},u{n},2024-03-01,paid,\n" for n in range(51))
    joined(inbox, {"orders1.csv": ORDERS + orders, "lines1.csv": LINES + "".join(f"{n},tea,1,1\n" for n in range(50))})
    counts = joined(inbox, {"lines2.csv": LINES + "50,jam,1,1\n"}).tables["events"]
    assert (counts.read, counts.new) == (1, 1)
    counts = joined(inbox, {"orders2.csv": ORDERS + "25,u25,2024-03-01,test,\n"}).tables["events"]
    assert (counts.read, counts.new, counts.removed) == (9, 0, 1)


@pytest.mark.parametrize(
    "amount", ["l.total", "l.total / sum(l.total) over (partition by o.id)", "l.total / sum(l.total) over ()"]
)
def test_random_nights_with_kills_give_the_query_over_the_newest_rows(inbox, dying, monkeypatch, amount):
    monkeypatch.setattr(parts, "PART_ROWS", 4)
    rng, orders, lines, query = random.Random(amount), {}, {}, JOIN.replace("l.total", amount)
    for night in range(4):
        new_orders = {
            n: (f"u{rng.randrange(3)}", rng.choice(["paid", "paid", "test"])) for n in rng.sample(range(9), 4)
        }
        new_lines = {(rng.randrange(9), rng.choice("abc")): rng.randint(1, 9) for _ in range(7)}
        orders, lines = orders | new_orders, lines | new_lines
        files = {
            f"orders{night}.csv": ORDERS
            + "".join(f"{n},{who},2024-03-01,{state},\n" for n, (who, state) in new_orders.items()),
            f"lines{night}.csv": LINES + "".join(f"{n},{sku},1,{total}\n" for (n, sku), total in new_lines.items()),
        }
        with pytest.raises(KeyboardInterrupt), dying(rng.randrange(8)):
            joined(inbox, files, query)
        assert not joined(inbox, query=query).refused
        sold = pd.DataFrame(
            [
                (n, orders[n][0], sku, total)
                for (n, sku), total in lines.items()
                if n in orders and orders[n][1] == "paid"
            ],
            columns=["order", "user", "item", "amount"],
        )
        if "sum" in amount:
            sold["amount"] /= (
                sold.groupby("order").amount.transform("sum") if "partition" in amount else sold.amount.sum()
            )
        assert inbox.rows(SOLD) == sorted(sold[["user", "item", "amount"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"files": FILES}, "give either"),
        ({"files": {"a b": "x"}, "query": JOIN}, "cannot name an input"),
        ({"files": {"a": {"path": "x", "shet": "y"}}, "query": JOIN}, "files.a: unknown key 'shet'"),
        ({"files": {"a": "https://me:pw@shop.example/x"}, "query": JOIN}, "holds a password"),
    ],
)
def test_wrong_settings_are_named(settings, words):
    with pytest.raises(ValidationError, match=words):
        Source(table="events", **settings)
