"""One group's rows and draws as vectors in the space of its moments.

Let w be a row's residuals, whitened by the model's covariance, and u its place on the axes of the
design. Its score has the entries w_i w_j, (w_i^2 - 1) / sqrt(2) and u_a w_j, which for normal rows
are uncorrelated with variance 1. A draw is a direction g there: a row adds 2 g . score to the
draw's deviance, up to a constant. That is exact for complete normal rows. Gaps and ratings are
replaced by their expectations, and Student-t rows count by their weights.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesfa.classical.moments import GappedRows
from bayesfa.core.scheme import Units
from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.goodness.margins import implied_margins
from bayesfa.goodness.slopes import design_matrix, orthonormal
from bayesfa.numerics.polychoric import normal_density

# Smaller variances and probabilities are rounding error.
_TINY = 1e-10
# A polychoric matrix can have eigenvalues of zero or less, which have no logarithm.
_LEAST_RATIO = 0.05


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Return the symmetric power of a covariance, within the directions that vary."""
    values, vectors = np.linalg.eigh(matrix)
    vectors, values = vectors[:, values > _TINY], values[values > _TINY]
    return vectors * values**exponent @ vectors.T


def _as_vectors(matrices: np.ndarray) -> np.ndarray:
    left, right = np.triu_indices(matrices.shape[-1])
    return matrices[..., left, right] * np.where(left == right, np.sqrt(0.5), 1)


def _contrasts(values: np.ndarray, table: Table, units: Units, at: np.ndarray) -> np.ndarray:
    centred = values - table.weight @ values / table.n_obs
    return units.contrasts(units.totals(table.weight[:, None] * centred, at))


class Misfit(NamedTuple):
    """The `size` of the model's deviance, and what each row adds to it and to the baseline's.

    A row that its own table's covariance whitens to w adds w'Aw + 2 u'Bw. `quadratic` holds the A
    of both models, and `linear` the model's B.
    """

    size: float
    quadratic: np.ndarray
    linear: np.ndarray


