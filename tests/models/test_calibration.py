"""A standardised PPCA reports calibrated communalities, and keeps its model's likelihood."""

import numpy as np
import pytest
from scipy import stats

import bayesfa as bfa
from tests.kinds import sampled


@pytest.fixture(scope="module")
def fit(holzinger):
    return sampled(bfa.ppca(holzinger, 2, standardize=True), 100, tune=50, robust=False)


def test_the_likelihood_and_scores_are_those_of_the_free_variables(fit, holzinger):
    one = bfa.align(fit.isel(chain=[1], draw=[7]))
    draw, sd = one["posterior"].isel(chain=0, draw=0), holzinger.std().to_numpy()
    assert np.ptp(draw["noise_ratio"].values) > 0.02
    loadings = (draw["loadings"] * draw["item_sd"]).values
    raw = draw["raw_loadings"].values * sd[:, None]
    covariance = raw @ raw.T + np.diag(draw["noise_variance"].item() * sd**2)
    errors = holzinger - holzinger.mean() - sd * draw["raw_mean"].values
    expected = stats.multivariate_normal(cov=covariance).logpdf(errors)
    np.testing.assert_allclose(one["log_likelihood"]["x"][0, 0], expected)
    np.testing.assert_allclose(bfa.log_density(one, holzinger), expected)
    np.testing.assert_allclose(
        bfa.factor_scores(one)["score"], errors @ np.linalg.solve(covariance, loadings)
    )


def test_aligning_a_thinned_fit_again_keeps_the_communalities(fit):
    again = bfa.align(bfa.align(fit).isel(draw=slice(5)), "varimax")["posterior"]
    np.testing.assert_allclose((again["loadings"] ** 2).sum("factor"), again["communality"])


def test_the_spread_of_a_communality_is_that_of_its_estimate_between_samples():
    def estimate(table):
        sizes, axes = np.linalg.eigh(np.corrcoef(table.T))
        common = axes[:, -1] ** 2 * (sizes[-1] - sizes[:-1].mean())
        return common / (common + sizes[:-1].mean())

    tables = [bfa.simulate([0.8] * 8, 1000, random_seed=seed).to_numpy() for seed in range(200)]
    posterior = sampled(bfa.ppca(tables[0], 1, standardize=True), tune=50)["posterior"]
    between = np.std(list(map(estimate, tables)), axis=0).mean()
    assert posterior["communality"].std(("chain", "draw")).mean() == pytest.approx(between, rel=0.2)
