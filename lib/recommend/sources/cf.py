"""The highest ratings that collaborative filtering predicts."""

from nightmill.lib.recommend.arrays import Arrays, positions, rows_at
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.ratings.collaborative import fit_collaborative
from nightmill.lib.recommend.ratings.model import RatingModel, Scale
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, FitContext, SourceContext
from nightmill.lib.recommend.sources.user_sides import Given


def fit(context: FitContext) -> Arrays | None:
    history, ratings = context.history, context.history.ratings.rating
    return (
        fit_collaborative(history, Scale.of(ratings), context.normalise, context.seed).to_arrays()
        if len(ratings)
        else None
    )


def build(context: SourceContext) -> Factors:
    model, data = RatingModel.from_arrays(context.model), context.own.data
    users = model.user_vectors[positions(model.user_ids, data.user_ids)]
    return users, rows_at(model.item_vectors, context.fitted_items).T


def request_arrays(data: Dataset, model: Arrays, given: Given) -> Arrays:
    return {"user_vectors": model["user_vectors"][[*positions(model["user_ids"], data.user_ids), -1]]}


SPEC = CandidateSourceSpec(
    "cf",
    build,
    "among your highest predicted ratings",
    title="Predicted ratings",
    fit=fit,
    request_arrays=request_arrays,
    reason_penalty=10,
    item_embedding=lambda vectors: vectors[:, :-2],  # Without the columns for the biases.
)
