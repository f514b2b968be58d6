from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesfa as bfa
from bayesfa.models import distributions
from bayesfa.models.parts import NOISE_PRIOR


def logp(variable, value):
    return pm.logp(variable, value).eval(mode="FAST_COMPILE")


@pytest.fixture(scope="module")
def by_constraint(holzinger):
    names = ["raw_loadings", "noise_variance"]
    models = [bfa.factor_analysis(holzinger, 3, constraint=c) for c in ("triangular", "none")]
    return [pm.draw([m[n] for n in names], 4000, random_seed=i) for i, m in enumerate(models)]


@pytest.mark.slow
def test_both_constraints_give_one_prior(by_constraint):
    first, second = (loadings @ loadings.mT for loadings, _ in by_constraint)
    for i, j in zip(*np.triu_indices(9), strict=True):
        assert stats.ks_2samp(first[:, i, j], second[:, i, j]).pvalue > 1e-3 / 45


def test_no_range_of_communalities_is_ruled_out(by_constraint):
    loadings, noise = by_constraint[0]
    common = np.sum(loadings**2, axis=-1)
    shares = np.histogram(common / (common + noise), np.linspace(0, 1, 6))[0] / common.size
    assert np.all(shares > 0.03)


def test_noise_prior_is_the_generalised_inverse_gaussian(by_constraint, holzinger):
    power, rate, floor = NOISE_PRIOR
    reference = stats.geninvgauss(power, 2 * np.sqrt(rate * floor), scale=np.sqrt(floor / rate))
    values = np.geomspace(1e-5, 3, 9)
    variable = bfa.factor_analysis(holzinger, 1)["noise_variance"]
    np.testing.assert_allclose(logp(variable, values), reference.logpdf(values))
    noise = by_constraint[0][1].ravel()
    edges = [0, 1e-4, 1e-3, 0.01, 0.1, 0.3, 0.6, 1, 10]
    expected = np.array([integrate.quad(reference.pdf, *pair)[0] for pair in pairwise(edges)])
    counts = np.histogram(noise, edges)[0]
    assert stats.chisquare(counts, expected / expected.sum() * noise.size).pvalue > 1e-3


def test_loading_prior_is_a_product_of_multivariate_t_rows(holzinger):
    """The matrix t density, by the predictive distribution of each row given those before."""
    loadings = np.random.default_rng(0).normal(0, 0.5, (9, 3))
    expected = 0.0
    for j, row in enumerate(loadings):
        dof = 1 + j
        scale = (0.3 / 3 * np.eye(3) + loadings[:j].T @ loadings[:j]) / dof
        expected += stats.multivariate_t(shape=scale, df=dof).logpdf(row)
    variable = bfa.factor_analysis(holzinger, 3, constraint="none")["raw_loadings"]
    assert logp(variable, loadings) == pytest.approx(expected)


def test_triangular_density_integrates_to_one():
    """Importance sampling over the three free entries of a 2 x 2 matrix."""
    with pm.Model(coords={"item": range(2), "column": range(2)}) as model:
        distributions.learned_loadings("L", (2.0, 1.0), [1, 0], (2, 2), None)
    function = model.compile_logp(mode="FAST_COMPILE")
    proposal = stats.multivariate_t([0, -1, -1], np.diag([0.25, 0.8, 0.6]), df=4, seed=1)
    points = proposal.rvs(6000)
    weights = np.exp([function({"L_triangular__": p}) for p in points] - proposal.logpdf(points))
    assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(len(weights)) < 0.1
