import numpy as np
import pandas as pd
import pytest

from nightmill.lib.recommend.data.history import History, Target
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.simulate.shop import simulate_shop

START = pd.Timestamp("2024-01-01", tz="UTC")


def _history_of(*, settings=None, **tables):
    """A table may give `day`, a number, in place of `time`."""
    settings = RecommendSettings(**(settings or {}))
    frames = {name: pd.DataFrame(rows) for name, rows in tables.items()}
    for frame in frames.values():
        if "day" in frame:
            frame["time"] = START + pd.to_timedelta(frame.pop("day"), unit="D")
    data = build_dataset(frames, settings.weights, None)
    return History(data, Target.infer(data, settings.horizon_days, settings.repeats, settings.like_at))


@pytest.fixture(scope="session")
def history_of():
    return _history_of


@pytest.fixture(scope="session")
def shop():
    return simulate_shop(users=600, items=150, days=120, seed=3)


@pytest.fixture(scope="session")
def planted_ratings():
    """Half of a rank-2 matrix with noise of 0.3, and the other half without noise."""
    random = np.random.default_rng(0)
    users, items = (grid.ravel() for grid in np.meshgrid(np.arange(120), np.arange(80), indexing="ij"))
    tastes, traits, quality = random.normal(size=(120, 2)), random.normal(size=(80, 2)), random.normal(0, 0.5, 80)
    true = 3 + quality[items] + 0.6 * (tastes[users] * traits[items]).sum(axis=1)
    rows = pd.DataFrame({"user_id": users.astype(str), "item_id": items.astype(str), "rating": true})
    seen = random.random(len(rows)) < 0.5
    return rows[seen].assign(rating=true[seen] + random.normal(0, 0.3, seen.sum())), rows[~seen]
