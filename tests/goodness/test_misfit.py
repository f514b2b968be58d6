import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesfa as bfa
from bayesfa.classical.moments import GappedRows
from bayesfa.core.saved import stacked
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.numerics.pair_cells import bivariate_cdf, by_item, cell_masses, cross_tables
from bayesfa.numerics.polychoric import category_edges, polychoric, polyserial
from tests.kinds import MODELS, data_of, fit_of, implied, sampled, simulated


def test_residuals_by_definition(holzinger, holzinger_fit):
    fit = own_posterior(holzinger_fit)
    table = bfa.residuals(fit, ci_prob=0.5)
    left, right = table.index.codes
    residual = holzinger.corr().to_numpy()[left, right] - implied(fit)[:, left, right]
    assert len(table) == 36 and table["mean"].abs().is_monotonic_decreasing
    np.testing.assert_allclose(table["mean"], residual.mean(axis=0), atol=1e-8)
    np.testing.assert_allclose(table["upper"], np.quantile(residual, 0.75, axis=0), atol=1e-8)
    pd.testing.assert_frame_equal(bfa.residuals(fit, ci_prob=0.5, max_pairs=4), table[:4])


@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_fit(kind):
    fit = fit_of(kind)
    table, p = bfa.residuals(fit), fit.posterior.sizes["item"]
    assert len(table) == p * (p - 1) // 2 and np.isfinite(table).all(axis=None)
    expected = implied(own_posterior(fit, correlated=True)).mean(axis=0)
    np.testing.assert_allclose(table["implied"], expected[*table.index.codes], atol=1e-9)


@pytest.mark.parametrize("kind", ["gaps", "student_t", "mixed"])
def test_observed_correlations_are_near_the_clean_ones(holzinger, kind):
    table = bfa.residuals(fit_of(kind))
    error = table["observed"] - holzinger.corr().to_numpy()[*table.index.codes]
    # The sampling error of one correlation is about 0.05.
    assert error.std() < 0.04 and abs(error.mean()) < 0.02


def test_items_never_seen_together_have_no_residual(holzinger):
    table = holzinger.copy()
    table.iloc[:150, 0] = table.iloc[150:, 1] = np.nan
    fit = sampled(bfa.factor_analysis(table, 2))
    result = bfa.residuals(fit)
    assert len(result) == 35 and "pairwise" in result.attrs["observed"]
    np.testing.assert_allclose(result["observed"], table.corr().to_numpy()[*result.index.codes])
    assert "no free covariance" in bfa.fit_indices(fit, replicates=20).attrs["notes"]["rmsea"]


@pytest.mark.slow
def test_wide_data_in_blocks():
    p = 2000
    values = simulated(np.full((p, 1), 0.5), 30)
    fit = sampled(bfa.factor_analysis(values, 1), draws=4, tune=10, chains=1, robust=False)
    tracemalloc.start()
    table, indices = bfa.residuals(fit, max_pairs=10), bfa.fit_indices(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 8 * p**2
    residual = np.triu(np.corrcoef(values.T) - implied(fit).mean(axis=0), 1)
    np.testing.assert_allclose(table["mean"].abs(), np.sort(abs(residual).ravel())[:-11:-1])
    ratio = stacked(fit, "item_sd") / values.std(axis=0, ddof=1)
    sigma = np.einsum("di,dij,dj->ij", ratio, implied(fit), ratio) / len(ratio)
    srmr = np.sqrt((np.triu(np.corrcoef(values.T) - sigma) ** 2).sum() / (p * (p + 1) / 2))
    assert indices["mean"]["srmr_of_mean"] == pytest.approx(srmr)


@pytest.mark.parametrize("rho", [-0.95, 0.0, 0.4])
def test_bivariate_cdf_is_scipys(rho):
    points = np.array([[0, 0], [0, -1], [1.2, 0], [-0.5, 2], [-8, 1], [8, -0.3], [0.7, 0.7]])
    expected = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(points)
    np.testing.assert_allclose(bivariate_cdf(*points.T, np.array(rho)), expected, atol=2e-5)


def test_the_cells_of_weak_correlations_agree_with_owens_function():
    rho, edges = np.linspace(-0.8, 0.8, 33), np.tile([-8, -3, -0.4, 0, 1.5, 3.5, 8], (33, 1))
    cdf = bivariate_cdf(edges[:, :, None], edges[:, None], rho[:, None, None])
    expected = np.diff(np.diff(cdf, axis=1), axis=2)
    np.testing.assert_allclose(cell_masses(edges, edges, rho)[0], expected, atol=1e-13, rtol=0)


def test_latent_correlations_recover_the_truth():
    rng, rho, n = np.random.default_rng(0), np.array([-0.9, -0.3, 0.0, 0.6, 0.95]), 40_000
    x = rng.normal(size=(n, 5))
    y = rho * x + np.sqrt(1 - rho**2) * rng.normal(size=x.shape)
    # Category 2 of the first items is unused, and the second items are skewed and binary.
    first, second = np.searchsorted([-1, 0.2, 0.2, 1.5], x) * 1.0, (y > 0.8) * 1.0
    first[rng.random(x.shape) < 0.1] = np.nan
    codes, margins = by_item(np.hstack([first, second]), 5)
    (edges, edges_), start = np.split(category_edges(margins), 2), np.zeros(5)
    counts = cross_tables(codes, np.arange(5), np.arange(5, 10), 5)
    estimate = polychoric(counts, edges, edges_, start)
    np.testing.assert_allclose(estimate, rho, atol=6 / np.sqrt(n))
    np.testing.assert_allclose(polyserial(first, y, edges, start), rho, atol=4 / np.sqrt(n))


def test_an_empty_cell_does_not_give_a_perfect_correlation():
    codes, margins = by_item(np.repeat([[0.0, 0], [1, 0], [1, 1]], [20, 70, 10], axis=0), 2)
    edges = category_edges(margins)
    counts = cross_tables(codes, np.array([0]), np.array([1]), 2)
    assert 0.1 < polychoric(counts, edges[:1], edges[1:], np.zeros(1))[0] < 0.7


def test_student_t_em_maximises_scipys_density():
    values = data_of("gaps").iloc[2:80, :2].dropna(how="all").to_numpy()
    whole = ~np.isnan(values).any(axis=1)

    def density(theta):
        mean, root = theta[:2], np.array([[theta[2], 0], theta[3:]])
        scale = root @ root.T
        margins = stats.t.logpdf(values[~whole], 4, mean, np.sqrt(np.diag(scale)))
        return stats.multivariate_t(mean, scale, 4).logpdf(values[whole]).sum() + np.nansum(margins)

    best = optimize.minimize(lambda theta: -density(theta), [5, 6, 1, 0, 1])
    rows = GappedRows(values, 4.0)
    reached = rows.log_likelihood(*rows.maximise(np.zeros(2), np.eye(2)))
    assert reached == pytest.approx(-best.fun, abs=1e-3)
