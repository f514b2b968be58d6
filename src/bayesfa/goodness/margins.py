"""Where each item's response lies, how it spreads and how it follows the regressors.

An ordinal item's response has no unit of its own. The thresholds that its answers give are
regressed on the model's: the intercept is a miss in the response's mean, the slope is the model's
SD over the response's, and what remains is misfit of single thresholds.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from bayesfa.classical.moments import weighted_positions
from bayesfa.core.table import Table
from bayesfa.fits.conditional import least_squares
from bayesfa.fits.draws import Draws
from bayesfa.goodness.slopes import design_matrix
from bayesfa.numerics.polychoric import probit_regression

# Thresholds that vary less than this say little of an SD, so it is taken to be the model's. One
# threshold says nothing of it.
_NARROW = 0.02
# Beyond this ratio of SDs, what differs counts as misfit of single thresholds.
_MOST_RATIO = 3.0


class Margins(NamedTuple):
    """The items one by one, at the regressors' mean. A model's have a first axis of draws.

    A latent response has the mean 0 and the SD 1. `slopes` are by (axis, item), on uncorrelated
    axes of variance 1 that span the regressors.
    """

    mean: np.ndarray
    sd: np.ndarray
    slopes: np.ndarray
    thresholds: np.ndarray


class Misses(NamedTuple):
    """How far a model's margins are from the observed ones, in the observed SDs.

    Attributes
    ----------
    coefficients
        By (draw, 1 + axis, item), the misses of the means and then of the slopes.
    sd_ratio, uneven
        By (draw, item), the model's SD, and the mean square of what no mean and SD would mend in
        the thresholds.
    """

    coefficients: np.ndarray
    sd_ratio: np.ndarray
    uneven: np.ndarray


def implied_margins(draws: Draws, table: Table, axes: np.ndarray) -> Margins:
    """Return those of each draw."""
    design, coefficients = design_matrix(draws, table.n_obs), draws.coefficients()
    shares = table.weight / table.n_obs
    mean, slopes = shares @ design @ coefficients, (axes.T * shares) @ design @ coefficients
    thresholds = np.empty((len(draws), 0)) if draws.thresholds is None else draws.thresholds
    thresholds = thresholds - mean[:, table.threshold_items]
    return Margins(np.where(table.is_ordinal, 0, mean), draws.scale(), slopes, thresholds)


def observed_margins(values: np.ndarray, table: Table, axes: np.ndarray) -> Margins:
    """Estimate them without the factor model, for these values of the table's items."""
    continuous, p = ~table.is_ordinal, table.n_items
    at = weighted_positions(np.hstack([values, axes]), table.weight)
    values, axes = values[at], axes[at]
    mean, sd, slopes = np.zeros(p), np.ones(p), np.zeros((axes.shape[1], p))
    slopes[:, continuous] = least_squares(axes, values[:, continuous])
    net = values[:, continuous] - axes @ slopes[:, continuous]
    mean[continuous], sd[continuous] = np.nanmean(net, axis=0), np.nanstd(net, axis=0)
    thresholds = np.empty(len(table.threshold_items))
    for j, labels in table.categories.items():
        slopes[:, j], thresholds[table.threshold_items == j] = _probit(
            values[:, j], len(labels), axes
        )
    return Margins(mean, sd, slopes, thresholds)


def _probit(codes: np.ndarray, size: int, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and thresholds of an item, some of whose categories may be empty."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=size)
    # Half a row beyond a threshold keeps it finite.
    marginal = ndtri(np.clip(np.cumsum(counts)[:-1], 0.5, counts.sum() - 0.5) / counts.sum())
    if not axes.shape[1]:
        return np.empty(0), marginal
    slopes, edges = probit_regression(codes, axes)
    thresholds = edges[np.cumsum(counts > 0)[:-1]]
    return slopes, np.where(
        np.isfinite(thresholds), thresholds, marginal * np.sqrt(1 + slopes @ slopes)
    )


def misses(observed: Margins, implied: Margins, table: Table) -> Misses:
    """Compare observed margins with those of each draw."""
    mean, ratio = (observed.mean - implied.mean) / observed.sd, implied.sd / observed.sd
    uneven = np.zeros_like(mean)
    for j in table.categories:
        own = table.threshold_items == j
        mean[:, j], ratio[:, j], uneven[:, j] = _line(
            observed.thresholds[own], implied.thresholds[:, own]
        )
    slopes = observed.slopes / observed.sd - implied.slopes * (ratio / implied.sd)[:, None]
    return Misses(np.concatenate([mean[:, None], slopes], axis=1), ratio, uneven)


def _line(observed: np.ndarray, implied: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return by draw the miss in one response's mean, the ratio of its SDs, and what is uneven."""
    # Each threshold counts by the precision with which answers give it.
    logs = -(implied**2) - log_ndtr(implied) - log_ndtr(-implied)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    centre, observed_centre = np.vecdot(weights, implied), weights @ observed
    x, y = implied - centre[:, None], observed - observed_centre[:, None]
    ratio = (np.vecdot(weights, x * y) + _NARROW) / (np.vecdot(weights, x**2) + _NARROW)
    ratio = np.clip(ratio, 1 / _MOST_RATIO, _MOST_RATIO)
    # Lower thresholds mean a higher response.
    return (
        ratio * centre - observed_centre,
        ratio,
        np.vecdot(weights, (y - ratio[:, None] * x) ** 2),
    )
