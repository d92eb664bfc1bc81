import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from nightmill.lib.simulate.shop import simulate_shop


@pytest.fixture(scope="module")
def shop():
    return simulate_shop(users=600, items=100, days=180, seed=5)


def test_the_flow_finds_the_planted_types_and_follows_them_for_a_week(project, shop):
    project.configure(sources=[project.source("events", shop.events)], segment={})
    assert project.run(as_of="2025-06-24T00:00Z")["segment"].status == "released"
    before = project.output("user_segments").set_index("user_id").segment_id
    outcome = project.run("segment", overrides=["seed=1"])["segment"]
    users, segments = project.output("user_segments").set_index("user_id"), project.output("segments")

    assert adjusted_rand_score(shop.customer_types, users.segment_id[shop.customer_types.index]) > 0.9
    assert users.previous_segment_id.dropna().to_dict() == before.to_dict()
    assert (users.segment_id[before.index] == before).mean() > 0.9
    names = users.segment_name.groupby(shop.customer_types).agg(lambda names: names.mode()[0])
    assert names["loyal"] == "recent, frequent, high spend"
    assert names[names.str.contains("lapsed")].index.tolist() == ["lapsed"]
    known = shop.events.dropna(subset="user_id")
    assert (segments["size"] * segments.spend).sum() == pytest.approx((known.quantity * known.price).sum())

    elbow = project.mlflow.get_metric_history(outcome.run_id, "distortion_by_k")
    assert sorted(point.step for point in elbow) == list(range(2, 11))
    assert "plots/elbow.png" in {file.path for file in project.mlflow.list_artifacts(outcome.run_id, "plots")}
    typed = pd.DataFrame({"spend": [4000, 200], "frequency": [25, 5], "recency_days": [2, 110]})
    assert project.model("segment").predict(typed).segment_name.tolist() == [names["loyal"], names["lapsed"]]


def test_the_model_assigns_columns_of_users_as_the_table_does(project, shop):
    settings = {"k": 4, "features": ["age", "newsletter"], "method": "textbook"}
    project.configure(sources=[project.source("users", shop.users)], segment=settings)
    assert project.run()["segment"].status == "released"
    assigned = project.model("segment").predict(shop.users[["age", "newsletter"]])
    pd.testing.assert_frame_equal(assigned, project.output("user_segments")[list(assigned)], check_dtype=False)


def test_retired_ids_are_not_reused(project, shop):
    project.configure(sources=[project.source("ratings", shop.ratings)], segment={"k": 4})
    ids = []
    for k in (4, 2, 3):
        project.run(overrides=[f"segment.k={k}"])
        ids.append(set(project.output("segments").segment_id))
    assert ids[0] == {1, 2, 3, 4}
    assert len(ids[2]) == 3
    assert not ids[2] & (ids[0] - ids[1])


def test_a_shop_of_guests_gets_a_plain_message(project, shop):
    project.configure(sources=[project.source("events", shop.events[shop.events.user_id.isna()])], segment={})
    outcome = project.run()["segment"]
    assert outcome.status == "failed"
    assert outcome.headline == "Segments need at least 3 users, but there are 0. Guests do not count."
