"""Numeric columns that label the rows: IDs, row numbers and dates."""

import re

import numpy as np

from bayesfa.data.problems import Problem

_REMEDY = (
    "Drop it, or move it to the row labels (set_index, or index_col when reading the file). "
    "If it is a measurement, name it in allow=[...]."
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ID_WORD = {"id", "ids", "uid", "uuid", "identifier"}
_ID_NAME = re.compile(
    r"(unnamed\d+|level\d|index|idx|seqn|serial|pid|no|nr|number|rownames?)\d?|"
    r"(row|case|record|obs|observation|subj|subject|participant|respondent|patient|person|"
    r"student|user|sample|customer)(id|no|nr|num|number|code|index)?"
)
_DATE_NAME = {"date", "datetime", "timestamp", "yearmonth", "yyyymm", "yyyymmdd"}
_CLOCK_NAME = {"time", "t", "day", "week", "month", "period", "epoch"}


def is_ranking(ordered: np.ndarray) -> bool:
    """Whether the sorted values are each whole number from 0 or 1 up, once."""
    return bool(
        ordered[0] in (0, 1)
        and ordered[-1] - ordered[0] == len(ordered) - 1
        and np.all(np.diff(ordered) == 1)
    )


def check_identifier(
    values: np.ndarray, ordered: np.ndarray, name: str, among_ranks: bool
) -> Problem | None:
    """Judge a column by its name and its values, given without gaps in row order and sorted.

    `among_ranks` says that the table holds ranks, where a column 1..n is no sign of an ID.
    """
    words = [word.lower() for word in _WORD.findall(name)]
    joined = "".join(words)
    n = len(ordered)
    # Serial days, seconds since 1970 and decimal years are all large.
    if ordered[0] >= 1000 and words and (words[-1] in _DATE_NAME or joined in _DATE_NAME):
        return Problem(name, "Dates", _REMEDY, f"{values[0]:.12g}, ...")
    if ordered[0] % 1 or ordered[-1] % 1 or np.any(ordered != np.floor(ordered)):
        return None
    example = ", ".join(f"{value:.0f}" for value in values[:3]) + ", ..."
    is_year = joined in ("year", "yr") and ordered[0] >= 1500 and ordered[-1] <= 2200
    if is_year or _is_calendar(ordered):
        return Problem(name, "Dates", _REMEDY, example)
    distinct = 1 + np.count_nonzero(np.diff(ordered))
    if _ID_WORD.intersection(words[:1] + words[-1:]) and not words[-1].isdigit():
        is_id = distinct > min(10, 0.8 * n) or _is_monotone(values)
    elif _ID_NAME.fullmatch(joined):
        is_id = distinct == n or (distinct > 10 and _is_monotone(values))
    else:
        is_id = distinct == n and not among_ranks and _counts_rows(values, joined in _CLOCK_NAME)
        is_id |= n >= 20 and not among_ranks and distinct == n == ordered[-1] - ordered[0] + 1
    return Problem(name, "IDs or row numbers", _REMEDY, example) if is_id else None


def _is_monotone(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(np.all(steps >= 0) or np.all(steps <= 0))


def _counts_rows(values: np.ndarray, is_clock: bool) -> bool:
    """Whether distinct whole numbers run in even steps, which a sorted measurement does not."""
    if not _is_monotone(values) or len(values) < 8:
        return False
    if is_clock and values.min() > 1e9:
        return True
    steps = np.abs(np.diff(values))
    even = np.mean(steps == steps.min())
    return bool(even == 1 or (len(values) >= 20 and even >= 0.6))


def _is_calendar(ordered: np.ndarray) -> bool:
    """Whether all values read as yyyymm or as yyyymmdd."""
    if len(ordered) < 8:
        return False
    if ordered[0] >= 18000101 and ordered[-1] <= 21001231:
        day = ordered % 100
        if day.min() < 1 or day.max() > 31:
            return False
        ordered = ordered // 100
    if ordered[0] < 180001 or ordered[-1] > 210012:
        return False
    month = ordered % 100
    return bool(month.min() >= 1 and month.max() <= 12)
