import numpy as np
import pandas as pd
import pytest

from nightmill.lib.segment.segmentation import segment_users
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.segment.tables import output_tables

FORECAST = pd.DataFrame({"user_id": list("abz"), "expected_spend": [10, 2.5, 99], "at_risk": [True, False, True]})


def tables(forecast=None, **columns):
    """Users a to d are in segment 1, and e to g in segment 2."""
    features = pd.DataFrame({"x": [1, 2, 3, 4, 900, 901, 902], **columns}, index=list("abcdefg"))
    found = segment_users(features, SegmentSettings(k=2, scale="none", restarts=1), 0)
    return output_tables(None, None, found, None, None, forecast=forecast)


def test_users_carry_their_features_and_none_replaces_a_column_of_the_table():
    users = tables(Distance=7, feature_distance=8, segment_id="s", age=[np.nan, *[30] * 6])["user_segments"]
    assert users.segment_id.tolist() == [1, 1, 1, 1, 2, 2, 2]
    own = {"x": 2, "feature_feature_Distance": 7, "feature_distance": 8, "feature_segment_id": "s", "age": 30}
    assert users.iloc[1, 7:].to_dict() == own
    assert users.age.isna().tolist() == [True, *[False] * 6]


def test_segments_sum_the_forecast_of_their_members():
    segments = tables(FORECAST, expected_spend=5)["segments"]
    assert segments.expected_spend.tolist() == [12.5, 0]
    assert segments.at_risk_share.tolist() == [0.25, 0]
    assert segments.mean_expected_spend.tolist() == [5, 5]
    assert tables(expected_spend=5)["segments"].expected_spend.tolist() == [5, 5]


@pytest.mark.parametrize("null", [None, np.nan])
def test_a_forecast_without_prices_gives_no_spend(null):
    segments = tables(FORECAST.assign(expected_spend=null))["segments"]
    assert segments.expected_spend.isna().all()
    assert segments.at_risk_share.tolist() == [0.25, 0]
