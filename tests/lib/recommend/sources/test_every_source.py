"""What every candidate source must do: the built-in ones, the example plug-in's, and one that stores users."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nightmill.configs.example_plugin import SAME_PRICE
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import BUILT_IN
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.recommend.training import Training
from nightmill.lib.serving.train_files import erase_from_recommender, load_recommender
from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.lib.store.recommender_files import RECOMMENDER
from nightmill.plugin import CandidateSourceSpec


def fit_lucky(context):
    data = context.history.data
    return {"user_ids": data.user_ids, "user_numbers": np.random.default_rng(0).random((len(data.user_ids), 3))}


def build_lucky(context):
    stored = pd.DataFrame(context.model["user_numbers"], context.model["user_ids"])
    items = np.random.default_rng(1).random((3, context.history.items))
    return stored.reindex(context.history.data.user_ids, fill_value=0).to_numpy(), items


PLUGINS = [SAME_PRICE, CandidateSourceSpec("lucky", build_lucky, "your lucky item", fit=fit_lucky)]
SETTINGS = RecommendSettings.model_validate({"repeats": True}, context={"specs": PLUGINS})
NAMES = [*BUILT_IN, *(spec.name for spec in PLUGINS)]
pytestmark = pytest.mark.parametrize("name", NAMES)


def trained(data):
    training = Training(data, SETTINGS, 0, replace(Budget.for_rows(1000), tower_steps=20))
    params = SourceHyperparameters().for_sources(SETTINGS.source_specs())
    return Recommender(training.target, params, training.fit(History(data, training.target), params), 10)


def for_all_users(model, data):
    return model.sources(data, SETTINGS).of_users(range(len(data.user_ids)))


def retrieved(sources, name, users=None):
    """Users × 10, checked to be distinct, eligible and in the order of their scores."""
    users = np.arange(sources.history.users) if users is None else np.array(users, np.int64)
    if name not in sources.by_name:
        return np.full((len(users), 10), -1)
    best = sources.by_name[name].retrieve(users, sources.eligible, 10)
    rows, places = np.nonzero(best >= 0)
    items = best[rows, places]
    scores = sources.by_name[name].score(Pairs.of(users, rows, items))
    assert best.shape == (len(users), 10)
    assert len(set(zip(rows, items, strict=True))) == len(rows)
    assert sources.eligible.allowed[items].all()
    assert not sources.eligible.excluded.toarray()[users[rows], items].any()
    assert (np.diff(scores)[np.diff(rows) == 0] <= 0).all()
    return best


@pytest.fixture(scope="module")
def tables(shop):
    return {"events": shop.events, "ratings": shop.ratings, "items": shop.items, "users": shop.users}


@pytest.fixture(scope="module")
def data(tables):
    return build_dataset(tables, {}, None)


@pytest.fixture(scope="module")
def model(data):
    return trained(data)


@pytest.fixture(scope="module")
def sources(model, data):
    return for_all_users(model, data)


@pytest.fixture(scope="module")
def with_newcomers(model, tables):
    """`silent` has no row at all, and `buyer` took a known item and a new one after the fit."""
    events = tables["events"]
    bought = events[events.quantity > 0].tail(2).assign(user_id="buyer", item_id=[events.item_id.mode()[0], "launch"])
    users = pd.concat([tables["users"], pd.DataFrame({"user_id": ["silent"]})])
    return for_all_users(
        model, build_dataset(tables | {"events": pd.concat([events, bought]), "users": users}, {}, None)
    )


@pytest.fixture(scope="module")
def without_likes():
    event = pd.DataFrame({"user_id": ["a"], "item_id": "x", "time": pd.Timestamp(0, tz="UTC"), "quantity": -1})
    data = build_dataset({"events": event}, {}, None)
    return for_all_users(trained(data), data)


@pytest.fixture(scope="module")
def reloaded(model, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_arrays(folder / RECOMMENDER, model.to_arrays())
    return for_all_users(load_recommender(folder), data)


@pytest.fixture(scope="module")
def erased(model, data, tmp_path_factory):
    """The first user is erased. Returns the saved arrays and the sources built from them."""
    folder = tmp_path_factory.mktemp("model")
    save_arrays(folder / RECOMMENDER, model.to_arrays())
    assert erase_from_recommender(folder, data.user_ids[0])
    assert not erase_from_recommender(folder, data.user_ids[0])
    return load_arrays(folder / RECOMMENDER), for_all_users(load_recommender(folder), data)


def test_it_finds_candidates_and_gives_reasons(name, model, sources):
    assert (retrieved(sources, name)[:, 0] >= 0).mean() > 0.3
    alone, ranked_by = replace(sources, by_name={name: sources.by_name[name]}), model.params.ranked_by(name)
    shard = next(replace(model, params=ranked_by).recommend(alone, SETTINGS))
    reasons, reason = Tables(alone, None).recommendations(shard)["reason"].to_pylist(), sources.specs[name].reason
    opening = (reason if isinstance(reason, str) else next(iter(reason))).partition("{")[0]
    assert any(text.startswith(opening) for text in reasons)
    assert not any("{" in text for text in reasons)


def test_users_and_items_that_the_fit_did_not_see(name, with_newcomers):
    ids = with_newcomers.history.data.user_ids.tolist()
    silent, _ = retrieved(with_newcomers, name, [ids.index("silent"), ids.index("buyer")])
    assert (silent >= 0).any() == (name in ("trending", "cf", "two_tower"))


def test_empty_input(name, sources, without_likes):
    assert retrieved(sources, name, []).shape == (0, 10)
    assert (retrieved(without_likes, name) == -1).all()


def test_saving_and_loading_changes_no_candidate(name, sources, reloaded):
    assert (retrieved(reloaded, name) == retrieved(sources, name)).all()


def test_erasing_a_user_leaves_no_id_and_changes_nothing_for_the_others(name, sources, erased):
    (arrays, after), person = erased, sources.history.data.user_ids[0]
    own = [array for path, array in arrays.items() if path.split("/")[1:2] == [sources.specs[name].model_key]]
    assert bool(own) == bool(sources.specs[name].fit)
    assert not any(person in array for array in own if array.dtype.kind == "U")
    assert (retrieved(after, name)[1:] == retrieved(sources, name)[1:]).all()
