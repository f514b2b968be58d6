"""Whether the rows vary as the likelihood says that they do. Plain arrays only.

An item's loadings and communality follow its correlation r with the model's prediction of it from
the other items. For normal rows atanh(r) has variance 1 / (n - 3), whether or not the factor model
fits. Leaving out each row in turn measures the real variance, and the pull of single rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfa.numerics.given_items import given_the_rest
from bayesfa.numerics.pieces import chunks

NOMINAL = 0.89
# Intervals are spoilt if on average they cover less than this,
MIN_COVERAGE = 0.82
# or if one item's variance is so many times too small, which leaves a coverage of 69%.
MAX_INFLATION = 2.5
# In 99% of normal tables the estimated coverage is short by less than this over sqrt(n).
_COVERAGE_ERROR = 0.6
# A smaller share of a variance is rounding error.
_TINY = 1e-10


class Influence(NamedTuple):
    """By item. `inflation` is the jackknife variance of atanh(r) over that of normal rows.

    Leaving out `row`, the one with the most pull, moves r by `shift`, which is `pull` standard
    errors. An item that cannot be judged has 0 `n_rows` and an inflation of 1.
    """

    n_rows: np.ndarray
    inflation: np.ndarray
    row: np.ndarray
    shift: np.ndarray
    pull: np.ndarray


def influence(
    rows: np.ndarray, loadings: np.ndarray, uniqueness: np.ndarray, nu: float | None = None
) -> Influence:
    """Measure standardised rows, with NaN for gaps, against loadings on orthogonal factors."""
    (n, p), k = rows.shape, loadings.shape[1]
    residual, prediction, explained = np.empty((p, n)), np.empty((p, n)), np.zeros(p)
    for part in chunks(n, max(p, k * k)):
        own, others, share = _split(rows[part], loadings, uniqueness, nu)
        residual[:, part], prediction[:, part] = own.T, others.T
        explained += np.nansum(share, axis=0)
    explained = explained[:, None] / np.maximum((~np.isnan(residual)).sum(axis=1, keepdims=True), 1)
    # Without gaps this is the item itself. With them, it has one correlation in all rows.
    pieces = [
        _jackknife(
            np.sqrt(explained[at]) * prediction[at] + np.sqrt(1 - explained[at]) * residual[at],
            prediction[at],
        )
        for at in chunks(p, n)
    ]
    return Influence(*map(np.concatenate, zip(*pieces, strict=True)))


def joined(groups: list[Influence], sizes: list[int]) -> Influence:
    """Return the influence on estimates that these groups share, with their rows in one order."""
    n_rows, inflation, row, shift, pull = map(np.array, zip(*groups, strict=True))
    total = n_rows.sum(axis=0)
    shares = np.where(total > 0, n_rows / np.maximum(total, 1), 1 / len(groups))
    row, pull = row + np.cumsum([0, *sizes[:-1]])[:, None], pull * np.sqrt(shares)
    worst = pull.argmax(axis=0), np.arange(len(total))
    inflation = np.sum(shares * inflation, axis=0)
    return Influence(total, inflation, row[worst], (shift * shares)[worst], pull[worst])


def _split(
    rows: np.ndarray, loadings: np.ndarray, uniqueness: np.ndarray, nu: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's residual and prediction given the row's other cells, and their R^2.

    Under the model the first two are independent standard normals.
    """
    residual, left, distance = given_the_rest(rows, loadings, uniqueness)
    if nu is not None:
        cells = (~np.isnan(rows)).sum(axis=1)
        stretch = _normal_radius(np.maximum(distance, _TINY), cells, nu)[:, None]
        rows, residual = rows * stretch, residual * stretch
    total = (loadings**2).sum(axis=1) + uniqueness
    usable = ~np.isnan(rows) & (total - left > _TINY)
    explained, residual = (np.where(usable, a, np.nan) for a in (total - left, residual))
    return residual / np.sqrt(left), (rows - residual) / np.sqrt(explained), explained / total


def _normal_radius(distance: np.ndarray, cells: np.ndarray, nu: float) -> np.ndarray:
    """Return the factors that turn Student-t rows at these squared distances into normal ones."""
    cells = np.maximum(cells, 1)
    tail = np.maximum(special.fdtrc(cells, nu, distance / cells), np.finfo(float).tiny)
    return np.sqrt(special.chdtri(cells, tail) / distance)


def _jackknife(first: np.ndarray, second: np.ndarray) -> Influence:
    """Leave each row out of the correlations of two (item, row) arrays with the same gaps."""
    seen = ~np.isnan(first)
    n = seen.sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        x, y = (np.nan_to_num(a - np.nansum(a, axis=1, keepdims=True) / n) for a in (first, second))
        products = np.array([x * y, x * x, y * y])
        whole = products.sum(axis=2, keepdims=True)
        xy, xx, yy = whole - products * n / (n - 1)
        r = whole[0] / np.sqrt(whole[1] * whole[2])
        # An item that varies in one row alone has no correlation without it.
        without = np.where(xx > _TINY * whole[1], xy / np.sqrt(xx * yy), 0.0)
        moves = np.arctanh(np.clip(without, _TINY - 1, 1 - _TINY)) - np.arctanh(r)
        judged = (n > 3) & np.isfinite(moves).all(axis=1, keepdims=True)
        moves = np.where(judged & seen, moves * np.sqrt(n - 3), 0.0)
        variance = ((moves**2).sum(axis=1) - moves.sum(axis=1) ** 2 / n[:, 0]) * (1 - 1 / n[:, 0])
    row = np.abs(moves).argmax(axis=1)
    worst, judged = (np.arange(len(row)), row), judged[:, 0]
    shift = np.where(judged, (without - r)[worst], 0.0)
    return Influence(
        n[:, 0] * judged, np.where(judged, variance, 1.0), row, shift, abs(moves[worst])
    )


def coverage(inflation: np.ndarray) -> np.ndarray:
    """Return how often `NOMINAL` intervals cover, if the real variance is so many times theirs."""
    return 2 * special.ndtr(special.ndtri((1 + NOMINAL) / 2) / np.sqrt(inflation + _TINY)) - 1


def spoilt_items(measured: Influence) -> np.ndarray:
    """Return the positions of the items whose intervals are too narrow, the worst first."""
    judged = np.flatnonzero(measured.n_rows)
    if not len(judged):
        return judged
    n, inflation = measured.n_rows[judged], measured.inflation[judged]
    # A normal row's pull is a product of two normals over sqrt(n), with an exponential tail. The
    # limit allows for the largest in 100 such tables, and for two SDs of the other rows' sum.
    chance = 1 + np.log(100 * n.sum()) ** 2 / n + 2 * np.sqrt(8 / n)
    spoilt = inflation > np.maximum(MAX_INFLATION, chance)
    least = min(MIN_COVERAGE, NOMINAL - _COVERAGE_ERROR / np.sqrt(n.mean()))
    if coverage(inflation).mean() < least:
        spoilt |= coverage(inflation) < least
    return judged[spoilt][np.argsort(-inflation[spoilt])]
