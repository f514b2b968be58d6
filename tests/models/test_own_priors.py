"""A user's priors as data: what the fast sampler sees, and what a saved fit keeps."""

import json

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.special import expit

import bayesfa as bfa
from bayesfa.comparison.refits import Refitter
from bayesfa.core.saved import settings_of
from bayesfa.models import own_priors
from bayesfa.models.assembly import changes_of, spec_of
from bayesfa.models.own_priors import evaluate
from bayesfa.sampling.kernels.types import NoisePrior, unlifted_log_prior
from tests.kinds import PATTERN, sampled

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")

FAMILIES = {
    "half normal": lambda: pm.HalfNormal.dist([0.1, 2.0]),
    "half Cauchy": lambda: pm.HalfCauchy.dist(0.5),
    "half t": lambda: pm.HalfStudentT.dist(3, 0.5),
    "exponential": lambda: pm.Exponential.dist(3.0),
    "gamma": lambda: pm.Gamma.dist(mu=0.5, sigma=0.05),
    "inverse gamma": lambda: pm.InverseGamma.dist(2, [0.01, 1.0]),
    "log-normal": lambda: pm.LogNormal.dist(-1, 0.1),
    "Weibull": lambda: pm.Weibull.dist(2, 0.5),
    "Pareto": lambda: pm.Pareto.dist(3, 0.2),
    "beta": lambda: pm.Beta.dist(0.5, 3),
    "uniform": lambda: pm.Uniform.dist([0.0, 0.3], 0.9),
    "truncated normal": lambda: pm.TruncatedNormal.dist(0.5, 0.2, lower=0.1),
    "truncated gamma": lambda: pm.Truncated.dist(pm.Gamma.dist(2, 3), upper=0.8),
    "truncated Cauchy": lambda: pm.Truncated.dist(pm.Cauchy.dist(0.5, 1), lower=[0.05, 0.2]),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_tabulated_noise_prior_is_pymc_s_over_its_whole_range(name):
    prior = FAMILIES[name]()
    table = own_priors.tabulate(json.dumps(own_priors.family_of(prior)))
    low, high = table[:, 0], table[:, 1]
    odds = np.random.default_rng(0).uniform(-19.9, 19.9, (400, 1))
    with np.errstate(invalid="ignore"):
        values = low + np.where(high < np.inf, (high - low) * expit(odds), np.exp(odds))
    # Both sides of each end of the support.
    values = np.vstack([values, low - 1e-3, np.minimum(high, 1e3) + 1e-3])
    as_kernel_sees = NoisePrior(1.0, 1.0, 0.0, table)
    got = [
        [unlifted_log_prior.py_func(as_kernel_sees, *c) for c in enumerate(v)] for v in values[:400]
    ]
    expected = evaluate(pm.logp(prior, values))
    np.testing.assert_allclose(got, expected[:400], rtol=1e-6, atol=1e-6)
    assert np.isneginf(expected[400]).all()
    assert (np.isneginf(expected[401]) == (high < np.inf)).all()


def test_a_truncated_family_with_ends_of_its_own_is_not_read_as_data():
    for base in (pm.Beta.dist(2, 3), pm.Pareto.dist(3, 0.2)):
        assert own_priors.family_of(pm.Truncated.dist(base, upper=0.8)) is None


class Wrapped:
    """The part of pymc-extras' Prior that the builders use."""

    def __init__(self, dims, learned=False):
        self.dims, self.learned = dims, learned

    def create_variable(self, name):
        sigma = pm.HalfNormal(f"{name}_sigma") if self.learned else 0.3
        return pm.HalfNormal(name, sigma, dims=self.dims)


@pytest.mark.parametrize(
    ("prior", "fast"),
    [(Wrapped("item"), True), (Wrapped(None), False), (Wrapped("item", learned=True), False)],
)
def test_a_prior_object_keeps_the_fast_path_if_it_is_one_plain_distribution(holzinger, prior, fast):
    model = bfa.factor_analysis(holzinger, 1, priors={"noise_variance": prior})
    assert (changes_of(model) == []) == fast
    assert spec_of(model).noise.noise_family == (("HalfNormal", [0.0, 0.3]) if fast else None)


def tight(kind):
    """Priors so narrow that any posterior that has them shows them."""
    noise = pm.Truncated.dist(pm.Gamma.dist(2, 3), 0.85, 0.9)
    priors = {"noise_variance": noise, "mean": pm.Normal.dist(0.5, 0.001)}
    centre = np.linspace(0.1, 0.9, 9)[:, None] if kind == "exploratory" else 0.3
    return priors | {"loadings": pm.Normal.dist(centre, 0.001)}, np.ravel(centre)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exploratory", "confirmatory"])
def test_own_priors_survive_saving_rebuilding_and_refitting(holzinger, tmp_path, kind):
    (priors, centre), table = tight(kind), holzinger.head(60)
    builder, factors = (
        (bfa.factor_analysis, 1) if kind == "exploratory" else (bfa.confirmatory, PATTERN)
    )
    model = builder(table, factors, priors=priors)
    sampled(model, draws=40, tune=40).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    assert settings_of(fit)["sampling"]["sampler"] == "gibbs"
    refitter = Refitter.of(fit, 40, 0)
    again = sampled(bfa.model_of(fit), draws=40, tune=40)
    refit, _ = refitter.sample(refitter.spec.on(refitter.spec.table.take(np.arange(40))))
    for posterior in (each["posterior"] for each in (fit, again, refit)):
        loadings = posterior["raw_loadings" if kind == "exploratory" else "free_loadings"]
        assert np.abs(loadings.values.reshape(-1, 9) - centre).max() < 0.01
        assert np.abs(posterior["raw_mean"] - 0.5).max() < 0.01
        assert 0.85 < posterior["noise_variance"].min() < posterior["noise_variance"].max() < 0.9
    options = {"refit_draws": 40, "progressbar": False}
    from_file, from_model = (bfa.kfold(each, 2, **options).elpd for each in (fit, model))
    assert from_file == pytest.approx(from_model, abs=1)
    assert from_file < bfa.kfold(builder(table, factors), 2, **options).elpd - 20


def test_a_loading_prior_leaves_cross_loadings_small(holzinger):
    def sds(prior):
        model = bfa.confirmatory(
            holzinger, PATTERN, cross_loadings=True, priors={"loadings": prior}
        )
        return evaluate(model["free_loadings"].owner.inputs[-1]).reshape(9, 3)

    main = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    np.testing.assert_allclose(sds(pm.Normal.dist(0, 2)), np.where(main, 2, 0.1))
    np.testing.assert_allclose(sds(pm.Normal.dist(0, np.full((9, 3), 0.4))), 0.4)
    with pytest.raises(ValueError, match="own small SD"):
        sds(pm.Laplace.dist(0, 1))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"loadings": pm.Normal.dist(np.zeros((8, 2)), 1)}, r"shape \(8, 2\), and needs \(9, 2\)"),
        ({"loadings": pm.Normal.dist(np.nan, 1)}, "finite"),
        ({"loadings": pm.Normal.dist(0, 0)}, "'loadings'.*not valid"),
        ({"mean": pm.Normal.dist(0, -1)}, "'mean'.*not valid"),
        ({"noise_variance": pm.HalfNormal.dist(np.ones(4))}, "needs"),
        ({"noise_variance": pm.Gamma.dist(-1, 1)}, "'noise_variance'.*not valid"),
        ({"noise_variance": pm.Uniform.dist(0.9, 0.1)}, "'noise_variance'.*not valid"),
    ],
)
def test_a_prior_that_makes_no_sense_is_refused(holzinger, priors, message):
    with pytest.raises(ValueError, match=message):
        bfa.factor_analysis(holzinger, 2, priors=priors)
