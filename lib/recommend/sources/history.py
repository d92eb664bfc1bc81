"""The user's own items, the frequent and recent first, where repeats are allowed."""

from scipy import sparse

from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext, Tunable
from nightmill.lib.recommend.sources.user_sides import strength


def build(context: SourceContext) -> Factors | None:
    history = context.history
    if not history.target.repeats:
        return None
    return strength(context.own, context.params), sparse.eye_array(history.items, format="csr")


SPEC = CandidateSourceSpec(
    "history",
    build,
    "you {verb} this before",
    title="Bought before",
    hyperparameters={"half_life": Tunable.half_life(4)},
    reason_penalty=-1000,
)
