"""Ordinal items: their categories in order, and the codes 0, 1, ... that stand for them."""

from typing import Any

import numpy as np
import pandas as pd

from bayesfa.data.columns import is_declared, number_in, plain, read_numbers
from bayesfa.data.problems import Problem, listing

MAX_CATEGORIES = 20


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
    # A short table cannot show many values, but fractions that hardly repeat give it away.
    scattered = count > max(7, 0.8 * len(ordered)) and np.any(ordered % 1)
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
    column: pd.Series, name: str, labels: list[Any], codes: list[Any] | None
) -> np.ndarray | Problem:
    """Return the codes that new answers have among the fitted categories."""
    if any(isinstance(label, str) for label in labels):
        positions, cells = pd.factorize(column.to_numpy(dtype=object))
    else:
        values = read_numbers(column, name, codes)
        if isinstance(values, Problem):
            return values
        positions, cells = pd.factorize(values)
    known = {_key(label): code for code, label in enumerate(labels)}
    unseen = [
        plain(cell)
        for cell in cells
        if _key(cell) not in known and not is_declared(cell, codes) and str(cell).strip()
    ]
    if unseen:
        return Problem(
            name,
            "Categories that the fitted rows did not have",
            "The model has no threshold for them. Recode them to a fitted category, or to NaN.",
            f"{listing(unseen)}; fitted: {listing(labels, MAX_CATEGORIES)}",
        )
    return np.array([*(known.get(_key(cell), np.nan) for cell in cells), np.nan])[positions]


def _key(label: Any) -> float | str:
    """Make 2, 2.0 and "2" the same category."""
    number = number_in(label)
    return str(label).strip() if number is None or np.isnan(number) else number
