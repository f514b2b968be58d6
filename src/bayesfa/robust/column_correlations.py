"""The correlations of a buffet's common columns, which its model holds at zero.

A general column could stand for correlations between factors, but it needs an entry for every item.
With many items or few rows the prior would rather keep the columns sparse, and let their scores
correlate. The loadings are then right, and all correlations across factors are too near zero. So
each draw is given the correlations that its scores have, as in a model where those are free.
"""

import numpy as np

from bayesfa.fits.joining import ScoreProducts
from bayesfa.models.counting import common_columns
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import by_draw
from bayesfa.numerics.wishart import wishart_root

# Turns of drawing the scores and their correlations. Unreliable scores need more than one to forget
# that they began uncorrelated, and more would let those of faint columns wander.
_TURNS = 2


def drawn_correlations(
    products: np.ndarray, n: int, is_common: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return by draw the correlations of the common columns, given `score_products` of n rows."""
    information, k = products[:, 0], products.shape[-1]
    # Any rows with these products will do. All but so many of them are zero.
    values, vectors = np.linalg.eigh(products[:, 1])
    rank = min(n, k)
    projected = (vectors * np.sqrt(np.maximum(values, 0))[:, None])[..., k - rank :]
    is_free = is_common[:, :, None] & is_common[:, None] & ~np.eye(k, dtype=bool)
    corr = np.broadcast_to(np.eye(k), information.shape)
    for _ in range(_TURNS):
        covariance = np.linalg.inv(np.linalg.inv(corr) + information)
        root = np.linalg.cholesky(covariance)
        seen = covariance @ projected + root @ rng.standard_normal(projected.shape)
        scores = np.concatenate([seen, root @ wishart_root(n - rank, root.shape, rng)], axis=2)
        # An inverse Wishart whose every variance has about n degrees, whatever the truncation.
        half = np.linalg.solve(
            wishart_root(n + k, root.shape, rng),
            np.linalg.cholesky(scores @ scores.mT + np.eye(k)).mT,
        )
        half /= np.linalg.norm(half, axis=1, keepdims=True)
        corr = np.where(is_free, half.mT @ half, np.eye(k))
    return corr


def column_correlations(
    spec: Spec, loadings: np.ndarray, products: ScoreProducts, rng: np.random.Generator
) -> np.ndarray:
    """Return by draw those of all columns, given the posterior's standardised loadings."""
    k = spec.k
    values = products.values.reshape(-1, 2, k, k)
    loadings = loadings.reshape(len(values), -1, k)
    is_common = np.concatenate([common_columns(loadings[part]) for part in by_draw(loadings)])
    corr = np.zeros((len(values), k, k))
    for level, n in enumerate(products.n_rows):
        at = spec.levels.factors(level) if spec.levels else np.arange(k)
        own = values[..., at[:, None], at]
        for part in by_draw(corr) if len(at) else ():
            corr[part, at[:, None], at] = drawn_correlations(own[part], n, is_common[part, at], rng)
    return corr
