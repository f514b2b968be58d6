import numpy as np
import pytest
import xarray as xr

from bayesfa.core import saved as tree
from bayesfa.models.counting import count_factors
from bayesfa.rotation import align
from tests.rotation.made_up import common_part, fit_of, noisy, shuffled, simple_structure

N_DRAWS = 300


def buffet_fit(draws):
    return fit_of(draws, "ibp", n_factors=((), count_factors(draws, n_obs=500)))


@pytest.fixture(scope="module")
def sparse():
    """Two steady factors, one that is often absent, a pair, a rare factor and a stray pair."""
    rng = np.random.default_rng(0)
    truth = np.zeros((14, 9))
    truth[:12, :3] = simple_structure(cross=0)
    truth[[0, 13], 3] = 0.3
    truth[[2, 6, 12, 13], 4] = 0.25
    truth[5, 0] = 0.15
    mask = np.tile(truth != 0, (N_DRAWS, 1, 1))
    mask &= rng.random((N_DRAWS, 1, 9)) < [1, 1, 0.7, 0.8, 0.3, 0, 0, 0, 0]
    mask[:, 5, 0] = rng.random(N_DRAWS) < 0.4
    for draw in mask:
        draw[rng.choice(14, 2, replace=False), 5] = True
    return noisy(truth, N_DRAWS) * mask


def test_columns_are_matched_with_their_zeros(sparse):
    draws = buffet_fit(shuffled(sparse))
    fit = align(draws)
    loadings, report = tree.stacked(fit, "loadings"), fit.alignment
    np.testing.assert_allclose(common_part(fit), common_part(draws), rtol=0, atol=1e-12)
    assert (loadings != 0).sum() == (sparse != 0).sum()
    assert list(report["kind"]) == ["common"] * 3 + ["pair"] + ["minor"] * 5
    np.testing.assert_array_equal(loadings[..., :2], sparse[..., :2])
    # A small stray pair that happens to resemble an absent column may take its place.
    np.testing.assert_allclose(loadings[..., :5], sparse[..., :5], atol=0.08)
    present = sparse.any(axis=1).mean(axis=0) * [1, 1, 1, 0, 1, 0, 0, 0, 0]
    np.testing.assert_allclose(report["presence"], present)
    inclusion = (sparse != 0).mean(axis=0)
    np.testing.assert_allclose(report["inclusion"][:, :5], inclusion[:, :5], atol=0.05)
    assert not report["ambiguous"].any()
    empty = ~loadings.any(axis=1)
    np.testing.assert_array_equal(np.isnan(report["congruence"]).values.reshape(empty.shape), empty)


@pytest.mark.parametrize("rotation", [None, "oblimin"])
def test_the_samplers_order_and_signs_do_not_matter(sparse, rotation):
    fits = [align(buffet_fit(shuffled(sparse, seed)), rotation) for seed in (1, 2)]
    xr.testing.assert_allclose(fits[0].posterior["loadings"], fits[1].posterior["loadings"])


@pytest.mark.parametrize("rotation", ["varimax", "oblimin", "promax", "geomin"])
@pytest.mark.parametrize("n_factors", [None, 2])
def test_a_rotation_keeps_the_correlations_and_the_pair(sparse, rotation, n_factors):
    draws = buffet_fit(shuffled(sparse))
    fit = align(draws, rotation, n_factors=n_factors)
    np.testing.assert_allclose(common_part(fit), common_part(draws), rtol=0, atol=1e-8)
    k = n_factors or 3
    assert list(fit.alignment["kind"][: k + 1]) == ["common"] * k + ["pair"]
    assert list(np.flatnonzero(fit.alignment["inclusion"][:, k] > 0.5)) == [0, 13]


def test_a_general_column_becomes_factor_correlations():
    pattern = simple_structure(cross=0)
    truth = np.column_stack([pattern * 0.6**0.5, pattern.sum(axis=1) * 0.4**0.5, np.zeros(12)])
    draws = buffet_fit(shuffled(noisy(truth, sd=0.01) * (truth != 0)))
    assert list(align(draws).alignment["kind"]) == ["common"] * 4 + ["minor"]
    fit = align(draws, "oblimin", names=["a", "b", "c"])
    means = fit.posterior.dataset.mean(["chain", "draw"])
    assert list(means["factor"]) == ["a", "b", "c", "F4", "F5"]
    np.testing.assert_allclose(means["loadings"][:, :3], pattern, atol=0.01)
    np.testing.assert_allclose(means["factor_corr"][:3, :3], 0.4 + 0.6 * np.eye(3), atol=0.01)
    hierarchy = align(draws, "schmid_leiman")
    means = hierarchy.posterior["loadings"].mean(["chain", "draw"])
    np.testing.assert_allclose(means[:, :4], truth[:, [3, 0, 1, 2]], atol=0.01)
    np.testing.assert_allclose(common_part(hierarchy), common_part(draws), rtol=0, atol=1e-8)


@pytest.mark.parametrize("rotation", [None, "oblimin"])
def test_draws_without_any_column(rotation):
    fit = align(buffet_fit(np.zeros((20, 6, 4))), rotation)
    assert list(fit.alignment["kind"]) == ["minor"] * 4
    assert not fit.posterior["loadings"].any()


def test_columns_that_outnumber_the_count_give_way_to_the_counted_factors(sparse):
    draws = fit_of(shuffled(sparse), "ibp", n_factors=((), np.ones(N_DRAWS, dtype=int)))
    fit = align(draws)
    assert (fit.alignment["kind"] == "common").sum() == 1
    assert tree.settings_of(fit)["rotation"]["sparse_columns"] == 3
    np.testing.assert_allclose(common_part(fit), common_part(draws), rtol=0, atol=1e-8)
    assert (align(draws, "sparse").alignment["kind"] == "common").sum() == 3
    with pytest.raises(ValueError, match="has none"):
        align(fit_of(sparse), "sparse")


def test_every_column_may_be_rotated():
    draws = buffet_fit(shuffled(noisy(simple_structure())))
    assert list(align(draws, "varimax").alignment["kind"]) == ["common"] * 3


def test_bad_requests_are_refused(sparse):
    with pytest.raises(ValueError, match="n_factors= needs a rotation"):
        align(buffet_fit(sparse), n_factors=2)
    with pytest.raises(ValueError, match="from 0 to the fit's 9 columns, got 10"):
        align(buffet_fit(sparse), "varimax", n_factors=10)


@pytest.mark.parametrize(("shear", "keeps_zeros"), [(0.02, True), (0.1, False)])
def test_small_cross_loadings_on_both_sides_do_not_hide_a_correlation(shear, keeps_zeros):
    pattern = np.kron(np.eye(2), np.full((5, 1), 0.7))
    loadings, corr = np.zeros((N_DRAWS, 10, 3)), np.tile(np.eye(3), (N_DRAWS, 1, 1))
    loadings[..., :2] = noisy(pattern, N_DRAWS, sd=0.002) * (pattern != 0)
    # Each cross-loading is there in a third of the draws.
    is_there = (np.arange(N_DRAWS)[:, None, None] + np.arange(10)[:, None]) % 3 == 0
    loadings[..., :2] += 3 * shear * pattern[:, ::-1] * is_there
    counts = ((), np.full(N_DRAWS, 2))
    fit = align(fit_of(loadings, "ibp", factor_corr=corr, n_factors=counts))
    found = tree.stacked(fit, "factor_corr")[:, 0, 1].mean()
    assert found == pytest.approx(0 if keeps_zeros else 2 * shear / (1 + shear**2), abs=0.02)
