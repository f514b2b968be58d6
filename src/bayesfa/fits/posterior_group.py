"""A fit's posterior: the free variables, and the standardised ones that follow from them."""

import math

import numpy as np
import xarray as xr

from bayesfa.core.saved import SAVED_DIMS
from bayesfa.models.quantities import BY_LEVEL, DIMS, noise_ratio, shared_variables, standardise
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.numerics.pieces import chunks


def standardised_in_pieces(spec: Spec, free: Arrays) -> Arrays:
    """Return `standardise` of all draws, a few at a time."""
    total, derived, shapes = len(free["noise_variance"]), {}, spec.structure.shapes
    each = math.prod(shapes["loadings"]) + math.prod(shapes["effects"]) + math.prod(shapes["pairs"])
    # The candidates are gone through one by one, which costs the same for a piece of any size.
    for part in chunks(total, each // 8 if spec.structure.candidates else each):
        for name, piece in standardise(spec, {n: a[part] for n, a in free.items()}).items():
            if name not in derived:
                derived[name] = np.empty((total, *piece.shape[1:]), piece.dtype)
            derived[name][part] = piece
    return derived


def posterior_of(spec: Spec, free: Arrays) -> xr.Dataset:
    """Return the posterior group, from (chain, draw, ...) arrays of the free variables."""
    chains, draws = free["noise_variance"].shape[:2]
    flat = {name: array.reshape(chains * draws, *array.shape[2:]) for name, array in free.items()}
    flat |= noise_ratio(spec, flat)
    arrays = standardised_in_pieces(spec, flat) | flat
    group, shared = ("group",) if spec.design.groups else (), shared_variables(spec)
    dims = {n: d if n in shared else group + d for n, d in DIMS.items()}
    if spec.levels:
        dims |= {name: ("level", *DIMS[name]) for name in BY_LEVEL}
    dims |= {name: variable.dims for name, variable in spec.variables.items()}
    variables = {
        name: (("chain", "draw", *dims[name]), a.reshape(chains, draws, *a.shape[1:]))
        for name in dims
        if (a := arrays.get(name)) is not None
    }
    coords = spec.coords | {"factor_": spec.coords["factor"]}
    coords |= {"chain": np.arange(chains), "draw": np.arange(draws)}
    used = {dim for names, _ in variables.values() for dim in names}
    dataset = xr.Dataset(variables, {dim: labels for dim, labels in coords.items() if dim in used})
    return dataset.rename({old: new for old, new in SAVED_DIMS.items() if old in used})
