"""What a buffet's completed rows say about the scores, kept so that its columns can correlate."""

import numpy as np

from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.types import State

# Their key among the arrays that the chains fill.
PRODUCTS = "score_products"


def score_products(rows: Rows, state: State) -> np.ndarray:
    """Return L'W and W'E'E W, for W = Psi^-1 L and the rows' deviations E from their means.

    The state may have a first axis of draws, which the result then has too.
    """
    weighted = (state.loadings / state.noise[..., None]).mT
    projected = weighted @ rows.columns - weighted @ state.mean.mT @ rows.design
    return np.stack([weighted @ state.loadings, projected @ projected.mT], axis=-3)
