"""What users read of a structure, from the draws of its free variables."""

from typing import TYPE_CHECKING

import numpy as np

from bayesfa.models.parts.part import Arrays
from bayesfa.models.structured import structure as s
from bayesfa.models.structured.structure import Structure

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# The variables that all groups share.
NOT_BY_GROUP = ("factor_slopes", "departure", "nu")


def _covariate_covariance(spec: "Spec", n_groups: int) -> np.ndarray:
    """Return the covariance of the standardised covariates within each group."""
    count = spec.options.get("n_covariates", 0)
    if not count:
        return np.zeros((n_groups, 0, 0))
    design = spec.design.matrix(spec.table)[:, 1 : 1 + count]
    group = spec.group_of_rows
    return np.array([np.atleast_2d(np.cov(design[group == g].T, ddof=0)) for g in range(n_groups)])


def _departures(
    spec: "Spec", structure: Structure, theta: np.ndarray, sd: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """Return the size of each departure, in the reference group's SDs of items and factors."""
    sizes = np.empty((len(theta), len(structure.candidates)))
    for i, (kind, item, other, factor, members, sign) in enumerate(structure.candidates):
        values = sign * theta[:, members] / (1.0 if kind == "residual_pair" else sd[:, [item]])
        if kind == "direct_effect":
            values /= spec.options["regressor_scale"][list(spec.options["regressors"]).index(other)]
        if factor is not None:
            values *= axes[:, factor, [factor]]
        whole_row = kind == "loading" and factor is None
        sizes[:, i] = (
            np.linalg.norm(values[:, None] @ axes, axis=(1, 2)) if whole_row else values.mean(1)
        )
    return sizes


def tail_inflation(free: Arrays) -> np.ndarray:
    """Return by draw a row's variance over its squared scale, which is 1 for normal rows."""
    if "raw_nu" not in free:
        return np.ones(len(free["noise_variance"]))
    return 1 + 2 / free["raw_nu"]


def standardise(spec: "Spec", structure: Structure, free: Arrays) -> Arrays:
    """Return the standardised variables, by (draw, group, ...) where there are groups."""
    theta, options, (n, p, k) = structure.vector(free), spec.options, structure.shapes["loadings"]
    matrices, reference = structure.matrices(theta), options.get("reference", 0)
    covariates = _covariate_covariance(spec, n)
    # Heavy tails widen what varies around a row's mean, but not the differences between means.
    inflation = tail_inflation(free)[:, None, None]
    effects, noise = matrices["effects"], matrices["noise"] * inflation
    residual = structure.factor_covariance(matrices) * inflation[..., None]
    mean = effects[:, :, 0, :p] + np.einsum(
        "dgjk,dgk->dgj", matrices["loadings"], effects[:, :, 0, p:]
    )
    slopes = effects[:, :, 1 : 1 + covariates.shape[1], p:]
    total = residual + slopes.mT @ covariates @ slopes
    inherited = matrices["higher_variance"] * inflation / np.diagonal(total, 0, 2, 3)

    # The reference group's factors get variance 1, and exploratory ones no correlation.
    exploratory = options["pattern"] is None
    axes = np.linalg.cholesky(total[:, [reference]] * (1 if exploratory else np.eye(k)))
    back = np.linalg.inv(axes)
    total, residual = back @ total @ back.mT, back @ residual @ back.mT
    factor_sd = np.sqrt(np.diagonal(total, 0, 2, 3))
    products = factor_sd[..., None] * factor_sd[..., None, :]
    corr, loadings = total / products, matrices["loadings"] @ axes * factor_sd[:, :, None]
    variance = np.sum(loadings @ corr * loadings, axis=-1) + noise
    sd, ordinal = np.sqrt(variance), spec.table.is_ordinal
    loadings /= sd[..., None]

    derived = {
        "loadings": loadings,
        "uniqueness": noise / variance,
        "communality": 1 - noise / variance,
        "item_sd": np.where(ordinal, 1.0, sd * spec.scale),
        "variance_explained": np.sum(corr * (loadings.mT @ loadings), axis=-1) / p,
    }
    if (spec.has_mean | ordinal).any():
        derived["item_mean"] = np.where(ordinal, 0.0, spec.centre + spec.scale * mean)
    if ordinal.any():
        derived["thresholds"] = (matrices["thresholds"] - mean[..., spec.owners]) / sd[
            ..., spec.owners
        ]
    if "raw_nu" in free:
        derived["nu"] = 2 + free["raw_nu"]
    linked = any(
        t.matrix in ("links", "higher") and len(set(t.index_[1:])) + (t.matrix == "higher") > 1
        for t in structure.terms
    )
    if k > 1 and (linked or (slopes.size and not exploratory)):
        derived["factor_corr"] = corr
    for name, option in (("residual_corr", "residual_pairs"), ("searched_corr", "searched_pairs")):
        if options.get(option):
            first, second = np.searchsorted(structure.paired, options[option]).T
            derived[name] = matrices["pairs"][..., first, second]
    if options.get("higher"):
        of_total = matrices["higher"] * np.sqrt(inherited)
        derived["higher_loadings"] = (
            of_total[..., None] * np.eye(k + len(options["higher"]))[structure.parents, k:]
        )
    if "raw_factor_variance" in free:
        derived["factor_sd"] = factor_sd
    if "raw_factor_mean" in free:
        means = effects[:, :, 0, p:]
        derived["factor_mean"] = (means - means[:, [reference]]) @ back[:, 0].mT
    if options.get("regressors"):
        derived["direct_effects"] = spec.design.in_own_units(spec, effects[:, :, 1:, :p], sd)  # type: ignore[attr-defined]
    if covariates.size:
        scale = np.reshape(options["regressor_scale"], (-1, 1))[: covariates.shape[1]]
        derived["factor_slopes"] = (slopes @ back.mT)[:, reference] / scale
        derived["factor_residual"] = residual / products
    if structure.candidates:
        derived["departure"] = _departures(spec, structure, theta, sd[:, reference], axes[:, 0])
    if options.get("groups"):
        return derived
    return {name: a if name in NOT_BY_GROUP else a[:, 0] for name, a in derived.items()}


def is_valid(structure: Structure, free: Arrays) -> np.ndarray:
    """Return whether each draw's correlations are positive definite, as prior draws may not be."""
    matrices = structure.matrices(structure.vector(free))
    smallest = [
        np.linalg.eigvalsh(matrices[n]).min(axis=(1, 2), initial=1) for n in ("pairs", "links")
    ]
    return np.minimum(*smallest) > 0


def prior_slopes(spec: "Spec", structure: Structure, free: Arrays) -> Arrays:
    """Return what `Part.prior_slopes` does. Parameters of several items are left out."""
    theta, p, k = structure.vector(free), spec.table.n_items, spec.k
    items: dict[int, set[int]] = {}
    for matrix, index, _, a, _ in structure.terms:
        j = index[2] if matrix == "effects" else index[1]
        if matrix in ("loadings", "noise", "effects") and j < p and j not in spec.table.categories:
            items.setdefault(a, set()).add(j)
    owner = np.zeros((len(structure.parameters), p))
    for i, own in items.items():
        owner[i, list(own)] = len(own) == 1
    family, centre, *_ = np.array([parameter.prior for parameter in structure.parameters]).T
    pull = (theta - centre) / structure.normal_variances(theta)
    each = 0.5 * ((theta != 0) - theta * pull)
    noise = structure.at["noise_variance"]
    each[:, noise] = spec.noise.slopes(theta[:, noise])
    if (family == s.ROW).any():
        rows, (extra, spread) = free["raw_loadings"], spec.options["loading_prior"]
        inverse = np.linalg.inv(spread / k * np.eye(k) + rows.mT @ rows)
        each[:, structure.at["raw_loadings"]] = (
            -(k + extra + rows.shape[1]) / 2 * rows @ inverse * rows
        )
    slopes = {name: each[:, at.ravel()] @ owner[at.ravel()] for name, at in structure.at.items()}
    means = structure.at.get("raw_mean", np.arange(0))
    return slopes | {"centre": pull[:, means] @ owner[means]}
