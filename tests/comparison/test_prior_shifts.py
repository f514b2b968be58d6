import numpy as np
import pytest
from pymc.model.transform.conditioning import remove_value_transforms

import bayesfa as bfa
from bayesfa.comparison import scaling
from bayesfa.comparison.prior_shifts import prior_slopes, prior_steps
from bayesfa.core.saved import stacked
from bayesfa.models.assembly import spec_of
from tests.comparison.small import as_changed, sample

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")

PATTERN = {"a": ["x1", "x2", "x3"], "b": ["x4", "x5", "x6"]}
BUILDERS = {
    "factor analysis": lambda table: bfa.factor_analysis(table, 2),
    "PPCA": lambda table: bfa.ppca(table, 2),
    "standardised PPCA": lambda table: bfa.ppca(table, 2, standardize=True),
    "buffet": lambda table: bfa.ibp(table, max_factors=4, ordinal=False),
    "confirmatory": lambda table: bfa.confirmatory(table, PATTERN, cross_loadings=True),
    "mixed": lambda table: bfa.factor_analysis(table.round({"x4": 0}), 1, ordinal=["x4"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BUILDERS)
def test_the_weights_follow_the_pymc_prior_under_the_scaling_of_the_other_rows(holzinger, kind):
    model = BUILDERS[kind](holzinger.iloc[:100, :6])
    spec, fit = spec_of(model), sample(model, draws=8, tune=50, chains=1)
    other = spec.on(spec.table.take(np.arange(1, 100)))
    ratio, leaks = spec.scale / other.scale, scaling.leaks(fit)
    free = {name: stacked(fit, name) for name in spec.variables}
    mean = (spec.centre - other.centre) / other.scale
    factors = {
        "raw_loadings": np.where(free.get("mask", 1), ratio[:, None], 1),
        "free_loadings": ratio[np.nonzero(spec.structure.occupied("loadings")[0])[0]],
        "noise_variance": 1
        if leaks
        else (ratio if spec.variables["noise_variance"].shape else ratio[0]) ** 2,
        "raw_mean": ratio[spec.table.has_mean],
    }
    moved = {name: draws * factors.get(name, 1) for name, draws in free.items()}
    moved["raw_mean"] += mean[spec.table.has_mean]

    bare = remove_value_transforms(model)
    terms = bare.logp([bare[name] for name in factors if name in free])
    logp = bare.compile_fn(
        terms,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
        point_fn=False,
        inputs=[bare.rvs_to_values[bare[name]] for name in free],
    )
    exact = np.array(
        [
            logp(*(a[d] for a in moved.values())) - logp(*(a[d] for a in free.values()))
            for d in range(8)
        ]
    )
    if "mask" in free:
        # The Jacobian, which only for the buffet differs between draws.
        exact += np.log(factors["raw_loadings"]).sum(axis=(1, 2))
    got = prior_slopes(fit, spec, scaled_noise=leaks) @ prior_steps(*scaling.row_shifts(spec))[0]
    assert np.std(got - exact) < 0.03 * np.std(exact)


def test_only_a_changed_prior_is_left_out(holzinger):
    model = bfa.factor_analysis(holzinger, 1)
    fit = sample(model, draws=8, tune=20, chains=1)
    whole, *parts = (
        prior_slopes(as_changed(fit, **edits), spec_of(model), scaled_noise=False)
        for edits in (
            {"added": ["extra"]},
            {"priors": ["mean"]},
            {"priors": ["loadings"]},
            {"replaced": ["noise_variance"]},
        )
    )
    np.testing.assert_allclose(sum(parts), 2 * whole)
