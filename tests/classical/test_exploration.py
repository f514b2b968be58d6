import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayesfa.classical import explore, maximum_likelihood, principal_components
from bayesfa.classical.retention import null_eigenvalues
from bayesfa.data import Covariance


def test_holzinger_swineford_as_in_r(scores, reference):
    expected = reference("holzinger_classical")
    partials = expected["velicer_map_from_1"][:5]
    for data in (scores, Covariance(scores.corr(), 301)):
        found = explore(data)
        assert_allclose(found.eigenvalues, expected["eigenvalues"], atol=1e-5)
        assert_allclose(found.map_values.loc[1:5], partials, atol=1e-5)
        assert found.kmo == pytest.approx(expected["kmo"], abs=1e-5)
        assert found.bartlett.chi_square == pytest.approx(expected["bartlett_chisq"], abs=1e-3)
        assert "parallel analysis 3, Velicer's MAP 2, eigenvalues above 1 (Kaiser) 3" in repr(found)


@pytest.mark.parametrize(("n", "p"), [(12, 6), (6, 12)])
def test_simulated_eigenvalues_are_those_of_noise(n, p):
    rng = np.random.default_rng(0)
    fast = np.array([null_eigenvalues(n, p, rng)[:5] for _ in range(2000)])
    noise = rng.normal(size=(2000, p, n))
    slow = np.linalg.eigvalsh([np.corrcoef(table) for table in noise])[:, :-6:-1]
    assert np.all(np.abs(fast.mean(0) - slow.mean(0)) < 4 * slow.std(0) * np.sqrt(2 / 2000))


def test_noise_with_gaps_stays_under_a_band_with_the_same_gaps():
    rng = np.random.default_rng(0)
    gaps = rng.random((200, 5)) < 0.35
    tables = [np.where(gaps, np.nan, rng.normal(size=gaps.shape)) for _ in range(60)]
    band = explore(tables[0], n_simulations=100).parallel.loc[1]
    largest = [5 * principal_components(table, 1).variance_explained.item() for table in tables]
    assert abs(np.mean(largest) - band["mean"]) < 4 * np.std(largest) * np.sqrt(1 / 60 + 1 / 100)


def test_bartlett_with_gaps_is_the_test_of_no_factors(gappy):
    found = explore(gappy, n_simulations=20)
    assert found.bartlett.chi_square == pytest.approx(maximum_likelihood(gappy, 0).chi_square)
    assert found.parallel_count == 3


def test_wide_data_give_what_is_defined(wide):
    found = explore(wide)
    assert (found.parallel_count, found.map_count, len(found.eigenvalues)) == (2, 2, 39)
    assert found.kmo is found.bartlett is None
    assert "not defined" in repr(found)
    corr = np.corrcoef(wide.T)
    values, vectors = np.linalg.eigh(corr)
    rest = corr - (vectors[:, -2:] * values[-2:]) @ vectors[:, -2:].T
    partial = rest / np.sqrt(np.outer(np.diag(rest), np.diag(rest)))
    assert found.map_values[2] == pytest.approx(np.mean(partial[np.triu_indices(120, 1)] ** 2))


def skewed_ratings(n, loading):
    """Twelve normal responses to one trait, and their ratings, skewed either way in turn."""
    rng, cuts = np.random.default_rng(0), np.array([0.6, 1.2, 1.8])
    latent = loading * rng.normal(size=(n, 1)) + np.sqrt(1 - loading**2) * rng.normal(size=(n, 12))
    signs = np.resize([1, -1], 12)
    return latent, signs * np.searchsorted(cuts, signs * latent) + 3.0 * (signs < 0)


@pytest.mark.parametrize("form", ["ordinal", "mixed, with gaps"])
def test_ordinal_items_give_the_eigenvalues_of_their_responses(form):
    latent, table = skewed_ratings(2000, 0.85)
    assert explore(table, n_simulations=20).parallel_count == 2
    if form != "ordinal":
        table[:, :2] = latent[:, :2]
        table[np.random.default_rng(1).random(table.shape) < 0.1] = np.nan
    found = explore(table, ordinal="auto", n_simulations=20)
    assert found.parallel_count == 1
    # The first eigenvalue is 1 + 11 r, and the mean correlation r has an error near 0.01.
    assert found.eigenvalues[1] == pytest.approx(1 + 11 * 0.85**2, abs=0.35)
    assert found.bartlett is None
    assert "KMO 0.9" in repr(found)


def test_ordinal_noise_stays_under_a_band_wider_than_pearsons():
    _, table = skewed_ratings(300, 0.0)
    found, pearson = (explore(table, ordinal=flag, n_simulations=40) for flag in (True, False))
    assert found.eigenvalues[1] > pearson.parallel["upper"][1]
    assert found.parallel_count == 0
