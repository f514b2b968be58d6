from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import bayesfa as bfa
from bayesfa.models import distributions
from bayesfa.models.assembly import spec_of
from bayesfa.models.parts import NOISE_PRIOR
from bayesfa.models.priors import LearnedRows
from benchmarks import small_factor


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
    multiples, expected = np.geomspace(0.3, 8, 9), 0.0
    for j, row in enumerate(loadings):
        dof = 1 + j
        scale = (0.3 / 3 * np.eye(3) + loadings[:j].T / multiples[:j] @ loadings[:j]) / dof
        expected += stats.multivariate_t(shape=multiples[j] * scale, df=dof).logpdf(row)
    model = bfa.factor_analysis(holzinger, 3, constraint="none")
    density, given = (
        pm.logp(model["raw_loadings"], loadings),
        {model["loading_variance"]: multiples},
    )
    assert density.eval(given, mode="FAST_COMPILE") == pytest.approx(expected)


def test_the_tails_of_the_loadings_can_be_chosen(holzinger):
    lighter = {"loading_variance": pm.InverseGamma.dist(20, 10)}
    spec = spec_of(bfa.factor_analysis(holzinger, 2, priors=lighter))
    assert spec.loadings.tail_prior == (20, 10)
    assert not spec.priors
    for own in (pm.Normal.dist(0, 1), pm.Laplace.dist(0, 1)):
        assert "loading_variance" not in bfa.ppca(holzinger, 2, priors={"loadings": own}).named_vars
        with pytest.raises(ValueError, match="leaves no 'loading_variance'"):
            bfa.ppca(holzinger, 2, priors=lighter | {"loadings": own})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
def test_a_factor_of_few_items_keeps_its_size():
    """The mean of 6 tables has a standard error of 0.015. Normal rows of loadings give 0.28."""
    design = small_factor.DESIGNS[0]
    results = small_factor.study(design, small_factor.MODELS["factor_analysis"], tables=6)
    assert results["estimate"].mean() == pytest.approx(design.communality, abs=0.05)


def test_triangular_density_integrates_to_one():
    """Importance sampling over the three free entries of a 2 x 2 matrix."""
    with pm.Model(coords={"item": range(2), "column": range(2)}) as model:
        prior = LearnedRows(2.0, 1.0, [1, 0], None, views=np.zeros(2, int))
        distributions.learned_loadings("L", prior, np.array([0.7, 1.4]), (2, 2), None)
    function = model.compile_logp(mode="FAST_COMPILE")
    proposal = stats.multivariate_t([0, -1, -1], np.diag([0.25, 0.8, 0.6]), df=4, seed=1)
    points = proposal.rvs(6000)
    weights = np.exp([function({"L_triangular__": p}) for p in points] - proposal.logpdf(points))
    assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(len(weights)) < 0.1
