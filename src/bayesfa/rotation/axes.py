"""Choosing the axes of a fit's factors: from a user's request to aligned draws with names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.saved import groups_of, stacked
from bayesfa.models.structure import Arrays
from bayesfa.models.traits import Traits, traits_of
from bayesfa.rotation.best_optimum import RIVAL_SHARE
from bayesfa.rotation.census import Census, has_general_column, match_buffet, rotate_buffet
from bayesfa.rotation.companions import RAW
from bayesfa.rotation.methods import Method, choose_method, factor_labels, inherited
from bayesfa.rotation.reference import Reference
from bayesfa.rotation.stacks import Aligned, keep_axes, orient_draws, rotate_draws

SPARSE, NONE = "sparse", "none"


@dataclass(frozen=True)
class Request:
    """The arguments of `align` that settle the axes. `options` are those of the rotation."""

    rotation: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    names: Sequence[str] | None = None
    n_factors: Any = None
    reference: Any = None
    flip: str | Sequence[str] = ()
    n_starts: int = 50
    random_seed: int | None = 0


class Axes(NamedTuple):
    """Aligned draws, the factors' names, a buffet's census and the settings to save."""

    aligned: Aligned
    labels: list[str]
    census: Census | None
    record: dict[str, Any]


def modal_count(fit: xr.DataTree) -> int:
    """Return a buffet fit's most probable number of factors."""
    return int(np.bincount(stacked(fit, "n_factors").astype(int)).argmax())


def choose_axes(fit: xr.DataTree, sampled: Arrays, request: Request) -> Axes:
    """Rotate and match the `sampled` loadings of a fit, then order, flip and name its factors."""
    traits, posterior = traits_of(fit), groups_of(fit)["posterior"]
    reference, items = None, posterior.indexes["item"]
    if request.reference is not None:
        reference = Reference.of(request.reference, items)
        request = _following(request, reference, traits)
    request = replace(request, rotation=request.rotation or traits.rotation)
    _check_request(request, traits, is_counted="n_factors" in posterior)

    loadings, corr, census = sampled["loadings"], sampled.get("factor_corr"), None
    method, names = None, None
    record: dict[str, Any] = {"n_factors": None}
    if traits.pattern is not None:
        aligned = orient_draws(loadings, corr, traits.leads)
        names = list(traits.pattern)
    elif "n_factors" in posterior:
        aligned, census, method, record = _counted_axes(fit, sampled, items, request)
    elif request.rotation == NONE:
        aligned, given = keep_axes(loadings, corr), posterior.indexes.get(RAW)
        names = None if given is None or given.dtype.kind in "iuf" else list(given)
    else:
        method = choose_method(request.rotation or "", items, loadings.shape[2], **request.options)
        root, scale = None if corr is None else np.linalg.cholesky(corr), None
        if traits.equal_noise and method.name == "principal_axes":
            # PCA's axes are those in the units where all items have the same noise variance.
            scale = stacked(fit, "uniqueness") ** -0.5
        loadings = loadings if root is None else loadings @ root
        aligned = rotate_draws(loadings, method, request.n_starts, request.random_seed, scale)
        if root is not None:
            aligned = replace(aligned, transform=root @ aligned.transform)
    seed = request.random_seed
    record |= _record(method, aligned) | {
        "n_starts": int(request.n_starts),
        "seed": int(seed) if isinstance(seed, int | np.integer) else None,
    }
    names = method.labels if method else names
    return _arranged(Axes(aligned, [], census, record), names, reference, request)


def _following(request: Request, reference: Reference, traits: Traits) -> Request:
    """Take from the reference the rotation, or the target, that the request leaves open."""
    if request.rotation == "target" and "target" not in request.options:
        return replace(request, options=request.options | {"target": reference.loadings})
    if request.rotation is not None or reference.rotation is None or traits.pattern is not None:
        return request
    options = inherited(reference.rotation, reference.options) | request.options
    return replace(request, rotation=reference.rotation, options=options)


def _check_request(request: Request, traits: Traits, is_counted: bool) -> None:
    """Refuse what would otherwise be ignored."""
    rotation, given = request.rotation, list(request.options)
    if traits.pattern is not None and (rotation not in (None, NONE) or given):
        what = f"{given[0]}=" if rotation in (None, NONE) else f"rotation={rotation!r}"
        raise ValueError(
            f"A confirmatory fit takes no {what}: its pattern already fixes the axes, and a "
            "rotation would fill in its zeros. Call align(draws), or fit factor_analysis."
        )
    if request.n_factors is not None and not is_counted:
        raise ValueError(
            f"n_factors={request.n_factors!r} applies to buffet fits only. To change the number "
            "of factors of this fit, build and sample the model again."
        )
    if rotation == SPARSE and not is_counted:
        raise ValueError(
            f"rotation={SPARSE!r} keeps the zeros of a buffet fit, and this fit has none. "
            f"Name another rotation, such as 'oblimin' or {NONE!r}."
        )
    if rotation in (None, SPARSE, NONE) and (given or request.n_factors is not None):
        raise ValueError(
            f"{[*given, 'n_factors'][0]}= needs a rotation. Name one, such as rotation='oblimin'."
        )


