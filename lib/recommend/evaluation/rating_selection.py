"""Choosing the model that predicts ratings, by its error on later ratings than it was fitted on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.ratings.bayesian import fit_bayesian
from nightmill.lib.recommend.ratings.collaborative import fit_collaborative, fit_regressions
from nightmill.lib.recommend.ratings.model import RatingModel, Scale, observed_means
from nightmill.lib.recommend.ratings.two_tower import fit_rating_towers
from nightmill.lib.recommend.settings import RecommendSettings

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
    history: History, settings: RecommendSettings, seed: int, chosen: str | None = None
) -> RatingChoice | None:
    """None where there are no ratings, or `models` names no model for them. One that is `chosen` is only fitted."""
    # A later model is chosen only where its error is lower by two standard errors.
    fits: dict[str, Callable[[History], RatingModel]] = {
        "bayesian": lambda known: fit_bayesian(known, scale, budget.sweeps, seed),
        "cf": lambda known: fit_collaborative(known, scale, settings.normalise, seed),
        "regression": lambda known: fit_regressions(known, scale, settings.normalise),
        "two_tower": lambda known: fit_rating_towers(known, scale, budget.tower_steps, seed),
    }
    names = [name for name in fits if name in settings.models]
    if len(names) > 1 and not len(history.data.item_tags.shared(1).names):
        names = [name for name in names if name != "regression"]
    if not names or not len(history.ratings):
        return None
    scale, budget = Scale.of(history.ratings.rating), Budget.for_rows(len(history.ratings))
    if chosen in names:
        return RatingChoice(chosen, fits[chosen](history), pd.DataFrame())
    sample = history.data.sample(
        budget.validation_rows * len(history.data.rows) // len(history.ratings), budget.window_users
    )
    rows = (history if sample is history.data else History(sample, history.target)).ratings
    cutoff = float(np.quantile(rows.day, 1 - HELD_OUT, method="higher"))
    past, later = History(sample.before(cutoff), history.target), rows[rows.day >= cutoff]
    misses: dict[str, Floats] = {}
    if min(len(past.ratings), len(later)) >= FEWEST_RATINGS:
        users = np.where(later.user < past.users, later.user, -1)
        items = np.where(later.item < past.items, later.item, -1)
        for name in names:
            misses[name] = fits[name](past).predict_at(users, items) - later.rating
        misses[BASELINE] = observed_means(past.ratings.item, past.ratings.rating, past.items)[items] - later.rating
    best = names[0]
    for name in names[1:] if misses else ():
        # One user's errors go together, so the standard error is taken over users.
        gains = np.bincount(later.user, misses[best] ** 2 - misses[name] ** 2)[np.unique(later.user)]
        if gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) and len(gains) > 1:
            best = name
    errors = {name: (np.sqrt(np.mean(miss**2)), np.abs(miss).mean()) for name, miss in misses.items()}
    table = pd.DataFrame.from_dict(errors, orient="index", columns=["rmse", "mae"])
    return RatingChoice(best, fits[best](history), table)
