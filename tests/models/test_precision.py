"""Under ``floatX="float32"`` the results are those of double precision."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import bayesfa as bfa
from bayesfa.sampling.nuts import with_reduced_likelihood
from tests.kinds import PATTERN, data_of, sampled
from tests.models.test_clones import build

# Single precision would keep only three decimals of these.
TABLE = data_of("ppca").head(60) + 1e4


def regression():
    with pm.Model() as model:
        mean = bfa.factor_block(TABLE, PATTERN).scores @ pm.Normal("beta", dims="column")
        mean += pm.Normal("intercept")
        pm.Normal("y", mean, pm.Uniform("sd", 0, 4), observed=np.arange(60) % 2, dims="obs")
    return model


def with_prior(key, prior, **options):
    return bfa.factor_analysis(TABLE, 2, priors={key: prior}, **options)


MODELS = {
    "anchored": lambda: bfa.factor_analysis(TABLE, 2),
    "pairs": lambda: bfa.confirmatory(TABLE, PATTERN, residual_pairs=[("x1", "x4"), ("x4", "x7")]),
    "ordinal groups": lambda: build("groups"),
    "bounded noise": lambda: with_prior("noise_variance", pm.Uniform.dist(0.125, 2)),
    "own loadings": lambda: with_prior("loadings", pm.Laplace.dist(0, 1), likelihood="student_t"),
    "own means": lambda: with_prior("mean", pm.Uniform.dist(-3, 3)),
    "block": regression,
}


def in_both(work):
    with pytensor.config.change_flags(floatX="float32"):
        single = work()
        assert pytensor.config.floatX == "float32"
    return single, work()


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_the_density_is_the_same(kind):
    def density():
        model, rng = MODELS[kind](), np.random.default_rng(0)
        assert np.isfinite(bfa.sample_prior(model, draws=4).posterior["loadings"]).all()
        point = model.initial_point()
        for name, start in point.items():
            point[name] = (start + rng.integers(3, size=start.shape) / 16).astype(start.dtype)
        return with_reduced_likelihood(model).compile_logp(mode="FAST_COMPILE")(point)

    single, double = in_both(density)
    # PyMC rounds its own constants, such as log(2 pi), once for each value.
    assert single == pytest.approx(double, abs=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning", "ignore:Estimated shape")
def test_loo_under_a_users_noise_prior_is_the_same():
    """It takes a finite difference of that prior."""
    fit = sampled(with_prior("noise_variance", pm.Gamma.dist(2, 4)), 100, tune=50)
    single, double = in_both(lambda: bfa.loo(fit, progressbar=False).elpd)
    assert single == pytest.approx(double, abs=1e-4)


@pytest.mark.slow
def test_nuts_samples_a_block_beside_single_precision_variables():
    with pytensor.config.change_flags(floatX="float32"):
        model = regression()
        fit = sampled(model, 300, tune=300, chains=2, cores=1)
        aligned = bfa.align(fit, like_loadings="beta")
        assert np.isfinite(bfa.prior_sensitivity(aligned, model=model)["prior"]).all()
    # The priors are so wide that an item's mean has about the SD of its sample mean.
    z = (fit.posterior["item_mean"] - TABLE.mean().to_numpy()) / TABLE.sem().to_numpy()
    assert abs(z.mean(["chain", "draw"])).max() < 0.4
    assert abs(z.std(["chain", "draw"]) - 1).max() < 0.25
