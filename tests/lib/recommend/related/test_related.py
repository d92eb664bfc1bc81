import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nightmill.lib.core import sql
from nightmill.lib.core.events import define_events
from nightmill.lib.recommend.related.audience import AudienceArrays, audience
from nightmill.lib.recommend.related.baskets import Baskets, baskets_of, read_orders
from nightmill.lib.recommend.related.item_lists import as_table, from_table
from nightmill.lib.recommend.related.similar import same_category, similar_items
from nightmill.lib.recommend.related.together import Catalogue, Hyperparameters, companions, validate
from nightmill.lib.serving.train_files import erase_from_recommender
from nightmill.lib.store.arrays import load_arrays, save_arrays


def audience_arrays(history, held_out):
    """From two shards of the users."""
    arrays, half = AudienceArrays(), history.users // 2
    for users in (range(half), range(half, history.users)):
        arrays.add(history.of_users(history.data.of_users(users)))
    return arrays.finish(history.data, held_out)


def contents(history_of, lines, columns):
    events = pd.DataFrame(lines, columns=columns)
    events["time"] = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(events.pop("minute"), unit="min")
    history = history_of(events=events)
    with sql.connect() as db:
        db.register("given", events)
        define_events(db, "from given")
        origin, baskets = baskets_of(history.data, history.target, read_orders(db, history.data))
    return origin, ["".join(sorted(history.data.item_ids[row > 0])) for row in baskets.items.toarray()]


def test_a_basket_is_what_one_order_bought(history_of):
    lines = [
        *((None, item, 0, "1", "purchase") for item in "abb"),
        *(
            ("ann", item, 1, "1", kind)
            for item, kind in zip("cdef", ["purchase"] * 2 + ["view", "return"], strict=True)
        ),
        ("ann", "g", 2, "2", "purchase"),
        *(("bob", str(item), 3, "huge", "purchase") for item in range(101)),
    ]
    columns = ["user_id", "item_id", "minute", "order_id", "type"]
    assert contents(history_of, lines, columns) == ("orders", ["ab", "cd"])


@pytest.mark.parametrize("kind", ["purchase", "view"])
def test_without_orders_a_pause_ends_a_session(history_of, kind):
    lines = [("ann", "a", 0), ("ann", "b", 20), ("ann", "c", 45), ("ann", "d", 90), ("ann", "e", 91), ("bob", "f", 91)]
    lines = [(*line, kind) for line in lines]
    assert contents(history_of, lines, ["user_id", "item_id", "minute", "type"]) == ("sessions", ["abc", "de"])


def grocer(planted, count=1500, items=200):
    """Baskets of bestsellers, in which a share of the items brings its partner: 0 and 1, 2 and 3, and so on."""
    random, odds = np.random.default_rng(0), 1 / np.arange(1, items + 1)
    basket, item = np.repeat(np.arange(count), 6), random.choice(items, 6 * count, p=odds / odds.sum())
    partnered = random.random(len(item)) < planted
    basket, item = np.append(basket, basket[partnered]), np.append(item, item[partnered] ^ 1)
    return Baskets.of(basket, item, basket / count * 100, basket < 0, items + 1)


def catalogue_of(groups, blocked=()):
    allowed = ~np.isin(np.arange(len(groups)), blocked)
    return Catalogue(allowed, sparse.csr_array(np.eye(max(groups) + 1)[groups]), 14)


def test_planted_partners_are_found_and_a_blocked_item_is_never_offered():
    baskets, catalogue = grocer(0.7), catalogue_of([0] * 201, blocked=[1])
    tested = validate(baskets, catalogue)
    assert tested.precision > 1.1 * tested.bestsellers_precision
    lists, scores = companions(baskets, catalogue, tested.params, np.ones(201) / 201, 10)
    assert all(item ^ 1 in lists[item, :5] for item in range(2, 40))
    assert (lists >= 0).all()
    assert not ((lists == 1) | (lists == np.arange(201)[:, None])).any()
    assert (np.diff(scores) <= 0).all()


def test_tuning_on_some_of_the_items_reports_the_precision_of_all(monkeypatch):
    whole = validate(grocer(0.7), catalogue_of([0] * 201))
    monkeypatch.setattr("nightmill.lib.recommend.related.together.TUNED_ITEMS", 70)
    assert validate(grocer(0.7), catalogue_of([0] * 201)).precision == pytest.approx(whole.precision, rel=0.03)


