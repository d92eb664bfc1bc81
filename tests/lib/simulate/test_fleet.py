import numpy as np
import pandas as pd
import pytest

from nightmill.lib.simulate.clock import END
from nightmill.lib.simulate.fleet import FAULTS, simulate_fleet


def test_a_seed_gives_one_fleet():
    first, again, other = (simulate_fleet(machines=2, days=2, seed=seed).telemetry for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)
    assert len(first) == 2 * 2 * 288


@pytest.mark.parametrize("step_minutes", [1, 7, 120])
def test_faults_lie_within_the_period(step_minutes):
    faults = simulate_fleet(machines=40, days=1, step_minutes=step_minutes).faults
    assert ((faults.start < faults.end) & (faults.end < END)).all()


def test_faults_are_rare_and_show_in_their_metrics_given_the_traffic():
    fleet = simulate_fleet(machines=8, days=14)
    assert set(fleet.faults.kind[fleet.faults.start > END - pd.Timedelta(days=2)]) == set(FAULTS)
    assert fleet.faults.host.value_counts().max() <= 2
    for fault in fleet.faults.itertuples():
        rows = fleet.telemetry[fleet.telemetry.host == fault.host]
        during = rows.time.between(fault.start, fault.end)
        for metric in fault.metrics:
            excess = rows[metric] - np.polyval(np.polyfit(rows.traffic, rows[metric], 1), rows.traffic)
            assert excess[during].mean() > 5 * excess.abs().median()
