"""The axes of a two-level fit: each level's own, or one set for both if they share loadings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.levels import BETWEEN, LEVELS, SUFFIX, WITHIN, Levels, plain
from bayesfa.core.saved import groups_of, make_tree, settings_of
from bayesfa.core.views import has_levels
from bayesfa.fits.level_views import arrays_of_level, each_level
from bayesfa.models.quantities import variance_explained
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.rotation.axes import Axes, Request, choose_axes
from bayesfa.rotation.census import Census
from bayesfa.rotation.groups import pointed, turned_by
from bayesfa.rotation.matching import tucker
from bayesfa.rotation.stacks import Aligned


def turn_levels(fit: xr.DataTree, sampled: Arrays, request: Request) -> tuple[Axes, Arrays]:
    """Return the axes of all factors, and the new draws of what turns with them."""
    spec = Spec.from_fit(fit)
    assert spec.levels is not None
    if spec.parts.pattern:
        return _named(fit, spec, spec.levels, sampled, request)
    own = [arrays_of_level(spec, sampled, level) for level in (WITHIN, BETWEEN)]
    # The views only say what kind of fit each level is, so they need no aligned factors.
    bare = {
        "posterior": groups_of(fit)["posterior"].drop_dims(["factor", "factor_"], errors="ignore")
    }
    views = each_level(make_tree(bare, settings_of(fit) | {"rotation": None}))
    if spec.levels.shares_loadings:
        each, shares = _shared(views[WITHIN], spec.levels, own, request)
    else:
        each, shares = [_own(views[at], own[at], request, at) for at in (WITHIN, BETWEEN)], {}
    if "factor_slopes" in sampled and sum(len(axes.labels) for axes in each) > spec.k:
        raise ValueError(
            "Schmid-Leiman adds a factor whose slopes the model does not determine, so it cannot "
            "be used with covariates. Use rotation='bifactor'."
        )
    axes = _joined(spec.levels, each)
    turned = _by_level(spec.levels, axes, turned_by(sampled, axes.aligned))
    return axes, turned | shares


def _of_level(value: Any, level: int) -> Any:
    """Return a level's value of an option, which may be a dict by level."""
    is_by_level = isinstance(value, Mapping) and value and set(value) <= set(LEVELS)
    return value.get(LEVELS[level]) if is_by_level else value


def _request_of(request: Request, level: int) -> Request:
    """Return what is asked of one level. The factors in `flip` have their names in the whole."""
    options = {name: _of_level(value, level) for name, value in request.options.items()}
    flip, reference = _of_level(request.flip, level), _of_level(request.reference, level)
    if flip is request.flip:
        names = [flip] if isinstance(flip, str) else flip
        flip = [plain(name) for name in names if name.endswith(SUFFIX) == (level == BETWEEN)]
    if isinstance(reference, xr.DataTree) and has_levels(reference):
        reference = each_level(reference)[level]
    return replace(
        request,
        rotation=_of_level(request.rotation, level),
        options={name: value for name, value in options.items() if value is not None},
        names=_of_level(request.names, level),
        n_factors=_of_level(request.n_factors, level),
        reference=reference,
        flip=flip or (),
    )


def _own(view: xr.DataTree, sampled: Arrays, request: Request, level: int) -> Axes:
    request = _request_of(request, level)
    if not sampled["loadings"].shape[2]:
        request = Request()
    try:
        return choose_axes(view, sampled, request)
    except ValueError as error:
        raise ValueError(
            f"{LEVELS[level].capitalize()} clusters: {error} Each option of align may be a dict "
            "by level, such as names={'within': [...], 'between': [...]}."
        ) from None


