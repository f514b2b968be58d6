"""The standardised variables that users read, from draws of a structure's free variables.

The work is done by (draw, group, ...) and on the scale of the likelihood, which for Student-t rows
is smaller than an SD.
"""

from typing import NamedTuple

import numpy as np

from bayesfa.models.counting import count_factors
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
}
# The variables that all groups share.
NOT_BY_GROUP = ("factor_slopes", "departure", "nu")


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


def sd_over_scale(free: Arrays) -> np.ndarray:
    """Return by draw the SD of a row around its mean over its scale, which is 1 if it is normal."""
    if "raw_nu" not in free:
        return np.ones(len(free["noise_variance"]))
    return np.sqrt(1 + 2 / free["raw_nu"])


def _covariate_covariance(spec: Spec) -> np.ndarray:
    """Return the covariance of the standardised covariates within each group."""
    design, table = spec.design_matrix[:, 1 : 1 + spec.design.n_covariates], spec.table
    members = [table.group_of_rows == g for g in range(spec.structure.shapes["loadings"][0])]
    each = [np.cov(design[own].T, ddof=0, aweights=table.weight[own]) for own in members]
    return np.array([np.atleast_2d(covariance) for covariance in each])


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, 0, -2, -1)


def _factors(spec: Spec, matrices: Arrays, spread: np.ndarray) -> _Standardised:
    """Give the reference group's factors variance 1, and exploratory ones no correlation there."""
    structure, design, p, k = spec.structure, spec.design, spec.table.n_items, spec.k
    is_rescaled = "raw_factor_variance" in spec.variables or design.n_covariates > 0
    if not is_rescaled and not structure.factors_correlate:
        return _Standardised(None, None, None, {})
    everything, reference = structure.factor_covariance(matrices), [design.reference]
    total = residual = everything[..., :k, :k]
    # Heavy tails widen what varies around a row's mean, but not the differences between means.
    effects = matrices["effects"][..., p:] / spread[:, None, None, None]
    means, slopes = effects[:, :, 0], effects[:, :, 1 : 1 + design.n_covariates]
    if design.n_covariates:
        total = residual + slopes.mT @ _covariate_covariance(spec) @ slopes
    reported = {}
    if spec.factors.higher:
        own = matrices["total_variance"][..., :k] / _diagonal(total)
        sds = np.sqrt(own[..., :, None] * _diagonal(everything)[..., None, k:])
        reported["higher_loadings"] = matrices["paths"][..., :k, k:] * sds
    if not is_rescaled:
        return _Standardised(total, None, None, reported)

    is_exploratory = spec.parts.pattern is None
    axes = np.linalg.cholesky(total[:, reference] * (1 if is_exploratory else np.eye(k)))
    back = np.linalg.inv(axes)
    total = back @ total @ back.mT
    sd = np.sqrt(_diagonal(total))
    products = sd[..., :, None] * sd[..., None, :]
    if "raw_factor_variance" in spec.variables:
        reported["factor_sd"] = sd
    if "raw_factor_mean" in spec.variables:
        reported["factor_mean"] = (means - means[:, reference]) @ back[:, 0].mT
    if design.n_covariates:
        per_unit = np.reshape(design.regressor_scale[: design.n_covariates], (-1, 1))
        reported["factor_slopes"] = (slopes @ back.mT)[:, design.reference] / per_unit
        reported["factor_residual"] = back @ residual @ back.mT / products
    correlate = structure.factors_correlate or (design.n_covariates and not is_exploratory)
    return _Standardised(total / products if correlate and k > 1 else None, axes, sd, reported)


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
        name: matrices["pairs"][..., *np.searchsorted(spec.structure.paired, pairs).T]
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
        elif kind == "direct_effect":
            unit = design.regressor_scale[design.regressors.index(other)]
            sizes.append(own[:, 0] / (item_sd * spread * unit))
        elif factor is None:
            sizes.append(np.linalg.norm(np.vecmat(own, axes), axis=1) / item_sd)
        else:
            sizes.append(own.mean(axis=1) * axes[:, factor, factor] / item_sd)
    return np.column_stack(sizes)


def _counted(spec: Spec, free: Arrays, loadings: np.ndarray, uniqueness: np.ndarray) -> np.ndarray:
    """Move a buffet's columns of one item into its uniqueness, in place, and count the factors."""
    alone = (free["mask"].sum(axis=1) == 1)[:, None, None, :]
    uniqueness += np.sum((loadings * alone) ** 2, axis=-1)
    loadings *= ~alone
    return count_factors(loadings, spec.table.n_counted)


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
    """Return the variables of `DIMS` that a model has. `free` holds any `noise_ratio` too."""
    matrices, spread = spec.structure.matrices(free), sd_over_scale(free)
    corr, axes, factor_sd, reported = _factors(spec, matrices, spread)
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
        reported["n_factors"] = _counted(spec, free, loadings, uniqueness)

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
    if spec.design.groups:
        return reported
    return {name: a if name in NOT_BY_GROUP else a[:, 0] for name, a in reported.items()}
