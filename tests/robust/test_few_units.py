"""Results that rest on few clusters or rows, and rows without weight."""

import numpy as np
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core.saved import stacked
from tests.kinds import sampled

CLASSES = np.arange(1000) // 10


def pupils(seed):
    rng = np.random.default_rng(seed)
    return bfa.simulate([0.7] * 4, 1000, random_seed=rng) + 0.6 * rng.normal(size=(100, 1))[CLASSES]


def placebo(table, treated):
    options = {"covariates": [treated > CLASSES], "cluster": CLASSES, "invariance": "scalar"}
    return bfa.factor_analysis(table, 1, **options)


def test_a_covariate_of_two_clusters_is_refused():
    with pytest.raises(bfa.DataError, match=r"rests on about 2\.\d of those"):
        placebo(pupils(0), 2)


@pytest.mark.slow
def test_a_placebo_in_four_clusters_is_covered():
    covered = []
    for seed in range(320):
        fit = bfa.align(sampled(placebo(pupils(seed), 4), 200, tune=30, chains=1))
        lower, upper = np.quantile(stacked(fit, "factor_slopes"), [0.055, 0.945])
        covered.append(lower < 0 < upper)
    assert 0.82 < np.mean(covered) < 0.97


def test_rows_of_weight_zero_are_as_if_dropped():
    table = pupils(0).assign(w=(CLASSES % 3 == 0) * (1 + CLASSES % 2), id=CLASSES)
    table.iloc[0, :4] = np.nan
    fits = [
        sampled(bfa.factor_analysis(rows, 1, weights="w", cluster="id"), 50, tune=20)
        for rows in (table, table[table["w"] > 0])
    ]
    xr.testing.assert_allclose(*(fit["posterior"].to_dataset() for fit in fits))
    xr.testing.assert_allclose(*map(bfa.factor_scores, fits))
    assert "without 660 rows of weight 0" in " ".join(str(bfa.summary(fits[0])).split())


def test_a_dominant_weight_fails_the_diagnosis():
    weights = np.where(np.arange(1000) == 7, 250, 1)
    fit = sampled(bfa.factor_analysis(pupils(0), 1, weights=weights), 50, tune=20)
    assert any("Row 7 holds 20% of the weight" in found for found in bfa.diagnose(fit).problems)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"group": np.arange(4000) % 2, "invariance": "scalar"}])
def test_gaps_do_not_flatter_the_fit(options):
    table = bfa.simulate(np.kron(np.eye(2), [[0.7]] * 4), 4000, factor_corr=0.7, random_seed=0)
    gapped = table.mask(np.random.default_rng(0).random(table.shape) < 0.35)
    whole, part = (
        bfa.fit_indices(sampled(bfa.factor_analysis(rows, 1, **options), 100, tune=50))["mean"]
        for rows in (table, gapped)
    )
    assert part["chi_square"] < 0.6 * whole["chi_square"]
    assert part["rmsea"] == pytest.approx(whole["rmsea"], abs=0.015)
    assert part["cfi"] == pytest.approx(whole["cfi"], abs=0.025)
