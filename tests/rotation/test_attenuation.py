"""Oblique axes, corrected for noise.

An estimate is the truth plus normal noise here, and a draw is the estimate plus as much again.
That is the exact posterior under a flat prior, so the intervals should cover the truth.
"""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.core import saved as tree
from bayesfa.rotation import attenuation
from bayesfa.rotation.methods import choose_method
from bayesfa.rotation.stacks import rotate_draws
from tests.rotation.made_up import (
    common_part,
    correlated,
    fit_of,
    noisy,
    signed_permutation,
    simple_structure,
    spun,
)

PATTERN = simple_structure(p=18, cross=0.05)
PAIRS = np.triu_indices(3, 1)
TARGET = np.where(PATTERN > 0.4, np.nan, 0)
# What the package aims at, for noise like that of 100 rows.
MAX_BIAS = 0.04
OBLIQUE = {
    "oblimin": {},
    "geomin": {},
    "promax": {},
    "crawford_ferguson": {},
    "target": {"target": TARGET},
    "bifactor": {"oblique": True},
    "schmid_leiman": {},
}


def rotated(draws, rotation="oblimin", **options):
    method = choose_method(rotation, pd.RangeIndex(draws.shape[1]), draws.shape[2], **options)
    return rotate_draws(draws, method, 5, 0)


def uncorrected(draws, monkeypatch, rotation="oblimin"):
    with monkeypatch.context() as patch:
        patch.setattr(attenuation, "MIN_DRAWS", np.inf)
        return rotated(draws, rotation)


def errors(rotation, rho, n_tables):
    """Each table's draws of the correlations, less the truth. Tables come in mirrored pairs."""
    population, options = correlated(PATTERN, rho), OBLIQUE[rotation]
    truth = bfa.rotate(population, rotation, **options)
    estimates = noisy(population, n_tables // 2, sd=0.08)
    found = []
    for seed, estimate in enumerate([*estimates, *(2 * population - estimates)], start=2):
        aligned = rotated(noisy(estimate, 150, sd=0.08, seed=seed), rotation, **options)
        moves = signed_permutation(aligned.loadings.mean(axis=0), truth.loadings)
        found.append((moves.T @ aligned.factor_corr @ moves - truth.factor_corr)[:, *PAIRS])
    return np.array(found)


@pytest.mark.parametrize("rho", [0.0, 0.45])
@pytest.mark.parametrize("rotation", ["oblimin", "geomin", "promax", "crawford_ferguson", "target"])
def test_the_correlations_are_centred_on_the_populations(rotation, rho):
    assert abs(errors(rotation, rho, 30).mean()) < MAX_BIAS


def test_each_draws_own_optimum_is_not(monkeypatch):
    monkeypatch.setattr(attenuation, "MIN_DRAWS", np.inf)
    assert errors("oblimin", 0.45, 30).mean() < -0.07


@pytest.mark.slow
@pytest.mark.parametrize("rho", [0.0, 0.45])
def test_the_intervals_cover_the_populations_correlations(rho):
    lower, upper = np.quantile(errors("oblimin", rho, 400), [0.055, 0.945], axis=1)
    assert 0.83 < np.mean((lower < 0) & (upper > 0)) < 0.95


@pytest.mark.parametrize("rotation", OBLIQUE)
def test_each_draw_keeps_its_model_and_its_transform(rotation):
    draws = spun(noisy(correlated(PATTERN), sd=0.1))
    fit = bfa.align(fit_of(draws), rotation, **OBLIQUE[rotation])
    assert tree.settings_of(fit)["rotation"]["noise_corrected"]
    np.testing.assert_allclose(common_part(fit), draws @ draws.mT, atol=1e-12)
    transform = fit.alignment["transform"].to_numpy().reshape(len(draws), 3, -1)
    np.testing.assert_allclose(draws @ transform, tree.stacked(fit, "loadings"), atol=1e-12)


def test_a_general_factor_stays_uncorrelated():
    draws = noisy(correlated(PATTERN), sd=0.05)
    alone = bfa.rotate(draws[0], "bifactor", oblique=True).factor_corr
    np.testing.assert_allclose(alone[0, 1:], 0, atol=1e-4)
    corr = rotated(draws, "bifactor", oblique=True).factor_corr
    np.testing.assert_allclose(corr[:, 0, 1:], 0, atol=1e-12)


def test_markers_and_a_target_that_can_be_met_keep_their_zeros():
    draws, target = noisy(correlated(PATTERN), sd=0.1), np.full((18, 3), np.nan)
    target[[0, 6, 12]] = np.where(np.eye(3), np.nan, 0)
    for rotation, given in [("target", target), ("markers", [0, 6, 12])]:
        loadings = rotated(draws, rotation, target=given).loadings
        np.testing.assert_allclose(loadings[:, target == 0], 0, atol=1e-4)


def test_few_draws_stay_at_their_optima():
    draws = noisy(correlated(PATTERN), attenuation.MIN_DRAWS - 1, sd=0.1)
    aligned, alone = rotated(draws), bfa.rotate(draws[0], "oblimin").loadings
    assert not aligned.noise_corrected
    moves = signed_permutation(alone, aligned.loadings[0])
    np.testing.assert_allclose(aligned.loadings[0], alone @ moves, atol=1e-4)


def test_draws_that_do_not_vary_stay_at_their_optimum():
    alone = bfa.rotate(correlated(PATTERN), "oblimin")
    aligned = rotated(spun(noisy(correlated(PATTERN), sd=0)))
    np.testing.assert_allclose(aligned.factor_corr - alone.factor_corr, 0, atol=1e-5)


def test_draws_of_pure_noise_stay_at_their_optima(monkeypatch):
    draws = noisy(np.zeros((30, 3)), sd=0.3)
    before = uncorrected(draws, monkeypatch)
    np.testing.assert_allclose(rotated(draws).loadings, before.loadings, atol=1e-10)


def test_a_surplus_factor_does_not_stop_the_correction_of_the_others():
    population = np.column_stack([correlated(PATTERN, 0.45), np.zeros(18)])
    truth = bfa.rotate(population[:, :3], "oblimin").factor_corr[PAIRS].mean()
    estimates = noisy(population, 20, sd=0.06) * [1, 1, 1, 0]
    found = [
        rotated(noisy(estimate, sd=0.06, seed=seed)).factor_corr[:, *PAIRS].mean()
        for seed, estimate in enumerate(estimates, start=2)
    ]
    assert np.mean(found) == pytest.approx(truth, abs=0.025)


@pytest.mark.parametrize("rotation", ["oblimin", "geomin", "promax"])
@pytest.mark.parametrize(("rho", "sd"), [(0.4, 0.25), (0.7, 0.1), (0.9, 0.04)])
def test_factors_do_not_merge(rotation, rho, sd, monkeypatch):
    def inflation(aligned):
        return np.linalg.inv(aligned.factor_corr).diagonal(0, 1, 2).max(axis=1)

    draws = noisy(correlated(PATTERN, rho), sd=sd)
    before = inflation(uncorrected(draws, monkeypatch, rotation))
    assert (inflation(rotated(draws, rotation)) <= np.maximum(before, 10) + 1e-8).all()


@pytest.mark.parametrize(("rotation", "is_said"), [("oblimin", True), ("varimax", False)])
def test_the_summary_says_so(rotation, is_said):
    draws = noisy(correlated(PATTERN)).reshape(2, 60, 18, 3)
    fit = bfa.align(draws, rotation, noise_variance=1 - (draws**2).sum(axis=-1))
    assert ("corrected for noise" in " ".join(str(bfa.summary(fit)).split())) == is_said
