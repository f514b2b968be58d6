"""What a statistic says of the population's misfit."""

import numpy as np
from scipy import stats
from scipy.special import ndtr, stdtrit

# Evenly spaced quantiles stand in for draws.
_QUANTILES = (np.arange(2000) + 0.5) / 2000
# The distribution is computed at so many points, within so many SDs of the estimate.
_POINTS, _REACH = 400, 8


def noncentrality(
    excess: float, null_mean: float, null_variance: float, growth: float, df: float = np.inf
) -> np.ndarray:
    """Return quantiles of the confidence distribution of L, by which misfit raises a statistic.

    The statistic T was `excess` above its `null_mean`. Given L, it is taken for a multiple of a
    non-central chi-square with the mean null_mean + L and the variance null_variance + 4 growth L.
    The probability of a misfit up to L is that of a larger T given L, so L is 0 with the
    probability of the classical p-value. For normal rows and a small misfit, its quantiles are the
    limits of the classical interval. Variances that rest on `df` degrees of freedom widen it as
    they do Student's t.
    """
    statistic = null_mean + excess
    if statistic <= 0:
        return np.zeros_like(_QUANTILES)
    # The root of L has about the same SD whatever its size.
    reach = _REACH * np.sqrt(growth)
    highest = np.sqrt(max(excess, 0) + _REACH * np.sqrt(null_variance)) + reach
    lowest = np.sqrt(max(excess - _REACH * np.sqrt(null_variance), 0)) - reach
    grid = np.linspace(max(lowest, 0), highest, _POINTS) ** 2
    unit = (null_variance + 4 * growth * grid) / (2 * null_mean + 4 * grid)
    below = stats.ncx2.sf(statistic / unit, null_mean / unit, grid / unit)
    return np.interp(ndtr(stdtrit(df, _QUANTILES)), np.maximum.accumulate(below), grid)
