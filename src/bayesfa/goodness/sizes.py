"""SRMR and the other sums over all residuals."""

from typing import NamedTuple

import numpy as np

from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.goodness.observed import Joint, Pairwise
from bayesfa.goodness.slopes import Slopes
from bayesfa.numerics.pieces import chunks, spread_evenly


class Sizes(NamedTuple):
    """The size of the residuals in each draw, and the SRMR of the posterior mean."""

    srmr: np.ndarray
    frobenius_error: np.ndarray
    mean_abs_residual: np.ndarray
    srmr_of_mean: float


class _Squares:
    """A running sum of squared residuals, of each draw and of the draws' mean."""

    def __init__(self, n_draws: int) -> None:
        self.by_draw, self.of_mean = np.zeros(n_draws), 0.0

    def add(self, residuals: np.ndarray) -> None:
        """Add (draw, moment) residuals."""
        self.by_draw += np.vecdot(residuals, residuals)
        self.of_mean += float(np.sum(residuals.mean(axis=0) ** 2))


def _counts_means(table: Table, ties_means: bool) -> bool:
    """Whether lavaan's SRMR would: with groups, gaps or tied means, unless an item is ordinal."""
    has_means = bool(table.background.groups) or ties_means
    if table.values is None:
        return has_means and getattr(table.moments, "mean", None) is not None
    has_gaps = np.isnan(table.values).any()
    return bool(has_means or has_gaps) and not table.categories


def residual_sizes(
    observed: Joint | Pairwise, draws: Draws, table: Table, slopes: Slopes, ties_means: bool = False
) -> Sizes:
    """Sum the residuals of the correlations, the covariances and, for SRMR, all the moments.

    SRMR is the root mean square of (s_ij - sigma_ij) / sqrt(s_ii s_jj) over i <= j, and where
    means count of (m_i - mu_i) / sqrt(s_ii) too. Regressors are among the variables, and their
    own moments fit exactly. `observed` and `draws` are net of the `slopes`.
    """
    # An item with one answer has no SD to measure its residuals in.
    varies = observed.sd > 0
    sd = np.where(varies, observed.sd, draws.scale().mean(axis=0))
    whole_sd = np.sqrt(sd**2 + np.sum(slopes.observed**2, axis=1))
    explained, implied = (own / whole_sd[:, None] for own in (slopes.observed, slopes.implied))
    ratio, net_share = draws.scale() / sd, sd / whole_sd

    variance, squares = varies * (sd / sd.max()) ** 2, _Squares(len(draws))
    error, norm = (1 - ratio**2) ** 2 @ variance**2, (variance**2).sum()
    absolute, n_pairs = np.zeros(len(draws)), 0
    for pairs in observed.pairs():
        left, right = pairs.left, pairs.right
        weights, total = 2 * variance[left] * variance[right], np.zeros(len(left))
        observed_by_slopes = pairs.products(explained[None])
        for part in chunks(len(draws), 2 * len(weights) + len(variance)):
            corr = pairs.implied(draws.take(part))
            absolute[part] += np.abs(pairs.observed - corr).sum(axis=1)
            corr *= ratio[part].take(left, axis=1) * ratio[part].take(right, axis=1)
            residual = pairs.observed - corr
            error[part] += residual**2 @ weights
            if slopes.regressors.size:
                residual *= net_share[left] * net_share[right]
                residual += observed_by_slopes - pairs.products(implied[part])
            squares.by_draw[part] += np.vecdot(residual, residual)
            total += residual.sum(axis=0)
        squares.of_mean += float(total @ total) / len(draws) ** 2
        norm += pairs.observed**2 @ weights
        n_pairs += len(weights)

    variances = (ratio * net_share) ** 2 + np.sum(implied**2, axis=2)
    squares.add((1 - variances)[:, varies])
    squares.add(((explained - implied)[:, varies] @ slopes.regressors).reshape(len(draws), -1))
    p, q = int(varies.sum()), slopes.regressors.shape[1]
    n_moments: float = n_pairs + p + p * q + q * (q + 1) // 2
    if _counts_means(table, ties_means):
        assert observed.mean is not None and draws.item_mean is not None
        squares.add(((observed.mean - draws.item_mean) / whole_sd)[:, varies])
        n_moments += p + q
    # The variance of a latent response fits by definition.
    if not n_pairs and not (varies & ~table.is_ordinal).any():
        n_moments = norm = np.nan
    return Sizes(
        np.sqrt(squares.by_draw / n_moments),
        np.sqrt(error / norm),
        absolute / (n_pairs or np.nan),
        float(np.sqrt(squares.of_mean / n_moments)),
    )


def pooled(sizes: list[Sizes], counts: list[int]) -> Sizes:
    """Average each size by the rows of the groups that have it, as lavaan's SRMR is."""
    least = min(len(own.srmr) for own in sizes)

    def average(by_group: list[np.ndarray]) -> np.ndarray:
        known = ~np.isnan(by_group)
        weights = known * np.array(counts)[:, None]
        total = np.where(known.any(axis=0), weights.sum(axis=0), np.nan)
        return np.nansum(weights * by_group, axis=0) / total

    srmr, frobenius, absolute = (
        average([own[spread_evenly(len(own), least)] for own in by_group])
        for by_group in zip(*(own[:-1] for own in sizes), strict=True)
    )
    of_mean = average([np.array([own.srmr_of_mean]) for own in sizes])
    return Sizes(srmr, frobenius, absolute, float(of_mean[0]))
