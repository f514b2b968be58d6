import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.fits.unadjusted import own_posterior
from tests.kinds import MODELS, data_of, fit_of, implied, sampled


def assert_like_lavaan(fit, chi_square, df, rmsea, cfi, tli, srmr):
    """The reference figures are from lavaan 0.6.14, by normal theory."""
    table = bfa.fit_indices(own_posterior(fit))
    mean = table["mean"]
    assert mean["df"] == df
    assert mean["chi_square"] == pytest.approx(chi_square, abs=0.3 * table["sd"]["chi_square"])
    assert mean["rmsea"] == pytest.approx(rmsea, abs=0.005)
    assert mean[["cfi", "tli"]].tolist() == pytest.approx([cfi, tli], abs=0.01)
    assert mean["srmr_of_mean"] == pytest.approx(srmr, abs=0.005)


def test_holzinger(holzinger_fit):
    assert_like_lavaan(holzinger_fit, 22.90, 12, 0.0549, 0.9877, 0.9630, 0.0172)
    assert_like_lavaan(fit_of("confirmatory"), 85.31, 24, 0.0921, 0.9306, 0.8958, 0.0652)


@pytest.mark.slow
def test_gaps_give_the_full_information_chi_square(holzinger):
    table = holzinger.mask(np.random.default_rng(0).random(holzinger.shape) < 0.1)
    found = bfa.fit_indices(sampled(bfa.factor_analysis(table, 2), robust=False)).loc["chi_square"]
    expected = bfa.classical.maximum_likelihood(table, 2, restarts=2).likelihood_ratio
    assert found["mean"] == pytest.approx(expected, abs=0.3 * found["sd"])


def test_predictive_p_and_residual_sizes_by_brute_force(holzinger, holzinger_fit):
    fit = own_posterior(holzinger_fit)
    sd, corr = stacked(fit, "item_sd"), implied(fit)
    sigma, observed = corr * sd[:, :, None] * sd[:, None, :], holzinger.cov().to_numpy()
    root = np.linalg.cholesky(sigma)
    again = root @ stats.wishart(300, np.eye(9) / 300).rvs(len(sd), random_state=1) @ root.mT

    def discrepancy(covariance):
        ratio = np.linalg.solve(sigma, covariance)
        return np.trace(ratio, axis1=1, axis2=2) - np.linalg.slogdet(ratio)[1]

    mean = bfa.fit_indices(fit)["mean"]
    ppp = np.mean(discrepancy(again) > discrepancy(observed))
    assert mean["ppp"] == pytest.approx(ppp, abs=4 * np.sqrt(ppp / len(sd)))
    error = np.linalg.norm(sigma - observed, axis=(1, 2)) / np.linalg.norm(observed)
    assert mean["frobenius_error"] == pytest.approx(error.mean())
    residual = (holzinger.corr().to_numpy() - corr)[:, *np.triu_indices(9, 1)]
    assert mean["mean_abs_residual"] == pytest.approx(abs(residual).mean())
    relative = (observed - sigma) / np.outer(holzinger.std(), holzinger.std())
    assert mean["srmr"] == pytest.approx(np.sqrt((np.triu(relative) ** 2).sum((1, 2)) / 45).mean())


def test_one_gap_changes_little(holzinger, holzinger_fit):
    table = holzinger.copy()
    table.iloc[0, 0] = np.nan
    gapped = bfa.fit_indices(sampled(bfa.factor_analysis(table, 3), draws=1000, robust=False))[
        "mean"
    ]
    complete = bfa.fit_indices(own_posterior(holzinger_fit))["mean"]
    assert gapped["ppp"] == pytest.approx(complete["ppp"], abs=0.04)
    assert gapped["chi_square"] == pytest.approx(complete["chi_square"], abs=1.5)
    assert gapped["cfi"] == pytest.approx(complete["cfi"], abs=0.003)


@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_fit(kind):
    table = bfa.fit_indices(fit_of(kind), replicates=60)
    mean = table["mean"]
    undefined = ["chi_square", "df", "rmsea", "cfi", "tli"][: {"mixed": 1, "wide": 5}.get(kind, 0)]
    assert mean.index[mean.isna()].tolist() == undefined
    assert ("undefined" in str(table.round(2))) == bool(undefined)
    misfits = kind in ("none", "one", "ppca", "confirmatory", "orthogonal")
    assert (mean["ppp"] < 0.01) == misfits
    df = {"none": 36, "one": 27, "ppca": 20, "orthogonal": 27, "gaps": 12, "covariance": 12}
    if kind in df:
        assert mean["df"] == df[kind]
    if kind in ("buffet", "cross_loadings", "too_many"):
        assert "effective" in table.attrs["notes"]["df"] and mean["rmsea"] < 0.06


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mixed", {"ordinal": ["x1", "x4", "x7"]}),
        ("student_t", {"likelihood": "student_t"}),
        ("gaps", {}),
        ("wide", {}),
    ],
)
def test_a_missing_factor_is_noticed(kind, options):
    fit = sampled(bfa.factor_analysis(data_of(kind), 1, **options), draws=100, tune=50, chains=1)
    assert bfa.fit_indices(fit, replicates=40)["mean"]["ppp"] < 0.05


@pytest.mark.slow
def test_arvizs_predictive_plots_and_prior_sensitivity(holzinger, holzinger_fit):
    fit = holzinger_fit.isel(draw=slice(None, None, 10))
    model = bfa.model_of(fit)
    pm.sample_posterior_predictive(
        fit, model=model, extend_inferencedata=True, random_seed=1, progressbar=False
    )
    rows = fit["posterior_predictive"]["x"].to_numpy().reshape(-1, 9)
    np.testing.assert_allclose(np.cov(rows.T), holzinger.cov(), atol=0.1)
    assert az.plot_ppc_dist(fit, cols=["item"], num_samples=3, backend="none").viz.children
    assert az.plot_ppc_tstat(fit, t_stat="std", coords={"item": "x1"}, backend="none").viz.children
    pm.stats.compute_log_prior(fit, model=model, progressbar=False)
    table = az.psense_summary(fit, var_names=["uniqueness"])
    assert len(table) == 9 and table["likelihood"].mean() > table["prior"].mean() > 0
