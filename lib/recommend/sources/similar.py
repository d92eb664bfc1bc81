"""The 10 most similar items to each of the user's last 10."""

from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext

LAST_ITEMS, SIMILAR_EACH = 10, 10


def build(context: SourceContext) -> Factors | None:
    history, neighbours = context.history, context.neighbours()
    return (history.matrix(history.among_latest(LAST_ITEMS)), neighbours.table(SIMILAR_EACH)) if neighbours else None


SPEC = CandidateSourceSpec(
    "similar", build, "similar to {key}, which you {verb}", title="Similar items", depth=LAST_ITEMS * SIMILAR_EACH
)
