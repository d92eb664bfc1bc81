"""Which rows of two files are the same row."""

import random

import pandas as pd
import pytest

LINES = "user_id,item_id,time,quantity,price,order_id\n"
WITH_IDS = "event_id,user_id,item_id,time\n"
MONEY = "select count(*), sum(quantity * price) from events"


def till(seed, rows=200, items=60, days=range(1, 11), **more):
    """Guests' purchases with dates but no hours."""
    rng = random.Random(seed)
    dates = sorted(f"2024-03-{rng.choice(days):02}" for _ in range(rows))
    sold = [f"i{rng.randrange(items)}" for _ in dates]
    return pd.DataFrame({"user_id": "", "item_id": sold, "time": dates, "quantity": 1, "price": 2, **more})


def csv(rows):
    return rows.to_csv(index=False)


def count(inbox, table="events"):
    return inbox.rows(f"select count(*) from {table}")[0][0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ann,tea,2024-03-01 10:00:31,1,100,o1", "ann,tea,2024-03-01 10:00:31,1,80,o1"),
        ("ann,tea,2024-03-01 10:00:31,1,100,", "ann,tea,2024-03-01 10:00:31,1,80,"),
        (",tea,2024-03-01,2,100,o1", "ann,tea,2024-03-01,1,80,o1"),
        (",tea,2024-03-01 10:00:31,1,80,", "ann,tea,2024-03-01 10:00:31,1,80,"),
        ("ann,tea,2024-03-01 10:00:31,1,100,o1", "ann,tea,2024-03-01 10:00,1,80,o1"),
        ("ann,tea,2024-03-01 10:00:31,1,80,", "ann,tea,2024-03-01,1,80,o1"),
    ],
)
def test_a_corrected_line_is_updated_and_retracting_the_correction_undoes_it(inbox, old, new):
    inbox.take({"a.csv": f"{LINES}{old}\n"})
    before = inbox.rows("from events")
    counts = inbox.take({"b.csv": f"{LINES}{new}\n"}).tables["events"]
    assert (counts.new, counts.updated) == (0, 1)
    assert inbox.rows("select user_id, quantity, price from events") == [("ann", 1, 80)]
    inbox.retract("b.csv")
    assert inbox.rows("from events") == before


def test_returns_further_lines_and_later_orders_are_no_corrections(inbox):
    first = [f"ann,{item},2024-03-01 10:00,1,10,o1\n" for item in ("tea", "jam", "rye")]
    rest = [f"ann,{item},2024-03-01 10:00,2,10,o1\n" for item in ("oat", "tea", "fig")]
    inbox.take({"a.csv": LINES + "".join(first)})
    inbox.take({"b.csv": LINES + "".join(rest)})
    inbox.take({"c.csv": LINES + "ann,jam,2024-03-01 10:00,-1,10,o1\nann,rye,2024-03-01 10:00,1,10,o2\n"})
    assert inbox.rows(MONEY) == [(8, 90)]


def test_an_orders_status_moves_on_and_a_refund_stays_a_row(inbox):
    def export(*statuses):
        rows = [f"ann,tea,2024-03-0{n},1,10,o{n},{status}\n" for n, status in statuses]
        return LINES.replace("\n", ",type\n") + "".join(rows)

    inbox.take({"a.csv": export((1, "paid"), (2, "pending"), (3, "paid"))})
    inbox.take({"b.csv": export((1, "paid"), (2, "shipped"), (3, "cancelled"))})
    inbox.take({"c.csv": export((1, "refund"))})
    found = inbox.rows("select type, amount from events order by order_id, type")
    assert found == [("paid", 10), ("refund", -10), ("shipped", 10), ("cancelled", 0)]


def test_a_corrected_amount_outdates_the_price(inbox):
    inbox.take({"a.csv": LINES + "ann,tea,2024-03-01 10:00,2,50,o1\n"})
    inbox.take({"b.csv": LINES.replace("price", "amount") + "ann,tea,2024-03-01 10:00,2,80,o1\n"})
    assert inbox.rows("select price, amount from events") == [(40, 80)]


