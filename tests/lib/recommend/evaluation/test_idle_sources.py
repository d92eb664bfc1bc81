import numpy as np

from nightmill.lib.recommend.evaluation.idle_sources import idle_sources


def test_weak_sources_go_while_others_find_their_hits():
    spans = {
        "best": (0, 60),
        "strong": (0, 50),
        "twin": (60, 90),
        "other twin": (60, 90),
        "rare": (90, 99),
        "cold": (99, 100),
    }
    found = {name: np.isin(np.arange(100), range(*span)) for name, span in spans.items()}
    ndcg = dict.fromkeys(spans, 0.05) | {"best": 0.3, "strong": 0.2}
    assert idle_sources(found, ndcg, needed=["cold"]) == ["twin"]
