"""A published covariance or correlation matrix, in place of the rows."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.errors import DataError
from bayesfa.data import printed
from bayesfa.data.columns import read_numbers
from bayesfa.data.labels import find_items, is_numbering, names_of, portable
from bayesfa.data.misread import repeated_names
from bayesfa.data.problems import Problem, listing, raise_problems

# Published reliabilities lie here; above it the diagonal is as good as one.
_RELIABLE = (0.5, 0.98)
# Printed SDs, and the roots of printed variances, agree this closely.
_SD_TOLERANCE = 0.03
# Printed means of standard scores are no further from zero.
_CENTRED = 0.05
# Single precision leaves a computed correlation this far from its mirror image, or above 1.
_NOISE = 1e-6


@dataclass(frozen=True, eq=False, init=False)
class Covariance:
    """A covariance or correlation matrix, which stands in for the data of any model.

    Parameters
    ----------
    matrix : DataFrame, array or list of lists
        The full matrix, or one triangle as papers print it: rows of growing length, or a square
        with NaN or zeros on the other side. Correlations may leave their diagonal empty.
        Covariances are taken to have the divisor ``n_obs - 1``. Rows or columns with names such
        as ``M`` and ``SD`` give `means` and `sds`. If rounding left the matrix indefinite, it is
        replaced by a positive definite one that rounds to the same numbers.
    n_obs : int
        The number of rows that the matrix was computed from.
    items : sequence, optional
        Names for an unlabelled matrix, or the items to take, by name, from a labelled one.
    means, sds : sequence, Series or dict, optional
        The items' means and SDs, in order or by name. SDs turn correlations into covariances.
    diagonal : {"variances", "reliabilities"}, optional
        What the diagonal holds, where it could be either. Reliabilities are replaced by ones.

    Raises
    ------
    DataError
        If the matrix is not square, symmetric and positive definite, or if correlations come
        with means but no SDs.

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
        sds: Any = None,
        diagonal: str | None = None,
    ) -> None:
        if diagonal not in (None, "variances", "reliabilities"):
            raise ValueError(f"diagonal must be 'variances' or 'reliabilities', got {diagonal!r}.")
        frame, margins, is_bracketed = printed.read_printed(matrix)
        labels, taken = _chosen(frame.columns, items, isinstance(matrix, list | tuple | np.ndarray))
        names = names_of(labels)
        raise_problems(repeated_names(names))
        margins = {kind: values.iloc[taken].set_axis(names) for kind, values in margins.items()}
        in_order = taken == list(range(len(frame)))
        mean, sd = (
            _per_item(margins.get(kind) if given is None else given, kind, names, in_order)
            for kind, given in (("means", means), ("sds", sds))
        )
        full = frame.to_numpy()[np.ix_(taken, taken)]
        if is_bracketed or diagonal == "reliabilities" or _hides_ones(full, sd, diagonal):
            np.fill_diagonal(full, 1.0)
        full = _checked(full, names)
        is_correlation = np.allclose(np.diag(full), 1)
        if sd is not None and is_correlation:
            full = full * np.outer(sd, sd)
        elif sd is not None and not np.allclose(np.diag(full) ** 0.5, sd, rtol=_SD_TOLERANCE):
            raise DataError(
                "The SDs are not the roots of the matrix's diagonal. Leave them out for "
                "covariances; for correlations, pass diagonal='reliabilities' to set it to 1."
            )
        elif sd is None and mean is not None and is_correlation and abs(mean).max() > _CENTRED:
            if means is not None:
                raise DataError(
                    "The matrix holds correlations, so the means' units are unknown, and raw rows "
                    "would get wrong scores. Pass the items' SDs as sds=, or leave out means=."
                )
            mean = None
        count = _checked_count(n_obs, len(names))
        self.__dict__.update(matrix=full, n_obs=count, items=labels, means=mean)


def _chosen(own: pd.Index, items: Any, is_array: bool) -> tuple[np.ndarray, list[int]]:
    """Return the items' labels, and their positions in a matrix that has the labels `own`."""
    labels, everything = portable(own if items is None else list(items)), list(range(len(own)))
    known = names_of(portable(own))
    unknown = [name for name in names_of(labels) if name not in known]
    if items is None or (is_numbering(own) and (is_array or unknown)):
        if len(labels) != len(own):
            raise DataError(
                f"items has {len(labels)} names for a matrix of {len(own)} rows. If a triangle of "
                "correlations was printed without its diagonal, end each row with a 1."
            )
        return labels, everything
    if unknown:
        raise DataError(
            f"items names {listing(unknown)}, but the matrix is labelled {listing(known, 30)}. "
            "To rename its items, use matrix.rename(index=new, columns=new) with a dict."
        )
    raise_problems(repeated_names(known))
    return labels, find_items(portable(own), labels, "items")


