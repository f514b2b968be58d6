"""Reading a target matrix or a list of marker items."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.data import find_items


def read_target(
    target: Any, items: pd.Index, n_factors: int, oblique: bool
) -> tuple[np.ndarray, list[Any] | None]:
    """Return a target as (item, factor) with NaN for free entries, and any factor names."""
    if target is None:
        raise ValueError(
            "The target rotation needs target=: an item by factor matrix with NaN for free "
            "entries, or a dict from each factor's name to its items."
        )
    labels = None
    if isinstance(target, xr.DataArray):
        target = target.transpose("item", ...).to_pandas()
    if isinstance(target, Mapping):
        labels, matrix = list(target), np.zeros((len(items), len(target)))
        for column, members in enumerate(target.values()):
            matrix[find_items(items.to_numpy(), members, "target="), column] = np.nan
    elif isinstance(target, pd.DataFrame):
        labels = None if isinstance(target.columns, pd.RangeIndex) else list(target.columns)
        rows = item_positions(target.index, items, "The target")
        matrix = target.to_numpy(float, na_value=np.nan)[rows]
    else:
        matrix = np.array(target, dtype=float)
    if matrix.shape != (len(items), n_factors):
        raise ValueError(
            f"The target has shape {matrix.shape}. It needs a row for each of the {len(items)} "
            f"items and a column for each of the {n_factors} factors."
        )
    if np.isinf(matrix).any():
        raise ValueError("The target holds an infinite value. Mark free entries with NaN.")
    _check_identified(matrix, oblique)
    return matrix, labels


def read_markers(markers: Any, items: pd.Index, n_factors: int) -> np.ndarray:
    """Return the position of each factor's marker item."""
    positions = [] if markers is None else find_items(items.to_numpy(), markers, "target=")
    if len(positions) != n_factors or len(set(positions)) != n_factors:
        raise ValueError(
            f"The markers rotation needs target= to list {n_factors} different items, one for "
            f"each factor; got {markers!r}."
        )
    return np.array(positions, dtype=int)


def item_positions(labels: pd.Index, items: pd.Index, what: str) -> np.ndarray:
    """Return where each of `items` is among the row labels of a matrix."""
    strays = items.symmetric_difference(labels, sort=False).tolist()
    strays += labels[labels.duplicated()].tolist()
    if strays:
        raise ValueError(
            f"{what} must have the same items, each once, but differs in {strays[:10]}. "
            "Relabel its rows, or select the items that both have."
        )
    return labels.get_indexer(items)


def _check_identified(target: np.ndarray, oblique: bool) -> None:
    """Refuse a target that many rotations would meet equally well."""
    k = target.shape[1]
    counts = np.sort((~np.isnan(target)).sum(axis=0))
    # Any m orthogonal factors can turn among themselves in m (m - 1) / 2 ways.
    enough = counts >= k - 1 if oblique else counts.cumsum() >= np.arange(k).cumsum()
    if not enough.all():
        needed = f"{k - 1} in every column" if oblique else f"{list(range(k))} or more"
        raise ValueError(
            f"The target does not determine a rotation: its columns give {counts.tolist()} "
            f"entries, and need {needed}. Replace some NaN by values."
        )
    if np.unique(np.nan_to_num(target, nan=np.inf), axis=1).shape[1] < k:
        raise ValueError(
            "The target does not determine a rotation: two of its columns are the same. "
            "Give each factor its own pattern."
        )
