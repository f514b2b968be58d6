"""Standardising a table, and reducing complete rows to as few as carry the same likelihood."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesfa.data.table import Table

_CHUNK = 50_000


class Rows(NamedTuple):
    """Independent rows y_i ~ N(u_i mu, Sigma), followed by rows of zeros with u_i = 0.

    Any rotation of the rows keeps this form and the likelihood, so that p + 1 of them can stand
    for any number. A row with precision weight w is sqrt(w) x, with u = sqrt(w).

    Attributes
    ----------
    columns : ndarray of shape (item, row)
        The y_i.
    intercept : ndarray of shape (row,)
        The u_i.
    n : int
        Number of rows, with those of zeros.
    """

    columns: np.ndarray
    intercept: np.ndarray
    n: int


def _from_gram(gram: np.ndarray, n: int) -> Rows:
    """Return rows with this cross-product of (u, y)."""
    # Pivoted, because a column that the user has allowed may be an exact sum of others.
    factor, order, rank, _ = lapack.dpstrf(gram, lower=1)
    stacked = np.tril(factor)[np.argsort(order), : min(rank, n)]
    return Rows(np.ascontiguousarray(stacked[1:]), stacked[0].copy(), n)


def compress(rows: Rows) -> Rows:
    """Return at most p + 1 rows with the same likelihood."""
    if rows.columns.shape[1] <= len(rows.columns) + 1:
        return rows
    stacked = np.vstack([rows.intercept, rows.columns])
    return _from_gram(stacked @ stacked.T, rows.n)


def join(first: Rows, second: Rows) -> Rows:
    """Return the rows of both."""
    return Rows(
        np.ascontiguousarray(np.hstack([first.columns, second.columns])),
        np.concatenate([first.intercept, second.intercept]),
        first.n + second.n,
    )


def as_rows(values: np.ndarray) -> Rows:
    """Wrap an (obs, item) array."""
    return Rows(np.array(values.T, order="C"), np.ones(len(values)), len(values))


def reduce_rows(
    values: np.ndarray, centre: np.ndarray | float = 0.0, scale: np.ndarray | float = 1.0
) -> Rows:
    """Return the standardised (obs, item) values: complete rows compressed, then the others."""
    gapped = np.isnan(values).any(axis=1)
    rows = as_rows(values[:0])
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK][~gapped[start : start + _CHUNK]]
        rows = compress(join(rows, as_rows((chunk - centre) / scale)))
    return join(rows, as_rows((values[gapped] - centre) / scale))


def reduce_table(table: Table, centre: np.ndarray, scale: np.ndarray) -> Rows:
    """Return the standardised table in as few rows as possible."""
    if table.moments is not None:
        n, mean = table.moments.n_obs, table.moments.mean
        gram = np.zeros((table.n_items + 1,) * 2)
        gram[1:, 1:] = (n - 1) * table.moments.covariance / np.outer(scale, scale)
        if mean is None:
            return _from_gram(gram, n - 1)
        first = np.concatenate([[1.0], (mean - centre) / scale])
        return _from_gram(gram + n * np.outer(first, first), n)
    return reduce_rows(table.require_rows("Reducing the table"), centre, scale)


def centre_and_scale(table: Table, *, common: bool, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return what to subtract from each column and divide it by: 0 and 1 for ordinal ones.

    With `common`, all columns share their root mean square scale. With `robust`, outliers do
    not set the scale, and so not the prior either.
    """
    if table.moments is not None:
        known = table.moments.mean
        centre = np.zeros(table.n_items) if known is None else known
        scale = np.sqrt(np.diag(table.moments.covariance))
    else:
        values = table.require_rows("Scaling")
        centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)
        if robust:
            centre = np.nanmedian(values, axis=0)
            # 80% of a normal variable lies within 1.2816 SDs; the median deviation of ratings
            # is too often zero.
            spread = np.nanquantile(np.abs(values - centre), 0.8, axis=0) / 1.2816
            scale = np.where(spread > 0, spread, scale)
    if common:
        scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
    # Leaving rows out can make a column constant.
    scale = np.where(scale > 0, scale, 1.0)
    return np.where(table.is_ordinal, 0.0, centre), np.where(table.is_ordinal, 1.0, scale)
