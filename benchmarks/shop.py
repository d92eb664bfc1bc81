"""A simulated shop's exports at a given size, with a config for every flow but the policy."""

from pathlib import Path

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.simulate.shop import simulate_shop

EVENTS_PER_USER, EVENTS_PER_ITEM, DAYS = 40, 200, 365
LATER = "later.csv"
"""The next 1% of events. It lies beside the exports, not among them."""

CONFIG = """\
name: benchmark
simulated: true
sources:
  - {table: events, path: exports/events/*.csv}
  - {table: users, path: exports/users.csv}
  - {table: items, path: exports/items.csv}
value: {}
segment: {}
detect: {}
recommend: {}
"""


def write_shop(folder: Path, events: int) -> None:
    """Lines are dropped at random from a slightly busier shop, to leave exactly so many events."""
    shop = simulate_shop(users=events // EVENTS_PER_USER, items=events // EVENTS_PER_ITEM, days=DAYS, busy=1.15)
    wanted = events + events // 100
    log = pa.table(shop.events.sample(wanted, random_state=0).sort_index().reset_index(drop=True))
    parts = {
        "exports/events/history.csv": log[:events],
        LATER: log[events:],
        "exports/users.csv": pa.table(shop.users),
        "exports/items.csv": pa.table(shop.items),
    }
    (folder / "exports/events").mkdir(parents=True)
    with sql.connect() as db:
        for name, table in parts.items():
            db.from_arrow(table).to_csv(str(folder / name), timestamp_format="%Y-%m-%d %H:%M:%S")
    (folder / "nightmill.yaml").write_text(CONFIG)
