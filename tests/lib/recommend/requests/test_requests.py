from dataclasses import replace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

from nightmill.configs.example_plugin import SAME_PRICE
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.holdout import held_out
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.candidates import gather
from nightmill.lib.recommend.ranking.features import build_features
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import BUILT_IN
from nightmill.lib.recommend.training import Training
from nightmill.lib.serving import refresh
from nightmill.lib.serving.refresh import ServedRecommender
from nightmill.lib.serving.train import ServedLists
from nightmill.lib.serving.train_files import erase_from_recommender, save_lists, save_snapshot
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import SNAPSHOT
from nightmill.lib.tracking.portable import portable_model

N = 8


def settings_of(**values):
    return RecommendSettings.model_validate({"n": N, "repeats": True, **values}, context={"specs": [SAME_PRICE]})


@pytest.fixture(scope="module")
def data(shop):
    return build_dataset({name: getattr(shop, name) for name in ("events", "ratings", "users", "items")}, {}, None)


@pytest.fixture(scope="module")
def recommender(data):
    """With a ranker of random weights, so that a fault in any feature changes the lists."""
    settings, random = settings_of(), np.random.default_rng(0)
    training = Training(data, settings, 0, replace(Budget.for_rows(1000), tower_steps=10))
    params = SourceHyperparameters(rank_by="ranker").for_sources(settings.source_specs())
    plain = Recommender(training.target, params, training.fit(History(data, training.target), params), 10)
    sources = plain.sources(data, settings).of_users(range(100))
    assert set(sources.by_name) == {*BUILT_IN, SAME_PRICE.name}
    columns = build_features(sources).of(sources, gather(sources, np.arange(100), 10))
    values, count = np.array(list(columns.values()), np.float32), len(columns)
    shapes = (1, count, 1), (1, count, 16), (1, 1, 16), (1, 16, 8), (1, 1, 8), (1, 8, 1)
    weights = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    return replace(plain, ranker=Ranker(np.array(list(columns)), values.mean(1), values.std(1) + 0.01, *weights))


@pytest.fixture
def save(data, recommender, tmp_path):
    def save(saved=0, rank_by=None, **values):
        """Saves the model with so many users' lists, and returns the nightly lists."""
        settings = settings_of(**values)
        own = (
            replace(recommender, ranker=None, params=recommender.params.ranked_by(rank_by)) if rank_by else recommender
        )
        sources = own.sources(data, settings)
        lists = np.concatenate([shard.lists.items for shard in own.recommend(sources, settings, first=60)])
        save_snapshot(tmp_path, own, sources, settings, 0)
        save_lists(tmp_path, sources, settings, lists[:saved])
        return [data.item_ids[row[row >= 0]].tolist() for row in lists]

    return save


def ask(folder, **columns):
    return ServedRecommender(folder).predict(pd.DataFrame(columns)).item_ids.tolist()


def in_category(data, number):
    return data.categories.names[number], data.item_ids[data.categories.matrix[:, [number]].nonzero()[0]].tolist()


@pytest.mark.parametrize("values", [{}, {"repeats": False, "max_per_category": 2, "promoted": ["P0006", "P0009"]}])
def test_a_list_made_at_a_request_is_the_nightly_one(data, save, tmp_path, values):
    nightly = save(saved=5, **values)
    users = pd.DataFrame({"user_id": data.user_ids[:60]}, index=[0] * 60)
    assert ServedLists(tmp_path).predict(users).to_dict("list") == {"user_id": [*users.user_id], "item_ids": nightly}


def test_recent_items_lead_the_list_and_stay_out_of_it(data, save, tmp_path):
    save(rank_by="category")
    for number in range(2):
        items = in_category(data, number)[1]
        (visitor,) = ask(tmp_path, recent_items=[["unheard of", *items[:2]]], n=[3])
        assert len(visitor) == 3
        assert set(visitor) <= set(items[2:])


def test_the_ranker_gets_no_made_up_times_for_a_visitor(data, recommender, save, tmp_path, monkeypatch):
    save()
    seen, means = [], dict(zip(recommender.ranker.names, recommender.ranker.mean, strict=True))
    monkeypatch.setattr(Ranker, "score", lambda _, columns, starts: seen.append(columns) or np.zeros(starts[-1]))
    ask(tmp_path, user_id=[None, data.user_ids[0]], recent_items=[data.item_ids[:2]] * 2)
    assert [columns["user_idle"][0] == means["user_idle"] for columns in seen] == [True, False]


