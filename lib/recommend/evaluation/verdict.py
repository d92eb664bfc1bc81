"""How good the lists and the predicted ratings are, in words that need no knowledge of the measures."""

from nightmill.lib.recommend.sources import FALLBACK

TIE = 0.05
"""Two accuracies that differ by less than this share count as the same."""


def against_bestsellers(ndcg: float, bestsellers: float) -> str:
    """What follows "the lists are", given their nDCG and that of recent popularity."""
    if not bestsellers:
        return "more accurate than bestsellers, which had no hit" if ndcg else "without a hit, as are bestsellers"
    if _is_worse(ndcg, bestsellers):
        return f"only {ndcg / bestsellers:.0%} as accurate as bestsellers"
    ratio = ndcg / bestsellers
    return f"{ratio:.1f}× as accurate as bestsellers" if ratio > 1 + TIE else "about as accurate as bestsellers"


def list_warnings(ndcg: float, bestsellers: float) -> tuple[str, ...]:
    if not _is_worse(ndcg, bestsellers):
        return ()
    return (
        f"The lists are less accurate than bestsellers: {ndcg:.3f} against {bestsellers:.3f} (nDCG@10). "
        f"Set `recommend.rank_by` to `{FALLBACK}` to offer the bestsellers, or to `auto` for what tests best.",
    )


def against_item_averages(rmse: float, item_averages: float) -> str:
    """What follows "the predicted ratings are", given their error and that of each item's mean rating."""
    if not rmse < 0.99 * item_averages:
        return "no closer than item averages"
    return f"{1 - rmse / item_averages:.0%} closer than item averages"


def _is_worse(ndcg: float, bestsellers: float) -> bool:
    return ndcg < (1 - TIE) * bestsellers
