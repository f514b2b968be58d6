"""Reducing complete normal rows to as few as carry the same likelihood."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.products import add_inner

# Rows that are standardised at a time, so that a tall table is never copied whole.
_CHUNK = 50_000
# Rows whose products are summed while they are in the processor's first cache.
_BLOCK = 192


class Rows(NamedTuple):
    """Independent rows y_i ~ N(B' u_i, Sigma), followed by rows of zeros with u_i = 0.

    Any rotation of the rows keeps this form and the likelihood, so that p + q of them can stand
    for any number. A row with precision weight w has both y and u multiplied by sqrt(w).

    Attributes
    ----------
    columns : ndarray of shape (item, row)
        The y_i.
    design : ndarray of shape (q, row)
        The u_i: a one for the mean, and then any covariates.
    n : int
        Number of rows, with those of zeros.
    """

    columns: np.ndarray
    design: np.ndarray
    n: int


@lru_cache(maxsize=2)
def _lower(size: int) -> np.ndarray:
    return np.tri(size, dtype=bool)


def from_gram(gram: np.ndarray, q: int, n: int) -> Rows:
    """Return rows with this cross-product of (u, y)."""
    # Pivoted, because a column that the user has allowed may be an exact sum of others.
    factor, order, rank, _ = lapack.dpstrf(gram, lower=1)
    stacked = np.empty((len(gram), min(rank, n)))
    stacked[order - 1] = np.where(_lower(len(gram)), factor, 0.0)[:, : min(rank, n)]
    return Rows(stacked[q:], stacked[:q], n)


def compress(rows: Rows) -> Rows:
    """Return at most p + q rows with the same likelihood."""
    if rows.columns.shape[1] <= len(rows.columns) + len(rows.design):
        return rows
    stacked = np.vstack([rows.design, rows.columns])
    return from_gram(stacked @ stacked.T, len(rows.design), rows.n)


@kernel
def _weighted_gram(rows: Rows, roots: np.ndarray) -> np.ndarray:
    """Return the lower triangle of the cross-product of (u, y), with each row times its root."""
    q, size = len(rows.design), len(rows.design) + len(rows.columns)
    gram, block = np.zeros((size, size)), np.empty((size, _BLOCK))
    for first in range(0, len(roots), _BLOCK):
        length, weights = min(_BLOCK, len(roots) - first), roots[first:]
        for a in range(size):
            source, target = (rows.design[a] if a < q else rows.columns[a - q])[first:], block[a]
            for i in range(length):
                target[i] = source[i] * weights[i]
        add_inner(gram, block, block, np.int64(0), length, np.int64(0))
    return gram


def compress_anew(rows: Rows, roots: np.ndarray | None = None) -> Rows:
    """Compress rows that change between sweeps, each times the root of its weight.

    A kernel takes a moment to compile, and then a third of the time of `compress`.
    """
    (p, r), q = rows.columns.shape, len(rows.design)
    if r <= p + q:
        return rows if roots is None else weighted(rows, roots)
    return from_gram(_weighted_gram(rows, np.ones(r) if roots is None else roots), q, rows.n)


def weighted(rows: Rows, roots: np.ndarray) -> Rows:
    """Return each row times the root of its precision weight."""
    return Rows(rows.columns * roots, rows.design * roots, rows.n)


def join(first: Rows, second: Rows) -> Rows:
    """Return the rows of both."""
    return Rows(
        np.ascontiguousarray(np.hstack([first.columns, second.columns])),
        np.ascontiguousarray(np.hstack([first.design, second.design])),
        first.n + second.n,
    )


def as_rows(values: np.ndarray, design: np.ndarray) -> Rows:
    """Wrap (obs, item) values and their (obs, q) design."""
    return Rows(np.array(values.T, order="C"), np.array(design.T, order="C"), len(values))


def reduce_rows(
    values: np.ndarray,
    design: np.ndarray,
    centre: np.ndarray | float,
    scale: np.ndarray | float,
    power: np.ndarray | None = None,
) -> Rows:
    """Return the standardised (obs, item) values: complete rows compressed, then the others.

    A `power` of a row's likelihood is a whole number if it has gaps. Those of the complete rows sum
    to one that is no less than their rank.
    """
    gapped, power = np.isnan(values).any(axis=1), np.ones(len(values)) if power is None else power
    rows, complete = as_rows(values[:0], design[:0]), np.flatnonzero(~gapped & (power > 0))
    for start in range(0, len(complete), _CHUNK):
        at = complete[start : start + _CHUNK]
        root = np.sqrt(power[at, None])
        rows = compress(
            join(rows, as_rows((values[at] - centre) / scale * root, design[at] * root))
        )
    at = np.repeat(np.flatnonzero(gapped), power[gapped].astype(int))
    rows = rows._replace(n=round(power[complete].sum()))
    return join(rows, as_rows((values[at] - centre) / scale, design[at]))


def reduce_moments(n: int, covariance: np.ndarray, mean: np.ndarray | None) -> Rows:
    """Return rows with this sample covariance and mean. Without a mean, one row is lost."""
    gram = np.pad((n - 1) * covariance, (1, 0))
    if mean is None:
        return from_gram(gram, 1, n - 1)
    first = np.append(1.0, mean)
    return from_gram(gram + n * np.outer(first, first), 1, n)
