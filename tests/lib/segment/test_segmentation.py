import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn.metrics import adjusted_rand_score

from nightmill.lib.core.errors import UserError
from nightmill.lib.segment import checks, tables
from nightmill.lib.segment.choice import choose_k, foresight
from nightmill.lib.segment.identity import PreviousSegments
from nightmill.lib.segment.kmeans import overlap
from nightmill.lib.segment.segmentation import segment_users
from nightmill.lib.segment.settings import SegmentSettings

CORNERS = [(0, 0), (0, 10), (10, 0), (10, 10)]


def users(**columns):
    return pd.DataFrame(columns).rename(index="u{:04}".format)


def blobs(centres, seed=0):
    points = np.random.default_rng(seed).normal(np.repeat(centres, 50, axis=0), 0.5)
    return users(x=points[:, 0], y=points[:, 1])


def fit(features, previous=None, seed=0, **settings):
    return segment_users(features, SegmentSettings(**{"restarts": 5, **settings}), seed, previous)


def served(found):
    return PreviousSegments(found.model, found.user_segments.set_index("user_id").segment_id, found.model.ids.max() + 1)


@pytest.mark.parametrize("centres", [CORNERS[::3], CORNERS[:3], CORNERS, [*CORNERS, (20, 0), (20, 10), (5, 20)]])
def test_auto_finds_the_planted_number(centres):
    found = fit(blobs(centres))
    assert adjusted_rand_score(np.repeat(range(len(centres)), 50), found.user_segments.segment_id) == 1
    assert found.segments.stability.min() > 0.95


def test_a_shapeless_cloud_is_called_so_and_still_gives_a_usable_number():
    cloud = users(**dict(zip("abcd", np.random.default_rng(0).normal(size=(4, 400)), strict=True)))
    found = fit(cloud)
    assert 4 <= len(found.segments) <= 10
    assert found.segments.stability.mean() < 0.75
    assert "no clear groups" in checks.notes(found)[0]


def test_the_previous_k_stays_unless_another_is_clearly_better():
    curves = pd.DataFrame({"silhouette": [0.45, 0.3, 0.33, 0.2], "stability": 1, "foresight": np.nan}, [3, 4, 5, 6])
    assert [choose_k(curves, 500, previous) for previous in (None, 3, 4, 6, 40)] == [5, 5, 4, 5, 5]


def test_foresight_and_overlap_worked_by_hand():
    points, later = np.array([[0.0], [0], [9], [9]]), np.array([0.0, 2, 4, 6])
    assert foresight(points, later, 2, np.random.default_rng(0)) == pytest.approx(1 - (4 / 2) / (20 / 3))
    assert overlap(np.array([0, 0, 1, 1]), np.array([0, 0, 0, 1]), (2, 2)).tolist() == [[2 / 3, 0], [1 / 4, 1 / 2]]


@pytest.mark.parametrize("method", ["breathing", "textbook"])
def test_unscaled_distances_and_profiles_are_in_the_features_own_units(method):
    found = fit(users(size=[0.0, 1, 5, 100, 104]), k=2, scale="none", method=method)
    assert found.user_segments.distance.tolist() == pytest.approx([2, 1, 3, 2, 2])
    assert found.segments.drop(columns="stability").to_dict("list") == {
        "segment_id": [1, 2],
        "name": ["low size", "high size"],
        "size": [3, 2],
        "mean_size": [2, 102],
        "median_size": [1, 102],
    }


def test_three_wholesalers_are_no_segment_and_the_unit_does_not_matter():
    rng = np.random.default_rng(0)
    pounds = users(spend=[*rng.lognormal(5, 1, 600), 1e6, 2e6, 3e6], age=rng.uniform(20, 70, 603))
    found = fit(pounds, k=4)
    assert found.segments["size"].min() > 60
    in_pence = fit(pounds.assign(spend=pounds.spend * 100), k=4)
    assert in_pence.user_segments.segment_id.equals(found.user_segments.segment_id)


def test_text_missing_and_constant_features():
    features = users(plan=["free", "pro", None] * 20, age=[30, 60, np.nan] * 20, one=1.0)
    found = fit(features, k=3)
    assert set(found.segments.name) == {"plan free, low age", "plan pro, high age", "typical"}
    assert sorted(found.segments["plan pro"]) == [0, 0, 1]
    assert [note.split("'")[1] for note in checks.notes(found)] == ["age", "one"]
    assert found.model.predict(users(plan=["unheard of"], age=[np.inf], one=[1.0])).segment_name.item() == "typical"


