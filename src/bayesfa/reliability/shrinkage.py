"""How far a prior that is centred on zero has shrunk the common variance of a sum of items.

Such a prior moves each loading towards zero, and makes up for that by the loading's spread, which
keeps the item's communality right. In a sum of items that all point one way, the spreads cancel
and the moves add up. A user who states the items' signs knows more than that prior, so omega then
undoes the moves. Signs that were chosen from the same data flatter the sum, and need the shrinkage.
"""

import numpy as np

from bayesfa.fits.draws import Draws

# The gain is a mean over draws, and so many give it well enough.
_DRAWS = 200
# Loadings that would have to be more than doubled come from the prior, and not from the data.
_LARGEST_STEP = 1.0
# A Schmid-Leiman solution has one column more than its rank.
_RANK_TOLERANCE = 1e-10


def _pulls(draws: Draws, listed: np.ndarray | None) -> np.ndarray:
    """Return the slope of minus the log prior in each item's loadings on uncorrelated factors.

    The prior's learned covariance is about the mean square of the loadings that share it: all
    rows, or those that a pattern has `listed` in one column.
    """
    if listed is None:
        columns = draws.standardised()[0][..., : len(draws.factors)]
        covariance = columns.mT @ columns / len(draws.items)
        return columns @ np.linalg.pinv(covariance, _RANK_TOLERANCE, hermitian=True)
    own = draws.loadings * listed
    return own * listed.sum(axis=0) / np.sum(own**2, axis=1, keepdims=True) @ draws.root


def common_gain(draws: Draws, weights: np.ndarray, rows: int, listed: np.ndarray | None) -> float:
    """Return the factor by which a sum's common variance would grow without the prior's pull.

    Given the scores, item j's loadings have the covariance u_j I / (n - k - 2), for n `rows`.
    The prior has moved them by that times its slope. `listed` is a pattern's (item, factor) mask.
    """
    k, common, lost = len(draws.factors), 0.0, 0.0
    for some in draws.thinned(_DRAWS).pieces():
        total = weights @ some.standardised()[0][..., :k]
        shares = weights * some.uniqueness / max(rows - k - 2, 1)
        common += np.sum(total**2)
        lost += np.sum(total * np.vecmat(shares, _pulls(some, listed)))
    return float(1 + np.clip(lost / common, 0, _LARGEST_STEP)) ** 2
