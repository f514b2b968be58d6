"""Sampling by NUTS, through nutpie: the route for models that users have changed."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from pymc.initial_point import make_initial_point_fn

from bayesfa.core.saved import OBSERVED
from bayesfa.models import derived, parts
from bayesfa.models.assembly import spec_of
from bayesfa.models.likelihoods import reduced_logp
from bayesfa.models.own_priors import evaluate
from bayesfa.sampling.convergence import invariant_mixing
from bayesfa.sampling.gibbs import Plan, Run
from bayesfa.sampling.starts import choose_starts
from bayesfa.sampling.state import Point, constrain

DEFAULT_TUNE = 600
# PyMC's 0.8 diverges near small uniquenesses.
_TARGET_ACCEPT = 0.9


def with_reduced_likelihood(model: pm.Model) -> pm.Model:
    """Return a model of the same density, whose cost does not grow with the complete rows."""
    spec = spec_of(model)
    if (
        spec.table.values is None
        or type(spec.response) is not parts.Normal
        or spec.is_structured
        or spec.options.get("regressors")
    ):
        return model
    # PyMC copies no model that has initial values, so they are set aside.
    initial, model = model.rvs_to_initial_values, copy(model)
    model.rvs_to_initial_values = dict.fromkeys(initial)
    model = model.copy()
    for variable, value in initial.items():
        model.rvs_to_initial_values[model[variable.name]] = value
    observed = model[OBSERVED]
    mean, loadings, noise = observed.owner.op.dist_params(observed.owner)
    p, k = loadings.type.shape[-2:]
    total = reduced_logp(
        spec.rows,
        (mean.reshape((1, p)) - spec.centre) / spec.scale,
        loadings.reshape((p, k)) / spec.scale[:, None],
        noise.reshape((p,)) / spec.scale**2,
    )
    jacobian = (~np.isnan(spec.table.values)).sum(axis=0) @ np.log(spec.scale)
    model.observed_RVs.remove(observed)
    pm.Potential("reduced_likelihood", total - jacobian, model=model)
    return model


def _initial_values(model: pm.Model, start: Point) -> Point:
    """Return the part of a pilot's end point that the model allows, which may be nothing."""
    free = {rv.name: rv for rv in model.free_RVs if model.rvs_to_initial_values[rv] is None}
    values = {name: value for name, value in start.items() if name in free}
    with np.errstate(all="ignore"):
        point = make_initial_point_fn(model=model, overrides=values)(0)
        finite = {n: np.isfinite(point[model.rvs_to_values[free[n]].name]).all() for n in values}
        values = {name: value for name, value in values.items() if finite[name]}
        point = make_initial_point_fn(model=model, overrides=values)(0)
        return values if np.isfinite(model.compile_logp(mode="FAST_COMPILE")(point)) else {}


def compile_nuts(model: pm.Model, rng: Generator) -> Any:
    """Compile a model for nutpie, to start at the best pilot of the unchanged model."""
    import nutpie

    spec, reduced = replace(spec_of(model), priors={}), with_reduced_likelihood(model)
    draw = {name: np.array(a)[None] for name, a in choose_starts(spec, 1, rng)[0][0].items()}
    constrain(spec, draw, rng)
    initial = _initial_values(reduced, {name: value[0] for name, value in draw.items()})
    jittered = {rv for rv in reduced.free_RVs if rv.name not in initial}
    return nutpie.compile_pymc_model(reduced, initial_points=initial, jitter_rvs=jittered)


def _draws_of(name: str, model: pm.Model, sampled: xr.Dataset) -> np.ndarray:
    """Return a parameter by (chain, draw, ...), after any `pm.do` or `pm.observe` on it."""
    # If the new value is an expression of the old, the old keeps the name.
    name = f"do_{name}" if f"do_{name}" in model.named_vars else name
    if name in sampled:
        return sampled[name].to_numpy()
    return evaluate(model.rvs_to_values.get(model[name], model[name]))[None, None]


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
        target_accept=target_accept or _TARGET_ACCEPT,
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
    for name in spec.variables:
        values, shape = _draws_of(name, model, sampled), spec.shape(name)
        values = np.expand_dims(values, tuple(range(2, len(shape) + 4 - values.ndim)))
        free[name] = np.broadcast_to(values, (plan.chains, plan.draws, *shape)).astype(float)
    posterior = derived.posterior(spec, free)
    own = {*spec.variables, *(f"do_{name}" for name in spec.variables), "scores"}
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
