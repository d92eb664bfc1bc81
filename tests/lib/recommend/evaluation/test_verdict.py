import pytest

from nightmill.lib.recommend.evaluation.verdict import against_bestsellers, against_item_averages, list_warnings


@pytest.mark.parametrize(
    ("ndcg", "bestsellers", "words", "warns"),
    [
        (0.384, 0.096, "4.0× as accurate as bestsellers", False),
        (0.098, 0.1, "about as accurate as bestsellers", False),
        (0.05, 0.1, "only 50% as accurate as bestsellers", True),
        (0, 0.1, "only 0% as accurate as bestsellers", True),
        (0.1, 0, "more accurate than bestsellers, which had no hit", False),
        (0, 0, "without a hit, as are bestsellers", False),
    ],
)
def test_lists_are_set_against_bestsellers(ndcg, bestsellers, words, warns):
    assert against_bestsellers(ndcg, bestsellers) == words
    assert ["recommend.rank_by" in warning for warning in list_warnings(ndcg, bestsellers)] == [True] * warns


def test_ratings_are_set_against_item_averages():
    assert against_item_averages(0.69, 1) == "31% closer than item averages"
    assert against_item_averages(1.1, 1) == against_item_averages(0, 0) == "no closer than item averages"
