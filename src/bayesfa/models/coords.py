"""A user's coordinates, in a form that samplers and netCDF files take."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesfa.data.labels import portable


def storable(labels: Any) -> np.ndarray:
    """Return labels as they are if NumPy has a type for them, and otherwise as a table's are."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    is_plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "bm"
    return index.to_numpy() if is_plain else portable(index)


def coords_of(model: pm.Model, dims: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Return the labels of these dimensions of a model, or of all that have any."""
    labelled = {dim: labels for dim, labels in model.coords.items() if labels is not None}
    return {d: storable(list(labelled[d])) for d in labelled if dims is None or d in dims}


def with_storable_coords(dataset: xr.Dataset) -> xr.Dataset:
    """Return draws with storable labels. A MultiIndex's levels stay, as plain coordinates."""
    labels = {}
    for name, coord in dataset.coords.items():
        if coord.ndim == 1 or coord.dtype.kind == "O":
            values = storable(coord.to_index() if coord.ndim == 1 else list(coord.to_numpy().flat))
            labels[name] = coord.dims, values.reshape(coord.shape), coord.attrs
    return dataset.drop_vars(list(labels)).assign_coords(labels)