def _per_item(given: Any, option: str, names: list[str], in_order: bool) -> np.ndarray | None:
    """Return one number for each item: by name if `given` has names, and otherwise in order."""
    if given is None:
        return None
    if isinstance(given, pd.DataFrame | xr.DataArray):
        given = given.squeeze().to_pandas() if isinstance(given, xr.DataArray) else given.squeeze()
    is_labelled = isinstance(given, Mapping | pd.Series)
    series = pd.Series(given if is_labelled else np.ravel(given))
    own = names_of(portable(series.index))
    absent = [name for name in names if name not in own]
    if is_labelled and not absent and series.index.is_unique:
        series = series.iloc[find_items(portable(series.index), names, option)]
    elif not in_order or not isinstance(series.index, pd.RangeIndex):
        raise DataError(
            f"{option} must name each item once, as a dict or a Series: {listing(absent or names)}."
        )
    values = read_numbers(series, option, None)
    lowest, word = (0, "positive") if option == "sds" else (-np.inf, "finite")
    if isinstance(values, Problem) or len(values) != len(names) or not np.all(values > lowest):
        raise DataError(
            f"{option} must hold one {word} number for each of the {len(names)} items, "
            f"got {listing(series.tolist(), 30)}."
        )
    return values


def _hides_ones(matrix: np.ndarray, sd: np.ndarray | None, declared: str | None) -> bool:
    """Whether these are correlations, with gaps, reliabilities or SDs on their diagonal."""
    diagonal = np.diag(matrix)
    if declared or np.any(np.abs(matrix[~np.eye(len(matrix), dtype=bool)]) > 1):
        return False
    given = diagonal[~np.isnan(diagonal)]
    # A spreadsheet reads a reliability in brackets as a negative number.
    if np.all(np.abs(given) <= 1) and (
        len(given) < len(diagonal) or np.all((given < 0) | (given == 1))
    ):
        return True
    is_reliable = np.all((given > 0) & (given <= 1)) and np.median(given) >= _RELIABLE[0]
    if sd is not None:
        is_variance = np.allclose(diagonal, sd**2, rtol=2 * _SD_TOLERANCE)
        return not is_variance and bool(is_reliable or np.allclose(diagonal, sd))
    if is_reliable and given.min() < _RELIABLE[1] and np.isfinite(printed.decimals(given)):
        raise DataError(
            f"The diagonal ({listing(given.tolist(), 4)}) looks like reliabilities among "
            "correlations. If so, pass diagonal='reliabilities', which sets it to 1. "
            "If the matrix holds covariances, pass diagonal='variances'."
        )
    return False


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
    if abs(corr[i, j] - corr[j, i]) > _NOISE:
        raise DataError(
            f"The matrix is not symmetric: {entry(i, j)} is {matrix[i, j]:g} and {entry(j, i)} is "
            f"{matrix[j, i]:g}. Correct the entry, or pass only one triangle."
        )
    i, j = divmod(int(np.abs(corr).argmax()), len(corr))
    if abs(corr[i, j]) > 1 + _NOISE:
        raise DataError(
            f"The matrix is not positive definite: {entry(i, j)} implies a correlation of "
            f"{corr[i, j]:.3g}. Check that entry, and that the diagonal holds variances or ones."
        )
    matrix = (matrix + matrix.T) / 2
    eigenvalues, vectors = np.linalg.eigh(corr)
    if eigenvalues[0] >= printed.SINGULAR:
        return matrix
    # Rounding does not make a matrix exactly singular; a copy or a total does.
    repaired = printed.unrounded(matrix) if np.abs(eigenvalues).min() >= printed.SINGULAR else None
    if repaired is None:
        weight = np.abs(vectors[:, 0])
        involved = [names[j] for j in np.argsort(-weight) if weight[j] > weight.max() / 3]
        raise DataError(
            f"The matrix is not positive definite (smallest eigenvalue {eigenvalues[0]:.2g}), "
            f"mostly through {listing(involved)}, and rounding does not explain it. Look for a "
            "mistyped entry, a total of other items or an omitted diagonal. If it came from "
            "pairwise deletion, pass the rows."
        )
    return repaired


def _checked_count(n_obs: Any, n_items: int) -> int:
    if not isinstance(n_obs, numbers.Real) or not float(n_obs).is_integer():
        raise DataError(f"n_obs must be the whole number of rows behind the matrix, got {n_obs!r}.")
    if float(n_obs) <= n_items:
        raise DataError(
            f"n_obs is {n_obs}, but a positive definite matrix of {n_items} items comes from at "
            f"least {n_items + 1} rows. Correct n_obs, or pass the rows themselves."
        )
    return int(float(n_obs))
