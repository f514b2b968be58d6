"""Reliability coefficients on plain arrays, with the draws on the first axis."""

import numpy as np
from scipy.special import ndtr

from bayesfa.numerics.polychoric import normal_density

# The series ends once the largest correlation to that power is below this. The most terms reach
# it for correlations up to 0.977, and the terms of higher ones shrink by their coefficients.
_TOLERANCE, _MAX_TERMS = 1e-4, 400


def categorical_omega(
    weights: np.ndarray, common: np.ndarray, implied: np.ndarray, cuts: np.ndarray
) -> np.ndarray:
    """Return the reliability of a weighted sum of category codes (Green and Yang 2009).

    It is the covariance of two parallel forms over the variance of one. By Mehler's formula,
    codes whose responses correlate r have covariance sum_m r^m a_m b_m, where an item's a_m is
    sum_t phi(t) He_(m-1)(t) / sqrt(m!) over its thresholds t.

    `common` is L Phi L' of the common factors, and `implied` the latent correlations. `cuts` is
    (draw, item, threshold), padded with NaN. An item without thresholds is continuous.
    """
    is_cut = ~np.isnan(cuts)
    continuous, cuts = ~is_cut.any(axis=-1), np.nan_to_num(cuts)
    above = is_cut * ndtr(-cuts)
    # E[code^2] is the sum of (2 c - 1) P(code >= c).
    variance = above @ (2 * np.arange(cuts.shape[-1]) + 1.0) - above.sum(axis=-1) ** 2
    total = np.vecdot(weights**2, np.where(continuous, 1.0, variance))
    between = implied * (1 - np.eye(implied.shape[-1]))
    largest = max(np.abs(common).max(), np.abs(between).max(), _TOLERANCE)
    terms = min(int(np.log(_TOLERANCE) / np.log(min(largest, 1 - _TOLERANCE))) + 1, _MAX_TERMS)

    # phi(t) He_m(t) / sqrt(m!) for m - 2 and m - 1.
    before, hermite = np.zeros_like(cuts), is_cut * normal_density(cuts)
    true, common_power, between_power = np.zeros(len(cuts)), common.copy(), between.copy()
    for m in range(1, terms + 1):
        a = weights * (hermite.sum(axis=-1) / np.sqrt(m) + (m == 1) * continuous)
        true += np.vecdot(a, np.matvec(common_power, a))
        total += np.vecdot(a, np.matvec(between_power, a))
        common_power *= common
        between_power *= between
        before, hermite = hermite, (cuts * hermite - np.sqrt(m - 1) * before) / np.sqrt(m)
    return true / total
