import numpy as np
import pandas as pd
from matplotlib.dates import num2date

from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.report import recommend_plots, segment_plots
from nightmill.lib.segment.segmentation import segment_users
from nightmill.lib.segment.settings import SegmentSettings


def test_long_names_stay_inside_the_segments_plots():
    names = [f"orders_in_the_web_shop_{number}" for number in range(8)]
    features = pd.DataFrame(np.random.default_rng(0).lognormal(9, 1, (200, 8)), columns=names).rename(index=str)
    found = segment_users(features, SegmentSettings(k=4, restarts=1), 0)
    segments = found.segments.assign(name="recent, frequent, high spend, many orders in the web shop, newer")
    items = pd.DataFrame({"segment_id": [1, 2], "item_id": "a", "title": "Enamel teapot " * 5, "share": 1, "lift": 12})
    moves = pd.DataFrame({"previous_segment_id": [1, 9], "segment_id": 2, "cause": ["model", "both"], "users": 1500})
    tables = {"segments": segments, "segment_items": items, "segment_moves": moves}
    plots = dict(segment_plots.all_plots(found, tables, scaled=True))
    assert {"profiles", "map", "typical_items", "moves"} <= set(plots)
    for figure in plots.values():
        figure.draw_without_rendering()
        for text in (text for panel in figure.axes for text in panel.texts):
            assert 0 <= text.get_window_extent().x0 <= text.get_window_extent().x1 <= figure.bbox.x1, text


def test_the_leaderboard_has_words_for_every_built_in_source():
    titles = {name: spec.title for name, spec in RecommendSettings().source_specs().items()}
    board = pd.DataFrame({"ranking": [*titles, "ranker"], "ndcg": 0.2, "ndcg_low": 0.1, "ndcg_high": 0.3})
    labels = {
        label.get_text() for label in recommend_plots.leaderboard(board, "next", titles).axes[0].get_yticklabels()
    }
    assert {"Bought next (in use)", "Bestsellers", "All combined"} < labels
    assert len(labels) == len(board)


def test_published_lists_are_charted_by_local_day_from_the_second_day_on():
    end = pd.to_datetime(["2025-01-01 12:00", "2025-01-01 23:30"], utc=True)
    record = pd.DataFrame({"end": end, "users": 5, "ndcg": 0.4, "popular_ndcg": 0.1})
    assert recommend_plots.published_quality(record, "UTC") is None
    line = recommend_plots.published_quality(record, "Europe/Berlin").axes[0].lines[0]
    assert [day.day for day in num2date(line.get_xdata(orig=False))] == [1, 2]
