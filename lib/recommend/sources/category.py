"""The top 10 of each of the user's 3 most used categories."""

from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext
from nightmill.lib.recommend.sources.user_sides import TOP_CATEGORIES, top_categories

TOP_ITEMS = 10


def build(context: SourceContext) -> Factors | None:
    if not len(context.history.data.categories.names):
        return None
    return top_categories(context.own, context.params), largest_per_row(context.popular().by_category, TOP_ITEMS)


SPEC = CandidateSourceSpec(
    "category",
    build,
    "popular in {key}",
    title="Popular in category",
    depth=TOP_CATEGORIES * TOP_ITEMS,
    personalised=False,
    key_names=lambda data: data.categories.names,
    reason_penalty=5,
)
