import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesfa as bfa
from bayesfa.core.table import Moments
from bayesfa.fits.draws import Draws
from bayesfa.models.assembly import spec_of
from bayesfa.workflow.sensitivity import _moments_log_likelihood
from bayesfa.workflow.top_priors import top_log_priors
from tests.kinds import PATTERN, fit_of, sampled, simulated
from tests.models.test_block import GRADE, ITEMS, made_up_draws


@pytest.mark.parametrize(
    "kind", ["none", "ppca", "buffet", "cross_loadings", "covariance", "student_t", "mixed"]
)
def test_every_kind_of_fit_has_a_sensitivity(kind):
    table = bfa.prior_sensitivity(
        fit_of(kind).isel(draw=slice(25)), var_names=["item_sd"] if kind == "none" else None
    )
    assert len(table) >= 9 and (table[["prior", "likelihood"]] > 0).all(axis=None)
    assert ("n_factors" in table.index) <= (kind == "buffet")


def test_a_model_with_residual_pairs_scales_their_prior_too(holzinger):
    model = bfa.confirmatory(holzinger, PATTERN, cross_loadings=True, residual_pairs=[("x7", "x8")])
    fit = sampled(model, 25, tune=25)
    terms = top_log_priors(fit, model)
    cross = fit["posterior"]["free_loadings"].values.reshape(100, 9, 3)[
        :, np.repeat(np.eye(3), 3, 0) == 0
    ]
    assert np.ptp(terms["loadings"] - stats.norm(0, 0.1).logpdf(cross).sum(axis=1)) < 1e-9
    noise, prior = (
        fit["posterior"]["noise_variance"].values.reshape(100, 9),
        model["noise_variance"],
    )
    assert np.ptp(terms["noise_variance"] - pm.logp(prior, noise).eval().sum(axis=1)) < 1e-9
    assert bfa.prior_sensitivity(fit).loc[("residual_corr", "x7 ~~ x8"), "prior"] > 0


def test_the_anchors_do_not_matter(holzinger):
    # The Gibbs sampler makes the same draws for any anchors, and only rotates them.
    first, second = (
        bfa.prior_sensitivity(
            sampled(bfa.factor_analysis(holzinger, 2, anchors=anchors), 100, tune=50)
        )
        for anchors in (["x1", "x4"], ["x7", "x8"])
    )
    np.testing.assert_allclose(first.iloc[:, :2], second.iloc[:, :2], atol=1e-3)


