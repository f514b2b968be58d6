"""The standardised variables that users read, from draws of a structure's free variables.

The work is done by (draw, group, ...) and on the scale of the likelihood, which for Student-t rows
is smaller than an SD.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from bayesfa.core.levels import LEVELS, Levels
from bayesfa.models.counting import count_factors
from bayesfa.models.estimands import TextValues, covariate_covariance, sd_over_scale
from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.layout.ties import tied_cells
from bayesfa.models.parts import Buffet, Polychoric, ViewItems
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays

# The dimensions after those of the draws, and after that of any groups.
DIMS = {
    "loadings": ("item", "factor"),
    "uniqueness": ("item",),
    "communality": ("item",),
    "item_mean": ("item",),
    "item_sd": ("item",),
    "factor_corr": ("factor", "factor_"),
    "variance_explained": ("factor",),
    "view_variance": ("view", "factor"),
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
    "paths": ("path",),
    "defined": ("definition",),
    "icc": ("item",),
    "factor_icc": ("factor",),
}
# In a two-level model these have a first dimension of levels, and this value for an absent item.
BY_LEVEL = {"loadings": 0.0, "direct_effects": 0.0, "n_factors": 0}
BY_LEVEL |= dict.fromkeys(("uniqueness", "communality", "item_sd"), np.nan)
# The variables that all groups share in every model.
NOT_BY_GROUP = ("departure", "defined", "nu")
# The correlations that a buffet's columns are given after sampling.
COLUMN_CORR = "column_corr"


class _Standardised(NamedTuple):
    """The standardised factors.

    `axes` turn the sampled factors into the reference group's, and `sd` are each group's on those.
    Where the factors need no rescaling they are None, as `corr` is where they do not correlate.
    """

    corr: np.ndarray | None
    axes: np.ndarray | None
    sd: np.ndarray | None
    reported: Arrays


def variance_explained(loadings: np.ndarray, factor_corr: np.ndarray | None) -> np.ndarray:
    """Return diag(Phi L'L) / p for each draw."""
    if factor_corr is None:
        return np.einsum("...jk,...jk->...k", loadings, loadings) / loadings.shape[-2]
    return (factor_corr * (loadings.mT @ loadings)).sum(axis=-1) / loadings.shape[-2]


def view_variance(loadings: np.ndarray, corr: np.ndarray | None, views: ViewItems) -> Arrays:
    """Return `variance_explained` by (..., view, factor), if there are views."""
    each = [variance_explained(loadings[..., list(items), :], corr) for items in views.values()]
    return {"view_variance": np.stack(each, axis=-2)} if each else {}


def shared_variables(spec: Spec) -> tuple[str, ...]:
    """Name the variables of `DIMS` that have no dimension of groups."""
    by_group: dict[tuple[Any, ...], set[Any]] = defaultdict(set)
    for tie in tied_cells(spec.design):
        is_slope = tie.matrix == "effects" and tie.row and tie.column >= spec.table.n_items
        if is_slope or tie.matrix == "paths":
            by_group[tie.matrix, tie.row, tie.column].add((tie.weight, *tie.names))
    differ = not spec.design.shares_loadings or any(len(x) > 1 for x in by_group.values())
    return NOT_BY_GROUP if differ and spec.design.groups else (*NOT_BY_GROUP, "factor_slopes")


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, 0, -2, -1)


def _higher_loadings(spec: Spec, matrices: Arrays, total: np.ndarray) -> np.ndarray:
    """Return the standardised loadings of the first k factors, given the covariance of all."""
    k, higher = spec.k, spec.factors.higher
    sd = np.sqrt(_diagonal(total) / matrices["total_variance"])
    measures = pattern_mask(higher, total.shape[-1])[:k]
    return measures * matrices["paths"][..., :k, k:] * sd[..., None, k:] / sd[..., :k, None]


def _factors(spec: Spec, free: Arrays, matrices: Arrays) -> _Standardised:
    """Give the reference group's factors variance 1, and exploratory ones no correlation there."""
    structure, design, k = spec.structure, spec.design, spec.k
    is_rescaled = structure.scales_factors or design.n_covariates > 0
    is_rescaled |= bool(spec.factors.left_variance) or "raw_factor_mean" in spec.variables
    if not is_rescaled and not structure.factors_correlate:
        return _Standardised(None, None, None, {})
    total = residual = structure.factor_covariance(matrices)
    # Heavy tails widen what varies around a row's mean, but not the differences between means.
    effects = structure.factor_effects(matrices) / sd_over_scale(free)[:, None, None, None]
    if design.n_covariates:
        slopes = effects[:, :, 1 : 1 + design.n_covariates]
        total = residual + slopes.mT @ covariate_covariance(spec) @ slopes
    reported = {}
    if spec.factors.higher:
        reported["higher_loadings"] = _higher_loadings(spec, matrices, total)
    total, residual, effects = total[..., :k, :k], residual[..., :k, :k], effects[..., :k]
    if not is_rescaled:
        return _Standardised(total, None, None, reported)

    is_exploratory, first = spec.parts.pattern is None, np.array(design.first_waves(k), int)
    of_reference = total[:, [design.reference]][..., first[:, None], first]
    axes = np.linalg.cholesky(of_reference * (1 if is_exploratory else np.eye(k)))
    back = np.linalg.inv(axes)
    total = back @ total @ back.mT
    sd = np.sqrt(_diagonal(total))
    products = sd[..., :, None] * sd[..., None, :]
    reported |= _moments(spec, free, sd, effects @ back.mT)
    if design.n_covariates:
        reported["factor_residual"] = back @ residual @ back.mT / products
    correlate = structure.factors_correlate or (design.n_covariates and not is_exploratory)
    return _Standardised(total / products if correlate and k > 1 else None, axes, sd, reported)


