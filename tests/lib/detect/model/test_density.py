import math

import numpy as np
import pytest
from scipy import stats

from nightmill.lib.detect.model.density import find_normal, fit_density
from nightmill.lib.detect.model.gaussians import complete

MODELS = ["auto", "diagonal", "full", "mixture"]


def test_diagonal_is_the_textbook_product():
    # Means 5 and 30; variances, divided by m, 5 and 200.
    density = fit_density(
        np.array([[2.0, 10], [4, 30], [6, 30], [8, 50]]), "diagonal", reshape=False, fine=True, seed=0
    )
    by_hand = math.exp(-4 / 10) / math.sqrt(10 * math.pi) * math.exp(-100 / 400) / math.sqrt(400 * math.pi)
    assert np.exp(density.log_density(np.array([[7.0, 20]]))) == pytest.approx([by_hand], rel=1e-12)


def test_log_space_survives_a_product_that_underflows():
    rows = np.random.default_rng(0).normal(0, 50, (300, 400))
    expected = stats.norm(rows.mean(axis=0), rows.std(axis=0)).logpdf(rows[:5]).sum(axis=1)
    assert np.exp(expected).max() == 0
    assert fit_density(rows, "diagonal", reshape=False, fine=True, seed=0).log_density(rows[:5]) == pytest.approx(
        expected
    )


def test_full_is_the_multivariate_normal():
    rows = np.random.default_rng(0).multivariate_normal([1, -200], [[1, 24], [24, 900]], 5000)
    expected = stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T, bias=True)).logpdf(rows[:50])
    assert fit_density(rows, "full", reshape=False, fine=True, seed=0).log_density(rows[:50]) == pytest.approx(
        expected, rel=1e-4
    )


def test_a_reshaped_density_still_integrates_to_one():
    density = fit_density(
        np.random.default_rng(0).lognormal(3, 1, (2000, 1)), "diagonal", reshape=True, fine=True, seed=0
    )
    grid = np.linspace(-2000, 5000, 50_000)
    assert density.scaling.reshaped.all()
    assert np.trapezoid(np.exp(density.log_density(grid[:, None])), grid) == pytest.approx(1, abs=1e-3)


def test_a_mixture_sees_the_gap_between_modes():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 2)) + rng.choice([-8, 8], (1000, 1))
    between, inside = np.zeros((1, 2)), np.full((1, 2), 8.0)
    for model, sees in {"mixture": True, "auto": True, "full": False}.items():
        density = fit_density(rows, model, reshape=False, fine=True, seed=0)
        assert (density.log_density(between) < density.log_density(inside) - 3) == sees


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("unit", "reshape"), [(1, False), (1, True), (1 / 300, False), (4096, False)])
@pytest.mark.parametrize("rate", [0.005, 0.02, 0.3])
def test_a_sparse_count_hides_no_other_fault_and_its_burst_is_seen(model, unit, reshape, rate):
    rng = np.random.default_rng(0)
    past, live = np.stack([rng.normal(20, 1, (2, 2000)), unit * rng.poisson(rate, (2, 2000))], axis=2)
    past[100:112, 1] = 25 * unit
    normal = find_normal(past, has_routines=True, seed=0, blurred=True)
    assert not normal[100:112].any()
    density = fit_density(past[normal], model, reshape, fine=False, seed=0, blurred=True)
    high_cpu, burst = density.log_density(np.array([[28, 0], [20, 25 * unit]]))
    assert burst < high_cpu < density.log_density(live).min()


def test_a_constant_that_moves_counts_by_the_logarithm_of_its_jump():
    rows = np.column_stack([np.random.default_rng(0).normal(size=500), np.zeros(500)])
    density = fit_density(rows, "auto", reshape=False, fine=False, seed=0, blurred=True)
    found = density.log_density(np.array([[4.0, 0], [0, 1], [0, 25], [15, 0]]))
    assert (np.diff(found) < 0).all()


def test_the_kernel_density_integrates_to_one_and_skips_a_missing_value():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    kernels = fit_density(rows, "auto", reshape=False, fine=True, seed=0, kernels=True).mixtures[0]
    assert len(kernels.weights) > 200
    grid = np.linspace(-6, 6, 241)
    each = stats.norm(kernels.means[:, 0], kernels.precisions[0, 0, 0] ** -0.5).pdf(grid[:, None])
    joint = np.exp(kernels.log_density(np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=2).reshape(-1, 2)))
    assert np.trapezoid(joint.reshape(241, 241), grid) == pytest.approx(each @ kernels.weights, abs=1e-6)
    ordinary = stats.norm.pdf(1) * kernels.precisions[0, 1, 1] ** 0.5
    gappy = np.column_stack([grid, np.full(241, np.nan)])
    assert np.exp(kernels.log_density(gappy)) == pytest.approx(each @ kernels.weights * ordinary)


def test_few_rows_are_enough_to_follow_a_curve():
    angles = np.linspace(0, 4 * np.pi, 39)
    spiral = (3 + angles)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    density = fit_density(spiral, "auto", reshape=False, fine=True, seed=0, kernels=True)
    on_it, between_turns = (spiral[1:] + spiral[:-1])[:19] / 2, (spiral[:19] + spiral[19:38]) / 2
    assert density.log_density(between_turns).mean() < density.log_density(on_it).mean() - 0.5


def test_missing_values_take_their_conditional_mean():
    rng = np.random.default_rng(0)
    covariance = np.cov(rng.normal(size=(5, 12)))
    offsets = np.where(rng.random((60, 5)) < 0.4, np.nan, rng.normal(size=(60, 5)))
    for row, filled in zip(offsets, complete(offsets, np.linalg.inv(covariance)), strict=True):
        seen = ~np.isnan(row)
        assert filled == pytest.approx(covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], row[seen]))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("count", [1, 5, 600])
@pytest.mark.filterwarnings("error")
def test_awkward_columns_give_finite_scores_that_still_see_a_jump(model, count):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(count, 4))
    holes = np.where(rng.random(count) < 0.3, np.nan, noise[:, 3])
    columns = [np.full(count, 0.1), np.zeros(count), noise[:, 0], noise[:, 0], 1e12 * noise[:, 1], 1e-12 * noise[:, 2]]
    rows = np.column_stack([*columns, rng.integers(2, size=count), holes, np.full(count, np.nan)])
    density = fit_density(rows, model, reshape=True, fine=True, seed=0)
    strange = np.tile(rows[0], (4, 1))
    strange[0, 0], strange[1, 1], strange[2, 5], strange[3, 2] = 0.2, 1e308, 1e-9, np.inf
    normal, odd = density.log_density(rows), density.log_density(strange)
    assert np.isfinite([*normal, *odd, *density.log_density(np.full((1, 9), np.nan))]).all()
    assert odd.max() < normal.min()
    assert density.explain(strange)[1].argmax(axis=1).tolist() == [0, 1, 5, 2]


def test_a_row_with_gaps_has_the_same_density_alone_as_among_many_like_it():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4))
    density = fit_density(rows, "auto", False, False, 0)
    rows[:20, 1], rows[10:40, 3], rows[40:50], rows[50, 0] = np.nan, np.nan, np.nan, np.nan
    alone = [density.log_density(row[None]).item() for row in rows[:60]]
    assert density.log_density(rows[:60]) == pytest.approx(alone)
