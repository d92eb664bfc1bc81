"""A simulated shop's exports at a given size, with a config for every flow that can use them."""

import shutil
from datetime import timedelta
from math import ceil
from pathlib import Path

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.simulate.clock import END
from nightmill.lib.simulate.shop import simulate_shop

ROWS_PER_USER, ROWS_PER_ITEM, DAYS = 40, 200, 366
YIELD = {"events": 33, "ratings": 10}
"""The simulator makes a little more than so many rows for a user."""
PART_EVENTS = 4_000_000
"""The shop is simulated a part of its users at a time, which bounds the memory."""
LATER = "later.csv"
"""The next day's rows. It lies beside the exports, not among them."""

CONFIG = """\
name: benchmark
simulated: true
sources:
  - {{table: {table}, path: exports/{table}/*.csv}}
  - {{table: users, path: exports/users.csv}}
  - {{table: items, path: exports/items.csv}}
segment: {{}}
recommend: {{}}
"""
FOR_EVENTS = "value: {}\ndetect: {}\n"


def write_shop(folder: Path, rows: int, users: int = 0, items: int = 0, table: str = "events") -> None:
    """Rows are dropped at random from a slightly busier shop, to leave so many before its last day."""
    users, items = users or rows // ROWS_PER_USER, items or rows // ROWS_PER_ITEM
    busy, last_day, scratch = rows / users / YIELD[table], END - timedelta(days=1), folder / "parts"
    parts = ceil(users * busy * YIELD["events"] / PART_EVENTS)
    for made in (scratch, folder / "exports" / table):
        made.mkdir(parents=True, exist_ok=True)
    sql.spill_under(scratch)
    with sql.connect() as db:
        for part in range(parts):
            own_users, own_rows = (len(range(part, total, parts)) for total in (users, rows))
            shop = simulate_shop(users=own_users, items=items, days=DAYS, busy=busy, part=part + 1)
            log = getattr(shop, table).sample(frac=1, random_state=0)
            log = log[(log["time"] < last_day).cumsum() <= own_rows].sort_index().reset_index(drop=True)
            for name, frame in {"log": log, "users": shop.users}.items():
                ids = ", ".join(f"{id} || '{part:02}' as {id}" for id in ("user_id", "order_id") if id in frame)
                db.from_arrow(pa.table(frame)).project(f"* replace ({ids})").to_parquet(f"{scratch}/{name}{part}")
        whole = {name: f"from read_parquet({sql.literal(f'{scratch}/{name}*')})" for name in ("log", "users")}
        files = {
            f"exports/{table}/history.csv": db.sql(f"{whole['log']} where time < {sql.moment(last_day)} order by time"),
            LATER: db.sql(f"{whole['log']} where time >= {sql.moment(last_day)} order by time"),
            "exports/users.csv": db.sql(whole["users"]),
            "exports/items.csv": db.from_arrow(pa.table(shop.items)),
        }
        for name, content in files.items():
            content.to_csv(str(folder / name), timestamp_format="%Y-%m-%d %H:%M:%S")
    shutil.rmtree(scratch)
    (folder / "nightmill.yaml").write_text(CONFIG.format(table=table) + FOR_EVENTS * (table == "events"))
