"""The Gibbs sampler against NUTS on the same PyMC model, and the route for changed models."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorConstant

import bayesfa as bfa
from bayesfa.sampling.nuts import with_reduced_likelihood

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def sample(model, **options):
    return bfa.sample(model, random_seed=1, progressbar=False, **options)


def invariants(fit):
    posterior = fit["posterior"].to_dataset()
    loadings = posterior["loadings"].values
    structure = (
        loadings @ posterior["factor_corr"].values if "factor_corr" in posterior else loadings
    )
    left, right = np.triu_indices(loadings.shape[2])
    parts = [(structure @ loadings.mT)[..., left, right]]
    parts += [
        posterior[name].values.reshape(*loadings.shape[:2], -1)
        for name in ("item_mean", "item_sd", "thresholds", "nu")
        if name in posterior
    ]
    return as_quantities(np.concatenate(parts, axis=-1))


def as_quantities(draws):
    """Return the entries that vary, by chain and draw."""
    values = np.asarray(draws).reshape(*draws.shape[:2], -1)
    return xr.DataArray(
        values[..., values.std(axis=(0, 1)) > 1e-12], dims=("chain", "draw", "q"), name="q_"
    )


def largest_gap(a, b):
    """Return the largest gap in a mean or SD, in Monte Carlo standard errors."""
    gaps = []
    for method, reduce in (("mean", xr.DataArray.mean), ("sd", xr.DataArray.std)):
        gap = reduce(a, ("chain", "draw")) - reduce(b, ("chain", "draw"))
        error = np.hypot(az.mcse(a, method=method), az.mcse(b, method=method))
        assert float((error / a.std(("chain", "draw"))).max()) < 0.15, "too noisy to tell"
        gaps.append(float(np.abs(gap / error).max()))
    return max(gaps)


def assert_same_posterior(first, second):
    # The largest of about 100 normal errors.
    assert largest_gap(invariants(first), invariants(second)) < 4.5


@pytest.fixture(scope="module")
def small(holzinger):
    return holzinger.iloc[:80, :6]


@pytest.mark.slow
@pytest.mark.parametrize("builder", [bfa.factor_analysis, bfa.ppca])
def test_both_samplers_agree(small, builder):
    """Compiling for NUTS is slow, so benchmarks/against_nuts.py has the other models."""
    model = builder(small, 2)
    assert_same_posterior(sample(model, robust=False), sample(model, sampler="nuts", robust=False))


@pytest.mark.slow
def test_both_samplers_agree_on_counts_beside_a_skewed_item():
    rng = np.random.default_rng(0)
    offset = rng.normal(0, 0.5, 80)
    responses = 0.7 * rng.normal(size=(80, 1)) + 0.7 * rng.normal(size=(80, 5))
    values = rng.poisson(np.exp(offset[:, None] + responses + np.arange(1, 6))).astype(float)
    values[:, 4], values[:5, 1] = np.exp(responses[:, 4]), np.nan
    model = bfa.factor_analysis(values, 1, counts=True, skewed=[4], offset=offset)
    gibbs, nuts = (sample(model, sampler=name, robust=False) for name in ("gibbs", "nuts"))
    assert_same_posterior(gibbs, nuts)
    assert largest_gap(*(as_quantities(fit.posterior["raw_skew"]) for fit in (gibbs, nuts))) < 4.5


TEXT = "a =~ x1 + l*x2 + l*x3; b =~ x4 + x5 + x6; x1 ~~ x4"


def in_groups(rows, **options):
    rows = rows.assign(half=np.arange(len(rows)) % 2, age=np.sin(np.arange(len(rows))))
    return bfa.confirmatory(rows, TEXT, group="half", invariance="scalar", **options)


@pytest.mark.slow
def test_both_samplers_agree_on_groups_with_ties_and_pairs(holzinger):
    model = in_groups(holzinger.iloc[:, :6], covariates="age")
    gibbs, nuts = (bfa.align(sample(model, sampler=s, chains=2)) for s in ("gibbs", "nuts"))
    for name in ("loadings", "uniqueness", "residual_corr", "factor_mean", "factor_slopes"):
        assert largest_gap(*(as_quantities(fit.posterior[name]) for fit in (gibbs, nuts))) < 4.5


def test_nuts_on_complete_normal_groups_costs_nothing_per_row(holzinger):
    def largest_constant(n_copies):
        rows = pd.concat([holzinger.iloc[:, :6]] * n_copies, ignore_index=True)
        rows += np.random.default_rng(0).normal(0, 0.1, rows.shape)
        density = with_reduced_likelihood(in_groups(rows, covariates="age")).logp()
        return max(np.size(v.data) for v in ancestors([density]) if isinstance(v, TensorConstant))

    assert largest_constant(1) == largest_constant(10) < len(holzinger)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda rows: bfa.factor_analysis(rows.mask(np.eye(80, 6, dtype=bool)), 2),
        lambda rows: in_groups(rows, covariates="age"),
        lambda rows: in_groups(rows.mask(np.eye(80, 6, dtype=bool))),
    ],
    ids=["gaps", "groups", "groups with gaps"],
)
def test_the_reduced_likelihood_is_the_models_own(small, build):
    model = build(small)
    rng = np.random.default_rng(0)
    point = {name: rng.normal(0, 0.5, value.shape) for name, value in model.initial_point().items()}
    full, reduced = (
        m.compile_logp(mode="FAST_COMPILE")(point) for m in (model, with_reduced_likelihood(model))
    )
    assert reduced == pytest.approx(full, abs=1e-8)


@pytest.mark.slow
def test_changes_are_honoured(small, tmp_path):
    model = bfa.factor_analysis(small, 2, priors={"noise_variance": pm.Uniform.dist(0.85, 0.9)})
    with model:
        extra = pm.Normal("extra", 5, 0.1, initval=4.9)
        pm.Potential(
            "pull",
            pm.logp(pm.Normal.dist(extra - 4, 0.01), model["raw_mean"][0])
            + pm.logp(pm.Normal.dist(5, 0.01), extra),
        )
    sample(model, draws=200).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    posterior = fit["posterior"]
    assert "diverging" in fit["sample_stats"]
    assert 0.85 <= posterior["noise_variance"].min() < posterior["noise_variance"].max() <= 0.9
    assert posterior["extra"].mean() == pytest.approx(5, abs=0.05)
    assert posterior["raw_mean"][..., 0].mean() == pytest.approx(1, abs=0.05)
    with pytest.raises(ValueError, match="cannot honour"):
        sample(model, sampler="gibbs")
    with pytest.raises(ValueError, match="changed model"):
        bfa.model_of(fit)


@pytest.mark.slow
def test_the_step_method_runs_in_pymc(small):
    model = bfa.factor_analysis(small, 2)
    with model:
        theirs = pm.sample(
            500, tune=200, chains=2, cores=1, step=bfa.FactorGibbs(), random_seed=1, quiet=True
        )["posterior"]
    ours = sample(model)["posterior"]
    for name in ("raw_loadings", "noise_variance"):
        a, b = ours[name].copy(), theirs[name].copy()
        b = b.rename(dict(zip(b.dims, a.dims, strict=True)))
        with np.errstate(invalid="ignore"):
            error = np.hypot(az.mcse(a), az.mcse(b))
            assert (
                float(abs((a.mean(("chain", "draw")) - b.mean(("chain", "draw"))) / error).max())
                < 4.5
            )
