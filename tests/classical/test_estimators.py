import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA, FactorAnalysis

from bayesfa.classical import (
    fit_correlation,
    maximum_likelihood,
    principal_axis,
    principal_components,
)
from bayesfa.core.errors import DataError
from bayesfa.data import Covariance


def test_holzinger_swineford_as_in_r(scores, reference):
    expected, found = reference("holzinger_classical"), maximum_likelihood(scores, 3)
    assert_allclose(found.uniqueness, expected["ml_uniqueness"], atol=1e-4)
    assert_allclose(found.loadings, expected["rotations"]["unrotated"], atol=1e-3)
    assert found.chi_square == pytest.approx(expected["ml_chisq_bartlett_corrected"], abs=1e-3)
    assert list(found.loadings.index) == list(scores)
    assert "22.38 on 12 df, p = 0.0335" in repr(found)
    axes = principal_axis(scores, 3)
    assert_allclose(axes.uniqueness, expected["principal_axis_uniqueness"], atol=1e-4)


@pytest.mark.slow
def test_gaps_give_the_maximum_of_the_observed_cells_likelihood(gappy):
    table = gappy[["x1", "x4", "x5", "x6"]].dropna(how="all")
    patterns = table.groupby([table[name].notna() for name in table])

    def minus_log_likelihood(point):
        mean, loadings, noise = point.reshape(3, 4)
        covariance, total = np.outer(loadings, loadings) + np.diag(noise**2), 0
        for _, rows in patterns:
            seen = rows.iloc[0].notna().to_numpy()
            normal = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
            total -= normal.logpdf(rows.to_numpy()[:, seen]).sum()
        return total

    best = optimize.minimize(minus_log_likelihood, np.r_[table.mean(), [0.8] * 8], tol=1e-2)
    _, loadings, noise = best.x.reshape(3, 4)
    found = maximum_likelihood(table, 1, restarts=0)
    assert found.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert_allclose(found.uniqueness, noise**2 / (noise**2 + loadings**2), atol=1e-3)


@pytest.mark.parametrize("n_factors", [0, 2])
def test_the_log_likelihood_is_scipys(scores, n_factors):
    found = maximum_likelihood(scores, n_factors, restarts=0)
    loadings, sd = found.loadings.to_numpy(), scores.std(ddof=0).to_numpy()
    covariance = (loadings @ loadings.T + np.diag(found.uniqueness)) * np.outer(sd, sd)
    expected = stats.multivariate_normal(scores.mean(), covariance).logpdf(scores).sum()
    assert found.log_likelihood == pytest.approx(expected)
    assert found.bic == pytest.approx(-2 * expected + {0: 18, 2: 35}[n_factors] * np.log(301))


def test_independent_items_with_gaps(gappy):
    expected = np.nansum(stats.norm(gappy.mean(), gappy.std(ddof=0)).logpdf(gappy))
    assert maximum_likelihood(gappy, 0).log_likelihood == pytest.approx(expected)


def test_restarts_find_the_mode_that_scikit_learn_misses():
    data = stats.zscore(load_breast_cancer().data)
    theirs = FactorAnalysis(3).fit(data).score(data) * len(data)
    assert maximum_likelihood(data, 3).log_likelihood - theirs == pytest.approx(515, abs=2)


def test_an_exact_structure_is_recovered():
    loadings = np.random.default_rng(0).uniform(-0.6, 0.6, (10, 2))
    uniqueness = 1 - np.sum(loadings**2, axis=1)
    found = fit_correlation(loadings @ loadings.T + np.diag(uniqueness), 2, restarts=0)
    assert_allclose(found.loadings @ found.loadings.T, loadings @ loadings.T, atol=1e-5)


@pytest.mark.parametrize("estimator", [principal_components, principal_axis, maximum_likelihood])
def test_a_covariance_in_other_units_gives_the_same_loadings(scores, estimator):
    matrix = Covariance((scores * np.logspace(-8, 8, 9)).cov(), 301)
    assert_allclose(estimator(matrix, 2).loadings, estimator(scores, 2).loadings, atol=1e-5)
    assert estimator(matrix, 0).uniqueness.tolist() == [1] * 9


def test_wide_components_and_likelihood_agree_with_scikit_learn(wide):
    standardised = stats.zscore(wide)
    pca = PCA(2).fit(standardised)
    found = principal_components(wide, 2)
    assert_allclose(found.variance_explained, pca.explained_variance_ratio_)
    theirs = FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(standardised)
    found = maximum_likelihood(standardised, 2, restarts=1)
    assert_allclose(found.uniqueness, theirs.noise_variance_, atol=1e-4)
    assert found.log_likelihood == pytest.approx(40 * theirs.score(standardised))
    assert found.chi_square is None
    assert "not defined" in repr(found)


def test_wide_principal_axes_are_eigenvectors_of_the_reduced_matrix(wide):
    found = principal_axis(wide, 2)
    loadings, reduced = found.loadings.to_numpy(), np.corrcoef(wide.T) - np.diag(found.uniqueness)
    assert_allclose(reduced @ loadings, loadings * np.linalg.eigvalsh(reduced)[:-3:-1], atol=1e-5)


@pytest.mark.parametrize("estimator", [principal_axis, maximum_likelihood])
def test_a_heywood_case_is_named(estimator):
    # One factor needs a squared loading of 0.8 * 0.7 / 0.5 for the first item.
    found = estimator(Covariance([[1], [0.8, 1], [0.7, 0.5, 1]], 100, items="abc"), 1)
    assert found.heywood == ["a"]


def test_impossible_counts_are_refused(scores, wide):
    with pytest.raises(DataError, match="at most 5: 9 items"):
        maximum_likelihood(scores, 6)
    with pytest.raises(DataError, match="at most 38"):
        principal_axis(wide, 39)
    with pytest.raises(ValueError, match="whole number"):
        principal_components(scores, 1.5)
