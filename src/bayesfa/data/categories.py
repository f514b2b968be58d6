"""Ordinal items: their categories in order, and the codes 0, 1, ... that stand for them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.table import Table
from bayesfa.data.columns import (
    distinct_cells,
    is_declared,
    is_ordered,
    label_key,
    plain,
    read_numbers,
)
from bayesfa.data.problems import Problem, listing

# A scale with more steps is a measurement, and its thresholds would be poorly determined.
MAX_CATEGORIES = 20
# A short table shows few values, but fractions in more steps that are mostly distinct give it away.
_USUAL_STEPS, _MOSTLY_DISTINCT = 7, 0.8
# An item that lacks more of another item's categories is not taken to share its scale.
_MAX_UNUSED = 2


def code_ordered(column: pd.Series, codes: list[Any] | None) -> tuple[np.ndarray, list[Any]]:
    """Return the codes and labels of an ordered categorical, without its unused categories."""
    positions = column.cat.codes.to_numpy()
    declared = list(column.cat.categories)
    used = [k for k in np.unique(positions) if k >= 0 and not is_declared(declared[k], codes)]
    recoded = np.full(len(declared) + 1, np.nan)
    recoded[used] = np.arange(len(used))
    return recoded[positions], [plain(declared[k]) for k in used]


def code_numbers(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Return the codes and labels of a numeric column, whose order is that of its values."""
    seen = ~np.isnan(values)
    levels = np.unique(values[seen])
    return np.where(seen, np.searchsorted(levels, values), np.nan), [plain(x) for x in levels]


def check_discrete(ordered: np.ndarray, name: str) -> Problem | None:
    """Refuse a column, given as its sorted values, that is too finely graded to be ordinal."""
    count = 1 + np.count_nonzero(np.diff(ordered))
    scattered = count > max(_USUAL_STEPS, _MOSTLY_DISTINCT * len(ordered)) and np.any(ordered % 1)
    if count <= MAX_CATEGORIES and not scattered:
        return None
    return Problem(
        name,
        "Declared ordinal, but looks continuous",
        "List only the ordinal columns in ordinal=[...]. "
        "To give every value its own threshold all the same, name the column in allow=[...].",
        f"{count} different values",
    )


def code_as_fitted(
    column: pd.Series, name: str, fitted: Table, j: int, codes: list[Any] | None
) -> tuple[np.ndarray, dict[Any, Any]] | Problem:
    """Return the codes of new answers to item `j`, and the stand-in for each unseen category."""
    labels = fitted.categories[j]
    if not any(isinstance(label, str) for label in labels) and not is_ordered(column):
        if isinstance(values := read_numbers(column, name, codes), Problem):
            return values
        column, declared = pd.Series(values), []
    else:
        declared = [list(column.cat.categories)] if is_ordered(column) else []
    if isinstance(found := distinct_cells(column, name), Problem):
        return found
    positions, cells = found
    known = {label_key(label): code for code, label in enumerate(labels)}
    shared = [
        scale
        for scale in fitted.categories.values()
        if len(scale) - _MAX_UNUSED <= len(labels) and len(labels) > 2
    ]
    unseen = {
        plain(cell): _stand_in(label_key(cell), list(known), declared + shared, fitted, j)
        for cell in cells
        if label_key(cell) not in known and not is_declared(cell, codes) and str(cell).strip()
    }
    if unplaced := [cell for cell, code in unseen.items() if code is None]:
        return Problem(
            name,
            "Categories that the fitted rows did not have",
            "If they are answers, give the whole scale in its fitted order: "
            "column.astype(pandas.CategoricalDtype([lowest, ..., highest], ordered=True)).",
            f"{listing(unplaced)}; fitted: {listing(labels, MAX_CATEGORIES)}",
            unplaced,
        )
    placed = {cell: code for cell, code in unseen.items() if code is not None}
    known |= {label_key(cell): code for cell, code in placed.items()}
    coded = np.array([*(known.get(label_key(cell), np.nan) for cell in cells), np.nan])[positions]
    return coded, {cell: labels[code] for cell, code in placed.items()}


def _stand_in(
    key: Any, keys: list[Any], scales: Iterable[list[Any]], fitted: Table, j: int
) -> int | None:
    """Return the code of the fitted category next to an unseen one, on a scale that has both.

    The outer categories are open-ended, so they hold an unseen end. An unseen middle lies at the
    threshold between its neighbours, and the rarer of them is the narrower range around it.
    """
    orders = [[label_key(label) for label in scale] for scale in scales]
    is_whole = all(isinstance(other, float) and other.is_integer() for other in (key, *keys))
    if is_whole and min(keys) < key < max(keys):
        orders.append(sorted([key, *keys]))
    for order in orders:
        if key in order and [other for other in order if other in keys] == keys:
            below = sum(other in keys for other in order[: order.index(key)])
            column = fitted.require_rows("Scoring")[:, j]
            neighbours = [code for code in (below - 1, below) if 0 <= code < len(keys)]
            return min(neighbours, key=lambda code: np.count_nonzero(column == code))
    return None
