"""Random files, corrections, changes of settings, retractions and crashes in random order, against a plain model.

The model knows which sale each line stands for. The files do not say so, and ingest must find it out.
"""

import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

SEEDS = range(int(os.environ.get("NIGHTMILL_TEST_SEEDS", "2")))
DAYS = 6


@dataclass(frozen=True)
class Sale:
    number: int
    user: str | None
    item: str
    time: datetime
    quantity: int
    price: int
    order: str | None


@dataclass(frozen=True)
class File:
    name: str
    saved: int
    sales: list
    seconds: bool
    ids: bool

    def time(self, sale):
        return sale.time if self.seconds else sale.time.replace(second=0)

    def text(self):
        head = "user_id,item_id,time,quantity,price,cost,order_id" + ",event_id" * self.ids
        rows = [
            f"{sale.user or ''},{sale.item},{self.time(sale)},{sale.quantity},{sale.price},{sale.price - 1},"
            f"{sale.order or ''}{f',{sale.number}' * self.ids}"
            for sale in self.sales
        ]
        return "\n".join([head, *rows, ""])


def shop_exports(rng):
    """Orders with twin lines and later returns, exported in overlapping windows while they are being corrected."""
    sales = []
    for order in range(5 * DAYS):
        time = datetime.fromisoformat("2024-03-01") + timedelta(seconds=order * 17_280 + rng.randrange(9_000))
        user = rng.choice([None, "ann", "bob", "cy"])
        for item in rng.choices("vwxyz", k=rng.randint(1, 3)):
            sales.append(Sale(len(sales), user, item, time, 1, 10, f"o{order}"))
        if rng.random() < 0.2:
            sales.append(replace(sales[-1], number=len(sales), time=time + timedelta(days=1), quantity=-1))
    for number in range(6):
        for sale in rng.sample(sales, 8):
            change = rng.choice([{"price": rng.randrange(2, 10)}, {"user": sale.user or "dee"}])
            sales = [
                replace(one, **change) if (one.order, one.item) == (sale.order, sale.item) else one for one in sales
            ]
        first = rng.randrange(1, DAYS)
        window = [sale for sale in sales if first <= sale.time.day <= first + number % 3]
        yield File(f"{rng.random():.6f}.csv", number, window, rng.random() < 0.7, rng.random() < 0.3)


def kiosk_exports(rng):
    """Two kiosks that sell the same few things to guests, write dates only, and each export overlapping windows."""
    for kiosk in range(2):
        days = [datetime(2024, 4, 1 + n // 25) for n in range(25 * DAYS)]  # noqa: DTZ001
        sales = [
            Sale(1000 * (kiosk + 1) + n, None, f"i{rng.randrange(30)}", day, 1, 2, None) for n, day in enumerate(days)
        ]
        for number, first in enumerate((1, 3)):
            window = [sale for sale in sales if first <= sale.time.day <= first + 3]
            yield File(f"{rng.random():.6f}.csv", 10 + 2 * number + kiosk, window, True, False)


def model(files, zone, column):
    """Each sale once, as the newest file that has it says."""
    rows = {}
    for file in sorted(files, key=lambda file: file.saved):
        for sale in file.sales:
            time = file.time(sale).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC).timestamp()
            rows[sale.number] = (sale.user, sale.item, time, sale.quantity, sale.price - (column == "cost"), sale.order)
    return Counter(rows.values())


def crashing(dying, rng, step):
    """Now and then, the step first dies at one of its writes."""
    with dying(rng.randrange(12)), suppress(KeyboardInterrupt):
        return step()
    return step()


def put(inbox, name, text, saved):
    inbox.put({name: text})
    os.utime(inbox.folder / "in" / name, (1_600_000_000 + 3600 * saved,) * 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_events_are_what_the_standing_files_say_under_todays_settings(inbox, dying, seed):
    rng = random.Random(seed)
    waiting, standing, zone, column = [*shop_exports(rng), *kiosk_exports(rng)], [], "UTC", "price"
    rng.shuffle(waiting)
    while waiting:
        for _ in range(min(len(waiting), rng.randint(1, 3))):
            standing.append(file := waiting.pop())
            put(inbox, file.name, file.text(), file.saved)
        if rng.random() < 0.3 and len(standing) > 4:
            zone, column = rng.choice(["UTC", "Asia/Kolkata", "America/Denver"]), rng.choice(["price", "cost"])
        summary = crashing(dying, rng, lambda: inbox.take(timezone=zone, columns={"price": column}))  # noqa: B023
        assert summary.refused == []
        if rng.random() < 0.4 and len(standing) > 2:
            wrong = standing.pop(rng.randrange(len(standing)))
            crashing(dying, rng, lambda: inbox.retract(wrong.name))  # noqa: B023
        found = inbox.rows("select user_id, item_id, epoch(time), quantity, price, order_id from events")
        assert Counter(found) == model(standing, zone, column)


@pytest.mark.parametrize("seed", SEEDS)
def test_keyed_rows_and_snapshots_are_what_the_newest_files_say(inbox, dying, seed):
    rng = random.Random(seed)
    times, standing, mode = rng.sample(range(100), 8), {}, "snapshot"
    for saved in times:
        source, columns = rng.choice(["full", "part"]), rng.choice([["title"], ["colour"], ["title", "colour"]])
        rows = [
            {"item_id": item, **{name: rng.choice(["red", "blue"]) for name in columns}}
            for item in rng.choices("wxyz", k=3)
        ]
        standing[saved] = name, _ = f"{source}/{rng.random():.6f}.csv", rows
        put(inbox, name, "".join(",".join(row) + "\n" for row in [rows[0], *(row.values() for row in rows)]), saved)
        mode = rng.choice([mode, mode, "auto", "snapshot"])
        sources = [{"table": "items", "path": "in/full", "mode": mode}, {"table": "items", "path": "in/part"}]
        crashing(dying, rng, lambda: inbox.ingest_sources(None, sources))  # noqa: B023
        if rng.random() < 0.4:
            wrong, _ = standing.pop(rng.choice(list(standing)))
            crashing(dying, rng, lambda: inbox.retract(wrong))  # noqa: B023

        files = [file for _, file in sorted(standing.items())]
        outdated = [name for name, _ in files if name.startswith("full") and mode == "snapshot"][:-1]
        expected = {}
        for row in (row for name, rows in files if name not in outdated for row in rows):
            expected.setdefault(row["item_id"], dict.fromkeys(["item_id", "title", "colour"])).update(row)
        everything = "from items union all by name (select '' as title, '' as colour where false)"
        found = inbox.rows(f"select item_id, title, colour from ({everything}) order by 1")
        assert found == sorted(tuple(row.values()) for row in expected.values())
