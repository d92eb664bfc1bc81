"""The top 20 of the user's country."""

import numpy as np

from nightmill.lib.recommend.arrays import Arrays
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext
from nightmill.lib.recommend.sources.user_sides import Given, home

TOP_ITEMS = 20


def build(context: SourceContext) -> Factors | None:
    if not (context.history.data.user_country >= 0).any():
        return None
    homes = home(context.own, request_arrays(context.own.data, None, {}))
    return homes, largest_per_row(context.popular().by_country, TOP_ITEMS)


def request_arrays(data: Dataset, model: None, given: Given) -> Arrays:
    return {"user_country": np.append(data.user_country, -1), "countries": np.array(len(data.countries))}


SPEC = CandidateSourceSpec(
    "country",
    build,
    "popular in {key}",
    title="Popular in country",
    request_arrays=request_arrays,
    depth=TOP_ITEMS,
    personalised=False,
    key_names=lambda data: data.countries,
    reason_penalty=5,
)
