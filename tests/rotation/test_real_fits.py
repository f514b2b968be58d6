import numpy as np
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core import saved as tree
from bayesfa.fits.unadjusted import own_posterior
from tests.rotation.made_up import common_part, signed_permutation
from tests.rotation.test_matrix import OBLIMIN

GROUPS = {"visual": ["x1", "x2", "x3"], "verbal": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}


def sample(model, draws=500):
    return bfa.sample(model, draws=draws, cores=1, random_seed=1, progressbar=False)


def mean_of(fit, name="loadings"):
    return tree.stacked(fit, name).mean(axis=0)


@pytest.fixture(scope="module")
def table():
    return bfa.datasets.holzinger_swineford()


@pytest.fixture(scope="module")
def draws(table):
    return sample(bfa.factor_analysis(table, 3))


@pytest.fixture(scope="module")
def buffet(table):
    return sample(bfa.ibp(table))


def test_the_spread_matches_lavaans_standard_errors(draws, reference):
    lavaan, fit = reference("holzinger_oblimin"), bfa.align(draws, "oblimin")
    moves = signed_permutation(mean_of(fit), lavaan["loadings"])
    loadings = tree.stacked(fit, "loadings") @ moves
    # With 301 rows the prior still shows, so the unit is the standard error.
    assert np.abs((loadings.mean(axis=0) - lavaan["loadings"]) / lavaan["loadings_se"]).max() < 1
    assert 0.9 < np.median(loadings.std(axis=0) / lavaan["loadings_se"]) < 1.1


def test_holzinger_swineford_matches_maximum_likelihood(draws):
    fit = bfa.align(draws, "oblimin")
    np.testing.assert_allclose(mean_of(fit), OBLIMIN, atol=0.05)
    assert fit.alignment["converged"].all()
    assert fit.alignment["ambiguous"].mean() < 0.01


def test_aligning_again_is_aligning_the_raw_draws(draws, tmp_path):
    bfa.align(draws, "schmid_leiman", names=list("gabc")).to_netcdf(tmp_path / "fit.nc")
    again = bfa.align(xr.load_datatree(tmp_path / "fit.nc"), "varimax")
    direct = bfa.align(draws, "varimax")
    xr.testing.assert_allclose(again.posterior.dataset, direct.posterior.dataset, atol=1e-5)
    xr.testing.assert_identical(again.log_likelihood.dataset, draws.log_likelihood.dataset)
    np.testing.assert_allclose(common_part(again), common_part(draws), rtol=0, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [False, True])
def test_ppca_axes_are_principal_components(table, standardize):
    table = table * np.linspace(1, 3, 9)
    fit = bfa.align(sample(bfa.ppca(table, 3, standardize=standardize)))
    unit = table.std().to_numpy() if standardize else np.ones(9)
    components = np.linalg.eigh((table / unit).cov()).eigenvectors[:, ::-1][:, :3]
    axes = mean_of(fit) * (mean_of(fit, "item_sd") / unit)[:, None]
    cosines = (axes * components).sum(axis=0) / np.linalg.norm(axes, axis=0)
    assert np.abs(cosines).min() > 0.99


def test_a_confirmatory_fit_keeps_its_pattern(table):
    fit = bfa.align(own_posterior(sample(bfa.confirmatory(table, GROUPS))))
    assert list(fit.posterior["factor"]) == list(GROUPS)
    np.testing.assert_array_equal(np.sign(mean_of(fit)), np.repeat(np.eye(3), 3, axis=0))
    assert fit.alignment["congruence"].min() > 0.9
    xr.testing.assert_allclose(bfa.align(fit).posterior.dataset, fit.posterior.dataset)


def test_a_buffet_fit_keeps_its_zeros_and_finds_the_three_abilities(buffet):
    fit = bfa.align(buffet, "sparse")
    np.testing.assert_allclose(common_part(fit), common_part(buffet), rtol=0, atol=1e-12)
    assert (fit.posterior["loadings"] != 0).sum() == (buffet.posterior["loadings"] != 0).sum()
    table = bfa.congruence(fit, OBLIMIN).dropna()
    assert len(table) == 3
    assert table["of_means"].min() > 0.8


def test_a_rotated_buffet_fit_agrees_with_the_three_factor_model(buffet, draws):
    fit = bfa.align(bfa.align(buffet), "oblimin")
    np.testing.assert_allclose(common_part(fit), common_part(buffet), rtol=0, atol=1e-8)
    table = bfa.congruence(fit, bfa.align(draws, "oblimin"))
    assert list(table["match"]) == ["F1", "F2", "F3"]
    assert table["of_means"].min() > 0.98