@pytest.mark.parametrize(
    ("features", "k", "message"),
    [
        (users(x=[1.0, 2]), "auto", "at least 3 users"),
        (users(x=[0.1] * 9), "auto", "nothing tells segments apart"),
        (users(x=[1.0, 2] * 9), 3, "at most 2 segments"),
        (users(x=[1.0, 2, 3]), 3, "at most 2 segments"),
        (users(x=[1.0, 2, 3], y=np.nan), 2, "'y' is empty"),
        (users(email=[f"{n}@example.org" for n in range(99)]), 2, "text with 99 different values"),
    ],
)
def test_hopeless_data_gets_a_plain_message(features, k, message):
    with pytest.raises(UserError, match=message):
        fit(features, k=k)


@pytest.mark.parametrize("seed", range(24))
def test_few_users_with_many_ties_give_valid_segments(seed):
    rng = np.random.default_rng(seed)
    ties = rng.choice([0, 0, 0, 0, 1, 2, 50], (2, rng.integers(1, 40)))
    features = users(a=[0, 1, *ties[0]], b=[0, 0, *ties[1]])
    k = min(len(features.drop_duplicates()), len(features) - 1, 6) if seed % 3 else "auto"
    found = fit(features, seed=seed, k=k, scale="none", method=["breathing", "textbook"][seed % 2])
    assert k in ("auto", len(found.segments))
    assert found.segments.name.is_unique
    assert found.segments.stability.between(0, 1).all()
    assert found.segments.set_index("segment_id")["size"].to_dict() == dict(
        found.user_segments.segment_id.value_counts()
    )


def test_ids_and_names_stay_and_a_new_segment_gets_an_unused_id():
    first = fit(blobs(CORNERS), k=4)
    second = fit(blobs([*CORNERS, (5, 5)], seed=1).drop("u0000"), served(first), seed=1, k=5)
    old, new = second.user_segments[:199], second.user_segments[199:]
    columns = ["user_id", "segment_id", "segment_name"]
    assert old[columns].equals(first.user_segments[columns][1:].reset_index(drop=True))
    assert (old.previous_segment_id == old.segment_id).all()
    assert new.previous_segment_id.isna().all()
    assert set(new.segment_id) == {5}


def test_a_name_that_no_longer_fits_is_replaced():
    first = fit(blobs(CORNERS), k=4)
    second = fit(-blobs(CORNERS), served(first), k=4)
    before, after = first.user_segments.iloc[0], second.user_segments.iloc[0]
    assert before.segment_id == after.segment_id
    assert (before.segment_name, after.segment_name) == ("low x, low y", "high x, high y")


def test_a_chosen_name_holds_until_it_is_lifted_and_stays_unique():
    features = blobs(CORNERS)
    first = fit(features, k=4)
    own = first.segments.name.tolist()
    named = fit(features, served(first), k=4, names={1: "VIP", 2: own[2], 9: "Nobody"})
    assert named.segments.name[:2].tolist() == ["VIP", own[2]]
    assert named.segments.name.is_unique
    assert set(named.user_segments.segment_name) == set(named.segments.name)
    assert "segment 9" in checks.notes(named, [1, 2, 9])[0]
    assert fit(features, served(named), k=4).segments.name[:2].tolist() == own[:2]
    with pytest.raises(ValidationError, match="a different, non-empty name"):
        SegmentSettings(names={1: "VIP", 2: "VIP "})


def test_customers_who_changed_are_told_apart_from_a_model_that_changed():
    first = fit(users(x=[0.0] * 4 + [100] * 3 + [120] * 2), k=2, scale="none")
    features = users(x=[0.0, 0, 100, 120, 100, 100, 100, 120, 120, 0]).drop("u0000")
    previous = served(first)
    second = fit(features, previous, k=3, scale="none")
    rows = second.user_segments
    rows["change_cause"] = tables.change_causes(rows, features, previous)
    assert rows.change_cause.fillna("").tolist() == ["", "customer", "both", "", "", "", "model", "model", "new"]
    counts = tables.count_moves(rows, previous).groupby("cause").users.sum()
    assert counts.to_dict() == {"stayed": 4, "customer": 1, "both": 1, "model": 2, "new": 1, "gone": 1}
    may, june = datetime(2024, 5, 1, tzinfo=UTC), datetime(2024, 6, 1, tzinfo=UTC)
    previous = replace(previous, changed_at=pd.Series(may, previous.segment_ids.index))
    dates = tables.output_tables(None, None, second, previous, june)["user_segments"].changed_at
    assert dates.dt.month.tolist() == [5, 6, 6, 5, 5, 5, 6, 6, 6]
    assert set(tables.change_causes(rows, features.astype(str), previous).dropna()) == {"model", "new"}


