"""Every function of a fit takes the models that lavaan's syntax and the search add."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot

import bayesfa as bfa
from bayesfa.core.saved import stacked
from tests.kinds import ORDINAL, data_of, sampled

V, T, S = "v =~ x1 + x2 + x3;", "t =~ x4 + x5 + x6;", "s =~ x7 + x8 + x9;"
ALL = V + "t =~ a*x4 + a*x5 + x6;" + S + "g =~ v + t + s; x7 ~~ x8"
MODELS = {
    "gaps": (ALL, {}),
    "covariance": (ALL, {}),
    "student_t": (ALL, {"likelihood": "student_t"}),
    "mixed": (V + T + S + "g =~ v + t + s; x7 ~~ x1", {"ordinal": ORDINAL}),
    "search": (V + T + S + "t ~~ 0*s", {"cross_loadings": "search", "residual_pairs": "search"}),
}
OF_ROWS = [bfa.factor_scores, bfa.impute, bfa.loo]
READERS = [bfa.diagnose, bfa.residuals, bfa.reliability, bfa.implied_covariance, bfa.model_of]
PLOTS = [bfa.plot_loadings, bfa.plot_communality, bfa.plot_residuals, bfa.plot_paths]


@cache
def fit_of(kind):
    text, options = MODELS[kind]
    model = bfa.confirmatory(data_of(kind), text, **options)
    return bfa.align(sampled(model, draws=50, tune=60, chains=2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_every_reader(kind, tmp_path):
    fit = fit_of(kind)
    fit.to_netcdf(tmp_path / "fit.nc")
    again = xr.load_datatree(tmp_path / "fit.nc")
    text = bfa.summary(again).to_text()
    assert text == bfa.summary(fit).to_text()
    assert ("Second-order loadings" in text) == (kind != "search")
    assert all(reader(again) is not None for reader in READERS)
    assert all(plot(again).axes for plot in PLOTS)
    pyplot.close("all")
    indices = bfa.fit_indices(again, replicates=20)["mean"]
    assert 0.85 < indices["cfi"] <= 1
    assert kind == "search" or indices["df"] == (23 if kind == "mixed" else 24)
    if kind == "covariance":
        for reader in OF_ROWS:
            with pytest.raises(ValueError, match="rows"):
                reader(again)
    else:
        assert np.isfinite(bfa.factor_scores(again)["score"]).all()
        assert bfa.impute(again) is not None


def test_omega_and_information_of_a_second_order_model_with_a_pair():
    fit = fit_of("gaps")
    loadings, unique = stacked(fit, "loadings"), stacked(fit, "uniqueness")
    theta = unique[..., None] * np.eye(9)
    shared = stacked(fit, "residual_corr")[:, 0] * np.sqrt(unique[:, 6] * unique[:, 7])
    theta[:, 6, 7] = theta[:, 7, 6] = shared
    common = loadings @ stacked(fit, "factor_corr") @ loadings.mT
    general, whole = loadings @ stacked(fit, "higher_loadings"), (common + theta).sum(axis=(1, 2))
    expected = {
        "omega_total": common.sum(axis=(1, 2)) / whole,
        "omega_hierarchical": general.sum(axis=(1, 2)) ** 2 / whole,
        "ecv": (general**2).sum(axis=(1, 2)) / np.trace(common, 0, 1, 2),
    }
    ours = bfa.reliability(fit)["mean"].xs("(all items)", level="scale")
    np.testing.assert_allclose(ours[list(expected)], np.mean(list(expected.values()), axis=1))
    information = np.diagonal(loadings.mT @ np.linalg.solve(theta, loadings), 0, 1, 2)
    test = bfa.information(fit, at=0).xs("(test)", level="item")
    np.testing.assert_allclose(test["median"], np.median(information, axis=0))
    table = bfa.summary(fit).higher_loadings["mean"]
    np.testing.assert_allclose(table, stacked(fit, "higher_loadings").mean(axis=0).ravel())


@pytest.mark.slow
def test_the_noise_of_short_runs_leaves_the_degrees_of_freedom_alone():
    model = bfa.confirmatory(data_of("covariance"), ALL)
    for seed in range(30):
        fit = sampled(model, draws=50, tune=60, chains=2, random_seed=seed)
        assert bfa.fit_indices(fit, replicates=20)["mean"]["df"] == 24
