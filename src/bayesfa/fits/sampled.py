"""A fit's draws as they were before any `align`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import (
    ADJUSTED,
    SHOWN,
    groups_of,
    settings_of,
    shown_level,
    stacked,
    with_both_levels,
)
from bayesfa.fits.level_views import arrays_of_level
from bayesfa.fits.posterior_group import standardised_in_pieces
from bayesfa.models.quantities import COLUMN_CORR, DIMS
from bayesfa.models.saved_parts import parts_of
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays


def sources(fit: xr.DataTree) -> dict[str, str]:
    """Return, for each variable that the others derive from, its name in a fit's posterior."""
    named = settings_of(fit).get("sources") or {name: name for name in Spec.from_fit(fit).variables}
    copies = {ADJUSTED + role: ADJUSTED + role for role in (*named, COLUMN_CORR)}
    named = named | {"noise_ratio": "noise_ratio"} | copies
    return {role: name for role, name in named.items() if name in groups_of(fit)["posterior"]}


def free_draws(fit: xr.DataTree, spec: Spec, *, adjusted: bool = False) -> Arrays:
    """Return the draws of the `sources`, with their entries in the order that `spec` has.

    With `adjusted` they are those from which the reported variables follow.
    """
    fit = with_both_levels(fit)
    posterior, free, named = groups_of(fit)["posterior"], {}, sources(fit)
    for role in (role for role in named if not role.startswith(ADJUSTED)):
        free[role] = stacked(fit, named.get(ADJUSTED * adjusted + role, named[role]))
        dims = spec.variables[role].dims if role in spec.variables else ()
        if dims and dims[0] in posterior.indexes and dims[0] not in DIMS["loadings"]:
            free[role] = free[role][:, _positions(posterior.indexes[dims[0]], spec.coords[dims[0]])]
    if adjusted and ADJUSTED + COLUMN_CORR in named:
        free[COLUMN_CORR] = stacked(fit, ADJUSTED + COLUMN_CORR)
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
    if parts_of(fit) is None:
        free = {role: stacked(fit, name) for role, name in sources(fit).items()}
        return standardise_outside({role: a.astype(float, copy=False) for role, a in free.items()})
    spec = Spec.from_fit(fit)
    free = free_draws(fit, spec, adjusted=True)
    if spec.table.values is None and spec.table.moments is None and not spec.levels:
        # A posterior alone has lost the data's scaling and whether they had means.
        if spec.design.n_covariates or spec.design.tied:
            spec.table.require_rows("A model with covariates, paths or constraints")
        spec = replace(spec, scaling=(np.zeros(1), np.ones(1)))
        free.setdefault(
            "raw_mean", np.zeros(free["noise_variance"].shape[:1] + spec.table.items.shape)
        )
    return standardised_in_pieces(spec, free)


def unrotated(fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the loadings and factor correlations of `as_sampled`."""
    derived = as_sampled(fit)
    if own := shown_level(fit):
        derived = arrays_of_level(Spec.from_fit(fit), derived, own.level)
    if (shown := settings_of(fit).get(SHOWN)) is not None:
        derived = {n: derived[n][:, shown] for n in ("loadings", "factor_corr") if n in derived}
    return derived["loadings"], derived.get("factor_corr")
