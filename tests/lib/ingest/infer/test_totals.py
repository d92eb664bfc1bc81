import tempfile

from nightmill.lib.ingest.infer import totals
from nightmill.lib.ingest.settings import Source

EVENTS = """\
user_id,item_id,time,type,order_id,quantity,price
ann,tea,2024-01-31 23:30Z,purchase,1,2,600
ann,jam,2024-01-31 23:30Z,purchase,1,1,50
,tea,2024-06-02 10:00Z,purchase,2,1,600
ann,jam,2024-06-03 10:00Z,refund,3,1,50
bo,rye,2024-06-04 10:00Z,view,,1,9000
bo,rye,soon,view,,1,9000
"""


def sources_for(inbox, files):
    inbox.put({f"{table}.csv": text for table, text in files.items()})
    return [Source(table=table, path=f"in/{table}.csv") for table in files]


def test_totals_are_those_of_the_lake_and_leave_nothing_behind(inbox, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    files = {
        "events": EVENTS,
        "ratings": "user_id,item_id,rating\nann,tea,0.5\nann,jam,5\n",
        "items": "item_id\ntea\njam\n",
        "fleet": "time,cpu\n2024-03-01 10:00,1\n2024-03-02 10:00,2\n",
        "users": "name\nAnn\n",
    }
    *tables, rejected, refused = totals.trial_totals(sources_for(inbox, files), inbox.folder, "Europe/Berlin")
    assert tables == [
        "events: 2 orders, 4 lines, 1 customer, 2 items, 1,800 in revenue, February 2024 to June 2024; "
        "1 other event, 1 user, 1 item, 4 June 2024; 1 guest row.",
        "ratings: 2 ratings, 1 user, 2 items, rated 0.5 to 5.",
        "items: 2 items, without 1 of those in events.",
        "fleet: 2 rows, 1 March 2024 to 2 March 2024.",
        "users: no rows.",
    ]
    assert rejected.startswith("Rejected 1 row of events, such as line 7 of in/events.csv: ")
    assert refused.startswith("Refused in/users.csv: ")
    assert (list(scratch.iterdir()), [one.name for one in inbox.folder.iterdir()]) == ([], ["in"])


def test_rows_that_wait_for_their_order_are_counted(inbox):
    inbox.put({"orders.csv": "id,customer,day\n1,ann,2024-03-01\n", "lines.csv": "id,sku,total\n1,tea,5\n2,jam,7\n"})
    query = "select customer as user_id, sku as item_id, day as time, total as amount from orders join lines using (id)"
    sources = [Source(table="events", files={"orders": "in/orders.csv", "lines": "in/lines.csv"}, query=query)]
    assert totals.is_quick(sources, inbox.folder)
    events, waiting = totals.trial_totals(sources, inbox.folder, "UTC")
    assert events == "events: 1 line, 1 customer, 1 item, 5.00 in revenue, 1 March 2024."
    assert "1 row of lines" in waiting


def test_a_database_is_added_up_only_if_it_is_a_small_file(inbox, monkeypatch):
    inbox.put({"shop.db": "x" * 10})
    file, server = ([Source(table="users", url=url, query="select 1")] for url in ("sqlite:///in/shop.db", "${SHOP}"))
    assert (totals.is_quick(file, inbox.folder), totals.is_quick(server, inbox.folder)) == (True, False)
    monkeypatch.setattr(totals, "MOST_BYTES", 9)
    assert not totals.is_quick(file, inbox.folder)
