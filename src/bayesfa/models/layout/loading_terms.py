"""The loadings."""

import numpy as np

from bayesfa.core.levels import BETWEEN
from bayesfa.models import priors
from bayesfa.models.layout.level_terms import add_level_loadings
from bayesfa.models.layout.sharing import Copies
from bayesfa.models.layout.sheet import Sheet, pattern_mask
from bayesfa.models.layout.ties import Ties
from bayesfa.models.parts import Buffet, Exploratory, Parts, Pattern
from bayesfa.models.priors import Entries


def free_mask(parts: Parts, n_items: int) -> np.ndarray:
    """Return the (item, factor) mask of the loadings that are not fixed at zero."""
    if parts.pattern is None:
        return np.ones((n_items, parts.loadings.n_factors), bool)
    mask = pattern_mask(parts.pattern.pattern, n_items)
    return mask | measurement_mask(parts, n_items) if parts.pattern.cross_loadings else mask


def measurement_mask(parts: Parts, n_items: int) -> np.ndarray:
    """Return by (item, factor) whether both measure: no outcome, and no observed variable."""
    if parts.pattern is None:
        return free_mask(parts, n_items)
    mask = pattern_mask(parts.pattern.pattern, n_items)
    is_latent = ~np.isin(np.arange(mask.shape[1]), parts.factors.observed)
    return np.outer(mask[:, is_latent].any(axis=1), is_latent)


def add_loadings(sheet: Sheet) -> None:
    """Add the loadings."""
    part, sharing = sheet.parts.loadings, sheet.sharing
    rows = sharing.copies(sharing.own("loadings") & sharing.seen)
    if isinstance(part, Pattern):
        _add_pattern(sheet, part, rows)
        return
    if sheet.levels:
        add_level_loadings(sheet, sheet.levels, part)
        return
    variable = (
        _add_buffet(sheet, part) if isinstance(part, Buffet) else _add_rows(sheet, part, rows)
    )
    group, item, row = (array[:, None] for array in rows.uses())
    columns = np.arange(sheet.k)
    sheet.fill("loadings", (group, item, columns), Entries(variable, row * sheet.k + columns))


def _add_rows(sheet: Sheet, part: Exploratory, rows: Copies) -> str:
    dim = sheet.item_dim(rows, "loading_row")
    prior: priors.Prior
    if part.loading_moments:
        mean, sd = (np.broadcast_to(v, (sheet.p, sheet.k))[rows.unit] for v in part.loading_moments)
        prior = priors.Normal(mean, sd)
    else:
        tails, views = _add_tails(sheet, part, dim), sheet.view_of[rows.unit]
        prior = priors.LearnedRows(*part.loading_prior, part.anchors, tails, views)
    return sheet.add("raw_loadings", (dim, "column"), prior, key="loadings").variable


def _add_tails(sheet: Sheet, part: Exploratory, dim: str) -> str | None:
    """Add each row's multiple of the rows' covariance, if the model has any use for it."""
    if part.tail_prior is None or not sheet.k or "loadings" in sheet.supplied:
        return None
    name, prior = "loading_variance", priors.InverseGamma(*part.tail_prior)
    return sheet.add(name, (dim,), prior, key=name, positive=True).variable


def _add_column_variances(sheet: Sheet, part: Pattern | Buffet) -> Entries:
    """Add the variances of the loadings, and return the one of each (item, factor)."""
    name, dims = "column_variance", ("view", "column") if part.views else ("column",)
    prior = priors.InverseGamma(*part.column_prior)
    if sheet.levels:
        is_between = np.equal(sheet.levels.factor_level[: sheet.k], BETWEEN)
        spread = np.where(is_between, sheet.levels.between_spread, 1.0)
        prior = prior._replace(scale=prior.scale * spread**2)
    sheet.add(name, dims, prior, key=name, positive=True)
    return Entries(name, sheet.view_of[:, None] * sheet.k + np.arange(sheet.k))


def _add_buffet(sheet: Sheet, part: Buffet) -> str:
    dims, concentration = ("item", "column"), priors.Gamma(*part.concentration)
    sheet.add("concentration", (), concentration, key="concentration", positive=True)
    mask = sheet.add("mask", dims, priors.BuffetMask("concentration"), dtype=np.int8)
    weights = priors.Normal(variances=_add_column_variances(sheet, part))
    return sheet.add("raw_loadings", dims, weights, gates=mask).variable


def _pattern_prior(
    sheet: Sheet, part: Pattern, items: np.ndarray, factors: np.ndarray
) -> priors.Normal:
    """Return the prior of the loadings in these cells, after adding what it depends on."""
    if part.loading_moments:
        mean, sd = (np.broadcast_to(v, (sheet.p, sheet.k)) for v in part.loading_moments)
        return priors.Normal(mean[items, factors], sd[items, factors])
    if "loadings" in sheet.supplied:
        return priors.Normal()
    is_main = pattern_mask(part.pattern, sheet.p)[items, factors]
    variances = _add_column_variances(sheet, part)
    variances = variances._replace(at=np.where(is_main, variances.at[items, factors], -1))
    return priors.Normal(0.0, np.where(is_main, 1.0, part.cross_loadings), variances)


def pool_over_ties(ties: Ties, mean: np.ndarray, sd: np.ndarray) -> None:
    """Put in the first cell of each tie's parameter the normal prior that its loadings imply.

    That is the geometric mean of their densities, so their order does not matter, and loadings
    with equal weights and equal priors keep that prior.
    """
    given_mean, given_sd = mean.copy(), sd.copy()
    for name, (_, first, *_) in ties.of("free_loadings").items():
        own = [tie for tie in ties.cells if tie.matrix == "loadings" and name in tie.names]
        weights = np.array([ties.weight(tie) for tie in own])
        cells = [tie.row for tie in own], [tie.column for tie in own]
        precisions = (weights / given_sd[cells]) ** 2
        mean[first.row, first.column] = np.average(given_mean[cells] / weights, weights=precisions)
        sd[first.row, first.column] = precisions.mean() ** -0.5


def _add_pattern(sheet: Sheet, part: Pattern, rows: Copies) -> None:
    """Add the free loadings, and after them the parameters of the ties."""
    untied, named = free_mask(sheet.parts, sheet.p), sheet.ties.of("free_loadings")
    for cell in sheet.taken("loadings"):
        untied[cell] = False
    row, factors = np.nonzero(untied[rows.unit])
    items = rows.unit[row]
    labels = [
        f"{sheet.items[j]}: {sheet.factors[c]}{sheet.sharing.suffix(g)}"
        for j, c, g in zip(items.tolist(), factors.tolist(), rows.group[row].tolist(), strict=True)
    ]
    first_cells = np.array([own.first[2:4] for own in named.values()], int).reshape(-1, 2).T
    prior = _pattern_prior(sheet, part, *np.hstack([[items, factors], first_cells]))
    dims = (sheet.dim("free_loading", labels + list(named)),)
    sheet.add("free_loadings", dims, prior, key="loadings")
    entry = np.full((len(rows.unit), sheet.k), -1)
    entry[row, factors] = np.arange(len(row))
    by_cell = entry[rows.of]
    index = np.nonzero(by_cell >= 0)
    sheet.fill("loadings", index, Entries("free_loadings", by_cell[index]))
    if ratios := list(sheet.ties.of("loading_ratio")):
        dims = (sheet.dim("loading_label", ratios),)
        sheet.add("loading_ratio", dims, priors.Normal(0.0, part.ratio_sd))
