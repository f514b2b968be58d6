"""Whether the draws determine a factor's sign. Plain arrays only.

Matching gives every draw the sign that agrees with the mean, so that even noise has mean loadings.
No matching changes the covariance that a column l adds between items. Along the mean's direction u
it is c = (u'l)^2 - sum(u^2 l^2). Where c can be zero, the draws pass freely from l to -l.
"""

import numpy as np

# A factor's c lies at least so many posterior SDs above zero.
MIN_CLEARANCE = 2.0
# Above this it is beyond doubt. Between the two it must also be larger than noise makes it:
SURE_CLEARANCE = 3.5
# chance correlations have eigenvalues up to v + 2 sqrt(v), with v = sum(psi^2) / n. The priors
# shrink that to less than this share.
NOISE_EDGE = 0.8


def is_determined(column: np.ndarray, noise: np.ndarray, n_obs: int, *, own: bool = False) -> bool:
    """Judge matched (draw, item) loadings, given each item's noise variance.

    With `own`, what a column adds to an item's own variance counts too. That is so in PPCA,
    where the noise cannot take it up.
    """
    mean = column.mean(axis=0)
    if not mean.any():
        return False
    direction = mean / np.linalg.norm(mean)
    shared = (column @ direction) ** 2 - (0 if own else column**2 @ direction**2)
    size, spread = shared.mean(), shared.std()
    ratio = (noise[mean != 0] ** 2).sum() / n_obs
    chance = NOISE_EDGE * (ratio + 2 * np.sqrt(ratio))
    return bool(size > spread * (MIN_CLEARANCE if size > chance else SURE_CLEARANCE))


def weakest_contrast(loadings: np.ndarray, factor_corr: np.ndarray | None) -> np.ndarray:
    """Return the (draw, item) loadings on the combination of factors that explains least.

    A rotation can spread one real factor over two columns. Both then look firm, and only their
    difference is noise.
    """
    if factor_corr is not None:
        values, vectors = np.linalg.eigh(factor_corr)
        loadings = loadings @ (vectors * np.sqrt(np.maximum(values, 0))[:, None, :] @ vectors.mT)
    mean = loadings.mean(axis=0)
    return loadings @ np.linalg.eigh(mean.T @ mean)[1][:, 0]


def reversed_share(loadings: np.ndarray) -> np.ndarray:
    """Return the share of draws, on the first axis, whose sign is not that of their mean."""
    return (loadings * loadings.mean(axis=0) < 0).mean(axis=0)
