import json
import tracemalloc

import numpy as np
import pytest
import xarray as xr

from bayesfa.core import saved as tree
from bayesfa.core.errors import ConvergenceWarning
from bayesfa.rotation import align, optimiser, rotate
from bayesfa.rotation.matching import quality
from bayesfa.rotation.methods import ROTATIONS
from tests.rotation.made_up import (
    common_part,
    correlated,
    fit_of,
    noisy,
    shuffled,
    signed_permutation,
    simple_structure,
    spun,
)

PATTERN = simple_structure()
DRAWS = noisy(correlated(PATTERN))
TARGETS = {"target": np.where(PATTERN > 0.4, np.nan, 0), "markers": ["x1", "x5", "x9"]}
EITHER = ["geomin", "crawford_ferguson", "target", "markers"]
REQUESTS = (
    [(name, None) for name in ROTATIONS] + [(name, False) for name in EITHER] + [("bifactor", True)]
)


@pytest.mark.parametrize(("rotation", "oblique"), REQUESTS)
def test_scrambled_draws_align_alike_and_keep_their_correlations(rotation, oblique):
    options = {"target": TARGETS.get(rotation), "oblique": oblique}
    scrambled = fit_of(shuffled(spun(DRAWS)))
    fit = align(scrambled, rotation, **options)
    np.testing.assert_allclose(common_part(fit), common_part(scrambled), rtol=0, atol=1e-8)
    plain = align(fit_of(DRAWS), rotation, **options)
    xr.testing.assert_allclose(fit.posterior.dataset, plain.posterior.dataset, atol=1e-3)
    assert fit.alignment["converged"].all()
    total = fit.posterior["variance_explained"].sum("factor")
    np.testing.assert_allclose(total, 1 - fit.posterior["uniqueness"].mean("item"))


@pytest.mark.parametrize("rotation", ["varimax", "oblimin", "promax", "geomin", "schmid_leiman"])
def test_each_draw_is_at_its_own_optimum(rotation):
    # Oblique axes are corrected by a multiple of the noise's variance, which many rows make small.
    draws = DRAWS if rotation == "varimax" else noisy(correlated(PATTERN), sd=0.002)
    loadings = tree.stacked(align(fit_of(spun(draws)), rotation), "loadings")
    for draw, aligned in zip(draws[::20], loadings[::20], strict=True):
        alone = rotate(draw, rotation).loadings
        np.testing.assert_allclose(aligned, alone @ signed_permutation(alone, aligned), atol=1e-4)


def test_factors_are_sorted_and_their_correlations_follow_their_signs():
    phi = np.array([[1, -0.4, 0.1], [-0.4, 1, 0.25], [0.1, 0.25, 1]])
    pattern = simple_structure(cross=0)
    fit = align(fit_of(spun(noisy(pattern @ np.linalg.cholesky(phi)))), "oblimin")
    means = fit.posterior.dataset.mean(["chain", "draw"])
    np.testing.assert_allclose(means["loadings"], pattern, atol=0.01)
    np.testing.assert_allclose(means["factor_corr"], phi, atol=0.01)
    assert fit.alignment["congruence"].min() > 0.98
    assert not fit.alignment["ambiguous"].any()


def test_the_input_and_its_other_variables_are_left_alone(tmp_path):
    draws = fit_of(spun(DRAWS), raw_loadings=(("item", "raw_factor"), DRAWS))
    before = draws.copy(deep=True)
    fit = align(draws, "schmid_leiman", names=["g", "a", "b", "c"])
    xr.testing.assert_identical(draws, before)
    xr.testing.assert_equal(fit.posterior["raw_loadings"], draws.posterior["raw_loadings"])
    assert list(fit.posterior["factor_"]) == list(fit.alignment["factor"]) == ["g", "a", "b", "c"]
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "fit.nc"), fit)


def test_defaults_are_recorded_and_repeatable():
    fit = align(fit_of(DRAWS))
    record = tree.settings_of(fit)["rotation"]
    assert (record["name"], record["normalize"], record["oblique"]) == ("varimax", True, False)
    assert record["rival_optima"] == 0
    assert "factor_corr" not in fit.posterior
    xr.testing.assert_identical(fit, align(fit_of(DRAWS)))


def test_settings_are_strict_json():
    fit = align(fit_of(DRAWS), "target", target=TARGETS["target"], random_seed=np.int64(3))
    record = json.loads(fit.attrs["bayesfa"], parse_constant=pytest.fail)["rotation"]
    assert record["target"][0] == [None, 0, 0]


def test_correlated_draws_can_be_rotated_to_orthogonal_ones():
    phi = np.tile(0.3 + 0.7 * np.eye(3), (120, 1, 1))
    draws = fit_of(noisy(PATTERN), factor_corr=phi)
    fit = align(draws, "varimax")
    assert "factor_corr" not in fit.posterior
    assert "factor_" not in fit.posterior.coords
    np.testing.assert_allclose(common_part(fit), common_part(draws), atol=1e-10)