def _moments(spec: Spec, free: Arrays, sd: np.ndarray, effects: np.ndarray) -> Arrays:
    """Return the factors' SDs, means and slopes, from those on the reference group's axes."""
    design, first, reported = spec.design, np.array(spec.design.first_waves(spec.k), int), {}
    if design.groups and not design.shares_loadings:
        # Only the text says how the units of one group's factors relate to another's.
        units = np.abs(TextValues(spec, free).text_units.factors[..., : spec.k])
        units = units / units[:, [design.reference]]
        sd, effects = sd * units, effects * units[..., None, :]
    is_compared = bool(design.groups) or (first != np.arange(spec.k)).any()
    if is_compared:
        reported["factor_sd"] = sd
    if "raw_factor_mean" in spec.variables:
        means = effects[:, :, 0]
        reported["factor_mean"] = means - is_compared * means[:, [design.reference]][..., first]
    if design.n_covariates:
        per_unit = np.reshape(design.regressor_scale[: design.n_covariates], (-1, 1))
        slopes = effects[:, :, 1 : 1 + design.n_covariates] / per_unit
        is_shared = "factor_slopes" in shared_variables(spec)
        reported["factor_slopes"] = slopes[:, design.reference] if is_shared else slopes
    return reported


def _locations(spec: Spec, matrices: Arrays, sd: np.ndarray) -> Arrays:
    """Return the items' means, thresholds and direct effects, given their SDs."""
    table, design, reported = spec.table, spec.design, {}
    ordinal, owners = table.is_ordinal, table.threshold_items
    mean = spec.structure.item_effects(matrices)[:, :, 0]
    if (table.has_mean | ordinal).any():
        reported["item_mean"] = np.where(ordinal, 0.0, spec.centre + spec.scale * mean)
    if isinstance(spec.response, Polychoric):
        reported["thresholds"] = matrices["thresholds"]
    elif ordinal.any():
        reported["thresholds"] = (matrices["thresholds"] - mean[..., owners]) / sd[..., owners]
    if design.regressors:
        # An ordinal item's unit is its latent SD.
        unit = np.where(ordinal, 1 / sd, spec.scale)[..., None, :] / np.c_[design.regressor_scale]
        reported["direct_effects"] = matrices["effects"][:, :, 1:, : table.n_items] * unit
    return reported


def _pairs(spec: Spec, matrices: Arrays) -> Arrays:
    named = {"residual_corr": spec.noise.residual_pairs, "searched_corr": spec.noise.searched_pairs}
    return {
        name: spec.structure.residual_corr(matrices)[
            ..., *np.searchsorted(spec.structure.paired, pairs).T
        ]
        for name, pairs in named.items()
        if pairs
    }


def _departures(spec: Spec, free: Arrays, sd: np.ndarray, axes: np.ndarray | None) -> np.ndarray:
    """Return the size of each departure, in the reference group's SDs of items and factors."""
    structure, design, spread = spec.structure, spec.design, sd_over_scale(free)
    values, sizes = structure.values("raw_departure", free), []
    axes = np.eye(spec.k)[None] if axes is None else axes[:, 0]
    for kind, item, other, factor, members, sign in structure.candidates:
        own, item_sd = sign * values[:, members], sd[:, design.reference, item]
        if kind == "residual_pair":
            sizes.append(own.mean(axis=1))
        elif kind == "intercept":
            sizes.append(own[:, 0] / (item_sd * spread))
        elif kind == "thresholds":
            sizes.append(np.sqrt(np.mean(own**2, axis=1)) / item_sd)
        elif kind == "direct_effect":
            unit = design.regressor_scale[design.regressors.index(other)]
            sizes.append(own[:, 0] / (item_sd * spread * unit))
        elif factor is None:
            sizes.append(np.linalg.norm(np.vecmat(own, axes), axis=1) / item_sd)
        else:
            sizes.append(own.mean(axis=1) * axes[:, factor, factor] / item_sd)
    return np.column_stack(sizes)


