"""A published covariance or correlation matrix, in place of the rows."""

import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.data.columns import read_numbers
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import find_items, name_of, portable
from bayesfa.data.problems import Problem, listing, raise_problems
from bayesfa.errors import DataError


@dataclass(frozen=True, eq=False, init=False)
class Covariance:
    """A covariance or correlation matrix, which stands in for the data of any model.

    Parameters
    ----------
    matrix : DataFrame, array or list of lists
        The full matrix, or one triangle as papers print it: rows of growing length, or a square
        with NaN or zeros on the other side. Correlations may leave their diagonal empty.
        Covariances are taken to have the divisor ``n_obs - 1``.
    n_obs : int
        The number of rows that the matrix was computed from.
    items : sequence, optional
        The items' names. By default the columns of a DataFrame, or 0, 1, ...
    means : sequence, Series or dict, optional
        The items' means, in order or by name.

    Raises
    ------
    DataError
        If the matrix is not square, symmetric and positive definite.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> published = bfa.Covariance([[1], [0.5, 1], [0.4, 0.3, 1]], 220, items=["a", "b", "c"])
    >>> published.matrix
    array([[1. , 0.5, 0.4],
           [0.5, 1. , 0.3],
           [0.4, 0.3, 1. ]])
    """

    matrix: np.ndarray
    n_obs: int
    items: np.ndarray
    means: np.ndarray | None

    def __init__(
        self,
        matrix: Any,
        n_obs: int,
        *,
        items: Sequence[Any] | None = None,
        means: Any = None,
    ) -> None:
        frame = _square_frame(matrix)
        labels = portable(frame.columns if items is None else list(items))
        names = [name_of(label) for label in labels]
        if len(names) != len(frame):
            raise DataError(
                f"items has {len(names)} names for a matrix of {len(frame)} rows. If a triangle of "
                "correlations was printed without its diagonal, end each row with a 1."
            )
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise DataError(f"The names {listing(repeated)} are repeated. Give each item its own.")
        columns = [read_numbers(frame.iloc[:, j], name, None) for j, name in enumerate(names)]
        raise_problems([column for column in columns if isinstance(column, Problem)])
        full = _checked(_mirrored(np.array(columns).T), names)
        object.__setattr__(self, "matrix", full)
        object.__setattr__(self, "n_obs", _checked_count(n_obs, len(names)))
        object.__setattr__(self, "items", labels)
        object.__setattr__(self, "means", None if means is None else _checked_means(means, labels))


def _square_frame(matrix: Any) -> pd.DataFrame:
    """Return the matrix with its rows in the order of its columns, and a triangle padded."""
    if isinstance(matrix, list | tuple) and all(np.ndim(row) == 1 for row in matrix):
        matrix = _padded([list(row) for row in matrix])
    frame = as_frame(matrix)
    if frame.shape[1] == len(frame) + 1:
        # A file with the names in its first column, read without index_col.
        first, others = frame.iloc[:, 0], frame.iloc[:, 1:]
        if set(map(name_of, first)) == set(map(name_of, others.columns)):
            frame = others.set_axis(first, axis=0)
    if frame.shape[0] != frame.shape[1] or len(frame) < 2:
        raise DataError(
            f"A covariance matrix is square, with at least 2 items; this has shape {frame.shape}. "
            "Rows of data go to the model as they are, without Covariance."
        )
    rows, columns = ([name_of(label) for label in axis] for axis in frame.axes)
    if len(set(rows)) == len(rows) and set(rows) == set(columns):
        return frame.iloc[pd.Index(rows).get_indexer(columns)]
    return frame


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
    """Fill an empty triangle from the other one, and the empty diagonal of correlations."""
    above = np.triu(np.ones(matrix.shape, dtype=bool), 1)
    blank = np.isnan(matrix) | (matrix == 0)
    for side in (above, above.T):
        if blank[side].all() and not np.isnan(matrix.T[side]).all():
            matrix = np.where(side, matrix.T, matrix)
            break
    if np.isnan(np.diag(matrix)).all() and not np.any(np.abs(matrix) > 1):
        np.fill_diagonal(matrix, 1.0)
    return matrix


def _checked(matrix: np.ndarray, names: list[str]) -> np.ndarray:
    def entry(i: int, j: int) -> str:
        return f"({names[i]!r}, {names[j]!r})"

    if np.isnan(matrix).any():
        i, j = np.argwhere(np.isnan(matrix))[0]
        raise DataError(f"The matrix has no value at {entry(i, j)}. Every pair of items needs one.")
    variance = np.diag(matrix)
    if np.any(variance <= 0):
        flat = [names[j] for j in np.flatnonzero(variance <= 0)]
        raise DataError(
            f"The diagonal is not positive for {listing(flat)}. It must hold the variances, "
            "or ones for correlations. Drop an item that does not vary."
        )
    corr = matrix / np.outer(np.sqrt(variance), np.sqrt(variance))
    i, j = divmod(int(np.abs(corr - corr.T).argmax()), len(corr))
    if abs(corr[i, j] - corr[j, i]) > 1e-6:
        raise DataError(
            f"The matrix is not symmetric: {entry(i, j)} is {matrix[i, j]:g} and {entry(j, i)} is "
            f"{matrix[j, i]:g}. Correct the entry, or pass only one triangle."
        )
    i, j = divmod(int(np.abs(corr).argmax()), len(corr))
    if abs(corr[i, j]) > 1 + 1e-8:
        raise DataError(
            f"The matrix is not positive definite: {entry(i, j)} implies a correlation of "
            f"{corr[i, j]:.3g}. Check that entry, and that the diagonal holds variances or ones."
        )
    eigenvalues, vectors = np.linalg.eigh(corr)
    if eigenvalues[0] < 1e-10:
        weight = np.abs(vectors[:, 0])
        involved = [names[j] for j in np.argsort(-weight) if weight[j] > 0.3 * weight.max()]
        raise DataError(
            f"The matrix is not positive definite (smallest eigenvalue {eigenvalues[0]:.2g}), "
            f"mostly through {listing(involved)}. Look for a mistyped entry, a total of other "
            "items or an omitted diagonal. If it came from pairwise deletion, pass the rows."
        )
    return (matrix + matrix.T) / 2


def _checked_count(n_obs: Any, n_items: int) -> int:
    if not isinstance(n_obs, numbers.Real) or not float(n_obs).is_integer():
        raise DataError(f"n_obs must be the whole number of rows behind the matrix, got {n_obs!r}.")
    if float(n_obs) <= n_items:
        raise DataError(
            f"n_obs is {n_obs}, but a positive definite matrix of {n_items} items comes from at "
            f"least {n_items + 1} rows. Correct n_obs, or pass the rows themselves."
        )
    return int(float(n_obs))


def _checked_means(means: Any, items: np.ndarray) -> np.ndarray:
    series = pd.Series(means if isinstance(means, Mapping | pd.Series) else np.ravel(means))
    values = read_numbers(series, "means", None)
    if isinstance(values, Problem) or len(values) != len(items) or np.isnan(values).any():
        raise DataError(f"means must hold one finite number for each of the {len(items)} items.")
    if isinstance(series.index, pd.RangeIndex):
        return values
    return values[np.argsort(find_items(items, series.index, "means"))]
