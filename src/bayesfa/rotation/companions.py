"""Variables that turn with the factors.

Each draw's loadings L become L T. Whatever multiplies the factors turns the same way. Whatever is
on the factors' own scale turns by inv(T)', so that the product of the two stays as it was.
"""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.saved import SAVED_DIMS
from bayesfa.models.coords import with_storable_coords
from bayesfa.rotation.stacks import Aligned

DRAWS = ("chain", "draw")
RAW = SAVED_DIMS["column"]
KINDS = ("like_loadings", "like_scores")
# By kind, the user's variables, each with its dimension of factors.
Turned = dict[str, dict[str, str]]


def score_transform(aligned: Aligned) -> np.ndarray:
    """Return inv(T)'. If T adds a factor, return the regression of the new factors on the old."""
    transform = aligned.transform
    if transform.shape[1] == transform.shape[2]:
        return np.linalg.inv(transform).mT
    covariance = transform @ aligned.factor_corr
    return np.linalg.solve(covariance @ transform.mT, covariance)


def labelled(values: Any, name: str, posterior: xr.Dataset) -> xr.DataArray:
    """Return an array with the chains and draws of `posterior`. A constant is repeated."""
    shape = tuple(posterior.sizes.get(dim, 1) for dim in DRAWS)
    if not isinstance(values, xr.DataArray):
        values = np.asarray(values)
        if values.shape[:2] != shape and values.shape[:1] == (shape[0] * shape[1],):
            values = values.reshape(*shape, *values.shape[1:])
        elif values.shape[:2] != shape:
            values = np.broadcast_to(values, (*shape, *values.shape))
        dims = (*DRAWS, *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2)))
        return xr.DataArray(values, dims=dims)
    values = with_storable_coords(values.to_dataset(name=name))[name]
    return values.expand_dims(
        {d: n for d, n in zip(DRAWS, shape, strict=True) if d not in values.dims}
    )


def _factor_dims(array: xr.DataArray, factor_dim: str, k: int) -> list[str]:
    """Return the dimensions that may be the factors': their own, or nameless ones of its length."""
    if factor_dim in array.dims:
        return [factor_dim]
    nameless = [str(dim) for dim in array.dims if re.search(r"_dim_\d+$", str(dim))]
    return [dim for dim in nameless if array.sizes[dim] == k]


def on_factors(posterior: xr.Dataset, factor_dim: str, k: int) -> list[str]:
    """Name the variables that may lie on the sampled factors."""
    return [str(name) for name, a in posterior.data_vars.items() if _factor_dims(a, factor_dim, k)]


def read_named(
    posterior: xr.Dataset,
    asked: dict[str, Any],
    renamed: Mapping[Hashable, str],
    factor_dim: str,
    k: int,
) -> tuple[xr.Dataset, Turned]:
    """Read `like_loadings` and `like_scores`. Return the posterior with any arrays given there."""
    turned: Turned = {kind: {} for kind in KINDS}
    for kind, names in asked.items():
        if not isinstance(names, Mapping):
            names = dict.fromkeys([names] if isinstance(names, str) else names)
        for given, value in names.items():
            name = renamed.get(given, given)
            if not isinstance(value, str | None):
                posterior = posterior.assign({name: labelled(value, name, posterior)})
                if posterior[name].size != np.size(value):
                    raise ValueError(f"The array {name!r} in {kind} needs an entry for each draw.")
                # The factors of a plain array are on its last axis.
                value = None if isinstance(value, xr.DataArray) else posterior[name].dims[-1]
            array = posterior.data_vars.get(name) if isinstance(name, str) else None
            dims = [] if array is None else _factor_dims(array, factor_dim, k)
            if array is not None and value is not None:
                dims = [d for d in [renamed.get(value, value)] if array.sizes.get(d) == k]
            if array is None or len(dims) != 1 or not set(DRAWS) <= set(array.dims):
                raise ValueError(
                    f"{kind} names {given!r}, which "
                    + (
                        "is not in the posterior."
                        if array is None
                        else f"has the sizes {dict(array.sizes)} and no clear dimension of {k} "
                        f"factors. If one of these is, name it: {kind}={{{given!r}: 'dimension'}}."
                    )
                    + f" On the factors are: {listed(on_factors(posterior, factor_dim, k), 30)}."
                )
            turned[kind][name] = str(dims[0])
    if both := [n for n, dim in turned[KINDS[0]].items() if turned[KINDS[1]].get(n) == dim]:
        raise ValueError(f"{both[0]!r} is in both like_loadings and like_scores. Choose one.")
    return posterior, turned


def with_turned(
    posterior: xr.Dataset,
    blocks: list[tuple[Turned, xr.DataArray]],
    renamed: Mapping[str, str],
) -> xr.Dataset:
    """Add ``aligned_<name>`` for the user's variables, under the names that the user knows.

    Each block of factors brings its variables and its transform, whose last dimension they get.
    """
    results: dict[str, xr.Variable] = {}
    for turned, transform in blocks:
        (old, new), factor = transform.shape[-2:], str(transform.dims[-1])
        # Scores that were named for another rotation cannot follow one that adds a factor.
        for kind in KINDS[: 1 if new > old else 2]:
            for name, dim in turned.get(kind, {}).items():
                array = results.get(name, posterior[name].variable)
                # A matrix from factors to factors is of both kinds, on one dimension each.
                to, matrices = (
                    f"{factor}_" if factor in array.dims else factor,
                    transform.to_numpy(),
                )
                matrices = matrices if kind == KINDS[0] else np.linalg.inv(matrices).mT
                results[name] = _turn(array, dim, matrices, to)
                posterior = posterior.assign_coords({to: transform[factor].to_numpy()})
    known = {now: before for before, now in renamed.items()}
    return posterior.assign({f"aligned_{known.get(n, n)}": a for n, a in results.items()})


def _turn(array: xr.Variable, dim: str, matrices: np.ndarray, new_dim: str) -> xr.Variable:
    """Multiply one dimension of a variable by the (chain, draw, old, new) matrices."""
    last = array.transpose(*DRAWS, ..., dim)
    values = last.to_numpy().reshape(*last.shape[:2], -1, last.shape[-1]) @ matrices
    result = xr.Variable((*last.dims[:-1], new_dim), values.reshape(*last.shape[:-1], -1))
    return result.transpose(*(new_dim if name == dim else name for name in array.dims))
