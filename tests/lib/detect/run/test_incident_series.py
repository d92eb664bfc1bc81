from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from jinja2 import Environment, PackageLoader, StrictUndefined

from nightmill.lib.core import sql
from nightmill.lib.detect.features.matrix import FeatureSpec, build_features
from nightmill.lib.detect.model.detector import DetectorModel, fit_detector
from nightmill.lib.detect.run.incident_series import MOST_INCIDENTS, incident_series, with_carried
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.outages import find_outages
from nightmill.lib.detect.run.pace import Pace
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.detect.tables import INCIDENTS

NONE = INCIDENTS.empty_table().to_pandas()
TIMES = pd.date_range("2024-01-01", periods=10 * 720, freq="2min", tz="UTC")
CYCLE = 50 + 20 * np.sin(np.arange(len(TIMES)) * 2 * np.pi / 720)
SPIKE = 7000


@pytest.fixture(scope="module", params=["host", None])
def fitted(request):
    """Machine 7's load follows the day, rises by 15 for good on day 6, and has a spike of one row on day 10."""
    rng = np.random.default_rng(0)
    load = CYCLE + rng.normal(size=len(TIMES)) + 15 * (TIMES >= "2024-01-06")
    rows = pd.DataFrame({"time": TIMES, "host": 7.0, "cpu": rng.normal(5, 1, len(TIMES)), "cpu load": load})
    rows.loc[SPIKE, "cpu load"] = 200
    settings = DetectorSettings(table="live", entity=request.param, fit_on="normal")
    spec = FeatureSpec(settings=settings, numeric=["cpu", "cpu load"], timezone="UTC")
    model = DetectorModel(spec, fit_detector(build_features(rows[:3600], spec.numeric, settings, "UTC"), settings, 0))
    others = rows[: len(rows) if request.param else 0].assign(host=8.0, **{"cpu load": 999.0})
    with sql.connect() as db:
        db.from_df(pd.concat([rows, others])).create("live")
        yield DetectorRun(db, "d", settings, "UTC", 0, 2, None, TIMES[-1], map, None), model


def incidents(run, count=1, **columns):
    usual = {"detector": "d", "entity": run.settings.entity and "7", "start": TIMES[SPIKE], "end": TIMES[SPIKE]}
    usual |= {"rows": 1, "peak_score": range(count), "reason": "cpu load 200 (expected 45); cpu 9 (expected 5)"}
    found = pd.DataFrame({"incident_id": list(map(str, range(count))), **usual, "release": 2, **columns})
    return found.reindex(columns=NONE.columns).astype(NONE.dtypes)


def test_the_band_follows_the_day_and_the_new_level_and_thinning_keeps_the_spike(fitted):
    run, model = fitted
    points = incident_series(run, model, incidents(run), NONE).to_pandas().set_index("time")
    assert set(points.feature) == {"cpu load"}
    assert 90 < len(points) <= 100
    assert (points.index[0], points.index[-1]) == (TIMES[SPIKE - 90], TIMES[SPIKE + 90])
    assert points.value[TIMES[SPIKE]] == points.value.max() == 200
    assert points.expected.to_numpy() == pytest.approx(pd.Series(CYCLE + 15, TIMES)[points.index].to_numpy(), abs=1.5)
    assert (points.high - points.low).to_numpy() == pytest.approx(6, abs=1.5)
    assert points.value.between(points.low, points.high).mean() > 0.9


def test_only_the_strongest_of_the_changed_incidents_get_a_series_and_recent_ones_are_carried(fitted):
    run, model = fitted
    known = incidents(run, MOST_INCIDENTS + 2)
    first = incident_series(run, model, known, NONE)
    assert set(first["incident_id"].to_pylist()) == set(known.incident_id[2:])
    untimed = incident_series(run, model, incidents(run, start=None, end=None), NONE)
    assert with_carried(untimed, first, [2]).equals(first)
    extended = known.assign(end=known.end.mask(known.incident_id == "5", TIMES[SPIKE + 20]))
    fresh = incident_series(replace(run, release=3), model, extended, known)
    releases = with_carried(fresh, first, [2]).to_pandas().groupby("incident_id").release.agg(set)
    assert releases.to_dict() == {name: {3 if name == "5" else 2} for name in known.incident_id[2:]}
    assert with_carried(fresh, first, []).equals(fresh)


def test_a_silence_is_told_in_local_time_under_the_same_id_and_shows_the_last_rows(fitted):
    run, model = fitted
    later = replace(run, as_of=TIMES[-1] + pd.Timedelta(hours=5))
    pace, zones = Pace(120, pd.Timedelta(hours=2), 2), ("UTC", "Asia/Tokyo")
    utc, tokyo = (find_outages(replace(later, timezone=zone), [], pace, None, False)[0] for zone in zones)
    assert set(tokyo.reason) == {"silent: no row since 2024-01-11 08:58 JST, where one comes every 2 min"}
    assert set(tokyo.incident_id) == set(utc.incident_id)
    assert incident_series(run, model, tokyo, NONE).to_pandas().time.max() == TIMES[-1]


@pytest.mark.parametrize("values", [[5, 9, 5], [0], [7, 7], [-1e300, 1e-300]])
def test_a_chart_stays_within_its_frame_and_escapes_the_features_name(values):
    jinja = Environment(loader=PackageLoader("nightmill.lib.report"), autoescape=True, undefined=StrictUndefined)
    jinja.filters["when"] = lambda time: f"{time:%H:%M}"
    chart = jinja.get_template("incident_chart.html").module.incident_chart
    band = {"feature": "<b>a & b</b>", "low": values[0], "high": values[0]}
    points = [{"time": time, "value": value, **band} for time, value in zip(TIMES, values, strict=False)]
    svg = ElementTree.fromstring(chart(points, TIMES[0], TIMES[0]).strip())
    assert {"<b>a & b</b>", "00:00"} <= {text.text for text in svg.iter("text")}
    line = np.array([pair.split(",") for pair in svg.find("polyline").get("points").split()[1:]], float)
    assert ((line > 0) & (line < [340, 90])).all()
    assert line[:, 1].argmin() == np.argmax(values)
    assert not chart([], None, None).strip()