def test_where_nothing_goes_together_validation_leans_on_the_bestsellers():
    tested = validate(grocer(0), catalogue_of([0] * 201))
    assert tested.params.prior > Hyperparameters().prior
    assert tested.precision > 0.98 * tested.bestsellers_precision


def test_an_unsold_item_gets_the_companions_of_its_category():
    lists, _ = companions(
        grocer(1), catalogue_of([int(item in (20, 200)) for item in range(201)]), Hyperparameters(), np.zeros(201), 3
    )
    assert lists[200, 0] == 21


def test_precision_counts_each_basket_once_and_survives_a_table():
    baskets = Baskets.of(np.array([0, 0, 1, 1, 1]), np.array([0, 2, 0, 1, 2]), np.zeros(5), np.zeros(5, bool), 3)
    ids, lists = np.array(list("abc"), object), np.array([[1, 2], [-1, -1], [0, -1]])
    rows = as_table(ids, lists, np.ones((3, 2)), ("other", "score")).to_pandas()
    assert baskets.precision(from_table(ids, rows, "other", 5)) == pytest.approx([2 / 10, 3 / 15])


@pytest.fixture(scope="module")
def pantry(history_of):
    """Even users buy bread and odd users tea. One tea drinker bought the white bread, dog food and cake sauce."""
    titles = {f"{kind}{n}": f"{kind} no{n}" for kind in ("bread", "tea") for n in range(6)}
    rare = {"white": "white bread", "dog": "dog food", "sauce": "cake sauce"}
    lines = [(f"u{u}", f"{'tea' if u % 2 else 'bread'}{n}", u + n) for u in range(40) for n in range(6) if u % 7 != n]
    lines += [("u1", item, 50) for item in rare]
    items = pd.DataFrame((titles | rare | {"new": "green tea"}).items(), columns=["item_id", "title"])
    items["categories"] = [[next((kind for kind in ("bread", "tea") if kind in title), title)] for title in items.title]
    return history_of(events=pd.DataFrame(lines, columns=["user_id", "item_id", "day"]), items=items)


def test_an_item_with_little_history_gets_neighbours_by_what_it_is(pantry):
    ids, fans = pantry.data.item_ids, pantry.taste(np.inf).toarray().T
    lists, distances = similar_items(pantry, fans, ids != "bread0", 5)
    for item, kind in (("white", "bread"), ("new", "tea")):
        assert all(other.startswith(kind) for other in ids[lists[ids == item][0]])
        assert (np.diff(distances[ids == item]) > 0).all()
    assert "bread0" not in ids[lists[lists >= 0]]
    assert same_category(lists[:, :3], pantry.data.categories.matrix) > 0.85


def users_for(arrays, item, size):
    users, scores = audience(arrays, list(arrays["item_ids"]).index(item), size)
    assert (np.diff(scores) <= 0).all()
    return {int(user[1:]) for user in arrays["user_ids"][users]}


def test_an_audience_has_the_fans_but_not_the_owners_or_the_hold_out(pantry):
    arrays = audience_arrays(pantry, pantry.data.user_ids == "u7")
    assert users_for(arrays, "tea0", 2) == {21, 35}
    assert users_for(arrays, "new", 19) == set(range(1, 40, 2)) - {7}


def test_a_forgotten_user_leaves_every_audience(pantry, tmp_path):
    save_arrays(tmp_path / "audience.npz", audience_arrays(pantry, pantry.data.user_ids == "u7"))
    assert erase_from_recommender(tmp_path, "u1")
    arrays = load_arrays(tmp_path / "audience.npz")
    assert users_for(arrays, "new", 18) == set(range(3, 40, 2)) - {7}
    assert "dog" not in arrays["item_ids"][arrays["by_user/pairs/item"]]


@pytest.mark.parametrize("users", [["ann"], [None], [None, "ann", "bob"]])
def test_a_log_without_baskets_gets_the_popular_items(history_of, users):
    history = history_of(events={"user_id": users, "item_id": list("abc")[: len(users)], "day": range(len(users))})
    baskets, count = baskets_of(history.data, history.target, None)[1], history.items
    catalogue = Catalogue(np.ones(count, bool), history.data.categories.matrix, 14)
    assert validate(baskets, catalogue) is None
    lists, _ = companions(baskets, catalogue, Hyperparameters(), history.popularity(14), 5)
    assert ((lists >= 0).sum(axis=1) == count - 1).all()
    assert (similar_items(history, None, catalogue.allowed, 5)[0] < 0).all()
    assert len(audience(audience_arrays(history, np.zeros(history.users, bool)), 0, 5)[0]) == history.users - (
        users[0] is not None
    )
