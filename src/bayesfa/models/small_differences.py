"""The learned size of the small differences between groups."""

import numpy as np

from bayesfa.models.estimands import sd_over_scale
from bayesfa.models.layout.small_terms import SMALL_INTERCEPTS, SMALL_VARIANCE
from bayesfa.models.structure import Arrays, Structure
from bayesfa.numerics.pieces import in_pieces


def small_sd(structure: Structure, free: Arrays) -> np.ndarray:
    """Return by draw the SD of the small differences, in the items' average SD within a group."""
    n, p, k = structure.shapes["loadings"]
    items = np.unique(structure.filled_by("effects", SMALL_INTERCEPTS)[-1])

    def item_variance(part: slice) -> np.ndarray:
        matrices = structure.matrices({name: values[part] for name, values in free.items()})
        loadings, factors = matrices["loadings"], structure.factor_covariance(matrices)
        variance = np.vecdot(loadings @ factors[..., :k, :k], loadings) + matrices["noise"]
        return variance[..., items].mean(axis=(1, 2))

    variance = in_pieces(item_variance, len(free[SMALL_VARIANCE]), n * p * k)
    return np.sqrt(free[SMALL_VARIANCE][:, 0] / variance) / sd_over_scale(free)
