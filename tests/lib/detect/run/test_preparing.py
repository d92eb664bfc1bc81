import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.detect.features.matrix import FeatureSpec, build_features
from nightmill.lib.detect.features.shape import Shape
from nightmill.lib.detect.model.detector import DetectorModel, fit_detector
from nightmill.lib.detect.run.inputs import define_history
from nightmill.lib.detect.run.keys import keyed_rows
from nightmill.lib.detect.run.preparing import prepare
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.serving.detect import Detectors

TIMES = pd.date_range("2024-01-01", periods=600, freq="min", tz="UTC")
NOISE = np.random.default_rng(0).normal(size=len(TIMES)).round(2)
COUNTS = np.random.default_rng(0).poisson(20, len(TIMES)).astype(float)


def metric(name, values, times=TIMES, host="a", **labels):
    return pd.DataFrame({"time": times, "host": host, "metric": name, **labels, "value": values})


def prepared(rows, known=None, entity="host", scored=None, **settings):
    """The prepared rows with their keys, the shape, and the settings."""
    with sql.connect() as db:
        db.from_df(rows).create("live")
        define_history(db, [], {})
        if scored is not None:
            db.execute("insert into _published by name select 'd' as detector, host as entity, time from scored")
        settings, shape = prepare(db, "d", DetectorSettings(table="live", entity=entity, **settings), known or Shape())
        found = db.sql(keyed_rows(db, "d", "live", {})[0]).df().drop(columns=["row_id", "label", "_known"])
    return found.sort_values([*filter(None, [settings.entity]), "time"], ignore_index=True), shape, settings


def test_metrics_at_different_moments_and_steps_share_a_row():
    rows = pd.concat(
        [
            metric("cpu", NOISE, TIMES + pd.Timedelta(seconds=7)),
            metric("load", NOISE[::5], TIMES[::5] + pd.Timedelta(seconds=41)),
            metric("size", NOISE[::60], TIMES[::60]),
            metric("gpu", NOISE[300:], TIMES[300:], host="b"),
        ]
    )
    wide, _, settings = prepared(rows, entity=None)
    a, b = (own for _, own in wide.groupby(settings.entity))
    assert list(a.time) == list(TIMES[::5])
    assert a.cpu.to_numpy() == pytest.approx(NOISE.reshape(-1, 5).mean(axis=1))
    assert list(a.load) == list(NOISE[::5])
    assert (a["size"].count(), a.gpu.count(), b.gpu.count(), b.cpu.count()) == (10, 0, 60, 0)


def test_only_the_labels_that_tell_series_apart_are_in_their_names():
    common = {"job": "node", "version": np.where(np.arange(600) < 300, "1.0", "1.1")}
    cpus = [metric("cpu", NOISE, mode=mode, core=core, **common) for mode in ("idle", "user") for core in (0.0, 1.0)]
    shape = prepared(pd.concat([*cpus, metric("load", NOISE, **common)]))[1]
    assert list(shape.series) == [f"cpu{{mode={mode},core={core}}}" for mode in ("idle", "user") for core in "01"] + [
        "load"
    ]


def test_cloudwatch_has_a_feature_for_each_statistic():
    rows = pd.concat(
        pd.DataFrame({"time": TIMES, "Namespace": "AWS/EC2", "MetricName": name, "InstanceId": "i-1", **columns})
        for name, columns in {
            "CPUUtilization": {"Unit": "Percent", "Average": NOISE, "SampleCount": 5.0},
            "NetworkIn": {"Unit": "Bytes", "Sum": COUNTS, "SampleCount": 5.0},
        }.items()
    )
    _, shape, settings = prepared(rows, entity=None)
    assert (settings.entity, list(shape.series)) == ("InstanceId", ["CPUUtilization Average", "NetworkIn Sum"])
    assert not shape.counters


def test_long_format_is_known_by_its_structure_and_a_log_or_a_status_is_none():
    rows = pd.concat([metric("cpu", NOISE), metric("time", COUNTS)]).rename(columns={"metric": "was", "value": "wert"})
    assert list(prepared(rows)[1].series.values()) == ["cpu", "time'"]
    rng = np.random.default_rng(0)
    log = rows.assign(time=TIMES[0] + pd.to_timedelta(rng.integers(10**5, size=len(rows)), "s"))
    status = rows[:600].assign(was=np.where(np.arange(600) % 100 < 10, "busy", "idle"))
    assert not prepared(log)[1].values
    assert not prepared(rows[:600].rename(columns={"was": "name"}).assign(max=COUNTS))[1].values
    assert not prepared(status)[1].values


def test_a_row_waits_for_the_rest_of_its_step_and_then_stays_as_it_is():
    rows = pd.concat([metric("cpu", NOISE), metric("load", NOISE[::5], TIMES[::5]), metric("n_total", COUNTS.cumsum())])
    rows = rows.sort_values("time", kind="stable")
    for end in (1100, 1101, 1105, 1110):
        early, shape, _ = prepared(rows[:end])
        pd.testing.assert_frame_equal(early, prepared(rows, shape)[0][:100], check_exact=True)


