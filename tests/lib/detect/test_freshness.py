from datetime import UTC, datetime, timedelta

from nightmill.lib.detect.freshness import Freshness


def test_a_nightly_export_is_due_at_its_first_missed_night_and_a_live_feed_within_its_limit():
    midnight, limit, hour = datetime(2024, 3, 1, tzinfo=UTC), timedelta(minutes=30), timedelta(hours=1)
    nightly = Freshness(midnight, limit).after(midnight, limit, midnight + 2 * hour)
    assert midnight + 25 * hour < nightly.due < midnight + 26 * hour
    assert nightly.after(midnight, limit, midnight + 9 * hour) == nightly
    assert Freshness(midnight, limit).after(midnight, limit, midnight + hour / 60).due == midnight + limit
