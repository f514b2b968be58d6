"""`sample`: from a model to a fit."""

import time
import warnings
from dataclasses import replace
from typing import Literal

import joblib
import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph import ancestors, vectorize_graph

from bayesfa.core.errors import ConvergenceWarning
from bayesfa.core.options import as_seed, one_of, whole_number
from bayesfa.core.saved import groups_of
from bayesfa.fits.joining import (
    as_fit,
    check_model,
    with_log_likelihood,
)
from bayesfa.fits.model_draws import with_added
from bayesfa.models.assembly import changes_of, origins_of, spec_of
from bayesfa.models.coords import coords_of
from bayesfa.models.spec import Spec
from bayesfa.numerics.blas import one_blas_thread
from bayesfa.robust.account import checked_option, design_problems
from bayesfa.robust.adjustment import with_adjustment
from bayesfa.sampling.gibbs import Plan, WarmStart, may_grow, run_gibbs
from bayesfa.sampling.memory import check_memory
from bayesfa.sampling.nuts import compile_nuts, run_compiled
from bayesfa.sampling.verdict import sampling_problems


def _deterministics(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """Compute the user's deterministics from the draws of the free variables."""
    draws = {
        v: pytensor.shared(posterior[v.name].to_numpy())
        for v in model.free_RVs
        if v.name in posterior
    }
    outputs = pm.compile([], vectorize_graph(model.deterministics, draws), mode="FAST_COMPILE")()
    added = {}
    for variable, values in zip(model.deterministics, outputs, strict=True):
        name, shape = variable.name, values.shape[values.ndim - variable.ndim :]
        given = model.named_vars_to_dims.get(name) or [None] * variable.ndim
        dims = ("chain", "draw", *(dim or f"{name}_dim_{i}" for i, dim in enumerate(given)))
        added[name] = dims, np.broadcast_to(values, (*posterior["uniqueness"].shape[:2], *shape))
    used = {dim for dims, _ in added.values() for dim in dims}
    return xr.Dataset(added, coords_of(model, used))


def _choose_sampler(model: pm.Model, sampler: str, target_accept: float | None) -> str:
    spec, changes = spec_of(model), changes_of(model)
    # The Gibbs sampler keeps no scores.
    unkept = {v.name for v in model.free_RVs} - set(spec.variables)
    if not changes and any(v.name in unkept for v in ancestors(model.deterministics)):
        changes = ["a deterministic of the scores"]
    words = ", ".join(changes)
    if one_of(sampler, "sampler", ("auto", "gibbs", "nuts")) == "auto":
        sampler = "nuts" if changes else "gibbs"
    if sampler == "gibbs" and changes:
        raise ValueError(
            f"The Gibbs sampler cannot honour changes to the model ({words}). Use sampler='auto'."
        )
    if sampler == "nuts" and (discrete := [rv.name for rv in model.discrete_value_vars]):
        own = set(discrete) <= set(spec.variables)
        raise ValueError(
            f"NUTS cannot sample the discrete {discrete}"
            + (f", and the Gibbs sampler cannot honour changes ({words})" if changes else "")
            + (". Sample this model as built." if own else ". Use pymc.sample.")
        )
    if target_accept is not None and (sampler == "gibbs" or not 0 < target_accept < 1):
        raise ValueError("target_accept lies between 0 and 1, and applies to sampler='nuts' only.")
    check_model(model)
    return sampler


def sample(
    model: pm.Model,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    sampler: str = "auto",
    target_accept: float | None = None,
    robust: bool | Literal["auto"] = "auto",
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from the posterior of a model.

    Parameters
    ----------
    model : pymc.Model
        From `factor_analysis`, `ppca`, `ibp` or `confirmatory`, changed or not, or a model of
        your own with a `factor_block`.
    draws : int
        Draws to keep from each chain.
    tune : int, optional
        Draws to discard first, while the Gibbs sampler chooses its sweeps per draw. By default
        300 (600 for NUTS), and a Gibbs run that still mixes slowly goes on with more sweeps.
    chains : int
        Number of chains.
    cores : int, optional
        Most threads to use; by default one per usable core. The result does not depend on it.
    sampler : {"auto", "gibbs", "nuts"}
        "auto" is collapsed Gibbs for a model as built, and NUTS for one that you have changed.
    target_accept : float, optional
        For NUTS; 0.9 by default.
    robust : "auto" or bool
        Whether to adjust the loadings and all else that is reported, so that their intervals follow
        how much the rows really vary. "auto" does that if they vary more than the likelihood says,
        or have clusters, weights or dependence over time. A buffet's columns also get the
        correlations that their scores have. False gives the model's own posterior.
    random_seed : int or Generator, optional
        One seed gives one result.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    DataTree
        Pass it to `align` before you read its loadings.

    Raises
    ------
    MemoryError
        At once, if the draws would not fit in memory.

    Warns
    -----
    ConvergenceWarning
        If the chains have not converged, with the remedy.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> draws = bfa.sample(model, random_seed=1, progressbar=False)
    >>> draws["posterior"]["loadings"].shape
    (4, 1000, 9, 3)
    """
    began, sampler = time.perf_counter(), _choose_sampler(model, sampler, target_accept)
    plan = Plan(
        draws=whole_number(draws, "draws", 4),
        tune=None if tune is None else whole_number(tune, "tune", 0),
        chains=whole_number(chains, "chains", 1),
        cores=joblib.cpu_count() if cores is None else whole_number(cores, "cores", 1),
        progressbar=bool(progressbar),
    )
    spec, robust = spec_of(model), checked_option(robust, model)
    scores = sum(len(o.spec.table.rows) * o.spec.k for o in origins_of(model) if o.block)
    check_memory(spec, plan.chains, plan.draws, scores=scores)
    seed = as_seed(random_seed)
    rng = np.random.default_rng(seed)

    with one_blas_thread():
        if sampler == "nuts":
            run, mixing = run_compiled(model, compile_nuts(model, rng), plan, target_accept, rng)
        elif not model.deterministics:
            run, mixing = run_gibbs(spec, plan, rng)
        else:
            # The user's own deterministics rely on the model's shapes.
            fixed = spec.with_loadings(grow=False) if may_grow(spec) else spec
            run, mixing = run_gibbs(fixed, plan, rng)
            added = _deterministics(model, run.posterior)
            run = replace(run, posterior=with_added(run.posterior, added))
    seconds = time.perf_counter() - began
    fit = as_fit(run, model, {"sampler": sampler, "seed": seed, "seconds": seconds})
    problems = sampling_problems(fit, mixing)
    with one_blas_thread():
        fit = with_adjustment(with_log_likelihood(fit, spec), robust, run.spec, run.products)
    if problems := problems + design_problems(fit):
        warnings.warn(" ".join(problems), ConvergenceWarning, stacklevel=2)
    return fit


def mean_sweeps(fit: xr.DataTree) -> int:
    """Return how many sweeps a fit's chains took for a draw, or 0 if that is not known."""
    sweeps = groups_of(fit).get("sample_stats", xr.Dataset()).get("sweeps", 0)
    return int(np.ceil(np.mean(sweeps)))


def starts_from(fit: xr.DataTree, spec: Spec, chains: int) -> WarmStart:
    """Return where a fit's chains ended, as the start of `refit`."""
    last = groups_of(fit)["posterior"].isel(draw=-1)
    names = [name for name in spec.variables if name in last]
    points = [
        {name: last[name].to_numpy()[c % last.sizes["chain"]].copy() for name in names}
        for c in range(chains)
    ]
    return WarmStart(points, mean_sweeps(fit))


def refit(
    spec: Spec, starts: WarmStart | None, *, draws: int, tune: int | None, chains: int, seed: int
) -> tuple[xr.DataTree, list[str]]:
    """Run the Gibbs sampler on one thread, without a PyMC model or a stored log-likelihood.

    Returns the fit and its convergence problems, in place of a warning.
    """
    began = time.perf_counter()
    check_memory(spec, chains, draws)
    with one_blas_thread():
        run, mixing = run_gibbs(
            spec, Plan(draws, tune, chains, 1, False), np.random.default_rng(seed), starts
        )
    fit = as_fit(
        run, None, {"sampler": "gibbs", "seed": seed, "seconds": time.perf_counter() - began}
    )
    return fit, sampling_problems(fit, mixing)