def test_a_correction_among_late_rows_is_found(inbox):
    inbox.take({"a.csv": LINES + "".join(f"u{n},tea,2024-03-01 10:{n:02}:07,1,10,o{n}\n" for n in range(30))})
    late = "".join(f"v{n},jam,2024-03-01 10:{n:02}:09,1,1,p{n}\n" for n in range(30))
    inbox.take({"b.csv": LINES + late + "u7,tea,2024-03-01 10:07:07,1,5,o7\n"})
    assert inbox.rows(MONEY) == [(60, 325)]


def test_a_guests_price_is_corrected_where_the_rest_of_the_export_agrees(inbox):
    rows = till(1)
    inbox.take({"a.csv": csv(rows)})
    rows.loc[50, "price"] = 1
    inbox.take({"b.csv": csv(rows.assign(event_id=range(200)))})
    assert inbox.rows("select count(*), sum(price), count(event_id) from events") == [(200, 399, 200)]


@pytest.mark.parametrize("items", [3, 60])
def test_two_stores_keep_their_equal_sales_and_a_second_export_adds_none(inbox, items):
    north, south = till(1, items=items), till(2, items=items)
    assert inbox.take({"north.csv": csv(north), "south.csv": csv(south)}).refused == []
    assert count(inbox) == 400
    again = north.sample(frac=1, random_state=0).assign(exported_at="2024-03-12")
    inbox.take({"again.csv": csv(again), "both.csv": csv(pd.concat([north, south]))})
    assert count(inbox) == 400


@pytest.mark.parametrize("overlap", [0, 1, 4])
def test_exports_that_are_cut_within_an_order(inbox, overlap):
    rows = [f"ann,i{n},2024-03-01 10:00,1,1,o1\n" for n in [*range(22), 3, *range(22, 39)]]
    inbox.take({"a.csv": LINES + "".join(rows[:20]), "b.csv": LINES + "".join(rows[20 - overlap :])})
    assert count(inbox) == 40


def test_a_day_that_two_exports_share_or_divide(inbox):
    rows = till(1, rows=600, items=4, days=range(1, 4))
    inbox.take({"a.csv": csv(rows[:250])})
    inbox.take({"b.csv": csv(rows[220:500])})
    assert count(inbox) == 500
    other = type(inbox)(inbox.folder / "other")
    rows = till(1, rows=600, items=60, days=range(1, 4))
    other.take({"a.csv": csv(rows[:300]), "b.csv": csv(rows[300:520]), "c.csv": csv(rows[500:])})
    assert count(other) == 600


@pytest.mark.parametrize(("mode", "rows"), [("append", 2030), ("overlap", 2000)])
def test_a_small_file_within_a_big_one_is_refused_until_mode_settles_it(inbox, mode, rows):
    inbox.take({"main.csv": csv(till(1, rows=2000, items=5))})
    [refusal] = inbox.take({"kiosk.csv": csv(till(2, rows=30, items=5))}).refused
    assert all(word in refusal for word in ("kiosk.csv", "main.csv", "`mode: append`"))
    assert count(inbox) == 2000
    assert inbox.take(mode=mode).refused == []
    assert count(inbox) == rows


def test_measurements_without_times_overlap_only_where_their_order_says_so(inbox):
    rng = random.Random(0)
    log = pd.DataFrame(
        {"load": [rng.randrange(6) for _ in range(1400)], "fan": [rng.randrange(2) for _ in range(1400)]}
    )
    for name, first, last in (("a", 0, 1000), ("b", 1000, 1108), ("c", 1050, 1300), ("c", 1050, 1400)):
        assert inbox.take({f"{name}.csv": csv(log[first:last])}, "readings").refused == []
        assert count(inbox, "readings") == last


