"""Which rows each fold trains on and holds out."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfa.data.table import Table
from bayesfa.models.identification import whole_number

DEFAULT_FOLDS = 10


class Split(NamedTuple):
    """The positions of one fold among the rows that hold a value. No `train` means the rest."""

    test: np.ndarray
    train: np.ndarray | None = None

    def training(self, n_rows: int) -> np.ndarray:
        """Return the positions to train on."""
        return np.delete(np.arange(n_rows), self.test) if self.train is None else self.train


def make_splits(table: Table, folds: Any, groups: Any, seed: int) -> tuple[Split, ...]:
    """Read the `folds` and `groups` of `kfold`."""
    table.require_rows("Cross-validation")
    if isinstance(folds, str) or not isinstance(folds, Iterable):
        units = np.arange(table.n_obs) if groups is None else _codes(table, groups, "groups")
        if folds is None:
            folds = max(2, min(DEFAULT_FOLDS, int(units.max()) + 1))
        return _by_code(_deal(units, whole_number(folds, "folds", 2), seed))
    if groups is not None:
        raise ValueError("groups= says how to draw folds, so folds= must be their number.")
    if not hasattr(folds, "shape"):
        folds = list(folds)
        if folds and np.iterable(folds[0]) and not isinstance(folds[0], str):
            return _given(table, folds)
    codes = _codes(table, folds, "folds")
    if not codes.any():
        raise ValueError("folds gives every row the same label. It needs at least two.")
    return _by_code(codes)


def same_splits(first: tuple[Split, ...], second: tuple[Split, ...], n_rows: int) -> bool:
    """Whether two sets of folds train on and hold out the same rows."""

    def content(splits: tuple[Split, ...]) -> set[tuple[bytes, bytes]]:
        return {(split.test.tobytes(), split.training(n_rows).tobytes()) for split in splits}

    return content(first) == content(second)


def _codes(table: Table, labels: Any, name: str) -> np.ndarray:
    """Return a code for each row that holds a value, from one label for each input row."""
    if np.ndim(labels) != 1 or len(labels) != len(table.rows):
        raise ValueError(
            f"{name} needs one label for each of the table's {len(table.rows)} rows, and has "
            f"shape {np.shape(labels)}."
        )
    if isinstance(labels, pd.Series) and labels.index.is_unique:
        # A Series that names the same rows in another order is matched by name.
        order = labels.index.get_indexer(table.rows)
        if np.array_equal(np.sort(order), np.arange(len(labels))):
            labels = labels.iloc[order]
    codes = pd.factorize(pd.Series(list(labels)).iloc[table.kept])[0]
    if (codes < 0).any():
        raise ValueError(f"{name} has no label for row {table.obs[codes.argmin()]}. Give it one.")
    return codes


def _deal(units: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Return each row's fold, with whole units dealt at random into folds of similar size."""
    sizes = np.bincount(units)
    if n_folds > len(sizes):
        raise ValueError(
            f"{n_folds} folds need as many rows or groups, and there are {len(sizes)}."
        )
    order = np.random.default_rng(seed).permutation(len(sizes))
    folds, filled = np.empty(len(sizes), dtype=int), np.zeros(n_folds)
    for unit in order[np.argsort(-sizes[order], kind="stable")]:
        folds[unit] = filled.argmin()
        filled[folds[unit]] += sizes[unit]
    return folds[units]


def _by_code(codes: np.ndarray) -> tuple[Split, ...]:
    return tuple(Split(np.flatnonzero(codes == code)) for code in range(codes.max() + 1))


def _given(table: Table, pairs: list[Any]) -> tuple[Split, ...]:
    """Check (train, test) pairs of positions among the input rows."""
    splits, tested = [], np.zeros(table.n_obs, dtype=bool)
    for number, pair in enumerate(pairs, 1):
        if len(pair) != 2:
            raise ValueError(f"Fold {number} must be a pair: the rows to train on and to test.")
        train, test = (_positions(table, rows, number) for rows in pair)
        if len(both := np.intersect1d(train, test)):
            raise ValueError(f"Fold {number} both trains on and tests row {table.obs[both[0]]}.")
        if tested[test].any():
            again = table.obs[test[tested[test]][0]]
            raise ValueError(f"Fold {number} tests row {again} again. Hold each row out once.")
        tested[test] = True
        splits.append(Split(test, train))
    return tuple(splits)


def _positions(table: Table, rows: Any, number: int) -> np.ndarray:
    rows, n = np.asarray(rows), len(table.rows)
    if rows.dtype == bool and rows.shape == (n,):
        rows = np.flatnonzero(rows)
    whole = rows.ndim == 1 and rows.dtype.kind in "iu"
    if rows.size and not (whole and rows.min() >= 0 and rows.max() < n):
        raise ValueError(f"Fold {number} must hold row positions from 0 to {n - 1}, or a mask.")
    positions = np.flatnonzero(np.isin(table.kept, rows))
    if not len(positions):
        raise ValueError(f"Fold {number} has no rows to train on, or none to test.")
    return positions
