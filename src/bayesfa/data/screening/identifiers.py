"""Numeric columns that label the rows: IDs, row numbers and dates."""

import re

import numpy as np

# A name is never enough. It tips the scale for values that could be labels or measurements.
_ID_HINT = re.compile(r"(^|[\W_])(?i:u?u?id)$|[a-z]I[Dd]$|^(?i:id)[\W_]\D|^Unnamed: ")
_DATE_HINT = re.compile(r"(^|[\W_])(?i:date|timestamp)$|[a-z]Date$|^(?i:year)$")
# Measurements that are this dense repeat a value in all but 1 of 20,000 tables.
_EXPECTED_TIES = 10


def label_kind(
    values: np.ndarray, ordered: np.ndarray, name: str, among_ranks: bool, is_related: bool
) -> str | None:
    """Say what a column labels, given without gaps in row order and sorted, or return None."""
    n, steps = len(ordered), np.diff(values)
    is_sorted = n >= 8 and bool(np.all(steps >= 0) or np.all(steps <= 0))
    is_clock = is_sorted and any(unit < ordered[0] < ordered[-1] < 2 * unit for unit in (1e9, 1e12))
    if is_clock or (ordered[0] >= 1000 and _DATE_HINT.search(name)):
        return "Dates"
    if ordered[0] % 1 or np.any(ordered % 1):
        return None
    if n >= 8 and _is_calendar(ordered):
        return "Dates"
    repeats = np.unique(ordered, return_counts=True)[1]
    distinct = len(repeats)
    # One label for each person's fixed number of rows.
    is_id = is_sorted and distinct > 10 and repeats[0] > 1 and np.mean(repeats == repeats[0]) > 0.9
    if _ID_HINT.search(name):
        is_id |= (is_sorted and distinct > 7) or (distinct > max(7, 0.3 * n) and not is_related)
    if distinct == n and not among_ranks:
        even = np.mean(np.abs(steps) == np.abs(steps).min())
        is_id |= is_sorted and even >= (0.6 if n >= 20 else 1)
        is_id |= n**2 / 4 >= _EXPECTED_TIES * (ordered[3 * n // 4] - ordered[n // 4]) >= 100
    return "IDs or row numbers" if is_id else None


def is_named_id(values: np.ndarray, name: str) -> bool:
    """Whether a covariate is an ID. Without such a name, 1, 2, ... may be the order of a run."""
    is_hinted = _ID_HINT.search(name) and not np.any(values % 1)
    return bool(is_hinted and len(np.unique(values)) > max(7, 0.3 * len(values)))


def _is_calendar(ordered: np.ndarray) -> bool:
    """Whether all values read as yyyymm or as yyyymmdd."""
    if ordered[0] >= 18000101 and np.all((ordered % 100 >= 1) & (ordered % 100 <= 31)):
        ordered = ordered // 100
    is_recent = ordered[0] >= 180001 and ordered[-1] <= 210012
    return bool(is_recent and np.all((ordered % 100 >= 1) & (ordered % 100 <= 12)))
