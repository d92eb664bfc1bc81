"""The 10 most similar items to each of the user's last 10."""

from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext
from nightmill.lib.recommend.sources.user_sides import SIMILAR_ITEMS, latest_items

SIMILAR_EACH = 10


def build(context: SourceContext) -> Factors | None:
    neighbours = context.neighbours()
    return (latest_items(context.own, context.params), neighbours.table(SIMILAR_EACH)) if neighbours else None


SPEC = CandidateSourceSpec(
    "similar", build, "similar to {key}, which you {verb}", title="Similar items", depth=SIMILAR_ITEMS * SIMILAR_EACH
)
