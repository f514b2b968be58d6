"""The quantities that users read, from the draws of the free variables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import SAVED_DIMS, SHOWN, groups_of, settings_of, stacked
from bayesfa.models.parts.part import Arrays
from bayesfa.models.spec import Spec
from bayesfa.models.structured import quantities
from bayesfa.numerics.pieces import chunks

DIMS = {
    "loadings": ("item", "factor"),
    "uniqueness": ("item",),
    "communality": ("item",),
    "item_mean": ("item",),
    "item_sd": ("item",),
    "factor_corr": ("factor", "factor_"),
    "variance_explained": ("factor",),
    "n_factors": (),
    "thresholds": ("threshold",),
    "nu": (),
    "noise_ratio": ("item",),
    "residual_corr": ("pair",),
    "searched_corr": ("searched_pair",),
    "higher_loadings": ("factor", "higher_factor"),
    "factor_mean": ("factor",),
    "factor_sd": ("factor",),
    "factor_slopes": ("covariate", "factor"),
    "factor_residual": ("factor", "factor_"),
    "direct_effects": ("regressor", "item"),
    "departure": ("candidate",),
}


def variance_explained(loadings: np.ndarray, factor_corr: np.ndarray | None) -> np.ndarray:
    """Return diag(Phi L'L) / p for each draw."""
    if factor_corr is None:
        return np.einsum("dij,dij->dj", loadings, loadings) / loadings.shape[1]
    return (factor_corr * (loadings.mT @ loadings)).sum(axis=2) / loadings.shape[1]


def standardise(spec: Spec, free: Arrays) -> Arrays:
    """Derive the standardised variables from draws of the free ones, stacked on one axis."""
    if spec.is_structured:
        return quantities.standardise(spec, spec.structure, free)
    loadings, corr = spec.loadings.matrix(spec, free), spec.factors.corr(free)
    noise = free["noise_variance"].reshape(len(loadings), -1) * free.get("noise_ratio", 1.0)
    variance = np.einsum("djk,djk->dj", loadings, loadings if corr is None else loadings @ corr)
    sd = np.sqrt(variance + noise)
    derived = {"loadings": loadings / sd[..., None], "uniqueness": noise / (variance + noise)}
    derived |= {"item_sd": sd * spec.scale} | ({} if corr is None else {"factor_corr": corr})
    for part in spec.parts:
        part.derive(spec, free, sd, derived)
    derived["communality"] = 1 - derived["uniqueness"]
    derived["variance_explained"] = variance_explained(derived["loadings"], corr)
    return derived


def _in_pieces(spec: Spec, free: Arrays) -> Arrays:
    total, derived = len(free["noise_variance"]), {}
    # A structure's bookkeeping costs the same for a piece of any size.
    each = spec.structure.size // 8 if spec.is_structured else spec.table.n_items * (spec.k + 1)
    for part in chunks(total, each):
        for name, piece in standardise(spec, {n: a[part] for n, a in free.items()}).items():
            if name not in derived:
                derived[name] = np.empty((total, *piece.shape[1:]), piece.dtype)
            derived[name][part] = piece
    return derived


def posterior(spec: Spec, free: Arrays) -> xr.Dataset:
    """Return the posterior group, from (chain, draw, ...) arrays of the free variables."""
    chains, draws = free["noise_variance"].shape[:2]
    flat = {name: array.reshape(chains * draws, *array.shape[2:]) for name, array in free.items()}
    flat |= spec.noise.calibration(spec, flat)
    arrays = _in_pieces(spec, flat) | flat
    group = ("group",) * ("group" in spec.coords)
    dims = {n: d if n in quantities.NOT_BY_GROUP else group + d for n, d in DIMS.items()}
    dims |= {name: variable.dims for name, variable in spec.variables.items()}
    variables = {
        name: (("chain", "draw", *dims[name]), a.reshape(chains, draws, *a.shape[1:]))
        for name in dims
        if (a := arrays.get(name)) is not None
    }
    coords = spec.coords | {"factor_": spec.coords["factor"]}
    coords |= {"chain": np.arange(chains), "draw": np.arange(draws)}
    used = {dim for names, _ in variables.values() for dim in names}
    dataset = xr.Dataset(variables, {dim: labels for dim, labels in coords.items() if dim in used})
    return dataset.rename({old: new for old, new in SAVED_DIMS.items() if old in used})


def sources(fit: xr.DataTree) -> dict[str, str]:
    """Return, for each variable that the others derive from, its name in a fit's posterior."""
    named = settings_of(fit).get("sources") or {name: name for name in Spec.from_fit(fit).variables}
    named = named | {"noise_ratio": "noise_ratio"}
    return {role: name for role, name in named.items() if name in groups_of(fit)["posterior"]}


def free_draws(fit: xr.DataTree, spec: Spec) -> Arrays:
    """Return the draws of the `sources`, with their entries in the order that `spec` has."""
    posterior, free = groups_of(fit)["posterior"], {}
    for role, name in sources(fit).items():
        free[role] = stacked(fit, name)
        dims = spec.variables[role].dims if role in spec.variables else ()
        if dims and dims[0] in posterior.indexes and dims[0] not in DIMS["loadings"]:
            free[role] = free[role][:, _positions(posterior.indexes[dims[0]], spec.coords[dims[0]])]
    return free


def _positions(saved: pd.Index, wanted: np.ndarray) -> np.ndarray | slice:
    """Find a model's labels among those of a fit. Renaming the items changes only the first."""
    if len(saved) != len(wanted):
        raise ValueError(
            f"This fit was cut down along {saved.name}, so it no longer describes its model. Pass "
            "the whole fit, and select from the result."
        )
    if saved.is_unique and not saved.equals(pd.Index(wanted)) and saved.isin(wanted).all():
        return saved.get_indexer(wanted)
    return slice(None)


def standardise_outside(given: Arrays) -> Arrays:
    """Derive what can be from another model's loadings, factor covariances and noise variances."""
    loadings, derived = given["loadings"], {}
    if (corr := given.get("factor_cholesky", given.get("factor_corr"))) is not None:
        # Some saved fits hold a Cholesky factor as "factor_corr".
        is_root = "factor_cholesky" in given or (
            np.tril(corr, -1).any() and not np.triu(corr, 1).any()
        )
        covariance = corr @ corr.mT if is_root else corr
        sd = derived["sampled_sd"] = np.sqrt(np.einsum("dkk->dk", covariance))
        corr = derived["factor_corr"] = covariance / (sd[:, :, None] * sd[:, None])
        loadings = loadings * sd[:, None]
    if "noise_variance" in given:
        noise = given["noise_variance"].reshape(len(loadings), -1)
        total = noise + (loadings * (loadings if corr is None else loadings @ corr)).sum(axis=2)
        derived |= {"uniqueness": noise / total, "communality": 1 - noise / total}
        derived["item_sd"] = np.sqrt(total)
        loadings = loadings / derived["item_sd"][..., None]
    return {"loadings": loadings, **derived}


def as_sampled(fit: xr.DataTree) -> Arrays:
    """Return a fit's derived variables by draw, as they were before any `align`."""
    if not settings_of(fit)["parts"]:
        free = {role: stacked(fit, name) for role, name in sources(fit).items()}
        return standardise_outside({role: a.astype(float, copy=False) for role, a in free.items()})
    spec = Spec.from_fit(fit)
    # No plain model's loading depends on the scaling, which a posterior alone could not give.
    unscaled = replace(spec, scaling=(np.zeros(1), np.ones(1)))
    return _in_pieces(spec if spec.is_structured else unscaled, free_draws(fit, spec))


def unrotated(fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the loadings and factor correlations of `as_sampled`."""
    derived = as_sampled(fit)
    if (shown := settings_of(fit).get(SHOWN)) is not None:
        derived = {n: derived[n][:, shown] for n in ("loadings", "factor_corr") if n in derived}
    return derived["loadings"], derived.get("factor_corr")
