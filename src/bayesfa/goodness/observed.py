"""The observed correlations that a fit is compared with, a few rows of the matrix at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesfa.classical.moments import GappedRows, saturated_moments, weighted_positions
from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.numerics.low_rank import Gaps, row_distances
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.polychoric import latent_correlations, probit_bounds, residual_correlations

PEARSON = "Pearson"
# Two items need so many rows in common to have a correlation.
LEAST_ROWS = 3
# A row's weight hardly varies between draws.
_WEIGHT_DRAWS = 20
# A smaller variance of a standardised item is rounding error.
_TINY = 1e-12


class Pairs(NamedTuple):
    """The pairs (left, right) with left in `rows` and right beyond it, and their correlations."""

    rows: slice
    left: np.ndarray
    right: np.ndarray
    observed: np.ndarray

    def implied(self, draws: Draws) -> np.ndarray:
        """Return the model's correlations by (draw, pair)."""
        return self._of(draws.implied(self.rows, slice(self.rows.start, None)))

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """Return by (draw, pair) the inner products of the items' (draw, item, axis) vectors."""
        return self._of(vectors[:, self.rows] @ vectors[:, self.rows.start :].mT)

    def _of(self, block: np.ndarray) -> np.ndarray:
        start = self.rows.start
        at = (self.left - start) * block.shape[2] + self.right - start
        return block.reshape(len(block), -1).take(at, axis=1)


