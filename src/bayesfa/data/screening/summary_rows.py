"""Rows that spoil the whole table: a spreadsheet's summary lines, and forms with no link."""

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.data.problems import listing

# As many lines as DataFrame.describe gives.
_SUMMARY_LINES = 8
# Fewer rows give no correlation.
_LINK_ROWS = 3


def check_summary_rows(values: np.ndarray, kept: np.ndarray, labels: pd.Index) -> None:
    """Refuse a total, mean or count of the rows above it. `kept` places each row in `labels`."""
    start = max(len(values) - _SUMMARY_LINES, min(len(values) - 1, 5))
    body = values[:start]
    total, count = np.nansum(body, axis=0), np.sum(~np.isnan(body), axis=0)
    # Rounding to one decimal, as long as that is too fine for a real row to match by chance.
    spread = np.fmax.reduce(body) - np.fmin.reduce(body)
    slack = np.minimum(0.051, 0.02 * spread)
    # Six printed digits are coarser than that for a large total, and useless beside a large offset.
    most = np.where(spread > 0, 0.02 * spread, np.inf)
    for i, row in enumerate(values[start:], start):
        seen = ~np.isnan(row)
        varies = len(np.unique(row[seen])) > 1
        # A real row can sit at the middle of every scale, so only unusual values count.
        is_unusual = np.mean(body[-200:] == row, axis=0) < 0.1
        for kind, line, needed in (
            ("total", total, 2 if varies and i == len(values) - 1 else 3),
            ("mean", total / np.maximum(count, 1), 5),
            ("count", count, 4),
        ):
            digits = np.minimum(1e-6 * np.abs(line), most if kind == "mean" else np.inf)
            matches = (np.abs(row - line) <= slack + digits) & (row != 0)
            if matches.sum() >= 0.8 * seen.sum() and np.sum(matches & is_unusual) >= needed:
                raise DataError(
                    f"Row {listing(labels[kept[i:]].tolist()[:1])} is the {kind} of the rows above "
                    f"it. Drop it and any summary rows below it: table.iloc[:{kept[i]}]."
                )
        total, count = total + np.nan_to_num(row), count + seen


def check_forms(values: np.ndarray, columns: pd.Index) -> None:
    """Refuse items that fall into sets with hardly a row in common."""
    seen = ~np.isnan(values)
    linked = added = np.arange(len(columns)) == 0
    while added.any() and not linked.all():
        added = (seen[seen[:, linked].any(axis=1)].sum(axis=0) >= _LINK_ROWS) & ~linked
        linked = linked | added
    if not linked.all():
        first, rest = columns[linked].tolist(), columns[~linked].tolist()
        raise DataError(
            f"The items {listing(rest)} are hardly ever answered together with {listing(first)}. "
            "Forms that share no item say nothing on how their items relate. If the same people "
            "answered both, join the forms so that each person has one row. Otherwise fit each "
            f"form on its own, starting with table[{first}]."
        )
