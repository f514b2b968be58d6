"""Adjusted fits against lavaan and known truth, and what must stay the model's own."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.core.saved import is_adjusted, stacked
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.robust.account import describe
from tests.kinds import sampled
from tests.robust.kinds import ITEMS, KINDS, THREE, survey

# lavaan 0.6-14 by MLR on `skewed_survey()`: the standardised loadings and their standard errors.
LAVAAN = {
    False: (
        [0.783, 0.756, 0.805, 0.722, 0.737, 0.78, 0.773, 0.724, 0.807],
        [0.0261, 0.028, 0.0255, 0.0329, 0.0291, 0.0312, 0.0282, 0.0282, 0.0249],
    ),
    True: (
        [0.733, 0.717, 0.798, 0.726, 0.747, 0.767, 0.752, 0.736, 0.804],
        [0.0292, 0.0451, 0.0262, 0.0419, 0.0341, 0.037, 0.0377, 0.0323, 0.0307],
    ),
}


def skewed():
    tests = bfa.datasets.holzinger_swineford()
    return np.exp((tests - tests.mean()) / tests.std() / 2)


@cache
def skewed_fit(robust="auto"):
    return sampled(bfa.factor_analysis(skewed(), 3), tune=100, robust=robust)


def skewed_survey():
    table, row = survey(), np.arange(900)
    weights = 1 + row % 3 * (table["q1"] > 0)
    return np.exp(table[ITEMS] / 2).assign(w=weights, id=row // 9)


@pytest.mark.parametrize("has_design", [False, True])
def test_loadings_have_lavaans_robust_errors(has_design):
    design = {"cluster": "id", "weights": "w"} if has_design else {}
    fit = bfa.align(sampled(bfa.confirmatory(skewed_survey(), THREE, **design), draws=500))
    loadings, (estimates, errors) = stacked(fit, "loadings").sum(axis=-1), LAVAAN[has_design]
    assert np.all(np.abs(loadings.mean(axis=0) - estimates) < 0.5 * np.array(errors))
    ratios = loadings.std(axis=0) / errors
    assert abs(np.median(ratios) - 1) < 0.1
    assert np.abs(ratios - 1).max() < 0.25


def spreads(fit):
    names = ("communality", "item_mean", "thresholds", "higher_loadings", "residual_corr")
    names += ("factor_corr", "factor_mean", "factor_sd", "factor_slopes")
    posterior = bfa.align(fit)["posterior"]
    return {
        name: posterior[name].std(["chain", "draw"]).to_numpy()
        for name in names
        if name in posterior
    }


@pytest.mark.parametrize(
    "kind", [k if k == "exploratory" else pytest.param(k, marks=pytest.mark.slow) for k in KINDS]
)
def test_copies_of_a_row_in_one_cluster_tell_no_more_than_the_row(kind):
    """Without the adjustment, every ratio would be a half."""
    table = survey()
    copies = table.loc[table.index.repeat(4)].reset_index()
    once = spreads(sampled(KINDS[kind](table), tune=100, robust=False))
    found = spreads(sampled(KINDS[kind](copies, cluster=copies["index"].rename("id")), tune=100))
    for name, wanted in once.items():
        if (varies := wanted > 1e-8).any():
            ratios = found[name][varies] / wanted[varies]
            assert 0.87 < np.median(ratios) < 1.15, name
            assert ratios.min() > 0.75 and ratios.max() < 1.33, name


@pytest.mark.slow
def test_a_wide_table_is_adjusted_item_by_item():
    truth = np.kron(np.eye(2), np.full((150, 1), 0.7))
    table = bfa.simulate(truth, 150, random_seed=0)
    copies = table.loc[table.index.repeat(4)]
    once = spreads(sampled(bfa.factor_analysis(table, 2), tune=50, robust=False))
    found = spreads(sampled(bfa.factor_analysis(copies, 2, cluster=copies.index), tune=50))
    for name, wanted in once.items():
        assert 0.9 < np.median(found[name] / wanted) < 1.1, name


def test_normal_rows_keep_the_models_own_posterior():
    model = bfa.factor_analysis(bfa.simulate([0.8, 0.7, 0.6, 0.5, 0.7], 200, random_seed=0), 1)
    auto, own, forced = (sampled(model, tune=50, robust=r) for r in ("auto", False, True))
    xr.testing.assert_equal(auto["posterior"].to_dataset(), own["posterior"].to_dataset())
    assert "own posterior, as the rows vary no more" in str(bfa.summary(auto))
    assert "own posterior, as robust=False asked" in str(bfa.summary(own))
    assert "robust=True asked" in str(bfa.summary(forced))


def test_only_the_reported_variables_change():
    fit, own = skewed_fit(), skewed_fit(False)
    for name in ("raw_loadings", "noise_variance", "raw_mean"):
        np.testing.assert_array_equal(stacked(fit, name), stacked(own, name))
    xr.testing.assert_equal(fit["log_likelihood"], own["log_likelihood"])
    ratios = stacked(fit, "communality").std(axis=0) / stacked(own, "communality").std(axis=0)
    least, middle, most = np.quantile(ratios, [0, 0.5, 1]).round(3)
    assert f"own times {middle:.2f} ({least:.2f} to {most:.2f})" in describe(fit)
    restored = own_posterior(bfa.align(fit, "oblimin"))
    xr.testing.assert_allclose(restored["posterior"].to_dataset(), own["posterior"].to_dataset())


def test_densities_and_predictions_are_the_models_own():
    fit, own = (bfa.align(skewed_fit(robust)) for robust in ("auto", False))
    new = skewed().iloc[:5].mask(np.eye(5, 9, dtype=bool))
    xr.testing.assert_allclose(bfa.impute(fit, new), bfa.impute(own, new))
    pd.testing.assert_series_equal(bfa.log_density(fit, new), bfa.log_density(own, new))
    found, wanted = (bfa.prior_sensitivity(each)["prior"] for each in (fit, own))
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_every_alignment_starts_from_the_adjusted_draws(tmp_path):
    direct = bfa.align(skewed_fit(), "oblimin")
    bfa.align(skewed_fit(), "varimax").to_netcdf(tmp_path / "fit.nc")
    again = bfa.align(xr.load_datatree(tmp_path / "fit.nc"), "oblimin")
    np.testing.assert_allclose(stacked(again, "loadings"), stacked(direct, "loadings"), atol=1e-6)
    alone = bfa.align(az.thin(direct, factor=2), "varimax")
    np.testing.assert_allclose(
        np.sum(stacked(alone, "loadings") ** 2, axis=-1), stacked(alone, "communality")
    )
    assert is_adjusted(alone)


def test_a_sweep_gives_adjusted_fits():
    fits = bfa.sweep(
        bfa.factor_analysis,
        skewed(),
        [3],
        draws=300,
        tune=100,
        random_seed=1,
        progressbar=False,
    )
    np.testing.assert_allclose(
        stacked(fits[3], "communality"), stacked(skewed_fit(), "communality")
    )


def test_a_covariance_says_that_it_cannot_be_adjusted():
    model = bfa.factor_analysis(bfa.Covariance(skewed().cov(), 301), 3)
    assert "cannot be made robust: a covariance" in str(bfa.summary(sampled(model, tune=50)))
    with pytest.raises(ValueError, match="robust=True cannot be honoured: a covariance"):
        bfa.sample(model, robust=True)
    with pytest.raises(ValueError, match="robust must be 'auto', True or False"):
        bfa.sample(model, robust="yes")


@pytest.mark.slow
def test_a_changed_model_with_clusters_fails_its_diagnosis():
    with bfa.factor_analysis(survey(200)[ITEMS[:4]], 1, cluster=np.arange(200) // 5) as model:
        pm.Potential("pull", -(model["raw_mean"].sum() ** 2))
    with pytest.warns(bfa.ConvergenceWarning, match="do not allow for 40 clusters"):
        fit = bfa.sample(model, draws=300, random_seed=1, progressbar=False)
    assert any("do not allow for 40 clusters" in problem for problem in bfa.diagnose(fit).problems)


def test_effects_that_the_clusters_absorb_keep_their_spread():
    table = survey(300)[ITEMS[:4]].assign(school=pd.Categorical(np.arange(300) % 12))
    fit = sampled(bfa.factor_analysis(table, 1, cluster="school", adjust_for=["school"]), tune=50)
    found, own = (stacked(f, "direct_effects").std(axis=0) for f in (fit, own_posterior(fit)))
    np.testing.assert_allclose(found, own)


@pytest.mark.parametrize("school", ["Pasteur", "Grant-White"])
def test_one_group_of_an_adjusted_fit_has_its_part_of_the_own_posterior(school):
    pupils = bfa.datasets.holzinger_swineford(background=True)
    model = bfa.confirmatory(pupils, "f =~ x1 + x2 + x3 + x4", group="school", invariance="metric")
    fit = bfa.align(sampled(model, 50, tune=20, chains=1, robust=True))
    found = own_posterior(bfa.select_group(fit, school))["posterior"]["communality"]
    np.testing.assert_allclose(
        found, own_posterior(fit)["posterior"]["communality"].sel(group=school)
    )


@pytest.mark.slow
def test_the_tall_buffets_intervals_have_the_width_of_its_errors():
    truth, errors, widths = np.array([0.8, 0.7, 0.6, 0.8, 0.7, 0.6]), [], []
    for seed in range(8):
        table = bfa.simulate(truth, 50_000, thresholds=[0.3, 1, 1.6], random_seed=seed)
        communality = stacked(sampled(bfa.ibp(table), 150, tune=100, chains=2), "communality")
        errors.append(communality.mean(axis=0) - truth**2)
        # Not the SD, which rare draws with a second, narrow column dominate.
        widths.append(np.ptp(np.quantile(communality, [0.055, 0.945], axis=0), axis=0) / 3.196)
    assert 0.7 < np.sqrt(np.mean(np.square(errors)) / np.mean(np.square(widths))) < 1.3