def test_the_term_of_the_loadings_is_the_mean_log_prior_of_their_covariance(holzinger_draws):
    fit = holzinger_draws.isel(chain=[0], draw=slice(4))
    got = top_log_priors(fit, model := bfa.model_of(fit))["loadings"]
    (extra, variance), rng = spec_of(model).loadings.loading_prior, np.random.default_rng(0)
    prior, logs = stats.invwishart(3 + extra, variance / 3 * np.eye(3)), []
    posterior = fit["posterior"].dataset
    for loadings in (posterior["raw_loadings"] / posterior["loading_variance"] ** 0.5).values[0]:
        given = stats.invwishart(prior.df + 9, prior.scale + loadings.T @ loadings)
        logs.append(prior.logpdf(given.rvs(4000, random_state=rng).T))
    gaps = np.mean(logs, axis=1) - got
    assert (
        np.abs(gaps - gaps.mean()).max()
        < 4 * np.std(logs, axis=1).max() / np.sqrt(4000)
        < np.ptp(got) / 2
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.slow
def test_a_prior_in_conflict_is_found_as_arviz_finds_it(holzinger):
    priors = {"noise_variance": pm.Gamma.dist(mu=0.8, sigma=0.05), "loadings": pm.Normal.dist(0, 1)}
    fit = sampled(bfa.factor_analysis(holzinger, 1, priors=priors), tune=100)
    ours = bfa.prior_sensitivity(fit, var_names="uniqueness", priors="noise_variance")
    assert ours.loc[("uniqueness", "x4"), "diagnosis"] == "prior-data conflict"
    noise = fit["posterior"]["noise_variance"]
    fit["log_prior"] = xr.Dataset(
        {"noise": noise.copy(data=stats.gamma.logpdf(noise, 256, scale=1 / 320))}
    )
    theirs = az.psense_summary(fit, var_names="uniqueness", round_to=6)
    np.testing.assert_allclose(ours.iloc[:, :2], theirs.iloc[:, :2], rtol=0.05)
    assert (bfa.prior_sensitivity(fit, priors="mean")["diagnosis"] == "").all()


def test_a_covariance_has_the_likelihood_of_its_rows(holzinger, holzinger_draws):
    draws = Draws.of(holzinger_draws).thinned(5)
    moments = Moments(301, holzinger.cov().to_numpy(), holzinger.mean().to_numpy())
    expected = draws.row_log_likelihood(holzinger.to_numpy()).sum(axis=1)
    np.testing.assert_allclose(_moments_log_likelihood(draws, moments), expected)


def test_bad_requests_name_the_choices(holzinger, holzinger_fit):
    with pytest.raises(ValueError, match="'loadings', 'noise_variance', 'mean'"):
        bfa.prior_sensitivity(holzinger_fit, priors="psi")
    with pytest.raises(ValueError, match="communality"):
        bfa.prior_sensitivity(holzinger_fit, var_names=[])
    with pytest.raises(ValueError, match="not the model"):
        bfa.prior_sensitivity(holzinger_fit, model=bfa.factor_analysis(holzinger * 2, 3))


def regression(table, outcome, prior_sd, name=None):
    with pm.Model() as model:
        block = bfa.factor_block(table, {"f": list(table)}, name=name)
        beta = pm.Normal("beta", 0, prior_sd, dims=block.dims[1])
        pm.Normal("grade", block.scores @ beta, 0.6, observed=outcome, dims="obs")
    return model


def test_the_scores_of_blocks_are_no_prior():
    with regression(ITEMS.iloc[:, :3], GRADE, 2.0) as model:
        bfa.factor_block(ITEMS.iloc[:, 3:], 1, name="mood")
    draws = made_up_draws(model, 20)
    fit = bfa.align(draws, model=model, block="mood")
    terms = top_log_priors(fit, model)
    assert set(terms) == {
        *("column_variance", "noise_variance", "mean", "beta"),
        *("mood_loadings", "mood_loading_variance", "mood_noise_variance", "mood_mean"),
    }
    expected = stats.norm.logpdf(draws.posterior["mood_raw_mean"], 0, 3).sum(axis=2).ravel()
    np.testing.assert_allclose(terms["mood_mean"], expected)
    table = bfa.prior_sensitivity(fit.isel(draw=slice(15)), model=model)
    assert list(table.loc["communality"].index) == ["x4", "x5", "x6"]
    with pytest.raises(ValueError, match="whole fit"):
        bfa.prior_sensitivity(fit.drop_nodes("row_likelihood"), model=model)


@pytest.mark.slow
def test_a_block_shows_a_conflict_only_where_there_is_one():
    rows = simulated(np.full((7, 1), 0.8), 300)
    table = pd.DataFrame(rows[:, :6], columns=list("abcdef"))
    with regression(table, rows[:, 6], 2.0) as model:
        # The data put this level at 0.3 +- 0.06, and its prior at 0 +- 0.05.
        pm.Normal("z", pm.Normal("level", 0, 0.05), observed=np.full(300, 0.3), dims="obs")
    fit = bfa.align(sampled(model, 500, tune=300, chains=2, cores=1), like_loadings="beta")
    result = bfa.prior_sensitivity(fit, model=model, priors=["beta", "mean", "column_variance"])
    assert "aligned_beta" in result.index and (result["diagnosis"] == "").all()
    result = bfa.prior_sensitivity(fit, model=model)
    assert result.loc["level", "diagnosis"].item() == "prior-data conflict"
