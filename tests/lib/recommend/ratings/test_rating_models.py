import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from nightmill.lib.recommend.evaluation.rating_selection import BASELINE, choose_rating_model
from nightmill.lib.recommend.ratings.bayesian import fit_bayesian
from nightmill.lib.recommend.ratings.collaborative import PENALTY, cost, fit_collaborative, fit_regressions
from nightmill.lib.recommend.ratings.model import RatingModel, Scale
from nightmill.lib.recommend.ratings.two_tower import fit_rating_towers
from nightmill.lib.recommend.settings import RecommendSettings

FITS = {
    "cf": lambda history, scale: fit_collaborative(history, scale, "item", 0),
    "cf by user": lambda history, scale: fit_collaborative(history, scale, "user", 0),
    "bayesian": lambda history, scale: fit_bayesian(history, scale, 40, 0),
    "two_tower": lambda history, scale: fit_rating_towers(history, scale, 200, 0),
}


def fitted(name, history):
    return FITS[name](history, Scale.of(history.ratings.rating))


def test_the_cost_is_the_textbooks():
    w, b, x = torch.tensor([[1.0, 2.0]]), torch.tensor([0.5]), torch.tensor([[1.0, 0.0], [0.0, 1.0]])
    pairs = torch.tensor([0, 0]), torch.tensor([0, 1])
    # The products are 1.5 and 2.5, and the squared norms add up to 7.
    squared = cost(w, b, x, (*pairs, torch.tensor([1.0, 4.5])), 2, logistic=False)
    assert squared.item() == pytest.approx((0.25 + 4) / 2 + 7)
    logistic = cost(w, b, x, (*pairs, torch.tensor([1.0, 0.0])), 2, logistic=True)
    assert logistic.item() == pytest.approx(np.log1p(np.exp(-1.5)) + np.log1p(np.exp(2.5)) + 7)


@pytest.mark.parametrize(("name", "most"), [("cf", 0.6), ("cf by user", 0.7), ("bayesian", 0.2), ("two_tower", 0.9)])
def test_models_find_planted_tastes_and_survive_saving(history_of, planted_ratings, name, most):
    seen, hidden = planted_ratings
    model = RatingModel.from_arrays(fitted(name, history_of(ratings=seen)).to_arrays())
    by_item_means = hidden.item_id.map(seen.groupby("item_id").rating.mean()) - hidden.rating
    error = model.predict(hidden.user_id, hidden.item_id) - hidden.rating
    assert np.sqrt((error**2).mean() / (by_item_means**2).mean()) < most
    unknown = model.predict(["nobody", "0", "nobody"], ["0", "nothing", "nothing"])
    assert ((seen.rating.min() <= unknown) & (unknown <= seen.rating.max())).all()


@pytest.mark.parametrize("name", ["cf", "two_tower"])
def test_binary_labels_get_chances(history_of, name):
    users, items = (grid.ravel() for grid in np.meshgrid(np.arange(60), np.arange(40), indexing="ij"))
    rows = pd.DataFrame({"user_id": users.astype(str), "item_id": items.astype(str), "rating": (users + items) % 2})
    seen = np.random.default_rng(0).random(len(rows)) < 0.6
    model = fitted(name, history_of(ratings=rows[seen]))
    chances = model.predict(rows.user_id[~seen], rows.item_id[~seen])
    assert model.logistic
    assert ((chances > 0.5) == rows.rating[~seen]).mean() > 0.95


def test_a_user_without_ratings_gets_the_item_means(history_of, planted_ratings):
    means = planted_ratings[0].groupby("item_id").rating.mean()
    model = fitted("cf", history_of(ratings=planted_ratings[0]))
    assert model.predict(["nobody"] * len(means), means.index) == pytest.approx(means.to_numpy(), abs=1e-4)


def test_fixed_features_make_a_ridge_regression_per_user(history_of):
    items = {"item_id": list("abcdef"), "categories": [["x"], ["x"], ["y"], ["y"], ["x", "y"], ["y"]]}
    ratings = {"user_id": list("uuuuuv"), "item_id": list("abcdef"), "rating": [5, 4, 1, 2, 3, 3]}
    history = history_of(ratings=ratings, items=items)
    model = fit_regressions(history, Scale.of(history.ratings.rating), "user")
    ridge = Ridge(PENALTY).fit([[1, 0], [1, 0], [0, 1], [0, 1], [1, 1]], [5, 4, 1, 2, 3])
    assert model.predict(["u"], ["f"]) == pytest.approx(ridge.predict([[0, 1]]), abs=1e-5)


def test_ratings_without_times_are_validated_on_a_split_per_user(history_of, planted_ratings):
    settings = RecommendSettings(models=("cf", "bayesian"))
    choice = choose_rating_model(history_of(ratings=planted_ratings[0]), settings, 0)
    assert choice.name == "bayesian"
    assert choice.errors.rmse["bayesian"] < 0.4 < 0.8 < choice.errors.rmse[BASELINE]
