"""Signs that a table is not rows of observations: a misread file, a matrix, a line of totals."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from bayesfa.data.columns import number_in
from bayesfa.data.problems import Problem, listing
from bayesfa.errors import DataError

MIN_ROWS = 5
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "vertical bars", ",": "commas"}


def check_reading(frame: pd.DataFrame, names: list[str]) -> None:
    """Refuse a table that shows the wrong separator or the wrong header line."""
    if names:
        _check_separator(frame, names)
    unnamed = [j for j, name in enumerate(names) if name.startswith("Unnamed: ")]
    with_text = [j for j in unnamed if frame.dtypes.iloc[j].kind == "O"]
    # Under a title of one cell, pandas moves all columns but the last into the index.
    is_indexed = 0 < len(names) < frame.index.nlevels and not any(frame.index.names)
    if is_indexed or len(with_text) >= max(2, len(names) / 2):
        raise DataError(
            f"The header reads {listing(names, 3)}: a title or a note above the table seems to "
            "have been taken for the header. Skip it with skiprows= when reading the file."
        )
    if len(names) < 2:
        raise DataError(
            f"A factor model needs at least 2 columns, and the table has {len(names)}"
            + (f": {names[0][:80]!r}." if names else ".")
            + " Pass one row per observation and one column per item."
        )
    if _header_is_a_row(frame, names):
        raise DataError(
            f"The column names {listing(names, 4)} look like a row of data. If the file has no "
            "header, read it with header=None. If they are names, use table.add_prefix('item ')."
        )


def _check_separator(frame: pd.DataFrame, names: list[str]) -> None:
    cells = frame.iloc[:20, 0].dropna()
    if cells.dtype.kind != "O" and len(names) > 1:
        return
    lines = [str(cell) for cell in cells]
    for mark, word in _SEPARATORS.items():
        in_cells = sum(line.count(mark) >= 2 for line in lines) > len(lines) / 2
        # With decimal commas, the rows are split at those and only the header stays whole.
        in_header = len(names) == 1 and mark != "," and mark in names[0]
        if in_header or (in_cells and (len(names) == 1 or mark in names[0])):
            hint = ", and decimal=',' if it has decimal commas" if mark != "," else ""
            raise DataError(
                f"Column {names[0][:60]!r} is full of {word}: the file was split at the wrong "
                f"separator. Read it with sep={mark!r}{hint}."
            )
    if len(names) == 1 and sum(len(line.split()) > 2 for line in lines) > len(lines) / 2:
        raise DataError(
            f"The only column, {names[0][:60]!r}, holds values divided by spaces: the file was "
            "split at the wrong separator. Read it with sep=r'\\s+'."
        )


def _header_is_a_row(frame: pd.DataFrame, names: list[str]) -> bool:
    """Whether the names are numbers that could be values of their columns, in no order."""
    if not all(isinstance(label, str) for label in frame.columns) or len(frame) < MIN_ROWS:
        return False
    known, numbers = set(names), []
    for name in names:
        # pandas turns a repeated 4 into 4.1, and an empty cell into "Unnamed: 3".
        stem = re.sub(r"\.\d+$", "", name)
        number = number_in("" if name.startswith("Unnamed: ") else stem if stem in known else name)
        if number is None:
            return False
        numbers.append(number)
    given = np.flatnonzero(~np.isnan(numbers))
    header = np.array(numbers)[given]
    steps = np.diff(header)
    if len(header) < 3 or np.all(steps > 0) or np.all(steps < 0):
        return False
    if np.all(np.diff(np.sort(header)) == 1):
        return False
    fits = []
    for j, number in zip(given[:50], header, strict=False):
        column = frame.iloc[:, j].dropna()
        if column.dtype.kind in "iuf" and len(column):
            is_whole = number % 1 == 0 or bool((column % 1).any())
            fits.append(is_whole and column.min() <= number <= column.max())
    return len(fits) >= 3 and bool(np.mean(fits) >= 0.75)


def repeated_names(names: list[str]) -> list[Problem]:
    """Return a problem for each name that several columns have."""
    return [
        Problem(name, "Repeated names", "Give each column its own name.", f"{count} times")
        for name, count in Counter(names).items()
        if count > 1
    ]


def check_not_a_matrix(values: np.ndarray) -> None:
    """Refuse a covariance or correlation matrix, or its triangle, given as rows."""
    size = len(values)
    # The first column may hold row numbers.
    if size < 2 or values.shape[1] not in (size, size + 1):
        return
    matrix = values[:, -size:]
    above = np.triu_indices(size, 1)
    upper, lower = matrix[above], matrix.T[above]
    diagonal = np.diag(matrix)
    is_triangle = any(not np.nan_to_num(side).any() for side in (upper, lower))
    is_symmetric = np.allclose(upper, lower, rtol=1e-3, atol=0, equal_nan=True)
    is_unit = np.all(diagonal == 1) and np.all(np.abs(np.nan_to_num(upper)) < 1) and size > 3
    if is_unit or (not np.any(diagonal <= 0) and (is_triangle or is_symmetric)):
        raise DataError(
            f"This looks like a {size} x {size} correlation or covariance matrix, not rows. "
            "Pass bayesfa.Covariance(matrix, n_obs) with the number of rows behind it."
        )


def check_row_count(count: int) -> None:
    """Refuse a table with too few rows to show any correlation."""
    if count < MIN_ROWS:
        raise DataError(
            f"Too few rows: {count} with values, and at least {MIN_ROWS} are needed. Each row must "
            "be one observation; transpose the table if its rows are the items."
        )


def check_last_row(values: np.ndarray, label: object) -> None:
    """Refuse a table that ends in a spreadsheet's line of column totals."""
    last, body = values[-1], values[:-1]
    given = ~np.isnan(last)
    # The first test spares ordinary tall tables the sums.
    if given.sum() < 2 or np.all(np.abs(last[given]) <= np.fmax.reduce(np.abs(body[:200]))[given]):
        return
    total, size = np.nansum(body, axis=0), np.fmax.reduce(np.abs(body))
    if np.all((np.abs(last - total) <= 1e-3 * np.abs(total) + 0.01 * size)[given]):
        raise DataError(
            f"The last row ({label}) is the total of the rows above it. Drop it: table.iloc[:-1]."
        )
