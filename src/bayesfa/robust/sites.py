"""Each cell of a row as a normal observation of the row's scores, by expectation propagation.

A continuous cell is one already, and a gap is one without precision. A rating or a count gets
the normal that gives the scores the same mean and variance as the cell does. The derivatives of the
row's log-likelihood are then those of a normal row (Seeger 2005).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from bayesfa.numerics.families import log_rate_nodes
from bayesfa.numerics.polychoric import normal_density

# Parallel updates of all cells. The last changes a score by under a hundredth of its SD.
_PASSES = 6
# Stands for an infinite threshold, in SDs.
_FAR = 30.0
_NODES = 9
# From the means and SDs of some cells' responses: the slope of each cell's log probability in that
# mean, and minus its curvature.
type Tilt = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Sites(NamedTuple):
    """What rows say of their standard normal scores z, in the model y = columns z + noise.

    Attributes
    ----------
    precision, pull
        By (row, item), each cell's precision and that times its value. Complete continuous rows
        share one row of precisions.
    mean, covariance
        Of the scores, by row or for all rows.
    """

    precision: np.ndarray
    pull: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    def explained(self, columns: np.ndarray) -> np.ndarray:
        """Return by (row, item) the variance of columns z."""
        return self.covariance.reshape(len(self.covariance), -1) @ _outer(columns).T

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        """Return by (row, item) the slope of the log-likelihood in the cell's mean."""
        return self.pull - self.precision * (self.mean @ columns.T)


def _outer(columns: np.ndarray) -> np.ndarray:
    return (columns[:, :, None] * columns[:, None]).reshape(len(columns), -1)


def _condition(precision: np.ndarray, pull: np.ndarray, columns: np.ndarray) -> Sites:
    m = columns.shape[1]
    information = (precision @ _outer(columns)).reshape(len(precision), m, m)
    covariance, total = np.linalg.inv(np.eye(m) + information), pull @ columns
    mean = total @ covariance[0] if len(covariance) == 1 else np.matvec(covariance, total)
    return Sites(precision, pull, mean, covariance)


def given_values(residuals: np.ndarray, columns: np.ndarray, noise: np.ndarray) -> Sites:
    """Condition on (row, item) residuals from the rows' means, with NaN for gaps."""
    gaps = np.isnan(residuals)
    if not gaps.any():
        return _condition(1 / noise[None], residuals / noise, columns)
    return _condition(~gaps / noise, np.nan_to_num(residuals) / noise, columns)


def cavity(
    mean: np.ndarray, variance: np.ndarray, precision: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take each cell's own site out of the mean and variance of its common part."""
    variance = variance / (1 - precision * variance)
    return mean - variance * slopes, variance


def matched(
    mean: np.ndarray, variance: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision and pull of the sites that tilt a `cavity` as their cells do."""
    left = 1 - curvature * variance
    return curvature / left, (curvature * mean + slope) / left


def refined(
    start: Sites, tilt: Tilt, at: np.ndarray, columns: np.ndarray, noise: np.ndarray
) -> tuple[Sites, np.ndarray, np.ndarray]:
    """Condition also on the items `at`, whose cells are not normal.

    Returns too the mean and SD of each one's response given the other cells, less the row's mean.
    """
    given = start
    for _ in range(_PASSES):
        fitted, slopes = given.mean @ columns[at].T, given.residuals(columns)[:, at]
        mean, variance = cavity(
            fitted, given.explained(columns[at]), given.precision[:, at], slopes
        )
        sd = np.sqrt(variance + noise[at])
        precision, pull = given.precision.copy(), given.pull.copy()
        precision[:, at], pull[:, at] = matched(mean, variance, *tilt(mean, sd))
        given = _condition(precision, pull, columns)
    return given, mean, sd


def edge_slopes(bounds: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes of log P(low < x < high) in both, and minus its curvature in x's mean.

    `bounds` are by (2, row, item), from that mean. A gap has infinite ones.
    """
    z = np.clip(bounds / sd, [[[-_FAR]], [[1 - _FAR]]], [[[_FAR - 1]], [[_FAR]]])
    # In the upper tail, the difference of two values near 1 would lose its digits.
    tails = ndtr(np.where(z[0] > 0, -z, z))
    ratios = normal_density(z) / np.maximum(np.abs(tails[1] - tails[0]), 1e-300)
    ratios[0] *= -1
    curvature = np.sum(z * ratios, axis=0) + ratios.sum(axis=0) ** 2
    return ratios / sd, np.clip(curvature, 0, 1) / sd**2


def count_tilt(
    counts: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `Tilt` of counts, with NaN for gaps, whose log rates have this mean and SD."""
    nodes, weights = log_rate_nodes(np.nan_to_num(counts), mean, sd**2, _NODES)
    z, weights, seen = (nodes - mean) / sd, softmax(weights, axis=0), ~np.isnan(counts)
    shift = np.sum(weights * z, axis=0)
    left = np.sum(weights * (z - shift) ** 2, axis=0)
    return seen * shift / sd, seen * np.clip(1 - left, 0, 1) / sd**2