@dataclass(frozen=True, eq=False)
class MomentScores:
    """One group on a few items, each measured in the SD that the model gives it.

    `has_means` says whether means and slopes are among the moments.
    """

    draws: Draws
    table: Table
    has_means: bool

    @cached_property
    def _sd(self) -> np.ndarray:
        return self.draws.scale().mean(axis=0)

    @cached_property
    def _implied(self) -> np.ndarray:
        _, columns, noise = self.draws.low_rank()
        covariance = columns @ columns.mT + noise[..., None] * np.eye(len(self._sd))
        sd = np.where(self.table.is_ordinal, self.draws.scale(), self._sd)
        return covariance / sd[:, None] / sd[..., None]

    @cached_property
    def _mean_implied(self) -> np.ndarray:
        return self._implied.mean(axis=0)

    def _axes(self, table: Table) -> np.ndarray:
        return np.sqrt(table.n_obs) * orthonormal(
            design_matrix(self.draws, table.n_obs), table.weight
        )

    def _residuals(self, table: Table) -> np.ndarray:
        """Return the rows' expected deviations from their means."""
        draws, values = self.draws, table.require_rows("A row's score")
        mean = design_matrix(draws, table.n_obs) @ draws.coefficients().mean(axis=0)
        residuals = (values - mean) / self._sd
        for j in table.categories:
            assert draws.thresholds is not None
            cuts = draws.thresholds[:, table.threshold_items == j].mean(axis=0)
            codes, edges = np.nan_to_num(values[:, j]).astype(int), np.r_[-np.inf, cuts, np.inf]
            low, high = (edges[[codes, codes + 1]] - mean[:, j]) / self._sd[j]
            mass = np.maximum(ndtr(high) - ndtr(low), _TINY)
            expected = (normal_density(low) - normal_density(high)) / mass
            residuals[:, j] = np.where(np.isnan(values[:, j]), np.nan, expected)
        nu = None if draws.nu is None else float(draws.nu.mean())
        return GappedRows(residuals, nu).deviations(self._mean_implied)

    def contrasts(self, table: Table, units: Units, at: np.ndarray) -> np.ndarray:
        """Return rows whose cross-product is n times the variance of the mean score.

        `table` is the group's own or a replicate, and its rows are `at` those of the `units`.
        """
        axes, residuals = self._centred(table)
        # The rows' own covariance would absorb much of what a few large units contribute.
        white = residuals @ _power(self._mean_implied, -0.5)
        white /= np.sqrt(np.maximum(table.weight @ white**2 / table.n_obs, _TINY))
        # One row of the matrix at a time, so that no array holds every moment of every row.
        products = (white[:, [j]] * white[:, j:] for j in range(table.n_items))
        blocks = [_contrasts(own, table, units, at) for own in products]
        for block in blocks:
            block[:, 0] *= np.sqrt(0.5)
        if self.has_means:
            blocks += [_contrasts(axis[:, None] * white, table, units, at) for axis in axes.T]
        return np.hstack(blocks) / np.sqrt(table.n_obs)

    @cached_property
    def _misses(self) -> np.ndarray:
        """By (draw, axis, item), the observed means and slopes less the model's."""
        draws, table = self.draws, self.table
        if not self.has_means:
            return np.empty((len(draws), 0, table.n_items))
        axes = self._axes(table)
        mean, sd, slopes, thresholds = implied_margins(draws, table, axes[:, 1:])
        for j in table.categories:
            mean[:, j] = -thresholds[:, table.threshold_items == j].mean(axis=1)
        unit = np.where(table.is_ordinal, sd, self._sd)
        implied = np.concatenate([mean[:, None], slopes], axis=1) / unit[:, None]
        of_mean = (axes.T * table.weight) @ self._residuals(table) / table.n_obs
        return of_mean - (implied - implied.mean(axis=0))

    def moves(self, rng: np.random.Generator) -> np.ndarray:
        """Return by draw its direction from the posterior's mean, in standard errors."""
        n, root = self.table.n_counted, _power(self._mean_implied, 0.5)
        # A latent response's variance always fits, as if it were a parameter.
        sd = 1 + self.table.is_ordinal * rng.normal(size=self._implied.shape[:2]) / np.sqrt(2 * n)
        pull = np.linalg.solve(self._implied * sd[:, None] * sd[..., None], root)
        each = np.hstack([_as_vectors(root @ pull), (self._misses @ pull).reshape(len(pull), -1)])
        return np.sqrt(n) * (each - each.mean(axis=0))

    def misfit(self, observed: np.ndarray) -> Misfit:
        """Compare the posterior's mean with an observed covariance, in the data's units."""
        sd, miss = np.where(self.table.is_ordinal, 1, self._sd), self._misses.mean(axis=0)
        root, precision = (
            _power(observed / np.outer(sd, sd), 0.5),
            np.linalg.inv(self._mean_implied),
        )
        ratios = np.array([root @ precision @ root, root / np.sum(root**2, axis=0) @ root])
        values = np.maximum(np.linalg.eigvalsh(ratios[0]), _LEAST_RATIO)
        discrepancy = np.sum(values - 1 - np.log(values)) + np.sum(miss @ precision * miss)
        size = max(self.table.n_obs * float(discrepancy), _TINY)
        return Misfit(size, ratios - np.eye(len(sd)), miss @ precision @ root)

    def misfit_contrasts(self, misfit: Misfit, units: Units, at: np.ndarray) -> np.ndarray:
        """Return rows whose cross-product is the covariance of the two deviances."""
        table, (axes, residuals) = self.table, self._centred(self.table)
        white = residuals @ _power(residuals.T * table.weight @ residuals / table.n_obs, -0.5)
        terms = np.vecdot(white @ misfit.quadratic, white)
        if self.has_means:
            terms[0] += 2 * np.vecdot(axes @ misfit.linear, white)
        return _contrasts(terms.T, table, units, at)

    def _centred(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the design's axes, and the residuals that they leave."""
        axes, residuals = self._axes(table), self._residuals(table)
        return axes, residuals - axes @ (axes.T * table.weight @ residuals / table.n_obs)
