"""What is popular, with older likes fading."""

from scipy import sparse

from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext, Tunable
from nightmill.lib.recommend.sources.user_sides import everyone

TOP_ITEMS = 1_000


def build(context: SourceContext) -> Factors:
    top = largest_per_row(sparse.csr_array(context.popular().overall[None]), TOP_ITEMS)
    return everyone(context.own, context.params), top


REASONS = {
    "popular right now": lambda listed: listed.history.liked_lately[listed.items],
    "was popular earlier": lambda listed: True,
}
SPEC = CandidateSourceSpec(
    "trending",
    build,
    REASONS,
    title="Bestsellers",
    hyperparameters={"half_life": Tunable.half_life(0.5)},
    personalised=False,
)
