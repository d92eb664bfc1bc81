import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.events import define_given_events
from nightmill.lib.value.purchases import read_purchases

START = pd.Timestamp("2024-01-01", tz="UTC")


@pytest.fixture(scope="session")
def at():
    return lambda days: START + pd.to_timedelta(days, unit="D")


@pytest.fixture(scope="session")
def read():
    def read(events, now):
        with sql.connect() as db:
            define_given_events(db, events.assign(item_id=events.get("item_id", "A")))
            return read_purchases(db, now, "UTC")

    return read


@pytest.fixture(scope="session")
def planted(at):
    def planted(users=1500, days=450, joining=90, season=0.0, seed=0):
        """Buyers who follow BG/NBD(0.8, 30, 1, 9) and Gamma-Gamma(4, 5, 50). A `season` thins out each New Year."""
        rng = np.random.default_rng(seed)
        rate, purchases = rng.gamma(0.8, 1 / 30, users), 1 + rng.geometric(rng.beta(1, 9, users)).clip(max=150)
        user = np.repeat(np.arange(users), purchases)
        first = np.diff(user, prepend=-1) > 0
        waits = np.where(first, rng.uniform(0, joining, len(user)), rng.exponential(1 / rate[user]))
        day = pd.Series(waits).groupby(user).cumsum().to_numpy()
        kept = (day < days) & (first | (rng.random(len(day)) > season * np.cos(day * np.pi / 365) ** 2))
        amount = rng.gamma(4, 1 / rng.gamma(5, 1 / 50, users)[user])
        return pd.DataFrame(
            {"user_id": user[kept].astype(str), "time": at(day[kept]).floor("s"), "amount": amount[kept]}
        )

    return planted
