"""Sampling by NUTS, through nutpie: the route for models that users have changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from numpy.random import Generator
from pymc.initial_point import make_initial_point_fn

from bayesfa.core.saved import OBSERVED, SAVED_DIMS
from bayesfa.models import derived, parts
from bayesfa.models.assembly import Origin, current_name, edits_of, origin_of, origins_of
from bayesfa.models.coords import coords_of
from bayesfa.models.likelihoods import reduced_logp
from bayesfa.models.own_priors import evaluate
from bayesfa.models.precision import double_precision
from bayesfa.sampling.blocks import (
    block_records,
    derived_only,
    pointed_as_aligned,
    saved_dims,
)
from bayesfa.sampling.convergence import invariant_mixing, named_blocks, slowest
from bayesfa.sampling.gibbs import Plan, Run
from bayesfa.sampling.outcomes import row_likelihoods
from bayesfa.sampling.starts import choose_starts
from bayesfa.sampling.state import Point, constrain

DEFAULT_TUNE = 600
# PyMC's 0.8 diverges near small uniquenesses.
_TARGET_ACCEPT = 0.9
# How many of the slowest quantities of each kind ArviZ measures.
_KEEP = 6


def editable_copy(model: pm.Model) -> pm.Model:
    """Return a copy of a model, with its initial values."""
    # PyMC copies no model that has initial values, so it is given a twin without them.
    initial, twin = model.rvs_to_initial_values, object.__new__(type(model))
    vars(twin).update(vars(model), rvs_to_initial_values=dict.fromkeys(initial))
    model = twin.copy()
    for variable, value in initial.items():
        model.rvs_to_initial_values[model[variable.name]] = value
    return model


@double_precision()
def with_reduced_likelihood(model: pm.Model) -> pm.Model:
    """Return a model of the same density, whose cost does not grow with the complete rows."""
    origin = origin_of(model)
    spec = origin.spec
    if (
        origin.block  # Its scores cost as much by the row as its likelihood does.
        or spec.table.values is None
        or type(spec.response) is not parts.Normal
        or spec.is_structured
        or spec.options.get("regressors")
    ):
        return model
    model = editable_copy(model)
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


def _pilot_start(origin: Origin, rng: Generator) -> Point:
    """Return the end of the best pilot of a factor model on its own, under the model's names."""
    spec = replace(origin.spec, priors={})
    draw = {name: np.array(a)[None] for name, a in choose_starts(spec, 1, rng)[0][0].items()}
    constrain(spec, draw, rng)
    start = {name: value[0] for name, value in draw.items()}
    if origin.block is None:
        return start
    start = pointed_as_aligned(spec, start)
    return {origin.name(role): start[role] for role in origin.spec.variables if role in start}


def compile_nuts(
    model: pm.Model,
    rng: Generator,
    rewrite: Callable[[pm.Model], pm.Model] = with_reduced_likelihood,
) -> Any:
    """Compile a model for nutpie, to start at the best pilots of its unchanged factor models."""
    import nutpie

    starts = [_pilot_start(origin, rng) for origin in origins_of(model)]
    reduced = rewrite(model)
    initial = _initial_values(reduced, {name: a for start in starts for name, a in start.items()})
    # PyMC can jitter only what is in the default precision.
    default = pytensor.config.floatX
    jittered = {rv for rv in reduced.free_RVs if rv.name not in initial and rv.dtype == default}
    compiled = nutpie.compile_pymc_model(reduced, initial_points=initial, jitter_rvs=jittered)
    # nutpie only needs the lengths, and refuses many kinds of label.
    compiled.coords.update({dim: pd.RangeIndex(len(c)) for dim, c in coords_of(model).items()})
    return compiled


def _draws_of(name: str, model: pm.Model, sampled: xr.Dataset) -> np.ndarray:
    """Return a parameter by (chain, draw, ...), after any `pm.do` or `pm.observe` on it."""
    name = current_name(model, name)
    if name in sampled:
        return sampled[name].to_numpy()
    return evaluate(model.rvs_to_values.get(model[name], model[name]))[None, None]


def run_compiled(
    model: pm.Model, compiled: Any, plan: Plan, target_accept: float | None, rng: Generator
) -> Run:
    """Sample a compiled model, and derive what users read."""
    import nutpie

    tune = DEFAULT_TUNE if plan.tune is None else max(plan.tune, 1)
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
    sampled = sampled.assign_coords(coords_of(model, list(map(str, sampled.dims))))
    # nutpie swallows an interrupt, and pads unfinished chains with NaN.
    if (sampled.sizes.get("chain"), sampled.sizes.get("draw")) != (plan.chains, plan.draws) or any(
        sampled[rv.name].isnull().any() for rv in model.free_RVs
    ):
        raise KeyboardInterrupt("Sampling was interrupted before every chain had finished.")
    return as_run(model, sampled, trace["sample_stats"].to_dataset(), tune)