def test_a_machine_that_two_exports_share_and_a_revised_reading(inbox):
    def metrics(hosts, last=0):
        rows = [f"2024-03-01 10:{n:02},{host},{last if n == 29 else n % 2}\n" for host in hosts for n in range(30)]
        return "time,host,cpu\n" + "".join(rows)

    inbox.take({"a.csv": metrics("abc"), "b.csv": metrics("cde")}, "load")
    inbox.take({"c.csv": metrics("abcde", last=9)}, "load")
    assert inbox.rows("select count(*), count_if(cpu = 9) from load") == [(150, 5)]


@pytest.mark.parametrize("paths", [["in"], ["in/web*", "in/till*"]])
def test_exports_that_each_number_from_one_keep_their_rows(inbox, paths):
    sources = [{"table": "events", "path": path} for path in paths]
    web, shop = (till(seed, event_id=range(200)) for seed in (1, 2))
    inbox.ingest_sources({"web.csv": csv(web), "till.csv": csv(shop)}, sources)
    inbox.ingest_sources({"web 2.csv": csv(web[:3].assign(price=1))}, sources)
    assert inbox.rows(MONEY) == [(400, 797)]


def test_two_sources_of_the_same_events_share_their_ids(inbox):
    rows = till(1, event_id=range(200))
    files = {"dump.csv": csv(rows[:150]), "live.csv": csv(rows[100:].assign(price=3))}
    inbox.ingest_sources(files, [{"table": "events", "path": f"in/{name}"} for name in files])
    assert inbox.rows(MONEY) == [(200, 500)]


def test_row_numbers_that_start_again_in_an_overlapping_export(inbox):
    rows = till(1)
    inbox.take({"a.csv": csv(rows[:150].assign(event_id=range(150)))})
    inbox.take({"b.csv": csv(rows[60:].assign(event_id=range(140)))})
    assert count(inbox) == 200


def test_an_id_that_names_the_order_is_refused(inbox):
    summary = inbox.take({"a.csv": WITH_IDS + "o1,ann,tea,2024-03-01\no1,ann,jam,2024-03-01\n"})
    assert "lines 2 and 3 are different rows with the same event_id" in summary.refused[0]
    assert (summary.tables["events"].read, inbox.workspace.lake.versions()) == (0, {})


def orders(count=12):
    times = pd.Timestamp("2024-03-01 10:00:07.654321") + pd.to_timedelta(range(0, 100 * count, 100), unit="s")
    ids = [f"00{n % 5}" for n in range(count)]
    return pd.DataFrame({"user_id": "", "item_id": ids, "time": times, "price": 2, "order_id": range(count)})


@pytest.mark.parametrize(
    "change",
    [
        {"time": lambda rows: rows.time.dt.floor("ms")},
        {"time": lambda rows: rows.time.dt.round("s")},
        {"item_id": lambda rows: rows.item_id.astype(int)},
        {"order_id": lambda rows: "#" + rows.order_id.astype(str)},
    ],
)
def test_an_export_that_is_written_differently_replaces_its_version_and_is_refused_beside_it(inbox, change):
    inbox.take({"a.csv": csv(orders())})
    assert "`mode: overlap`" in inbox.take({"b.csv": csv(orders().assign(**change))}).refused[0]
    (inbox.folder / "in/b.csv").rename(inbox.folder / "in/a.csv")
    assert (inbox.take().refused, count(inbox)) == ([], 12)


def readings(**columns):
    return csv(pd.DataFrame({"time": pd.date_range("2024-03-01", periods=24, freq="h"), **columns}))


def test_readings_that_are_labelled_or_rounded_later(inbox):
    inbox.take({"a.csv": readings(host="web", cpu=1.26, label=None)}, "load")
    inbox.take({"b.csv": readings(host="web", cpu=1.26, label=0)}, "load")
    inbox.take({"b.csv": readings(host="web", cpu=1.3, label=0)}, "load")
    assert inbox.rows("select count(*), min(cpu), count(label) from load") == [(24, 1.3, 24)]