@pytest.mark.parametrize("rotation", sorted(set(ROTATIONS) - {"bifactor", "schmid_leiman"}))
def test_one_factor_only_has_its_sign_settled(rotation):
    draws = noisy(simple_structure(k=1))
    target = {"target": np.ones((12, 1)), "markers": ["x3"]}.get(rotation)
    fit = align(fit_of(shuffled(draws)), rotation, target=target)
    np.testing.assert_allclose(tree.stacked(fit, "loadings"), draws)
    assert "factor_corr" not in fit.posterior


@pytest.mark.parametrize("model", ["factor_analysis", "ppca"])
@pytest.mark.parametrize("rotation", [None, "oblimin"])
def test_no_factors(model, rotation):
    fit = align(fit_of(np.empty((10, 4, 0)), model), rotation)
    assert fit.posterior["loadings"].shape == (2, 5, 4, 0)
    assert not fit.alignment["ambiguous"].any()


def test_ppca_axes_are_the_eigenvectors_of_the_covariance_in_its_own_units():
    raw = noisy(correlated(PATTERN) * np.linspace(1, 6, 12)[:, None])
    item_sd = np.sqrt((raw**2).sum(axis=2, keepdims=True) + 1.5)
    fit = align(fit_of(spun(raw / item_sd), "ppca"))
    axes = tree.stacked(fit, "loadings") * item_sd
    vectors, lengths, _ = np.linalg.svd(raw, full_matrices=False)
    signs = np.sign((axes * vectors).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(axes, vectors * lengths[:, None] * signs, atol=1e-10)
    assert axes.std(axis=0).max() < 0.1


def test_axes_of_equal_length_are_flagged_as_ambiguous():
    draws = fit_of(spun(noisy(0.6 * np.repeat(np.eye(2), 6, axis=0), n_draws=1000)))
    # The axes' angle is uniform within 45 degrees of the reference, and ambiguous beyond 35.
    share = align(draws, "principal_axes").alignment["ambiguous"].mean()
    assert share == pytest.approx(10 / 45, abs=0.06)
    assert not align(draws, "varimax").alignment["ambiguous"].any()


def test_a_rival_optimum_is_reported():
    # Three clusters, 60 degrees apart on two factors: geomin can serve any two of them.
    angles = np.radians(np.repeat([0, 60, 120], 4))
    draws = noisy(0.7 * np.column_stack([np.cos(angles), np.sin(angles)]))
    record = tree.settings_of(align(fit_of(draws), "geomin"))["rotation"]
    assert record["rival_optima"] == 2
    assert all(optimum["congruence"] < 0.9 for optimum in record["optima"][1:])


def test_unconverged_draws_are_flagged(monkeypatch):
    monkeypatch.setattr(optimiser, "MAX_ITERATIONS", 3)
    with pytest.warns(ConvergenceWarning, match="120 of 120 draws"):
        fit = align(fit_of(DRAWS), "oblimin")
    assert not fit.alignment["converged"].any()


def test_wide_draws_need_little_more_than_the_result():
    draws = fit_of(noisy(simple_structure(p=5000, k=4), n_draws=200))
    align(fit_of(DRAWS), "promax")
    tracemalloc.start()
    fit = align(draws, "promax", n_starts=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * fit.posterior["loadings"].nbytes


def confirmatory_fit():
    pattern = simple_structure(cross=0)[:, ::-1].copy()
    pattern[5, 1] *= -1
    loadings = noisy(pattern) * (pattern != 0)
    phi = np.tile(0.3 + 0.7 * np.eye(3), (120, 1, 1))
    signs = np.random.default_rng(0).choice([-1, 1], (120, 1, 3))
    items = {"z": [8, 9, 10, 11], "y": [5, 4, 6, 7], "x": [0, 1, 2, 3]}
    return fit_of(loadings * signs, "confirmatory", items, phi * signs * signs.mT), loadings, phi


def test_a_confirmatory_fit_keeps_names_order_and_zeros_with_first_items_positive():
    draws, loadings, phi = confirmatory_fit()
    fit = align(draws)
    flip = np.array([1, -1, 1])
    np.testing.assert_array_equal(tree.stacked(fit, "loadings"), loadings * flip)
    np.testing.assert_allclose(tree.stacked(fit, "factor_corr"), phi * np.outer(flip, flip))
    assert list(fit.posterior["factor"]) == ["z", "y", "x"]


def test_requests_that_would_be_ignored_are_refused():
    with pytest.raises(ValueError, match="fill in its zeros"):
        align(confirmatory_fit()[0], "varimax")
    with pytest.raises(ValueError, match="buffet fits only"):
        align(fit_of(DRAWS), n_factors=2)
    with pytest.raises(ValueError, match="not finite"):
        align(fit_of(DRAWS * np.nan))
    with pytest.raises(TypeError, match="use align"):
        rotate(fit_of(DRAWS), "varimax")


def test_well_determined_factors_that_look_alike_are_not_ambiguous():
    reference = np.repeat([[0.7, 0.35], [0.35, 0.7]], 5, axis=0)
    draws = reference + np.random.default_rng(0).normal(0, 0.03, (200, 10, 2))
    draws[0] = reference.mean()
    both = np.ones(2, dtype=bool)
    assert np.flatnonzero(quality(draws, reference, both, both)[1]).tolist() == [0]
