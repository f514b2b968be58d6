import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.models.assembly import changes_of, spec_of

TRIADS = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda d: bfa.factor_analysis(d, 6), bfa.DataError, "9 items identify at most 5"),
        (lambda d: bfa.ppca(d, 9), bfa.DataError, "at most 8"),
        (lambda d: bfa.ppca(d.head(8), 7), bfa.DataError, "rows"),
        (lambda d: bfa.factor_analysis(d, 2.5), ValueError, "whole number"),
        (lambda d: bfa.factor_analysis(d, -1), ValueError, "whole number"),
        (lambda d: bfa.factor_analysis(d, 2, anchors=["x1"]), ValueError, "need 2 anchors"),
        (lambda d: bfa.factor_analysis(d, 2, anchors=["x1", "y"]), bfa.DataError, "'y'"),
        (lambda d: bfa.factor_analysis(d, 2, anchors=["x1", "x1"]), bfa.DataError, "twice"),
        (lambda d: bfa.factor_analysis(d, 2, constraint="lower"), ValueError, "triangular"),
        (lambda d: bfa.factor_analysis(d, 2, likelihood="t"), ValueError, "student_t"),
        (lambda d: bfa.factor_analysis(d, 2, priors={"psi": 1}), ValueError, "noise_variance"),
        (lambda d: bfa.factor_analysis(d, 2, priors={"mean": 1}), TypeError, "distribution"),
        (
            lambda d: bfa.factor_analysis(d, 2, priors={"noise_variance": pm.Normal.dist()}),
            ValueError,
            "positive",
        ),
        (lambda d: bfa.ppca(d.round(), 2, ordinal=True), ValueError, "not supported"),
        (
            lambda d: bfa.ibp(d.round(), ordinal=True, likelihood="student_t"),
            ValueError,
            "not supported",
        ),
        (
            lambda d: bfa.ppca(bfa.Covariance(d.cov(), 301), 2, likelihood="student_t"),
            bfa.DataError,
            "needs the rows",
        ),
        (lambda d: bfa.ibp(d, priors={"mean": pm.Cauchy.dist(0, 1)}), ValueError, "a normal"),
        (lambda d: bfa.ibp(d, priors={"concentration": pm.HalfNormal.dist()}), ValueError, "Gamma"),
        (lambda d: bfa.confirmatory(d, {"a": ["x1", "x2", "y"]}), bfa.DataError, "'y'"),
        (lambda d: bfa.confirmatory(d, TRIADS, correlated=[("a", "b")]), TypeError, "True or"),
        (lambda d: bfa.confirmatory(d, TRIADS, cross_loadings=["x9"]), ValueError, "bool or"),
        (lambda d: bfa.ppca(d, 2, standardize="no"), TypeError, "True or False"),
        (lambda d: bfa.factor_analysis(d, 2, ordinal={"x1": False}), TypeError, "list of columns"),
        (lambda d: bfa.confirmatory(d, {"a": dict.fromkeys(d, 0.5)}), TypeError, "list of items"),
        (lambda d: bfa.factor_analysis(d, 2, priors=[1]), TypeError, "dict of distributions"),
    ],
)
def test_bad_requests_name_their_cause(holzinger, build, error, message):
    with pytest.raises(error, match=message):
        build(holzinger)


@pytest.mark.parametrize(
    ("pattern", "correlated", "culprit"),
    [
        ({"a": range(2), "b": range(2, 9)}, True, None),
        ({"a": range(2), "b": range(2, 9)}, False, "'a'"),
        ({"a": [0], "b": range(1, 9)}, True, "'a'"),
        ({"a": range(9), "b": range(9)}, False, "'a', 'b'"),
        ({"g": range(9), "a": range(3), "b": range(3, 6), "c": range(6, 9)}, False, None),
        ({"g": range(9), "a": range(3), "b": range(3, 6), "c": range(6, 9)}, True, "bifactor"),
    ],
)
def test_patterns_follow_the_textbook_rules(holzinger, pattern, correlated, culprit):
    values = holzinger.to_numpy()
    if culprit is None:
        assert (
            "free_loadings" in bfa.confirmatory(values, pattern, correlated=correlated).named_vars
        )
    else:
        with pytest.raises(bfa.DataError, match=f"not identified.*{culprit}"):
            bfa.confirmatory(values, pattern, correlated=correlated)


