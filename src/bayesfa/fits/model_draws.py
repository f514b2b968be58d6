"""From PyMC's draws of a model's variables to what a fit holds."""

import numpy as np
import pymc as pm
import xarray as xr

from bayesfa.core.migrations import Settings
from bayesfa.core.saved import SAVED_DIMS, groups_of
from bayesfa.fits.joining import Run, as_fit, check_model, with_log_likelihood
from bayesfa.fits.posterior_group import posterior_of
from bayesfa.fits.row_terms import row_likelihoods
from bayesfa.fits.subjects import block_records, derived_only, saved_dims
from bayesfa.models.assembly import Origin, current_name, edits_of, origin_of, origins_of
from bayesfa.models.coords import with_storable_coords
from bayesfa.models.graph import BY_ROW
from bayesfa.models.own_priors import evaluate
from bayesfa.models.structure import Arrays


def _draws_of(name: str, model: pm.Model, sampled: xr.Dataset) -> np.ndarray:
    """Return a parameter by (chain, draw, ...), after any `pm.do` or `pm.observe` on it."""
    name = current_name(model, name)
    if name in sampled:
        return sampled[name].to_numpy()
    return evaluate(model.rvs_to_values.get(model[name], model[name]))[None, None]


def _free_draws(origin: Origin, model: pm.Model, sampled: xr.Dataset) -> Arrays:
    """Return the (chain, draw, ...) draws of a factor model's own variables."""
    sizes = sampled.sizes["chain"], sampled.sizes["draw"]
    free: dict[str, np.ndarray] = {}
    for role, variable in origin.spec.variables.items():
        values, shape = _draws_of(origin.name(role), model, sampled), variable.shape
        values = np.expand_dims(values, tuple(range(2, len(shape) + 4 - values.ndim)))
        free[role] = np.broadcast_to(values, (*sizes, *shape)).astype(variable.dtype)
    return free


def factor_posteriors(model: pm.Model, sampled: xr.Dataset) -> list[xr.Dataset]:
    """Return the posterior of each of a model's factor models on its own."""
    return [posterior_of(o.spec, _free_draws(o, model, sampled)) for o in origins_of(model)]


def _own_variables(model: pm.Model, sampled: xr.Dataset, of_factor_models: set[str]) -> list[str]:
    """Name the user's parameters, but for those on the factors, which may turn with them."""
    origins = origins_of(model)
    columns = {origin.dims.get("column", "column") for origin in origins}
    widths = {origin.spec.k for origin in origins}

    def may_turn(name: str) -> bool:
        has_dims = name in model.named_vars_to_dims
        return bool(
            columns & {*sampled[name].dims} if has_dims else widths & {*sampled[name].shape[2:]}
        )

    return [
        v.name for v in model.free_RVs if v.name not in of_factor_models and not may_turn(v.name)
    ]


def _with_blocks(model: pm.Model, sampled: xr.Dataset, settings: Settings) -> xr.Dataset:
    """Return the model's variables, with those of its blocks that `pm.do` has fixed."""
    added, records = sampled.copy(), [settings, *settings["other_blocks"].values()]
    for origin, record in zip(origins_of(model), records, strict=True):
        for role, values in _free_draws(origin, model, sampled).items():
            dims = [origin.dims[dim] for dim in origin.spec.variables[role].dims]
            added[record["sources"][role]] = ("chain", "draw", *dims), values
    return added


def as_run(
    model: pm.Model,
    sampled: xr.Dataset,
    stats: xr.Dataset,
    tune: int,
    *,
    first: xr.Dataset | None = None,
    is_prior: bool = False,
) -> Run:
    """Derive what users read from any sampler's draws of a model's variables.

    `first` is the first of `factor_posteriors`, if that is at hand. Draws from the prior get no
    log-likelihood, which ArviZ would take for that of a posterior.
    """
    origin, dims = origin_of(model), saved_dims(model)
    names = [v.name for v in model.free_RVs + model.deterministics if v.name in sampled]
    sampled = sampled[names].assign_coords(
        {d: np.arange(sampled.sizes[d]) for d in ("chain", "draw")}
    )
    if first is None:
        first = posterior_of(origin.spec, _free_draws(origin, model, sampled))
    groups: dict[str, xr.Dataset] = {}
    settings: Settings = {}
    if origin.block is None:
        variables = origin.spec.variables
        own = {*variables, *(current_name(model, name) for name in variables), *BY_ROW}
        posterior = with_added(first, sampled[[name for name in names if name not in own]], dims)
    else:
        groups, settings = block_records(model)
        own = {name for each in origins_of(model) for name in each.names.values()}
        added = _with_blocks(model, sampled, settings)
        posterior = with_added(derived_only(first, origin.spec), added, dims)
    settings["own_variables"] = _own_variables(model, sampled, own)
    if not is_prior and (origin.block is not None or edits_of(model)["outcomes"]):
        terms, settings["rows"] = row_likelihoods(model, sampled)
        groups |= terms
    stats = stats[[name for name in stats.data_vars if stats[name].dtype.kind in "biuf"]]
    stats = stats.drop_attrs().assign_coords({d: sampled[d] for d in ("chain", "draw")})
    return Run(origin.spec, posterior, stats, tune, groups=groups, settings=settings)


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


def fit_of_draws(model: pm.Model, draws: xr.DataTree) -> xr.DataTree:
    """Return the fit of the draws that `pymc.sample` made from a model of this package."""
    check_model(model)
    groups = groups_of(draws) if isinstance(draws, xr.DataTree) else {}
    sampled = with_storable_coords(groups.get("posterior", xr.Dataset()))
    if missing := [rv.name for rv in model.free_RVs if rv.name not in sampled]:
        raise ValueError(
            f"These are not the draws of this model: their posterior lacks {missing}. Pass the "
            "result of pymc.sample, and the model that it sampled."
        )
    stats, tune = groups.get("sample_stats", xr.Dataset()), sampled.attrs.get("tuning_steps", 0)
    run = as_run(model, sampled, stats, int(tune))
    sampler = "nuts" if "diverging" in stats else "PyMC"
    fit = as_fit(run, model, {"sampler": sampler, "seed": 0, "seconds": 0.0})
    return with_log_likelihood(fit, run.spec)
