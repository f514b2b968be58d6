"""How far the draws of many quantities move when a density is raised to a power near 1.

The measure is that of Kallioinen et al. (2024) and of ArviZ. ArviZ sorts each quantity four times
for each density, which took half a minute for the loadings of 1000 items.
"""

import numpy as np
from scipy.special import softmax

from bayesfa.numerics.pieces import chunks

_POWERS = (0.99, 1.01)
# The temporary arrays of a piece, which should all fit in the processor's second cache.
_TEMPORARIES = 8


def _distance(widths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the cumulative Jensen-Shannon distance between plain and weighted draws.

    Both arrays are by (quantity, draw), in the draws' order. `widths` holds the steps between them.
    """
    plain = np.arange(1, weights.shape[1]) / weights.shape[1]
    weighted = np.cumsum(weights[:, :-1], axis=1) + np.finfo(float).tiny
    both = plain + weighted
    terms = weighted * np.log2(2 * weighted / both) + plain * np.log2(2 * plain / both)
    return np.sqrt(np.maximum(np.vecdot(terms, widths), 0) / np.vecdot(both, widths))


def sensitivities(draws: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Return by (density, quantity) the measure for (draw, quantity) and (density, draw).

    A constant has 0.
    """
    result = np.zeros((len(log_densities), draws.shape[1]))
    varying = np.flatnonzero(np.ptp(draws, axis=0) > 1e-12)
    for part in chunks(len(varying), _TEMPORARIES * len(draws)):
        values = draws.T[varying[part]]
        order = np.argsort(values, axis=1)
        widths = np.diff(np.take_along_axis(values, order, axis=1))
        for at in np.flatnonzero(np.ptp(log_densities, axis=1) > 0):
            for power in _POWERS:
                # So near a power of 1, the weights have no tail to smooth.
                weights = softmax((power - 1) * log_densities[at])[order]
                # The distance depends on which end the draws are counted from.
                ends = _distance(widths, weights), _distance(widths[:, ::-1], weights[:, ::-1])
                result[at, varying[part]] += np.maximum(*ends) / abs(np.log2(power)) / len(_POWERS)
    return result