def test_default_anchors_measure_different_things(holzinger):
    anchors = spec_of(bfa.factor_analysis(holzinger, 3)).loadings.anchors
    assert sorted(anchor // 3 for anchor in anchors) == [0, 1, 2]


def test_auto_takes_ratings_wherever_they_can_be_ordinal(holzinger):
    table = holzinger.apply(pd.qcut, q=4, labels=False).assign(x1=holzinger["x1"])
    models = {
        8: [bfa.ibp(table), bfa.confirmatory(table.assign(school="A"), TRIADS, ordinal="auto")],
        0: [
            bfa.factor_analysis(table, 2),
            bfa.ppca(table, 2, ordinal="auto"),
            bfa.ibp(table, likelihood="student_t"),
            bfa.ibp(bfa.Covariance(table.cov(), 301)),
        ],
    }
    for count, each in models.items():
        assert {spec_of(model).table.is_ordinal.sum() for model in each} == {count}


def test_a_builder_inside_a_model_is_refused(holzinger):
    with pm.Model(), pytest.raises(TypeError, match="model of its own"):
        bfa.ppca(holzinger, 1)


def test_changes_are_seen(holzinger):
    model = bfa.factor_analysis(holzinger, 2)
    with model:
        pm.Deterministic("total", model["noise_variance"].sum())
    assert changes_of(model) == []
    assert "replaced noise_variance" in changes_of(pm.do(model, {"noise_variance": np.ones(9)}))
    with model:
        pm.Potential("penalty", -model["noise_variance"].sum())
        pm.Normal("extra")
    assert set(changes_of(model)) == {"added penalty", "added extra"}


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_each_row_has_the_density_of_its_observed_cells(holzinger, likelihood):
    table = holzinger.head(60) * np.geomspace(1e-3, 1e3, 9)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    model = bfa.confirmatory(table, TRIADS, likelihood=likelihood)
    with pytest.warns(bfa.ConvergenceWarning):
        fit = bfa.sample(model, draws=5, tune=5, chains=2, random_seed=1, progressbar=False)
    draw = fit["posterior"].isel(chain=1, draw=3)
    loadings, sd, mean = (draw[name].values for name in ("loadings", "item_sd", "item_mean"))
    corr = loadings @ draw["factor_corr"].values @ loadings.T + np.diag(draw["uniqueness"])
    expected = []
    for row in table.to_numpy():
        seen = ~np.isnan(row)
        z, block = ((row - mean) / sd)[seen], corr[np.ix_(seen, seen)]
        if likelihood == "normal":
            density = stats.multivariate_normal(cov=block)
        else:
            nu = draw["nu"].item()
            density = stats.multivariate_t(shape=block * (nu - 2) / nu, df=nu)
        expected.append(density.logpdf(z) - np.log(sd[seen]).sum())
    ours = fit["log_likelihood"]["x"]
    np.testing.assert_allclose(ours[1, 3], expected)
    theirs = pm.compute_log_likelihood(
        fit,
        model=model,
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    np.testing.assert_allclose(theirs["x"], ours)


@pytest.mark.slow
def test_predictive_draws_are_right_after_aligning_and_reloading(
    holzinger_fit, holzinger, tmp_path
):
    holzinger_fit.to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc").isel(draw=slice(100))
    predicted = pm.sample_posterior_predictive(
        fit, model=bfa.model_of(fit), random_seed=1, progressbar=False
    )["posterior_predictive"]["x"]
    assert predicted.dims == ("chain", "draw", "obs", "item")
    rows, posterior = predicted.values.reshape(-1, 9), fit["posterior"]
    loadings = posterior["loadings"].values
    implied = (loadings @ posterior["factor_corr"].values @ loadings.mT).mean(axis=(0, 1))
    np.fill_diagonal(implied, 1.0)
    # 120,000 rows give a correlation a standard error of 0.003.
    np.testing.assert_allclose(np.corrcoef(rows.T), implied, atol=0.015)
    np.testing.assert_allclose(rows.mean(axis=0), holzinger.mean(), atol=0.025)
