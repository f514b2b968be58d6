"""Sampling by NUTS, through nutpie: the route for models that users have changed."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.random import Generator
from pymc.initial_point import make_initial_point_fn

from bayesfa.core.saved import OBSERVED
from bayesfa.fits.joining import Run
from bayesfa.fits.model_draws import as_run, factor_posteriors
from bayesfa.models.assembly import Origin, current_name, edits_of, origin_of, origins_of
from bayesfa.models.coords import coords_of
from bayesfa.models.float64 import double_precision
from bayesfa.models.graph import POWERS, law_of, reduced_log_likelihood
from bayesfa.models.parts import Gaussian
from bayesfa.sampling.convergence import Mixing, invariant_mixing, named_blocks, slowest
from bayesfa.sampling.gibbs import Plan
from bayesfa.sampling.starts import choose_starts
from bayesfa.sampling.state import Point, constrain

DEFAULT_TUNE = 600
# PyMC's 0.8 diverges near small uniquenesses.
_TARGET_ACCEPT = 0.9
# How many of the slowest quantities of each kind ArviZ measures.
_KEEP = 6
# No thread may copy a model while another has taken off its initial values.
_COPYING = Lock()


def editable_copy(model: pm.Model) -> pm.Model:
    """Return a copy of a model, with its initial values."""
    # PyMC copies no model that has initial values, so they are taken off for a moment.
    with _COPYING:
        initial = dict(model.rvs_to_initial_values)
        model.rvs_to_initial_values.update(dict.fromkeys(initial))
        try:
            copy = model.copy()
        finally:
            model.rvs_to_initial_values.update(initial)
    for variable, value in initial.items():
        copy.set_initval(copy[variable.name], value)
    return copy


@double_precision()
def with_reduced_likelihood(model: pm.Model) -> pm.Model:
    """Return a model of the same density, whose cost does not grow with the complete rows."""
    origin = origin_of(model)
    spec = origin.spec
    has_normal_rows = spec.table.values is not None and isinstance(spec.response, Gaussian)
    # A block's scores cost as much by the row as its likelihood does.
    if origin.block or not has_normal_rows or OBSERVED in edits_of(model)["replaced"]:
        return model
    model = editable_copy(model)
    free = {name: model[current_name(model, name)] for name in spec.variables}
    free = {
        name: pt.broadcast_to(value, spec.variables[name].shape) for name, value in free.items()
    }
    model.observed_RVs.remove(model[OBSERVED])
    if POWERS in model.named_vars:
        model.potentials.remove(model[POWERS])
    total = reduced_log_likelihood(spec, law_of(spec.structure, free))
    pm.Potential("reduced_likelihood", total, model=model)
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
    spec = replace(origin.spec, priors={}).counted
    draw = {name: np.array(a)[None] for name, a in choose_starts(spec, 1, rng)[0][0].items()}
    constrain(spec, draw, rng)
    return {origin.name(role): draw[role][0] for role in origin.spec.variables if role in draw}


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


def run_compiled(
    model: pm.Model, compiled: Any, plan: Plan, target_accept: float | None, rng: Generator
) -> tuple[Run, list[Mixing]]:
    """Sample a compiled model. Return what users read, and the slowest quantities."""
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
    each = factor_posteriors(model, sampled)
    run = as_run(model, sampled, trace["sample_stats"].to_dataset(), tune, first=each[0])
    mixing = [slow for posterior in each for slow in invariant_mixing(posterior, _KEEP)]
    return run, mixing + slowest(named_blocks(run.posterior, run.settings["own_variables"]), _KEEP)