@pytest.mark.parametrize("long", [False, True])
def test_a_counter_is_a_rate_that_is_unknown_at_a_reboot_a_wrap_and_a_false_zero(long):
    total = (COUNTS.cumsum() + 2**32 - 2_000) % 2**32
    total[400:], total[500] = COUNTS[400:].cumsum(), 0
    rows = (
        metric("requests_total", total) if long else pd.DataFrame({"time": TIMES, "host": "a", "requests_total": total})
    )
    rates = prepared(rows)[0].requests_total
    assert list(rates.index[rates.isna()]) == [0, total[:400].argmin(), 400, 500, 501]
    assert list(rates.dropna()) == list(COUNTS[rates.notna()])


def test_a_dropped_sample_leaves_the_next_rate_unknown():
    rates = prepared(metric("requests_total", COUNTS.cumsum()).drop(index=300))[0].requests_total
    assert list(rates.index[rates.isna()]) == [0, 300]


def test_counters_are_known_by_values_and_names_and_a_leak_is_none():
    rising, rare = COUNTS.cumsum(), (COUNTS > 28).cumsum().astype(float)
    counters = {"errors_total": 0.0, "restarts": rare, "x17": rising, "node_disk_written_bytes_total": rising}
    counters |= {"container_cpu_usage_seconds_total": rising / 7}
    gauges = {
        "memory": rising,
        "disk_used_bytes": rising,
        "rss": rising % 4000,
        "memory_total": 64.0,
        "wear": rising / 7,
    }
    gauges |= {"orders_total": COUNTS, "error_count": 0.0, "failed_total": COUNTS // 29, "up": 1.0 * (COUNTS < 33)}
    rows = pd.DataFrame({"time": TIMES, "host": "a", **counters, **gauges})
    shape = prepared(rows)[1]
    assert set(shape.counters) == set(counters)
    assert set(prepared(rows.assign(orders_total=rising), shape)[1].counters) == set(counters)


def test_a_wide_table_keeps_its_keys_and_the_textbook_its_values():
    rows = pd.DataFrame({"time": TIMES, "host": "a", "sent_total": COUNTS.cumsum(), "status": "ok"})
    (rates, shape, _), (plain, *_) = prepared(rows), prepared(rows, transform="none")
    assert (list(shape.counters), shape.states) == (["sent_total"], {"status": ["ok"]})
    assert list(rates["_key"]) == list(plain["_key"])
    assert list(plain.sent_total) == list(rows.sent_total)


def test_too_many_series_name_their_label():
    rows = pd.concat([metric("cpu", 1.0, TIMES[n], pid=[f"p{pid}" for pid in range(2001)]) for n in range(6)])
    with pytest.raises(UserError, match="2,001 series by metric, pid"):
        prepared(rows)


@pytest.mark.parametrize("kept", [None, ["time", "host", "status"], ["time", "host"]])
def test_the_model_takes_the_rows_as_exported_and_names_a_rare_status_and_a_rate(kept):
    rows = pd.DataFrame({"time": TIMES, "host": "a", "status": "ok", "cpu": NOISE, "sent_total": COUNTS.cumsum()})
    rows.loc[100:119, "status"], rows.loc[550, "status"] = "busy", "degraded"
    rows.loc[580:, "sent_total"] += 500
    rows = rows.melt(kept, var_name="metric").astype({"value": float if "status" in kept else "str"}) if kept else rows
    wide, shape, settings = prepared(rows[rows.time < TIMES[500]])
    numeric = sorted(wide.select_dtypes(float))
    spec = FeatureSpec(settings=settings, numeric=numeric, timezone="UTC", shape=shape)
    detector = fit_detector(build_features(wide, numeric, settings, "UTC"), settings, 0)
    scores = Detectors({"d": DetectorModel(spec, detector)}).predict(rows.astype({"time": str})[::-1])
    reasons = scores.reason.groupby(rows.time).first()[500:].dropna()
    assert list(reasons.index) == [TIMES[550], TIMES[580]]
    assert reasons.iloc[0] == "status is degraded, where it is mostly ok"
    assert reasons.iloc[1].startswith(f"sent_total {COUNTS[580] + 500:.0f} (expected ")
    assert reasons.iloc[1].split("; ")[0].endswith(") per 1 min")


def test_a_count_that_is_exported_only_where_there_is_one_is_0_elsewhere():
    errors = (COUNTS - 23).clip(0)
    wide = prepared(pd.concat([metric("cpu", NOISE), metric("5XX_Count", errors).query("value > 0")]))[0]
    assert list(wide["5XX_Count"][:599]) == list(errors[:599])


def test_a_rate_stays_the_same_when_samples_begin_to_come_faster():
    rows = metric("sent_total", 10.0 * np.arange(600))
    rows = pd.concat([rows[:400:5], rows[400:]])
    assert set(prepared(rows, prepared(rows[:80])[1])[0].sent_total.drop([0, 80])) == {50}


def test_a_night_prepares_the_window_and_reaches_further_only_for_a_late_row():
    hours = pd.date_range("2024-01-01", periods=4_000, freq="h", tz="UTC")
    rows = pd.concat(metric("sent_total", 5.0 * np.arange(4_000), hours, host) for host in "ab")
    whole, shape, _ = prepared(rows)
    part = prepared(rows, shape, scored=whole.drop([3_999, 4_100]))[0]
    assert part.host.value_counts().to_dict() == {"a": 2_000 + 7 * 24 + 1, "b": 4_000}
    pd.testing.assert_frame_equal(part[1:].reset_index(drop=True), whole[1 - len(part) :].reset_index(drop=True))
