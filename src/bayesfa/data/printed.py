"""A matrix as papers print it: triangles, stars, rounding, and means and SDs beside it."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.data.columns import number_in, read_numbers, unmarked
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import is_numbering, names_of
from bayesfa.data.misread import check_file
from bayesfa.data.problems import Problem, listing, raise_problems

_MARGINS = {
    "means": r"m|means?|average",
    "sds": r"sds?|std|st(d|andard)?dev(iation)?s?",
    "unused": r"(cronbachs)?(alpha|\u03b1)|omega|\u03c9|reliability",
}
_BRACKETED = re.compile(r"\s*[(\[](.+)[)\]]\s*")
# A correlation typed as 0.9 means 0.90, so no repair moves one by more than this.
_ROUNDING = 0.005
# Projection that has not ended by then is not going to, at that floor.
_REPAIR_STEPS = 200
# A smaller eigenvalue of a correlation matrix is zero but for rounding error.
SINGULAR = 1e-10


def read_printed(matrix: Any) -> tuple[pd.DataFrame, dict[str, pd.Series], bool]:
    """Return the full square, the means and SDs beside it, and whether brackets mark its diagonal.

    Rows and columns are in one order, and the columns hold the items' names.
    """
    if isinstance(matrix, list | tuple) and all(np.ndim(row) == 1 for row in matrix):
        matrix = _padded([list(row) for row in matrix])
    frame = as_frame(matrix)
    check_file(frame, names_of(frame.columns))
    if frame.size and _starts_with_names(filled := frame.dropna(how="all")):
        frame = filled.iloc[:, 1:].set_axis(filled.iloc[:, 0], axis=0)
    is_tall = len(frame) > frame.shape[1]
    frame, margins = _without_margins(frame.T if is_tall else frame)
    if frame.shape[1] == len(frame) - 1 and is_numbering(frame.columns):
        # The last column of a triangle is empty, and often left out.
        frame = frame.set_axis(range(frame.shape[1]), axis=1).reindex(columns=range(len(frame)))
    frame = frame.T if is_tall else frame
    if frame.shape[0] != frame.shape[1] or len(frame) < 2:
        raise DataError(
            f"A covariance matrix is square, with at least 2 items; this has {len(frame)} rows "
            f"({listing(names_of(frame.index), 30)}) and {frame.shape[1]} columns "
            f"({listing(names_of(frame.columns), 30)}). "
            "Drop other rows and columns, and pass means and SDs as means= and sds=. "
            "Rows of data go to the model as they are, without Covariance."
        )
    order = _row_order(frame)
    frame = frame.iloc[order]
    if not is_tall:
        margins = {kind: values.iloc[order] for kind, values in margins.items()}
    is_named_by_rows = is_numbering(frame.columns) and not is_numbering(frame.index)
    labels = frame.index if is_named_by_rows else frame.columns

    cells = frame.map(unmarked).to_numpy(dtype=object, copy=True)
    brackets = {j: _BRACKETED.fullmatch(str(cell)) for j, cell in enumerate(np.diag(cells))}
    for j, match in brackets.items():
        cells[j, j] = match[1] if match else cells[j, j]
    columns = [
        read_numbers(pd.Series(column, frame.index), name, None)
        for column, name in zip(cells.T, names_of(labels), strict=True)
    ]
    raise_problems([column for column in columns if isinstance(column, Problem)])
    margins = {kind: values.map(unmarked).set_axis(labels) for kind, values in margins.items()}
    full = pd.DataFrame(_mirrored(np.array(columns).T), labels, labels)
    return full, margins, any(brackets.values())


def _starts_with_names(frame: pd.DataFrame) -> bool:
    """Whether the first column holds the rows' names, as in a file read without index_col."""
    first = frame.iloc[:, 0]
    is_text = {isinstance(cell, str) and number_in(unmarked(cell)) is None for cell in first}
    return is_text == {True} or set(names_of(first)) == set(names_of(frame.columns[1:]))


def _without_margins(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Split off the columns of means, SDs and reliabilities. Items may have such names too."""
    kinds = {
        kind: j
        for j, name in enumerate(names_of(frame.columns))
        for kind, pattern in _MARGINS.items()
        if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())) and name not in frame.index
    }
    if frame.shape[1] == len(frame) and not is_numbering(
        np.delete(frame.columns, [*kinds.values()])
    ):
        return frame, {}
    margins = {kind: frame.iloc[:, j] for kind, j in kinds.items()}
    return frame.iloc[:, np.delete(np.arange(frame.shape[1]), [*kinds.values()])], margins


def _row_order(frame: pd.DataFrame) -> np.ndarray:
    """Return the position of each column's row: by name if they share names."""
    rows, columns = (pd.Index(names_of(axis)) for axis in frame.axes)
    in_place = np.arange(len(rows))
    order = rows.get_indexer(columns) if rows.is_unique else in_place
    if np.all(order >= 0):
        return order
    if np.any((order >= 0) & (order != in_place)) and not any(map(is_numbering, frame.axes)):
        raise DataError(
            f"The rows are in another order than the columns, and no row is named "
            f"{listing(list(columns[order < 0]))}. Give rows and columns the same names."
        )
    return in_place


def _padded(rows: list[list[Any]]) -> list[list[Any]]:
    size, lengths = len(rows), [len(row) for row in rows]
    if len(set(lengths)) <= 1:
        return rows
    if lengths in (list(range(1, size + 1)), list(range(size))):
        return [row + [np.nan] * (size - len(row)) for row in rows]
    if lengths == list(range(size, 0, -1)):
        return [[np.nan] * (size - len(row)) + row for row in rows]
    raise DataError(
        f"The rows of a lower triangle have 1, 2, ..., {size} values; "
        f"these have {listing(lengths, 30)}."
    )


def _mirrored(matrix: np.ndarray) -> np.ndarray:
    """Fill an empty triangle from the other one."""
    above = ~np.tri(len(matrix), dtype=bool)
    for side in (above, above.T):
        if not np.nan_to_num(matrix[side]).any() and not np.isnan(matrix.T[side]).all():
            return np.where(side, matrix.T, matrix)
    return matrix


def decimals(values: np.ndarray) -> float:
    """Return the number of decimals that the values were printed with, or infinity."""
    fitting = (d for d in range(5) if np.allclose(values, values.round(d), rtol=2e-7, atol=0))
    return next(fitting, np.inf)


def unrounded(matrix: np.ndarray) -> np.ndarray | None:
    """Return a positive definite matrix that rounds to this one, found by alternating projection.

    The smallest eigenvalue is lifted to about the size of the rounding where that can be done,
    since a smaller one would claim a precision that the printed numbers do not have.
    """
    scale = np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    slack = np.minimum(0.5 * 10 ** -decimals(matrix), _ROUNDING * np.maximum(scale, 1)) / scale
    np.fill_diagonal(slack, 0)
    printed = corr = matrix / scale
    # No change within the slack moves an eigenvalue by more than the largest sum of a row.
    if np.linalg.eigvalsh(printed)[0] < -slack.sum(axis=0).max():
        return None
    for floor in np.median(slack.max(axis=0)) * np.array([1, 0.1, 0.01]):
        for _ in range(_REPAIR_STEPS):
            values, vectors = np.linalg.eigh(corr)
            if values[0] > max(floor / 2, SINGULAR):
                return (corr + corr.T) / 2 * scale
            lifted = (vectors * np.maximum(values, floor)) @ vectors.T
            corr = np.clip(lifted, printed - slack, printed + slack)
    return None
