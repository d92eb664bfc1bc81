from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.events import define_events
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.features.matrix import build_features
from nightmill.lib.detect.run.fitting import read_and_fit
from nightmill.lib.detect.run.inputs import DetectorRun, define_history
from nightmill.lib.detect.run.scoring import score_new_rows
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.simulate.shop import simulate_shop

LINES = simulate_shop(users=400, items=60, days=90).events.sort_values("time", ignore_index=True)[:3000]
LINES = LINES.assign(amount=LINES.quantity * LINES.price, label=0, event_id=LINES.index.astype(str)).astype(
    {"quantity": float}
)
SETTINGS = DetectorSettings(table="events", window_days=3, model="full")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("nightmill.lib.detect.run.time_order.BLOCK_LINES", 700)
    monkeypatch.setattr("nightmill.lib.detect.run.order_lines.READ_LINES", 1100)


def night(folder, lines, earlier=None, verdicts=(), **changes):
    """The fit and all scores so far. `earlier` is the result of the night before."""
    days, history = (earlier[0].days, [earlier[1]]) if earlier else ({}, [])
    with sql.connect() as db:
        db.register("stored", pa.table(lines.sample(frac=1, random_state=0).reset_index(drop=True)))
        define_events(db, "from stored")
        for scores in history:
            db.from_arrow(scores).create("anomaly_history")
        define_history(db, [1], dict(verdicts))
        run = DetectorRun(db, "d", SETTINGS, "UTC", 0, 1, None, find_now(db, ["events"]), map, folder)
        run = replace(run, **{"checkpoint": folder / "past.npz", **changes})
        if (fit := read_and_fit(run, None, days)) is None:
            return None
        scores = score_new_rows(run, fit)
        incidents = scores.rows["event_id"][scores.rows["flagged"]]
        return fit, pa.concat_tables([*history, *scores.batches(incidents)])


def assert_resumes(folder, lines, earlier, resumes, **options):
    resumed, fresh = (night(folder, lines, earlier, **options, **changes) for changes in ({}, {"checkpoint": None}))
    assert (len(resumed[0].rows) < len(lines)) == resumes
    assert resumed[0].model.detector.threshold == pytest.approx(fresh[0].model.detector.threshold)
    pd.testing.assert_frame_equal(resumed[1].to_pandas(), fresh[1].to_pandas())
    return resumed


def test_blocks_give_the_features_of_one_frame_and_lines_without_a_time_none(tmp_path):
    lines = LINES.assign(time=LINES.time.mask(LINES.index % 500 == 7))
    fit, scores = night(tmp_path, lines)
    whole = build_features(lines, [], SETTINGS, "UTC", ["country"])
    places = scores["row_id"].to_numpy().astype(int)
    assert sorted(places) == list(lines.index)
    np.testing.assert_allclose(fit.features[np.arange(3000)].values, whole.values[places], atol=1e-9)
    np.testing.assert_allclose(scores["score"], fit.model.detector.predict(whole)["score"][places], atol=1e-9)


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        pytest.param(lambda lines: pd.concat([lines, lines.loc[[2400]]]), True, id="late in the window"),
        pytest.param(lambda lines: pd.concat([lines, lines.loc[[40]]]), False, id="late before it"),
        pytest.param(lambda lines: lines[lines.user_id != lines.user_id.mode()[0]], False, id="forgotten"),
        pytest.param(lambda lines: lines.drop(index=range(1900, 2950)), False, id="window retracted"),
        pytest.param(lambda lines: lines.assign(amount=lines.amount.mask(lines.index == 9, 1)), False, id="amount"),
        pytest.param(lambda lines: lines.assign(label=(lines.index == 9).astype(int)), False, id="label"),
    ],
)
def test_a_night_from_the_checkpoint_scores_as_one_from_the_first_line(tmp_path, change, resumes):
    assert_resumes(tmp_path, change(LINES), night(tmp_path, LINES[:2800]), resumes)


def test_an_old_harmless_incident_is_read_once_and_then_carried(tmp_path):
    lines = LINES.assign(
        quantity=LINES.quantity.mask(LINES.index == (old := LINES.user_id[200:].first_valid_index()), 5000)
    )
    verdicts = {str(old): "harmless"}
    result = night(tmp_path, lines[:2400])
    for count, resumes in ((2600, False), (2800, True), (3000, True)):
        late_copy = lines.loc[[old]]
        result = assert_resumes(tmp_path, pd.concat([lines[:count], late_copy]), result, resumes, verdicts=verdicts)
        assert len(result[0].model.detector.suppressions[lines.user_id[old]]) == 2
    assert len(result[1]) == 3001


def test_a_checkpoint_that_is_cut_short_or_from_another_time_zone_counts_as_none(tmp_path):
    first, file = night(tmp_path, LINES[:2800]), tmp_path / "past.npz"
    file.write_bytes(file.read_bytes()[:-1000])
    assert_resumes(tmp_path, LINES, first, False)
    assert_resumes(tmp_path, LINES, first, False, timezone="Asia/Tokyo")


def test_a_log_that_is_empty_or_barely_longer_than_the_window_needs_no_checkpoint(tmp_path):
    days = LINES.time.dt.normalize()
    fit, _ = night(tmp_path, LINES, settings=SETTINGS.model_copy(update={"window_days": np.ptp(days).days - 1}))
    assert len(fit.rows) == len(LINES)
    assert not (tmp_path / "past.npz").exists()
    assert night(tmp_path, LINES[:0]) is None