def _shared(
    view: xr.DataTree, levels: Levels, own: list[Arrays], request: Request
) -> tuple[list[Axes], Arrays]:
    """Rotate the loadings within clusters, and put the factors between them on the same axes."""
    for value in (*vars(request).values(), *request.options.values()):
        if _of_level(value, WITHIN) is not value:
            raise ValueError("These levels share their loadings, so no option can differ by level.")
    if isinstance(request.reference, xr.DataTree) and has_levels(request.reference):
        request = replace(request, reference=each_level(request.reference)[WITHIN])
    axes = choose_axes(view, own[WITHIN], request)
    if len(axes.labels) > own[WITHIN]["loadings"].shape[2]:
        raise ValueError("Schmid-Leiman cannot turn shared loadings. Use rotation='bifactor'.")
    _, at_within, at_between = np.intersect1d(
        levels.items(WITHIN), levels.items(BETWEEN), return_indices=True
    )
    # In the items' own units, both levels' loadings are the same up to this matrix.
    within = (axes.aligned.loadings * own[WITHIN]["item_sd"][..., None])[:, at_within]
    between = (own[BETWEEN]["loadings"] * own[BETWEEN]["item_sd"][..., None])[:, at_between]
    transform = np.linalg.pinv(between) @ within
    covariance = np.linalg.inv(transform.mT @ transform)
    variance = np.diagonal(covariance, 0, 1, 2)
    sd = np.sqrt(variance)[:, None]
    loadings, k = own[BETWEEN]["loadings"] @ transform * sd, len(axes.labels)
    following = replace(
        axes.aligned,
        loadings=loadings,
        transform=transform * sd,
        factor_corr=covariance / (sd * sd.mT) if k > 1 else None,
        congruence=np.diagonal(tucker(loadings, loadings.mean(axis=0)), 0, 1, 2),
    )
    record = axes.record | {"oblique": k > 1, "follows": True, "rival_optima": 0}
    shares = {"factor_icc": np.tile(variance / (1 + variance), len(LEVELS))}
    return [axes, axes._replace(aligned=following, record=record)], shares


def _blocks(within: np.ndarray, between: np.ndarray) -> np.ndarray:
    """Return by draw the block-diagonal matrix."""
    rows, columns = within.shape[1:]
    whole = np.zeros((len(within), *np.add(within.shape[1:], between.shape[1:])))
    whole[:, :rows, :columns], whole[:, rows:, columns:] = within, between
    return whole


def _joined(levels: Levels, each: list[Axes]) -> Axes:
    """Return both levels' axes as those of the components."""
    within, between = aligned = [axes.aligned for axes in each]
    order = np.argsort(np.concatenate([levels.components(at) for at in (WITHIN, BETWEEN)]))
    corr = None
    if any(own.factor_corr is not None for own in aligned):
        eyes = (
            np.eye(own.loadings.shape[2]) + np.zeros((len(own.loadings), 1, 1)) for own in aligned
        )
        pairs = zip(aligned, eyes, strict=True)
        corr = _blocks(*(eye if own.factor_corr is None else own.factor_corr for own, eye in pairs))
    joined = Aligned(
        _blocks(within.loadings, between.loadings)[:, order],
        _blocks(within.transform, between.transform),
        corr,
        np.hstack([within.congruence, between.congruence]),
        np.column_stack([within.ambiguous, between.ambiguous]),
        np.column_stack([within.converged, between.converged]),
    )
    labels = [*each[WITHIN].labels, *(name + SUFFIX for name in each[BETWEEN].labels)]
    of_factor = [level for level, axes in enumerate(each) for _ in axes.labels]
    records = [axes.record for axes in each]
    record = records[WITHIN] | {"levels": records, "factor_level": of_factor}
    return Axes(joined, labels, _census(levels, each), record)


def _census(levels: Levels, each: list[Axes]) -> Census | None:
    if not (own := [axes.census for axes in each if axes.census is not None]):
        return None
    inclusion = [np.zeros((levels.n_items, len(census.kind))) for census in own]
    for level, census in enumerate(own):
        inclusion[level][levels.items(level)] = census.inclusion
    presence, _, kind = zip(*own, strict=True)
    return Census(np.concatenate(presence), np.hstack(inclusion), np.concatenate(kind))


def _named(
    fit: xr.DataTree, spec: Spec, levels: Levels, sampled: Arrays, request: Request
) -> tuple[Axes, Arrays]:
    """Point a text's factors together, since tied loadings take their signs across the levels."""
    if request.reference is not None or request.names is not None:
        raise ValueError(
            "The text of a two-level model names and points its factors, so align takes no names= "
            "or reference= for it. Reverse a factor with flip=."
        )
    stacked = sampled | {"loadings": levels.by_component(sampled["loadings"])}
    axes = choose_axes(fit, stacked, request)
    of_factor = list(levels.factor_level[: spec.k])
    records = [
        axes.record | {"oblique": axes.record["oblique"] and of_factor.count(level) > 1}
        for level in (WITHIN, BETWEEN)
    ]
    axes = axes._replace(record=axes.record | {"levels": records, "factor_level": of_factor})
    return axes, _by_level(levels, axes, pointed(fit, [turned_by(stacked, axes.aligned)])[0])


def _by_level(levels: Levels, axes: Axes, turned: Arrays) -> Arrays:
    """Return the turned variables of the components as a two-level fit has them."""
    loadings = turned["loadings"]
    shares = variance_explained(loadings, turned.get("factor_corr"))
    shares /= levels.share_of_components(axes.record["factor_level"])
    return turned | {"loadings": levels.by_level(loadings, 1, 0.0), "variance_explained": shares}
