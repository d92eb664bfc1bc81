from types import SimpleNamespace

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from nightmill.flows.segment import SEGMENT
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.releases import Manifest
from nightmill.lib.store.workspace import Workspace
from nightmill.tasks.segment import read_forecast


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
    revenue = segments["size"] * segments.spend
    assert segments.revenue_share.tolist() == pytest.approx((revenue / revenue.sum()).tolist())
    stayed = users.segment_id.eq(users.previous_segment_id).fillna(False)
    assert set(users.changed_at[stayed]) == {pd.Timestamp("2025-06-24T00:00Z")}
    assert set(users.changed_at[~stayed]) == {shop.events.time.max()}
    assert project.output("segment_moves").users.sum() == len(users)
    assert set(project.output("segment_items").segment_id) == set(segments.segment_id)

    elbow = project.mlflow.get_metric_history(outcome.run_id, "distortion_by_k")
    assert sorted(point.step for point in elbow) == list(range(2, 11))
    plots = {file.path for file in project.mlflow.list_artifacts(outcome.run_id) if not file.is_dir}
    assert plots == {f"{name}.png" for name in ("elbow", "profiles", "map", "typical_items", "moves")}
    typed = pd.DataFrame({"spend": [4000, 200], "frequency": [25, 5], "recency_days": [2, 110]})
    typed = typed.assign(tenure_days=[175, 170], breadth=[50, 12])
    assert project.model("segment").predict(typed).segment_name.tolist() == [names["loyal"], names["lapsed"]]


def test_the_model_assigns_a_mix_of_features_as_the_table_does(project, shop):
    settings = {"k": 4, "features": ["behaviour", "age", "country", "newsletter"], "method": "textbook"}
    sources = [project.source("users", shop.users[20:]), project.source("events", shop.events)]
    project.configure(sources=sources, segment={**settings, "names": {1: "Core"}})
    assert project.run()["segment"].status == "released"
    users = project.output("user_segments")
    assert (
        users.set_index("user_id").age.dropna().to_dict().items()
        < shop.users.set_index("user_id").age.to_dict().items()
    )
    assert users.age.isna().any()
    assigned = project.model("segment").predict(users.iloc[:, 7:])
    pd.testing.assert_frame_equal(assigned, users[list(assigned)], check_dtype=False)
    assert project.output("segments").name[0] == "Core"
    assert project.output("segments").revenue_share.sum() == pytest.approx(1)


def test_retired_ids_are_not_reused(project, shop, without_plots):
    sources = [project.source("ratings", shop.ratings), project.source("items", shop.items)]
    project.configure(sources=sources, segment={"k": 4})
    ids = []
    for k in (4, 2, 3):
        project.run(overrides=[f"segment.k={k}"])
        ids.append(set(project.output("segments").segment_id))
        release = project.workspace.releases("segment").in_service()
        assert "next_segment_id" not in release.manifest().metrics
    # As an older version left it.
    (release.path / "next_segment_id.json").unlink()
    manifest = release.manifest().model_copy(update={"metrics": {"next_segment_id": 40.0}})
    (release.path / "manifest.json").write_text(manifest.model_dump_json())
    project.run(overrides=["segment.k=4"])
    assert min(set(project.output("segments").segment_id) - ids[2]) == 40
    assert ids[0] == {1, 2, 3, 4}
    assert len(ids[2]) == 3
    assert not ids[2] & (ids[0] - ids[1])
    assert project.output("segments").filter(like="taste ").sum(axis="columns").between(0.8, 1.001).all()
    assert project.output("segment_items").title.notna().all()


def test_everyone_with_one_order_is_segmented_by_when_it_came(project):
    times = pd.to_datetime(["2025-01-01", "2025-06-01"] * 6, utc=True)
    orders = pd.DataFrame({"user_id": list("abcdefghijkl"), "item_id": "x", "time": times})
    project.configure(sources=[project.source("events", orders)], segment={})
    assert project.run()["segment"].status == "released"
    assert project.output("user_segments").segment_name.tolist() == ["lapsed, long-standing", "recent, newer"] * 6
    assert project.output("segment_items").empty


def test_no_events_yet_get_a_plain_message(project, shop):
    project.configure(sources=[project.source("events", shop.events[:50])], segment={})
    outcome = project.run(as_of="2001-01-01T00:00Z")["segment"]
    assert (outcome.status, outcome.headline[:47]) == ("failed", "Segments need at least 3 users, but there are 0")


def test_a_shop_of_guests_gets_a_plain_message(project, shop):
    project.configure(sources=[project.source("events", shop.events[shop.events.user_id.isna()])], segment={})
    outcome = project.run()["segment"]
    assert outcome.status == "failed"
    assert outcome.headline == "Segments need at least 3 users, but there are 0. Guests do not count."


def test_a_forecast_is_used_only_if_it_is_on_readable_and_not_from_the_future(tmp_path):
    workspace, made = Workspace(tmp_path), pd.Timestamp("2025-06-01T00:00Z")

    def read(value=True, now=made):
        params = SEGMENT.params(SegmentSettings(), SimpleNamespace(section=lambda _: value))
        run = SimpleNamespace(params=params, extra=SEGMENT.extra_inputs(workspace), workspace=workspace, now=now)
        forecast, notes = read_forecast.fn(run)
        return " ".join(notes) if forecast is None else forecast.expected_spend.tolist()

    assert "value has no release in service" in read()
    releases = workspace.releases("value")
    draft = releases.start_draft()
    pd.DataFrame({"user_id": ["a"], "expected_spend": 7.0, "at_risk": True}).to_parquet(draft.table("customer_value"))
    facts = dict.fromkeys(["fingerprint", "code_version", "headline", "run_id"], "")
    facts |= dict.fromkeys(["replaces", "upstream", "model_id"]) | {"inputs": {}, "settings": {}, "metrics": {}}
    releases.publish(draft, Manifest(flow="value", number=1, created=made, as_of=made, **facts))
    assert read() == [7]
    assert read(value=None) == ""
    assert "later than this run's data" in read(now=made - pd.Timedelta(days=1))
    releases.folder(1).table("customer_value").write_text("cut off")
    assert "release 1 of value cannot be read" in read()
    releases.folder(1).store.clear()
    assert "release 1 of value cannot be read" in read()
