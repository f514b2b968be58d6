import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot
from scipy import stats

import bayesfa as bfa
from tests.kinds import MODELS, PATTERN, data_of


@pytest.fixture(scope="module")
def prior(holzinger):
    priors = {"loadings": pm.Normal.dist(0, 0.5), "noise_variance": pm.Gamma.dist(3, 2)}
    return bfa.sample_prior(
        bfa.factor_analysis(holzinger, 2, priors=priors), draws=200, random_seed=1
    )


def test_communalities_have_their_closed_form(prior):
    # The two squared loadings sum to a gamma(1) variable and the noise is gamma(3), at one rate.
    assert (
        stats.kstest(prior["posterior"]["communality"].values.ravel(), "beta", (1, 3)).pvalue > 1e-3
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize(
    "kind", ["covariance", "ppca", "buffet", "confirmatory", "mixed", "student_t"]
)
def test_a_summary_of_any_model_says_that_it_is_the_prior(kind):
    result = bfa.summary(bfa.sample_prior(MODELS[kind](data_of(kind)), draws=20, random_seed=1))
    assert str(result).startswith("THE PRIOR ONLY") and "Posterior" not in str(result)
    assert np.isfinite(result.communality.to_numpy()).all()


def test_it_can_be_saved_aligned_and_drawn(prior, tmp_path):
    prior.to_netcdf(tmp_path / "prior.nc")
    aligned = bfa.align(xr.load_datatree(tmp_path / "prior.nc").isel(draw=slice(40)), "oblimin")
    assert "PRIOR" in bfa.summary(aligned).to_latex()
    for plot in (bfa.plot_loadings, bfa.plot_communality, bfa.plot_loading_heatmap):
        assert plot(aligned).axes
    pyplot.close("all")


@pytest.mark.parametrize(
    "use",
    [bfa.loo, bfa.kfold, bfa.fit_indices, bfa.factor_scores, bfa.impute, bfa.prior_sensitivity],
)
def test_it_does_not_pass_for_a_posterior(prior, use):
    with pytest.raises(ValueError, match="from the prior alone"):
        use(prior)


def test_linked_pairs_are_drawn_among_the_valid_correlations(holzinger):
    pairs = [("x1", "x4"), ("x1", "x7"), ("x4", "x7")]
    model = bfa.factor_analysis(holzinger, 1, residual_pairs=pairs)
    a, b, c = bfa.sample_prior(model, draws=100, random_seed=1)["posterior"]["residual_corr"][0].T
    assert (1 + 2 * a * b * c - a**2 - b**2 - c**2 > 0).all()
    # Each entry of a uniform 3 x 3 correlation matrix is a beta(1.5, 1.5) on (-1, 1).
    assert stats.kstest((a + 1) / 2, "beta", (1.5, 1.5)).pvalue > 1e-3


def test_a_block_and_its_coefficients(holzinger):
    with pm.Model() as model:
        block = bfa.factor_block(holzinger.head(40), 2)
        beta = pm.Normal("beta", 0, 3, dims="column")
        pm.Normal("grade", block.scores @ beta, observed=np.arange(40.0), dims="obs")
    prior = bfa.align(bfa.sample_prior(model, draws=100, random_seed=1), like_loadings="beta")
    assert (prior["posterior"]["aligned_beta"] ** 2).mean() == pytest.approx(9, rel=0.4)
    assert "log_likelihood" not in prior.children and "PRIOR" in str(bfa.summary(prior))


@pytest.mark.filterwarnings("ignore:Intervention expression")
def test_a_value_set_by_an_expression_is_reported_after_it(holzinger):
    model = bfa.factor_analysis(holzinger, 1)
    model = pm.do(model, {"noise_variance": model["noise_variance"] + 100})
    assert (
        bfa.sample_prior(model, draws=10, random_seed=1)["posterior"]["noise_variance"].min() > 100
    )


def test_edits_are_honoured_or_refused(holzinger):
    model = pm.do(bfa.factor_analysis(holzinger, 1), {"noise_variance": np.full(9, 0.3)})
    with model:
        pm.Normal("extra", 5, 0.01)
    posterior = bfa.sample_prior(model, draws=10, random_seed=1)["posterior"]
    assert (posterior["noise_variance"] == 0.3).all() and abs(posterior["extra"] - 5).max() < 0.1
    with model:
        pm.Potential("pull", -model["extra"])
    with pytest.raises(ValueError, match="pull"):
        bfa.sample_prior(model)


def vague(*keys, family=pm.InverseGamma):
    return {"priors": {key: family.dist(0.001, 0.001) for key in keys}}


VAGUE = {
    "noise": lambda t: bfa.factor_analysis(t, 2, **vague("noise_variance")),
    "small noise": lambda t: bfa.factor_analysis(t, 2, **vague("noise_variance", family=pm.Gamma)),
    "ppca": lambda t: bfa.ppca(t, 2, **vague("noise_variance")),
    "columns": lambda t: bfa.confirmatory(t, PATTERN, **vague("column_variance")),
    "buffet": lambda t: bfa.ibp(t, **vague("column_variance", "noise_variance")),
    "nu": lambda t: bfa.factor_analysis(
        t, 1, likelihood="student_t", **vague("nu", family=pm.Gamma)
    ),
    "groups": lambda t: bfa.confirmatory(
        t.assign(site=np.arange(301) % 2),
        PATTERN,
        group="site",
        **vague("column_variance", "noise_variance"),
    ),
    "search": lambda t: bfa.confirmatory(
        t, PATTERN, cross_loadings="search", **vague("departure_variance", "noise_variance")
    ),
    "lognormal": lambda t: bfa.factor_analysis(
        t, 2, priors={"noise_variance": pm.LogNormal.dist(0, 1000)}
    ),
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize("kind", VAGUE)
@pytest.mark.slow
def test_a_very_vague_prior_can_be_read(holzinger, kind):
    fit = bfa.align(bfa.sample_prior(VAGUE[kind](holzinger), draws=40, random_seed=1))
    assert all(np.isfinite(values).all() for values in fit.posterior.data_vars.values())
    result = bfa.summary(fit)
    assert np.isfinite(result.communality.to_numpy()).all() and "PRIOR" in str(result)


def test_two_vague_variances_keep_their_ratio(holzinger):
    priors = {"column_variance": pm.InverseGamma.dist(0.001, 1)}
    priors["noise_variance"] = pm.InverseGamma.dist(0.003, 1)
    fit = bfa.sample_prior(bfa.confirmatory(holzinger, PATTERN, priors=priors), random_seed=1)
    communality = fit.posterior["communality"].values[0, :, ::3].ravel()
    # The logs are about exponential at these rates, so the column's is the larger 3 times in 4.
    assert np.mean(communality > 0.5) == pytest.approx(0.75, abs=4 * np.sqrt(0.1875 / 3000))
    # Their difference has the density 0.00075 at zero, and so is within +-4.6 this often.
    assert np.mean(abs(communality - 0.5) < 0.49) == pytest.approx(0.007, abs=0.006)


def test_a_prior_that_still_overflows_is_refused(holzinger):
    model = bfa.factor_analysis(holzinger, 1, priors={"loadings": pm.LogNormal.dist(0, 1000)})
    with pytest.raises(ValueError, match="so vague"):
        bfa.sample_prior(model, draws=20, random_seed=1)
