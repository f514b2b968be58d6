"""Fits saved by commit 8f2c320, in format 1, against what that commit made of them.

"importance_elpd" allows for the priors' scales, and so is that of commit a9ceca7.
"""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pytest
import xarray as xr

import bayesfa as bfa
from bayesfa.comparison.importance import importance_loo
from bayesfa.comparison.jobs import Effort
from bayesfa.core.saved import FORMAT, settings_of, table_of
from bayesfa.fits.draws import Draws
from bayesfa.models.assembly import spec_of

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def load(kind):
    return xr.load_datatree(FOLDER / f"{kind}.nc")


@pytest.mark.parametrize("kind", EXPECTED)
def test_summaries_and_scores_are_as_they_were(kind, holzinger):
    fit, expected = load(kind), EXPECTED[kind]
    summary = bfa.summary(fit)
    np.testing.assert_allclose(summary.loadings["mean"], expected["loadings"])
    np.testing.assert_allclose(summary.communality["mean"], expected["communality"])
    rows = holzinger.iloc[:5, :6] if kind == "covariance" else None
    scores = bfa.factor_scores(fit, rows)["score"][:5]
    # Ordinal scores are integrated numerically.
    np.testing.assert_allclose(scores, expected["scores"], atol=0.01 if kind == "ordinal" else 1e-9)


@pytest.mark.parametrize("kind", ["factor_analysis", "ppca", "confirmatory", "student_t", "ibp"])
def test_the_stored_log_likelihood_follows_from_the_draws(kind):
    fit = load(kind)
    now = Draws.of(fit).row_log_likelihood(table_of(fit).values)
    np.testing.assert_allclose(now, fit["log_likelihood"]["x"].values.reshape(now.shape))


@pytest.mark.parametrize("kind", [kind for kind in EXPECTED if kind != "covariance"])
def test_loo_is_as_it_was(kind):
    elpd = importance_loo(load(kind), Effort(1, False)).elpd.sum()
    assert elpd == pytest.approx(EXPECTED[kind]["importance_elpd"], abs=1e-6)


def test_an_old_fit_keeps_its_priors_and_can_be_saved_again(tmp_path):
    spec = spec_of(bfa.model_of(load("factor_analysis")))
    assert (spec.loadings.loading_prior, spec.noise.noise_prior) == ((2, 1), (1, 1, 1e-4))
    assert spec_of(bfa.model_of(load("confirmatory"))).loadings.column_prior == (1.5, 0.15)
    bfa.align(load("factor_analysis"), "varimax").to_netcdf(tmp_path / "fit.nc")
    again = xr.load_datatree(tmp_path / "fit.nc")
    assert json.loads(again.attrs["bayesfa"])["format"] == FORMAT
    assert tuple(settings_of(again)["options"]["loading_prior"]) == (2, 1)
    assert "loading_variance" not in again["posterior"]


@pytest.mark.parametrize(
    "cut",
    [
        {"factor": ["F1", "F2"], "factor_": ["F1", "F2"]},
        {"item": ["x1", "x2", "x3"]},
        {"item": [f"x{j}" for j in range(9, 0, -1)]},
        {"chain": 0},
    ],
)
def test_a_fit_that_was_cut_is_refused(holzinger_fit, cut):
    with pytest.raises(ValueError, match=r"cut down or reordered|lost its chains"):
        bfa.fit_indices(holzinger_fit.sel(cut))


def test_an_old_fit_that_was_cut_is_refused():
    with pytest.raises(ValueError, match="cut down"):
        bfa.fit_indices(load("factor_analysis").isel(factor=[0], factor_=[0]))


def test_draws_may_be_selected_and_thinned(holzinger_fit):
    whole = bfa.summary(holzinger_fit).loadings["mean"]
    for fewer in (holzinger_fit.sel(chain=[0, 1]), az.thin(holzinger_fit, factor=2)):
        summary = bfa.summary(fewer)
        assert "oblimin" in str(summary)
        np.testing.assert_allclose(summary.loadings["mean"], whole, atol=0.02)


@pytest.mark.slow
def test_arviz_plots_a_whole_fit(holzinger_fit):
    assert "trunk" in az.plot_forest(holzinger_fit, backend="none").viz.children
