"""What locates a row: intercepts, effects of regressors, and the factors' means."""

from itertools import product

import numpy as np

from bayesfa.models import priors
from bayesfa.models.layout.level_terms import can_have_effect
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.priors import Entries


def add_intercepts(sheet: Sheet) -> None:
    """Add the items' intercepts."""
    design, sharing, has_mean = sheet.parts.design, sheet.sharing, sheet.table.has_mean
    copies = sharing.copies(sharing.own("intercepts") & sharing.seen)
    # An ordinal item's first intercept is in its thresholds, as all are where those are not shared.
    is_shift = sheet.table.is_ordinal[copies.unit] & (copies.group >= 0)
    is_shift &= ~sharing.own("thresholds")[copies.unit]
    is_tied = np.isin(copies.unit, [j for d, j in sheet.taken("effects") if not d])
    copies = copies.where((has_mean[copies.unit] | is_shift) & ~is_tied)
    named = sheet.ties.of("raw_mean")
    if not (owners := [*copies.unit, *(own.first.column for own in named.values())]):
        return
    centre, sd = np.zeros(sheet.p), np.full(sheet.p, np.max(design.mean_sd), float)
    centre[has_mean], sd[has_mean] = design.mean_centre, design.mean_sd
    prior = priors.Normal(centre[owners], sd[owners])
    dims = (sheet.item_dim(copies, "mean_term", list(named)),)
    variable = sheet.add("raw_mean", dims, prior, key="mean").variable
    group, item, copy = copies.uses()
    sheet.fill("effects", (group, 0, item), Entries(variable, copy))


def free_effects(sheet: Sheet) -> np.ndarray:
    """Return by (regressor, item) whether there is a free direct effect."""
    design = sheet.parts.design
    is_adjusted_for = np.arange(len(design.regressors)) >= design.n_covariates
    is_free = is_adjusted_for[:, None] | sheet.sharing.exempt("intercepts")
    if sheet.levels:
        is_free &= can_have_effect(sheet.levels)
    for d, j in sheet.taken("effects"):
        if d and j < sheet.p:
            is_free[d - 1, j] = False
    return is_free


def add_direct_effects(sheet: Sheet) -> None:
    """Add the regressors' effects on the items, which all groups share."""
    design, (regressor, item) = sheet.parts.design, np.nonzero(free_effects(sheet))
    if not len(item):
        return
    dims: tuple[str, ...] = ("regressor", "item")
    if design.moves_factors or design.flat_effects or design.tied:
        each = zip(regressor.tolist(), item.tolist(), strict=True)
        dims = (
            sheet.dim("effect", [f"{sheet.items[j]} ~ {design.regressors[d]}" for d, j in each]),
        )
    entries = sheet.add("raw_effects", dims, priors.Normal(0.0, design.effect_sd))
    sheet.fill("effects", (sheet.everywhere, 1 + regressor, item), entries)


def add_factor_means(sheet: Sheet) -> None:
    """Add the means of the groups' factors, where shared intercepts determine them."""
    design, sharing, taken = sheet.parts.design, sheet.sharing, sheet.taken("effects")
    owners, sd = {g: {g: 1.0} for g in sharing.groups}, design.factor_mean_sd
    if sheet.n == 1 or "intercepts" not in sharing.shared:
        owners = {}
    elif not design.symmetric:
        del owners[design.anchor]
    elif sheet.n == 2:
        owners = {sharing.groups[1]: sharing.contrast(*sharing.groups)}
    else:
        sd /= np.sqrt(2)
    factors = np.array([c for c in range(sheet.k) if (0, sheet.p + c) not in taken], int)
    labels = [sheet.factors[c] + sharing.suffix(g) for g, c in product(owners, factors)]
    if not (labels := labels + list(sheet.ties.of("raw_factor_mean"))):
        return
    dims = (sheet.dim("factor_mean_term", labels),)
    variable = sheet.add("raw_factor_mean", dims, priors.Normal(0.0, sd)).variable
    for i, weights in enumerate(owners.values()):
        index, at = (np.c_[list(weights)], 0, sheet.p + factors), np.arange(len(factors))
        entries = Entries(variable, i * len(factors) + at)
        sheet.fill("effects", index, entries, weights=np.c_[list(weights.values())])


def add_slopes(sheet: Sheet) -> None:
    """Add the covariates' effects on the factors, which all groups share, and the tied slopes."""
    design = sheet.parts.design
    every = product(range(design.n_covariates), range(sheet.k))
    paths = list(every if design.paths is None else design.paths)
    labels = [f"{sheet.factors[c]} ~ {design.regressors[d]}" for d, c in paths]
    if not (labels := labels + list(sheet.ties.of("raw_slopes"))):
        return
    dims, (covariate, factor) = (sheet.dim("slope", labels),), np.array(paths, int).reshape(-1, 2).T
    variable = sheet.add("raw_slopes", dims, priors.Normal(0.0, design.slope_sd)).variable
    entries = Entries(variable, np.arange(len(paths)))
    sheet.fill("effects", (sheet.everywhere, 1 + covariate, sheet.p + factor), entries)
