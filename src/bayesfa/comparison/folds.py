"""Which rows each fold trains on and holds out."""

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesfa.comparison.left_out import LeftOut
from bayesfa.core.options import whole_number
from bayesfa.core.table import Table
from bayesfa.data.labels import by_row, in_row_order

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
    if callable(getattr(folds, "split", None)) and not isinstance(folds, str | bytes):
        return _from_splitter(table, folds, groups)
    if isinstance(folds, str) or not isinstance(folds, Iterable):
        return _at_random(table, folds, groups, seed)
    if groups is not None:
        raise ValueError(
            "groups= says how to draw folds, so folds= must be their number or a splitter."
        )
    if not hasattr(folds, "shape"):
        folds = list(folds)
        if folds and np.iterable(folds[0]) and not isinstance(folds[0], str):
            return _given(table, folds)
    codes = _codes(table, folds, "folds")
    if not codes.any():
        raise ValueError("folds gives every row the same label. It needs at least two.")
    return _by_code(codes)


def require_whole_clusters(table: Table, splits: tuple[Split, ...]) -> None:
    """Refuse folds that test only a part of a cluster."""
    units = LeftOut.of(table)
    for split in splits:
        tested = np.isin(units.of_row, units.of_row[split.test])
        tested[split.test] = False
        if tested.any():
            raise ValueError(
                "A two-level model predicts whole clusters, and a fold tests only a part of "
                f"{units.labels[units.of_row[tested.argmax()]]}. Give folds as a number, or keep "
                "each cluster in one fold."
            )


def same_tests(first: tuple[Split, ...], second: tuple[Split, ...]) -> bool:
    """Whether two sets of folds hold out the same rows, whatever they train on.

    Folds that train on all other rows must also be cut alike, or chance would favour one.
    """
    if all(splits and splits[0].train is not None for splits in (first, second)):
        first, second = (
            (Split(np.sort(np.concatenate([split.test for split in splits]))),)
            for splits in (first, second)
        )
    return {split.test.tobytes() for split in first} == {split.test.tobytes() for split in second}


def windows(splits: tuple[Split, ...]) -> frozenset[tuple[bytes, bytes]]:
    """Return the pairs that the user gave, in a form that can be compared."""
    return frozenset((s.test.tobytes(), s.train.tobytes()) for s in splits if s.train is not None)


def _codes(table: Table, labels: Any, name: str) -> np.ndarray:
    """Return a code for each row that holds a value, from one label for each input row."""
    codes = pd.factorize(by_row(table, labels, name).iloc[table.kept])[0]
    if (codes < 0).any():
        raise ValueError(f"{name} has no label for row {table.obs[codes.argmin()]}. Give it one.")
    return codes


def _at_random(table: Table, folds: Any, groups: Any, seed: int) -> tuple[Split, ...]:
    """Return so many folds of the user's groups, or else of the table's own units."""
    if groups is None:
        own = LeftOut.of(table)
        units, noun = own.of_row, "rows or groups" if own.are_rows else own.noun
    else:
        units, noun = _codes(table, groups, "groups"), "rows or groups"
    count = int(units.max()) + 1
    folds = max(2, min(DEFAULT_FOLDS, count)) if folds is None else whole_number(folds, "folds", 2)
    if folds > count:
        raise ValueError(f"{folds} folds need as many {noun}, and there are {count}.")
    strata = np.zeros(count, dtype=int)
    if table.scheme.stratum is not None:
        strata[units] = np.unique(table.scheme.stratum, return_inverse=True)[1]
    return _by_code(_deal(np.bincount(units), strata, folds, seed)[units])


def _deal(sizes: np.ndarray, strata: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Return each unit's fold, at random, so that the folds have similar sizes in each stratum."""
    order = np.random.default_rng(seed).permutation(len(sizes))
    folds, filled = np.empty(len(sizes), dtype=int), np.zeros(n_folds)
    within, n_rows = np.zeros((strata.max() + 1, n_folds)), sizes.sum()
    for unit in order[np.argsort(-sizes[order], kind="stable")]:
        # Of the folds that have least of this stratum, the smallest.
        fold = folds[unit] = (within[strata[unit]] * n_rows + filled).argmin()
        within[strata[unit], fold] += sizes[unit]
        filled[fold] += sizes[unit]
    return folds


def _by_code(codes: np.ndarray) -> tuple[Split, ...]:
    return tuple(Split(np.flatnonzero(codes == code)) for code in range(codes.max() + 1))


def _from_splitter(table: Table, splitter: Any, groups: Any) -> tuple[Split, ...]:
    """Let an object with scikit-learn's ``split(X, y, groups)`` cut the input rows."""
    if isinstance(splitter, type):
        raise TypeError(f"folds needs a splitter, not its class. Pass {splitter.__name__}().")
    rows = table.with_empty_rows().values
    pairs = splitter.split(rows, **_splitter_labels(table, splitter, groups))
    is_kept = np.isin(np.arange(len(table.rows)), table.kept)
    splits = _given(table, [(train, test) for train, test in pairs if is_kept[test].any()])
    if not splits:
        raise ValueError(f"{splitter!r} gave no fold with a row to test.")
    tests_all = sum(len(split.test) for split in splits) == table.n_obs
    if tests_all and all(len(s.test) + len(s.training(table.n_obs)) == table.n_obs for s in splits):
        # These are ordinary folds, which `same_tests` holds to being cut alike.
        return tuple(Split(split.test) for split in splits)
    return splits


def _splitter_labels(table: Table, splitter: Any, groups: Any) -> dict[str, np.ndarray]:
    """Return those of ``y`` and ``groups`` that a splitter takes, with one for each input row."""
    parameters, labels = inspect.signature(splitter.split).parameters, {}
    if groups is not None:
        _codes(table, groups, "groups")
        given = by_row(table, groups, "groups")
        # Only empty rows can be without a label here, and they are never scored.
        labels["groups"] = given.ffill().bfill().to_numpy()
    if "y" not in parameters:
        return labels
    needs_strata = parameters["y"].default is inspect.Parameter.empty
    if needs_strata and groups is not None:
        return {"y": labels["groups"]}
    if needs_strata and table.group is None:
        raise ValueError(
            f"{type(splitter).__name__} needs labels to stratify by, and this model has no "
            "group=. Pass one label for each row as groups=."
        )
    strata = np.zeros(len(table.rows), dtype=int)
    if table.group is not None:
        strata[table.kept] = table.group
    return labels | {"y": strata}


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
    if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
        rows = in_row_order(table, rows, f"fold {number}'s mask")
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
