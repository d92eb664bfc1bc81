import numpy as np
import pandas as pd
import pytest
from torch import nn

from nightmill.lib.recommend.sources import two_tower
from nightmill.lib.recommend.sources.spec import FitContext
from nightmill.lib.recommend.towers import TwoTower


@pytest.fixture(scope="module")
def towers(history_of, shop):
    history = history_of(events=shop.events, items=shop.items, users=shop.users)
    return TwoTower.from_arrays(two_tower.fit(FitContext(history, {}, 0, 150, "item")))


def vectors(towers, history):
    data = history.data
    users, items = towers.vectors(towers.inputs(history, data.user_tags, data.item_tags))
    return pd.DataFrame(users, data.user_ids), pd.DataFrame(items, data.item_ids)


def test_the_towers_have_the_textbook_layers_and_unit_vectors(towers, history_of, shop):
    for tower in (towers.network.user_tower, towers.network.item_tower):
        assert [layer.out_features if isinstance(layer, nn.Linear) else type(layer) for layer in tower] == [
            *(256, nn.ReLU, 128, nn.ReLU, 32)
        ]
    for side in vectors(towers, history_of(events=shop.events, items=shop.items, users=shop.users)):
        assert np.linalg.norm(side, axis=1) == pytest.approx(1, abs=1e-5)


def test_an_item_without_events_goes_to_the_fans_of_its_department(towers, history_of, shop):
    models = shop.items.groupby(shop.items.item_id.map(shop.item_tastes).rename("department")).first()
    unsold = models.assign(item_id=models.index)
    users, items = vectors(
        towers, history_of(events=shop.events, items=pd.concat([shop.items, unsold]), users=shop.users)
    )
    for department in unsold.item_id:
        keenest = (users @ items.loc[department]).nlargest(30).index
        assert (shop.user_tastes[keenest] == department).mean() > 0.8


def test_a_user_with_only_a_profile_gets_the_department_that_it_points_to(towers, history_of, shop):
    departments = shop.users.newsletter.unique()
    ages = shop.users.groupby(shop.users.user_id.map(shop.user_tastes)).age.median()[departments].to_numpy()
    profiles = pd.DataFrame({"user_id": departments, "newsletter": departments, "age": ages})
    users, items = vectors(
        towers, history_of(events=shop.events, items=shop.items, users=pd.concat([shop.users, profiles]))
    )
    shares = [(shop.item_tastes[(items @ users.loc[name]).nlargest(10).index] == name).mean() for name in departments]
    assert np.mean(shares) > 0.6