def _free_draws(origin: Origin, model: pm.Model, sampled: xr.Dataset) -> Point:
    """Return the (chain, draw, ...) draws of a factor model's own variables."""
    sizes = sampled.sizes["chain"], sampled.sizes["draw"]
    free: dict[str, np.ndarray] = {}
    for role, variable in origin.spec.variables.items():
        values, shape = _draws_of(origin.name(role), model, sampled), origin.spec.shape(role)
        values = np.expand_dims(values, tuple(range(2, len(shape) + 4 - values.ndim)))
        free[role] = np.broadcast_to(values, (*sizes, *shape)).astype(variable.dtype)
    return free


def as_run(
    model: pm.Model, sampled: xr.Dataset, stats: xr.Dataset, tune: int, *, is_prior: bool = False
) -> Run:
    """Derive what users read from any sampler's draws of a model's variables.

    Draws from the prior get no measure of mixing, and no log-likelihood, which ArviZ would take
    for that of a posterior.
    """
    origins, dims = origins_of(model), saved_dims(model)
    first, free = origins[0], [_free_draws(origin, model, sampled) for origin in origins]
    sampled = sampled.assign_coords({d: np.arange(sampled.sizes[d]) for d in ("chain", "draw")})
    posteriors = [derived.posterior(o.spec, draws) for o, draws in zip(origins, free, strict=True)]
    names = [v.name for v in model.free_RVs + model.deterministics if v.name in sampled]
    groups: dict[str, xr.Dataset] = {}
    settings: dict[str, Any] = {}
    if first.block is None:
        own = {
            *first.spec.variables,
            *(current_name(model, n) for n in first.spec.variables),
            "scores",
        }
        posterior = with_added(posteriors[0], sampled[[n for n in names if n not in own]], dims)
    else:
        groups, settings = block_records(model)
        own, added = {name for origin in origins for name in origin.names.values()}, sampled[names]
        records = [settings, *settings["other_blocks"].values()]
        for origin, record, draws in zip(origins, records, free, strict=True):
            for role, values in draws.items():  # Also those that `pm.do` has fixed.
                on = [origin.dims[dim] for dim in origin.spec.variables[role].dims]
                added[record["sources"][role]] = ("chain", "draw", *on), values
        posterior = with_added(derived_only(first.spec, free[0]), added, dims)

    # A user's variable on the factors may turn with them, so it is judged once it is aligned.
    columns = {origin.dims.get("column", "column") for origin in origins}
    widths = {origin.spec.k for origin in origins}
    settings["own_variables"] = [
        rv.name
        for rv in model.free_RVs
        if rv.name not in own
        and not columns & {*sampled[rv.name].dims}
        and (rv.name in model.named_vars_to_dims or not widths & {*sampled[rv.name].shape[2:]})
    ]
    stats = stats[[name for name in stats.data_vars if stats[name].dtype.kind in "biuf"]]
    stats = stats.drop_attrs().assign_coords({d: sampled[d] for d in ("chain", "draw")})
    if is_prior:
        return Run(first.spec, posterior, stats, [], tune, None, groups, settings)
    mixing = [m for each in posteriors for m in invariant_mixing(each, _KEEP)]
    mixing += slowest(named_blocks(posterior, settings["own_variables"]), _KEEP)
    if first.block is not None or edits_of(model)["outcomes"]:
        terms, settings["rows"] = row_likelihoods(model, sampled)
        groups |= terms
    return Run(first.spec, posterior, stats, mixing, tune, None, groups, settings)


def with_added(
    posterior: xr.Dataset, added: xr.Dataset, dims: dict[str, str] = SAVED_DIMS
) -> xr.Dataset:
    """Join the user's own variables to the posterior, with these new names for dimensions."""
    added = added.rename({old: new for old, new in dims.items() if old in added.dims})
    variables = {name: (array.dims, array.to_numpy()) for name, array in added.data_vars.items()}
    coords = {
        name: (c.dims, c.to_numpy())
        for name, c in added.coords.items()
        if name not in posterior.coords
    }
    return posterior.assign(variables).assign_coords(coords)