def test_a_known_users_recent_items_join_their_history(data, save, tmp_path):
    nightly, user = save()[0], data.user_ids[0]
    both, visitor = ask(tmp_path, user_id=[user, None], recent_items=[nightly[:3]] * 2)
    (without,) = ask(tmp_path, user_id=[user], exclude=[nightly[:3]])
    assert visitor != both != without
    assert not {*both, *visitor, *without} & set(nightly[:3])


def test_a_category_gives_all_its_eligible_items_despite_the_cap(data, save, tmp_path):
    name, items = in_category(data, 0)
    save(max_per_category=1, blocked=items[:1])
    eligible = set(items[2:]) & set(data.item_ids[data.available])
    keeper = data.user_ids[np.setdiff1d(data.rows.user, [-1, *data.rows.user[data.rows.units <= 0]])[0]]
    columns = {"category": [name, name, "no such"], "exclude": [items[1:2]] * 3, "n": [10**9, 500, None]}
    known, nobody, nothing = ask(tmp_path, user_id=[keeper, None, None], **columns)
    assert (sorted(known), sorted(nobody), nothing) == (sorted(eligible), sorted(eligible), [])


def test_a_held_out_user_gets_the_popular_list_in_every_answer(data, save, tmp_path):
    nightly, name = save(saved=60, holdout=0.5), in_category(data, 0)[0]
    held = held_out(data.user_ids[:60], 0.5, 0)
    users = [None, data.user_ids[held.argmax()], data.user_ids[held.argmin()]]
    popular, theirs, personal = ask(tmp_path, user_id=users)
    assert popular == theirs != personal == nightly[held.argmin()]
    assert ask(tmp_path, user_id=users[1:2], recent_items=[popular[:2]]) == [popular]
    popular, theirs = ask(tmp_path, user_id=users[:2], category=[name] * 2)
    assert popular == theirs


def test_an_erased_user_is_a_stranger_and_the_others_keep_their_lists(data, save, tmp_path):
    nightly, user = save(saved=5), data.user_ids[2]
    before = load_arrays(tmp_path / SNAPSHOT)
    assert erase_from_recommender(tmp_path, user)
    after, (popular,) = load_arrays(tmp_path / SNAPSHOT), ask(tmp_path, user_id=[None])
    assert ask(tmp_path, user_id=data.user_ids[:20]) == [*nightly[:2], popular, *nightly[3:20]]
    assert len(before["by_user/rows/item"]) - len(after["by_user/rows/item"]) == (data.rows.user == 2).sum()
    assert [name for name, array in after.items() if array.shape[:1] == before["user_ids"].shape] == [
        "sources/two_tower/user_tags",
        "sources/cf/user_vectors",
        "sources/country/user_country",
    ]  # These end with a visitor's row.


def test_mlflow_takes_rows_with_different_columns_and_bad_values_are_refused(data, save, tmp_path, tmp_path_factory):
    nightly = save(saved=1, rank_by="trending")
    rows = pd.DataFrame(
        [{"user_id": data.user_ids[0], "n": 2}, {"recent_items": []}, {"exclude": [], "n": 1}], [7, 5, 3]
    )
    with portable_model(refresh, tmp_path, tmp_path_factory.mktemp("scratch")) as saved:
        model = mlflow.pyfunc.load_model(str(saved))
        known, *others = model.predict(rows).item_ids
        assert (known, [*map(len, others)]) == (nightly[0][:2], [N, 1])
        numbered = model.predict(pd.DataFrame({"user_id": [7, None], "exclude": [[7.0], None]}))
        assert [*map(len, numbered.item_ids)] == [N, N]
        assert refresh._text(7.0) == refresh._text(" 7.0") == "7"
        for name, value in (("n", 0), ("n", 2.5), ("n", "many"), ("exclude", "P0001")):
            with pytest.raises(MlflowException, match=f"{name} must be"):
                model.predict(pd.DataFrame({name: [value]}))