def test_memory_is_a_few_hundred_bytes_per_user():
    features = pd.DataFrame({"x": np.tile([0.0, 1, 5, 6], 25_000), "y": 1.0})
    tracemalloc.start()
    fit(features, k=2, restarts=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 800 * len(features)


def test_equally_good_splits_do_not_take_turns():
    turns = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = users(x=np.cos(turns), y=np.sin(turns))
    first = served(fit(ring, k=3))
    assert min(checks.kept_share(fit(ring, first, seed, k=3)) for seed in (1, 2, 3)) == 1


@pytest.mark.parametrize(
    ("spoil", "sign"),
    [
        (lambda rows: rows[::4], "Only 25%"),
        (lambda rows: rows.assign(y=0.0), "'y' told segments apart"),
        (lambda rows: rows[["x"]], "'y' told segments apart"),
        (lambda rows: rows.where(rows.x > rows.x.nlargest(9).min(), 0), "One segment holds 96%"),
    ],
)
def test_broken_data_is_a_problem(spoil, sign):
    good = blobs(CORNERS)
    previous, broken = served(fit(good, k=4)), spoil(good)
    assert checks.problems(fit(good, previous, k=4), previous) == []
    assert sign in " ".join(checks.problems(fit(broken, previous, k=4), previous))


@pytest.mark.parametrize("k", [1, 101, 2.5, True, "many", None])
def test_an_unusable_k_is_refused(k):
    with pytest.raises(ValidationError, match="auto or a whole number from 2 to 100"):
        SegmentSettings(k=k)


@pytest.mark.parametrize(("count", "most"), [(20, 2), (59, 3), (100, 6)])
def test_few_users_get_few_segments(count, most):
    cloud = users(**dict(zip("abc", np.random.default_rng(count).normal(size=(3, count)), strict=True)))
    assert 2 <= len(fit(cloud).segments) <= most


def test_few_users_in_clear_groups_get_a_segment_for_each():
    assert fit(blobs(CORNERS)[::10]).segments["size"].tolist() == [5] * 4


@pytest.mark.parametrize(
    ("x", "sizes"),
    [([0] * 10 + [100] * 10 + [900, 901], [12, 10]), ([1] * 20 + [9], [21]), ([1, 2, 50, 51], [4])],
)
def test_one_or_two_users_are_no_segment_unless_k_is_given(x, sizes):
    features = users(x=np.array(x, float))
    first = fit(features, scale="none")
    again = fit(features, served(first), seed=1, scale="none")
    assert first.segments["size"].tolist() == sizes
    assert checks.kept_share(again) == 1
    assert any("second segment" in note for note in checks.notes(first)) == (len(sizes) == 1)
    assert checks.metrics(again, tables.count_moves(again.user_segments.assign(change_cause=None), None))["k"] == len(
        sizes
    )
    assert fit(features, k=2, scale="none").segments["size"].min() <= 2


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"spend": [38, 42]}, ["typical (1)", "typical (2)"]),
        ({"spend": [38, 42], "recency_days": [10, 200], "country": ["UK"] * 2}, ["lapsed", "recent"]),
        ({"spend": [38, 400], "recency_days": [1, 4]}, ["high spend", "low spend"]),
        (
            {"spend": [38, 42, 400], "age": [20, 60, 40]},
            ["high spend", "low spend, high age", "low spend, low age"],
        ),
        ({"mean_rating": [3.4, 4.0]}, ["critical", "generous"]),
        ({"born": [1960, 1995]}, ["high born", "low born"]),
    ],
)
def test_only_a_real_difference_is_named(columns, names):
    features = users(**{name: np.repeat(values, 10) for name, values in columns.items()})
    assert sorted(fit(features, k=len(names)).segments.name) == names