def _counted(spec: Spec, loadings: np.ndarray, uniqueness: np.ndarray) -> np.ndarray:
    """Move a buffet's columns of one item into its uniqueness, in place, and count the factors."""
    alone = np.count_nonzero(loadings, axis=-2, keepdims=True) == 1
    uniqueness += np.sum((loadings * alone) ** 2, axis=-1)
    loadings *= ~alone
    if not (levels := spec.levels):
        assert isinstance(spec.loadings, Buffet)
        return count_factors(loadings, spec.table.n_counted * spec.loadings.row_worth)
    each = [
        count_factors(loadings[..., levels.components(level), :], n)
        for level, n in enumerate(levels.n_counted)
    ]
    return np.stack(each, axis=-1)


def _by_level(spec: Spec, levels: Levels, reported: Arrays, sd: np.ndarray) -> Arrays:
    """Return the variables of a two-level model, from those of its components and their SDs."""
    p, item_of = levels.n_items, np.array(levels.item_of)
    # An added component of an ordinal item is given in SDs of the item's own.
    is_latent = spec.table.is_ordinal[item_of] & (np.arange(len(item_of)) >= p)
    unit = np.where(is_latent, 1 / (np.take(levels.scale, item_of) * sd[:, item_of]), 1.0)
    reported["item_sd"] *= unit
    if "direct_effects" in reported:
        reported["direct_effects"] *= unit[:, None]
    within, between = np.moveaxis(levels.by_level((sd * levels.ratio) ** 2, 1, 0.0), 1, 0)
    reported |= {"icc": between / (within + between), "item_mean": reported["item_mean"][:, :p]}
    reported["variance_explained"] /= levels.share_of_components(levels.factor_level[: spec.k])
    for name in BY_LEVEL.keys() & reported.keys() - {"n_factors"}:
        reported[name] = levels.by_level(
            reported[name], 1 + DIMS[name].index("item"), BY_LEVEL[name]
        )
    if "direct_effects" in reported:
        # The layout gives an effect to the item's own component, whatever the regressor's level.
        is_its = np.arange(len(LEVELS))[:, None] == levels.regressor_level
        reported["direct_effects"] = reported["direct_effects"].sum(1)[:, None] * is_its[..., None]
    return reported


def noise_ratio(spec: Spec, free: Arrays) -> Arrays:
    """Return for a standardised PPCA what lets an item's noise follow its variance. It averages 1.

    The likelihood ties an item's noise to its variance in the sample, which is fixed. In the
    population it is tied to the true variance, which moves with the item's loadings. Without the
    ratio, intervals for the communalities are too wide. It needs all the draws together.
    """
    if not (spec.noise.equal_noise and spec.noise.standardize):
        return {}
    loadings = spec.structure.matrix("loadings", free)[:, 0]
    total = np.vecdot(loadings, loadings) + free["noise_variance"][:, None]
    ratio = total / np.median(total, axis=0)
    return {"noise_ratio": ratio / ratio.mean(axis=1, keepdims=True)}


def standardise(spec: Spec, free: Arrays) -> Arrays:
    """Return the variables of `DIMS` that a model has.

    `free` also holds any `noise_ratio`, and any `COLUMN_CORR` of a buffet.
    """
    spec = spec.stacked
    matrices, spread = spec.structure.matrices(free), sd_over_scale(free)
    corr, axes, factor_sd, reported = _factors(spec, free, matrices)
    corr = free[COLUMN_CORR][:, None] if COLUMN_CORR in free else corr
    loadings, noise = matrices["loadings"], matrices["noise"]
    if axes is not None and factor_sd is not None:
        loadings = loadings @ (axes * factor_sd[..., None, :])
    if "noise_ratio" in free:
        noise = noise * free["noise_ratio"][:, None]
    with_factors = loadings if corr is None else loadings @ corr
    variance = np.einsum("dgjk,dgjk->dgj", loadings, with_factors) + noise
    sd = np.sqrt(variance)
    loadings, uniqueness = loadings / sd[..., None], noise / variance
    if isinstance(spec.loadings, Buffet):
        reported["n_factors"] = _counted(spec, loadings, uniqueness)

    reported |= {"loadings": loadings, "uniqueness": uniqueness, "communality": 1 - uniqueness}
    reported["item_sd"] = np.where(
        spec.table.is_ordinal, 1.0, sd * spec.scale * spread[:, None, None]
    )
    reported["variance_explained"] = variance_explained(loadings, corr)
    reported |= view_variance(loadings, corr, spec.loadings.views)
    reported |= _locations(spec, matrices, sd) | _pairs(spec, matrices)
    if corr is not None:
        reported["factor_corr"] = corr
    if "raw_nu" in free:
        reported["nu"] = 2 + free["raw_nu"]
    if spec.structure.candidates:
        reported["departure"] = _departures(spec, free, sd, axes)
    if spec.factors.estimands:
        reported |= TextValues(spec, free).reported()
    if spec.design.groups:
        return reported
    shared = shared_variables(spec)
    reported = {name: a if name in shared else a[:, 0] for name, a in reported.items()}
    return _by_level(spec, spec.levels, reported, sd[:, 0]) if spec.levels else reported
