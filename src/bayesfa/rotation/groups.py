"""The axes of a fit with groups or covariates, and all that turns with them."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.views import group_labels, reference_of
from bayesfa.models.quantities import variance_explained
from bayesfa.models.saved_parts import design_of
from bayesfa.models.structure import Arrays
from bayesfa.models.traits import traits_of
from bayesfa.rotation.axes import Axes, Request, choose_axes
from bayesfa.rotation.companions import score_transform
from bayesfa.rotation.matching import tucker
from bayesfa.rotation.similarity import pair_factors
from bayesfa.rotation.stacks import Aligned, orient_draws

# The variables that an alignment reads and replaces, with their dimensions within a group.
TURNED = {
    "loadings": ("item", "factor"),
    "variance_explained": ("factor",),
    "view_variance": ("view", "factor"),
    "factor_corr": ("factor", "factor_"),
    "factor_residual": ("factor", "factor_"),
    "factor_icc": ("factor",),
    "factor_sd": ("factor",),
    "factor_mean": ("factor",),
    "factor_slopes": ("covariate", "factor"),
    "higher_loadings": ("factor", "higher_factor"),
}
_SLOPES = "factor_slopes"


def turn_all(fit: xr.DataTree, sampled: Arrays, request: Request) -> tuple[Axes, Arrays]:
    """Choose the reference group's axes. Return them, and the new draws of `TURNED`.

    Where the groups share no loadings, each has its own transform, on the second axis.
    """
    count, reference = len(group_labels(fit)), reference_of(fit)
    shared = [_SLOPES] if _SLOPES in sampled and sampled[_SLOPES].ndim == 3 else []

    def own(g: int) -> Arrays:
        return {n: a if n in shared else a[:, g] for n, a in sampled.items() if n in TURNED}

    axes = choose_axes(fit, own(reference) if count else sampled, request)
    if len(axes.labels) > sampled["loadings"].shape[-1] and (count or _SLOPES in sampled):
        raise ValueError(
            "Schmid-Leiman adds a factor whose mean and slopes the model does not determine, so it "
            "cannot be used with groups or covariates. Use rotation='bifactor'."
        )
    if not count:
        return axes, pointed(fit, [turned_by(sampled, axes.aligned)])[0]
    if "factor_sd" in sampled and design_of(fit).shares_loadings:
        each = [_following(own(g), axes.aligned) for g in range(count)]
        # Exactly as the rotation left it, without the rounding of a round trip.
        each[reference] |= turned_by(own(reference), axes.aligned)
    else:
        others = (
            None if g == reference else choose_axes(fit, own(g), request) for g in range(count)
        )
        lined_up = [axes.aligned if o is None else _lined_up(fit, o, axes) for o in others]
        each = [turned_by(own(g), aligned) for g, aligned in enumerate(lined_up)]
        axes = _together(axes, lined_up)
    each = pointed(fit, each)
    turned = {n: np.stack([group[n] for group in each], axis=1) for n in each[0] if n not in shared}
    return axes, turned | {n: a for n, a in each[reference].items() if n in shared}


def turned_by(sampled: Arrays, aligned: Aligned) -> Arrays:
    """Return the variables of the group whose loadings were aligned."""
    turned = {"loadings": aligned.loadings}
    turned["variance_explained"] = variance_explained(aligned.loadings, aligned.factor_corr)
    if aligned.factor_corr is not None:
        turned["factor_corr"] = aligned.factor_corr
    if "factor_sd" in sampled:
        # The reference's are 1 on any axes, and named factors only change their signs.
        turned["factor_sd"] = np.round(sampled["factor_sd"], 14)
    if "factor_residual" in sampled:
        scores = score_transform(aligned)
        turned["factor_residual"] = scores.mT @ sampled["factor_residual"] @ scores
    return turned | _carried(sampled, aligned)


def _carried(sampled: Arrays, aligned: Aligned) -> Arrays:
    """Return the variables that are on the factors' own scale."""
    names, carried = {"factor_mean", "factor_slopes", "higher_loadings"} & set(sampled), {}
    scores = score_transform(aligned) if names else np.empty(0)
    for name in names - {"higher_loadings"}:
        carried[name] = np.einsum("d...a,dab->d...b", sampled[name], scores)
    if "higher_loadings" in names:
        carried["higher_loadings"] = scores.mT @ sampled["higher_loadings"]
    return carried


def pointed(fit: xr.DataTree, each: list[Arrays]) -> list[Arrays]:
    """Return the groups' variables, with each higher factor pointing as the model's text says."""
    if "higher_loadings" not in each[0]:
        return each
    # A third-order factor has only zeros here.
    leads = [
        lead for lead in traits_of(fit).higher_leads if lead.row < each[0]["loadings"].shape[-1]
    ]
    return [
        own | {"higher_loadings": orient_draws(own["higher_loadings"], None, leads).loadings}
        for own in each
    ]


def _following(sampled: Arrays, aligned: Aligned) -> Arrays:
    """Turn a group's factors as the reference's were, and standardise them again."""
    sd, k = sampled["factor_sd"], aligned.loadings.shape[2]
    scores = sd[..., None] * score_transform(aligned)
    covariance = scores.mT @ sampled.get("factor_corr", np.eye(k)) @ scores
    new_sd = np.sqrt(np.diagonal(covariance, 0, 1, 2))
    products = new_sd[..., None] * new_sd[:, None]
    loadings = (sampled["loadings"] / sd[:, None]) @ aligned.transform * new_sd[:, None]
    turned = {"loadings": loadings, "factor_sd": new_sd}
    turned["variance_explained"] = variance_explained(loadings, covariance / products)
    if "factor_corr" in sampled:
        turned["factor_corr"] = np.where(np.eye(k, dtype=bool), 1.0, covariance / products)
    if "factor_residual" in sampled:
        turned["factor_residual"] = scores.mT @ sampled["factor_residual"] @ scores / products
    return turned | _carried(sampled, aligned)


def _lined_up(fit: xr.DataTree, own: Axes, reference: Axes) -> Aligned:
    """Give a group's own factors the order and signs of the reference group's."""
    means, target = (axes.aligned.loadings.mean(axis=0) for axes in (own, reference))
    record, order = own.record, np.arange(means.shape[1])
    # A pattern or a target has named the factors, and a general factor stays first.
    is_named = traits_of(fit).pattern or {"target", "markers"} & set(record)
    if not is_named and len(movable := order[order >= record["general"]]):
        order[movable] = movable[pair_factors(target[:, movable], means[:, movable])[1]]
    sign = np.ones(len(order))
    sign[order] = np.where(np.sum(means[:, order] * target, axis=0) < 0, -1.0, 1.0)
    return own.aligned.moved(order, sign)


def _together(axes: Axes, each: list[Aligned]) -> Axes:
    """Return the reference's axes, with every group's transform and the worst of their quality."""
    target = axes.aligned.loadings.mean(axis=0)
    likeness = [np.diag(tucker(own.loadings.mean(axis=0), target)).tolist() for own in each]
    joined: dict[str, Any] = {
        "transform": np.stack([own.transform for own in each], axis=1),
        "congruence": np.min([own.congruence for own in each], axis=0),
        "ambiguous": np.any([own.ambiguous for own in each], axis=0),
        "converged": np.all([own.converged for own in each], axis=0),
    }
    record = axes.record | {"group_congruence": likeness}
    return axes._replace(aligned=replace(axes.aligned, **joined), record=record)