def test_two_quiet_machines_without_a_column_for_the_host_do_not_overwrite_one_another(inbox):
    files = {f"web{n}.csv": readings(errors=[9 * (hour % 12 == n) for hour in range(24)]) for n in (1, 2)}
    assert "other values" in inbox.take(files, "load").refused[0]
    inbox.take(table="load", mode="append")
    assert inbox.rows("select count(*), sum(errors) from load") == [(48, 36)]


def test_a_file_for_each_scrape_may_have_a_round_time(inbox):
    times = ("00:00:00", "00:00:30", "00:01:00", "00:01:30")
    inbox.take({f"{n}.csv": f"time,host,up\n2024-03-01 {time},web,1\n" for n, time in enumerate(times)}, "load")
    assert count(inbox, "load") == 4


def test_ratings_that_gain_their_times(inbox):
    inbox.take({"a.csv": "user_id,item_id,rating\nann,tea,4\n"}, "ratings")
    inbox.take({"b.csv": "user_id,item_id,rating,time\nann,tea,4,2024-03-01\n"}, "ratings")
    assert inbox.rows("select rating, day(time) from ratings") == [(4, 1)]


def test_a_corrected_quantity_scales_the_amount(inbox):
    inbox.take({"a.csv": LINES.replace("price", "price,amount") + "ann,tea,2024-03-01 10:00,1,5,4,o1\n"})
    inbox.take({"b.csv": LINES + "ann,tea,2024-03-01 10:00,10,5,o1\n"})
    assert inbox.rows("select amount from events") == [(40,)]


def test_features_may_have_the_names_that_the_merge_uses(inbox):
    head = "row_id,new,old,content,nth,day\n"
    inbox.take({"a.csv": head + "1,1,1,1,1,1\n2,1,1,1,1,1\n"}, "load", mode="snapshot")
    assert inbox.take({"b.csv": head + "1,1,1,1,1,1\n2,2,1,1,1,1\n"}, "load").tables["load"].updated == 1


@pytest.mark.parametrize("stamps", [("2024-03-02", "2024-03-03"), (1709337600, 1709424000)])
def test_measurements_that_are_exported_again_with_a_new_stamp(inbox, stamps):
    for night, stamp in enumerate(stamps):
        inbox.take({f"{night}.csv": readings(cpu=range(24), exported_at=stamp)}, "load")
    assert count(inbox, "load") == 24


def test_small_files_that_each_number_from_one(inbox):
    inbox.take({"a.csv": WITH_IDS + "1,ann,tea,2024-03-01\n2,bob,jam,2024-03-01\n"})
    inbox.take({"b.csv": WITH_IDS + "1,ann,tea,2024-03-01\n2,cy,rye,2024-03-02\n"})
    inbox.take({"c.csv": WITH_IDS + "1,ann,oat,2024-03-03\n"})
    assert count(inbox) == 4


def test_a_refund_with_its_sales_id_does_not_erase_the_sale(inbox):
    head, sale, refund = "event_id,user_id,item_id,time,type\n", "1,a,x,2024-03-01,sale\n", "1,a,x,2024-03-05,refund\n"
    assert "is no key" in inbox.take({"a.csv": head + sale + refund}).refused[0]
    inbox.take({"a.csv": head + sale, "b.csv": head + refund})
    assert count(inbox) == 2


def test_a_customer_who_buys_the_same_in_two_stores_on_one_day(inbox):
    for store in "ab":
        rows = "".join(f"{store}{n},tea,2024-03-01\n" for n in range(20))
        inbox.take({f"{store}.csv": f"user_id,item_id,time\n{rows[:18]}ann,jam,2024-03-01\n{rows[18:]}"})
    assert count(inbox) == 42