def _counted_axes(
    fit: xr.DataTree, sampled: Arrays, items: pd.Index, request: Request
) -> tuple[Aligned, Census, Method | None, dict[str, Any]]:
    """Align draws whose number of factors varies."""
    rotation, count = request.rotation, request.n_factors
    record: dict[str, Any] = {}
    loadings, corr = sampled["loadings"], sampled.get("factor_corr")
    if rotation in (None, SPARSE, NONE):
        aligned, census = match_buffet(loadings, corr)
        n_common = int((census.kind == "common").sum())
        spare = n_common - modal_count(fit)
        # Only columns that have correlations could have them taken for the factors'.
        if corr is not None and has_general_column(aligned, census, modal_count(fit)):
            record["general_column"] = True
        # One spare column may be weak or general. Beyond that, columns are not factors.
        if rotation is not None or (spare in (0, 1) and not record):
            return aligned, census, None, record | {"n_factors": None}
        record["sparse_columns"] = n_common
    count = modal_count(fit) if count is None else count
    if not isinstance(count, int | np.integer) or not 0 <= count <= loadings.shape[2]:
        counts = stacked(fit, "n_factors").astype(int)
        raise ValueError(
            f"n_factors must be a whole number from 0 to the fit's {loadings.shape[2]} columns, "
            f"got {count!r}. Its draws hold {counts.min()} to {counts.max()} factors."
        )
    method = choose_method(rotation or "oblimin", items, int(count), **request.options)
    aligned, census = rotate_buffet(
        loadings, int(count), method, request.n_starts, request.random_seed, corr
    )
    return aligned, census, method, record | {"n_factors": int(count)}


def _arranged(
    axes: Axes, own_names: Sequence[Any] | None, reference: Reference | None, request: Request
) -> Axes:
    """Line the factors up with any reference, name them, and reverse those in `flip`."""
    aligned, _, census, record = axes
    k = aligned.loadings.shape[2]
    common = k if census is None else int((census.kind == "common").sum())
    order, sign, names = np.arange(k), np.ones(k), own_names
    if reference is not None:
        # A factor that has its name from a pattern or a target keeps that, and its place.
        movable = (order[:common] >= record["general"]) & (own_names is None)
        means = aligned.loadings.mean(axis=0)[:, :common]
        sign[:common], order[:common], theirs, likeness = reference.line_up(means, movable)
        names = theirs if own_names is None else own_names
        record["reference_congruence"] = [None if np.isnan(c) else c for c in likeness.tolist()]
    labels = factor_labels(names if request.names is None else request.names, common, k)
    flip = [request.flip] if isinstance(request.flip, str | int) else list(request.flip)
    if unknown := [name for name in flip if name not in labels]:
        raise ValueError(f"flip names {unknown[0]!r}, which is no factor. Choose from {labels}.")
    sign[order[np.isin(labels, flip)]] *= -1
    if flip or reference is not None:
        aligned, census = aligned.moved(order, sign), census and census.moved(order)
        record["flip"] = [str(name) for name in flip]
    return Axes(aligned, labels, census, record)


def _record(method: Method | None, aligned: Aligned) -> dict[str, Any]:
    """Return the settings that say what was done and how it went."""
    record: dict[str, Any] = {
        "name": None if method is None else method.name,
        "normalize": method is not None and method.normalize,
        "oblique": aligned.factor_corr is not None,
        "general": method is not None and method.general,
        "parameter": None if method is None else method.power or method.parameter,
        "optima": [optimum._asdict() for optimum in aligned.optima],
        "rival_optima": sum(optimum.share >= RIVAL_SHARE for optimum in aligned.optima),
    }
    if method is not None and method.target is not None:
        record["target"] = np.where(np.isnan(method.target), None, method.target).tolist()  # type: ignore[call-overload]
    if method is not None and method.markers is not None:
        record["markers"] = method.markers.tolist()
    if aligned.noise_corrected:
        record["noise_corrected"] = True
    if aligned.heywood is not None:
        record["heywood"] = aligned.heywood
    return record
