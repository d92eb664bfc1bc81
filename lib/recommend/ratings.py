"""Choosing the model that predicts ratings, by its error on later ratings than it was fitted on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.bayesian import fit_bayesian
from nightmill.lib.recommend.collaborative import fit_collaborative, fit_regressions
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.rating_model import RatingModel, Scale, observed_means
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tower_training import fit_rating_towers

PREFERENCE = ("bayesian", "cf", "regression", "two_tower")
"""A model gives way to a later one only where that one's error is lower beyond doubt."""
HELD_OUT = 0.15
FEWEST_RATINGS = 20
BASELINE = "item_means"


@dataclass(frozen=True)
class RatingChoice:
    name: str
    model: RatingModel
    """Fitted on all ratings."""
    errors: pd.DataFrame
    """`rmse` and `mae` on the later ratings by model, with the baseline. Empty where there were too few."""


def choose_rating_model(
    history: History, settings: RecommendSettings, effort: Effort, seed: int
) -> RatingChoice | None:
    """None where there are no ratings, or `models` names no model for them."""
    names = [name for name in PREFERENCE if name in settings.models]
    if len(names) > 1 and not len(history.data.item_tags.shared(1).names):
        names = [name for name in names if name != "regression"]
    if not names or not len(history.ratings):
        return None
    scale, rows = Scale.of(history.ratings.rating), history.ratings
    cutoff = float(np.quantile(rows.day, 1 - HELD_OUT, method="higher"))
    past, later = History(history.data.before(cutoff), history.goal), rows[rows.day >= cutoff]
    misses: dict[str, Floats] = {}
    if min(len(past.ratings), len(later)) >= FEWEST_RATINGS:
        users, items = (
            np.where(later.user < past.users, later.user, -1),
            np.where(later.item < past.items, later.item, -1),
        )
        for name in names:
            misses[name] = _fit(name, past, scale, settings, effort, seed).predict_at(users, items) - later.rating
        misses[BASELINE] = observed_means(past.ratings.item, past.ratings.rating, past.items)[items] - later.rating
    best = names[0]
    for name in names[1:] if misses else ():
        # One user's errors go together, so the doubt is measured between users.
        gains = np.bincount(later.user, misses[best] ** 2 - misses[name] ** 2)[np.unique(later.user)]
        if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) and len(gains) > 1:
            best = name
    errors = {name: (np.sqrt(np.mean(miss**2)), np.abs(miss).mean()) for name, miss in misses.items()}
    table = pd.DataFrame.from_dict(errors, orient="index", columns=["rmse", "mae"])
    return RatingChoice(best, _fit(best, history, scale, settings, effort, seed), table)


def _fit(
    name: str, history: History, scale: Scale, settings: RecommendSettings, effort: Effort, seed: int
) -> RatingModel:
    match name:
        case "bayesian":
            return fit_bayesian(history, scale, effort.sweeps, seed)
        case "cf":
            return fit_collaborative(history, scale, settings.normalise, seed)
        case "regression":
            return fit_regressions(history, scale, settings.normalise)
    return fit_rating_towers(history, scale, effort.tower_steps, seed)
