"""Sampling by NUTS, through nutpie: the route for models that users have changed."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from pymc.initial_point import make_initial_point_fn

from bayesfa.models import derived
from bayesfa.models.assembly import spec_of
from bayesfa.models.likelihoods import reduced_logp
from bayesfa.models.spec import Spec
from bayesfa.sampling.convergence import invariant_mixing
from bayesfa.sampling.gibbs import Plan, Run
from bayesfa.sampling.starts import Point, choose_starts
from bayesfa.sampling.state import constrain
from bayesfa.tree import OBSERVED

DEFAULT_TUNE = 600


def with_reduced_likelihood(model: pm.Model) -> pm.Model:
    """Return a model of the same density, whose cost does not grow with the complete rows."""
    spec = spec_of(model)
    if spec.table.values is None or spec.table.categories or spec.options.likelihood != "normal":
        return model
    model = model.copy()
    observed = model[OBSERVED]
    mean, loadings, noise = observed.owner.op.dist_params(observed.owner)
    p, k = spec.table.n_items, max(spec.options.n_factors, 1)
    total = reduced_logp(
        spec.rows,
        (mean.reshape((p,)) - spec.centre) / spec.scale,
        loadings.reshape((p, k)) / spec.scale[:, None],
        noise.reshape((p,)) / spec.scale**2,
    )
    jacobian = (~np.isnan(spec.table.values)).sum(axis=0) @ np.log(spec.scale)
    model.observed_RVs.remove(observed)
    pm.Potential("reduced_likelihood", total - jacobian, model=model)
    return model


def _initial_values(model: pm.Model, spec: Spec, start: Point, rng: Generator) -> Point:
    """Return the part of a pilot's end point that the model's priors allow."""
    draw = {name: np.array(value)[None] for name, value in start.items()}
    constrain(spec, draw, rng)
    free = {rv.name: rv for rv in model.free_RVs}
    values = {name: value[0] for name, value in draw.items() if name in free}
    with np.errstate(all="ignore"):
        point = make_initial_point_fn(model=model, overrides=values)(0)
    return {
        name: value
        for name, value in values.items()
        if np.isfinite(point[model.rvs_to_values[free[name]].name]).all()
    }


def compile_nuts(model: pm.Model, rng: Generator) -> tuple[Any, Any]:
    """Compile a model for nutpie, to start at the best pilot of the unchanged model.

    Also returns one that starts at random, for when a change rules that start out.
    """
    import nutpie

    spec, reduced = spec_of(model), with_reduced_likelihood(model)
    values = _initial_values(reduced, spec, choose_starts(spec, 1, rng)[0][0], rng)

    def compiled(initial: Point) -> Any:
        return nutpie.compile_pymc_model(
            reduced,
            initial_points=initial,
            jitter_rvs={rv for rv in reduced.free_RVs if rv.name not in initial},
        )

    return compiled(values), lambda: compiled({})


def run_nuts(model: pm.Model, plan: Plan, target_accept: float | None, rng: Generator) -> Run:
    """Compile and sample."""
    from_pilot, from_random = compile_nuts(model, rng)
    try:
        return run_compiled(model, from_pilot, plan, target_accept, rng)
    except RuntimeError as error:
        if "initialization" not in str(error):
            raise
    return run_compiled(model, from_random(), plan, target_accept, rng)


def run_compiled(
    model: pm.Model, compiled: Any, plan: Plan, target_accept: float | None, rng: Generator
) -> Run:
    """Sample a compiled model, and derive what users read."""
    import nutpie

    spec, tune = spec_of(model), DEFAULT_TUNE if plan.tune is None else max(plan.tune, 1)
    trace = nutpie.sample(
        compiled,
        draws=plan.draws,
        tune=tune,
        chains=plan.chains,
        cores=plan.cores,
        seed=int(rng.integers(2**31)),
        target_accept=0.9 if target_accept is None else target_accept,
        save_warmup=False,
        progress_bar=plan.progressbar,
    )
    sampled = trace["posterior"].to_dataset()
    # nutpie swallows an interrupt, and pads unfinished chains with NaN.
    if (sampled.sizes.get("chain"), sampled.sizes.get("draw")) != (plan.chains, plan.draws) or any(
        sampled[rv.name].isnull().any() for rv in model.free_RVs
    ):
        raise KeyboardInterrupt("Sampling was interrupted before every chain had finished.")

    free = {}
    for name, dims in spec.dims.items():
        # pm.do turns a free variable into a constant.
        values = sampled[name].to_numpy() if name in sampled else model[name].eval()
        shape = (plan.chains, plan.draws, *(len(spec.coords[dim]) for dim in dims))
        if name in sampled and values.ndim == 2:
            values = values.reshape(*values.shape, *[1] * len(dims))
        free[name] = np.array(np.broadcast_to(values, shape))
    posterior = derived.posterior(spec, free)
    own = {*spec.dims, "scores"}
    added = [v.name for v in model.free_RVs + model.deterministics if v.name not in own]
    posterior = with_added(posterior, sampled[added])
    stats = trace["sample_stats"].to_dataset().drop_attrs()
    stats = stats[[name for name in stats.data_vars if stats[name].dtype.kind in "biuf"]]
    return Run(spec, posterior, stats, invariant_mixing(posterior, keep=6), tune, None)


def with_added(posterior: xr.Dataset, added: xr.Dataset) -> xr.Dataset:
    """Join the user's own variables to the posterior."""
    variables = {name: (array.dims, array.to_numpy()) for name, array in added.data_vars.items()}
    coords = {
        name: c.to_numpy() for name, c in added.coords.items() if name not in posterior.coords
    }
    return posterior.assign(variables).assign_coords(coords)