def _upper_triangle(p: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    for rows in chunks(p - 1, p):
        left, right = np.nonzero(np.arange(p)[rows, None] < np.arange(p))
        yield rows, left + rows.start, right


@dataclass(frozen=True, eq=False)
class Joint:
    """One estimate of the whole covariance, or of the scale matrix of Student-t rows."""

    method: str
    mean: np.ndarray | None
    sd: np.ndarray
    corr: np.ndarray

    @classmethod
    def of(cls, method: str, mean: np.ndarray | None, covariance: np.ndarray) -> "Joint":
        """Split a covariance."""
        sd = np.sqrt(np.diag(covariance))
        return cls(method, mean, sd, covariance / np.outer(sd, sd))

    def pairs(self) -> Iterator[Pairs]:
        """Yield all pairs of items."""
        for rows, left, right in _upper_triangle(len(self.sd)):
            yield Pairs(rows, left, right, self.corr[left, right])


class Pairwise:
    """Each correlation from the rows that hold both items. Student-t rows count by weight.

    With `regressors`, of which the continuous values are already net, so are the latent responses.
    `weight` holds any sampling weights.
    """

    def __init__(
        self,
        values: np.ndarray,
        is_ordinal: np.ndarray,
        draws: Draws,
        regressors: np.ndarray | None = None,
        weight: np.ndarray | None = None,
    ) -> None:
        self._is_ordinal, seen = is_ordinal, ~np.isnan(values)
        self._seen = None if seen.all() else seen.astype(float)
        self._weights = (row_weights(values, draws) * (1 if weight is None else weight))[:, None]
        weights, filled = self._weights[:, 0], np.where(seen, values, 0.0)
        total = weights @ seen
        self.mean = weights @ filled / total
        deviations = (filled - self.mean) * seen
        sd = np.sqrt(weights @ deviations**2 / total)
        self._standardised = deviations / np.where(sd > 0, sd, 1)
        counts = seen.sum(axis=0)
        self.sd = np.where(is_ordinal, 1.0, sd * np.sqrt(counts / np.maximum(counts - 1, 1)))
        at = weighted_positions(values, weight) if is_ordinal.any() else slice(None)
        self._values, self._bounds = values[at], {}
        if regressors is not None:
            for j in np.flatnonzero(is_ordinal).tolist():
                self._bounds[j] = probit_bounds(self._values[:, j], regressors[at])

        self.method = PEARSON if draws.nu is None else "Student-t weighted"
        if is_ordinal.any():
            self.method = "polychoric" if is_ordinal.all() else "polychoric, polyserial and Pearson"
        self.method += "" if self._seen is None else ", pairwise"

    def pairs(self) -> Iterator[Pairs]:
        """Yield the pairs of items that have a correlation."""
        for rows, left, right in _upper_triangle(len(self.sd)):
            corr = self._pearson(rows)[left - rows.start, right - rows.start]
            known = np.isfinite(corr)
            left, right, corr = left[known], right[known], corr[known]
            if self._bounds:
                corr = residual_correlations(self._values, self._bounds, (left, right), corr)
            elif self._is_ordinal.any():
                corr = latent_correlations(self._values, self._is_ordinal, (left, right), corr)
            yield Pairs(rows, left, right, corr)

    def _pearson(self, rows: slice) -> np.ndarray:
        rest = slice(rows.start, None)
        x, y, w = self._standardised[:, rows], self._standardised[:, rest], self._weights
        if self._seen is None:
            return (x * w).T @ y / w.sum()
        in_x, in_y = self._seen[:, rows], self._seen[:, rest]
        with np.errstate(all="ignore"):
            total = (in_x * w).T @ in_y
            mean_x, mean_y = (x * w).T @ in_y / total, (in_x * w).T @ y / total
            var_x = (x**2 * w).T @ in_y / total - mean_x**2
            var_y = (in_x * w).T @ y**2 / total - mean_y**2
            corr = ((x * w).T @ y / total - mean_x * mean_y) / np.sqrt(var_x * var_y)
        enough = (in_x.T @ in_y >= LEAST_ROWS) & (np.minimum(var_x, var_y) > _TINY)
        return np.where(enough, corr, np.nan)


def correlation_matrix(observed: Joint | Pairwise) -> np.ndarray:
    """Return the correlations, with NaN for pairs that have none."""
    corr = np.where(np.eye(len(observed.sd)), 1.0, np.nan)
    for _, left, right, values in observed.pairs():
        corr[left, right] = corr[right, left] = values
    return corr


def row_weights(values: np.ndarray, draws: Draws) -> np.ndarray:
    """Return each row's expected weight under a Student-t fit, and otherwise ones.

    The values are net of any regressors.
    """
    if draws.nu is None:
        return np.ones(len(values))
    columns = np.array(values.T, dtype=float, order="C")
    gaps, cells = Gaps.of(columns), (~np.isnan(values)).sum(axis=1)
    some, weights = draws.thinned(_WEIGHT_DRAWS), []
    assert some.nu is not None
    for mean, loadings, noise, nu in zip(*some.low_rank(), some.nu, strict=True):
        law = np.ascontiguousarray(loadings), np.ascontiguousarray(noise)
        distance, _ = row_distances(columns - mean[:, None], gaps, *law)
        weights.append((nu + cells) / (nu + distance))
    return np.mean(weights, axis=0)


def _robust(values: np.ndarray, weight: np.ndarray, draws: Draws) -> Joint:
    """Fit the Student-t distribution with a free scale matrix, at the posterior mean of nu."""
    assert draws.nu is not None and draws.item_mean is not None
    centre, scale = draws.item_mean.mean(axis=0), draws.scale().mean(axis=0)
    rows = GappedRows((values - centre) / scale, float(draws.nu.mean()), weight)
    mean, matrix = rows.maximise(np.zeros(len(centre)), np.eye(len(centre)))
    return Joint.of("Student-t", centre + scale * mean, matrix * np.outer(scale, scale))


def observe(table: Table, draws: Draws) -> Joint | Pairwise:
    """Estimate the weighted correlations under no factor model, jointly where the rows allow it."""
    if table.moments is not None:
        return Joint.of(PEARSON, table.moments.mean, table.moments.covariance)
    values = table.require_rows("An observed correlation")
    if table.categories or table.n_obs <= table.n_items:
        return Pairwise(values, table.is_ordinal, draws, table.regressors, table.weight)
    seen = ~np.isnan(values)
    if not seen.all() and (seen.T.astype(float) @ seen).min() < LEAST_ROWS:
        return Pairwise(values, table.is_ordinal, draws, weight=table.weight)
    try:
        if draws.nu is not None:
            return _robust(values, table.weight, draws)
        moments = saturated_moments(table, strict=True)
    except (DataError, np.linalg.LinAlgError):
        return Pairwise(values, table.is_ordinal, draws, weight=table.weight)
    method = PEARSON if seen.all() else "full-information"
    return Joint.of(method, moments.mean, moments.covariance)
