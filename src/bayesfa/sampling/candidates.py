"""The pairs of items for which the buffet sampler proposes a column of their own."""

import numpy as np

from bayesfa.models.leading_axes import beyond_noise, centred, principal_axes
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.rows import Rows


def likely_pairs(rows: Rows) -> np.ndarray:
    """Pair items with their closest partner after the leading components, and keep the closest.

    Any fixed list leaves the posterior as it is, so a rough one will do.
    """
    left = centred(rows)
    if left.shape[1] < 3:
        return np.empty((0, 2), dtype=np.int64)
    axes, eigenvalues = principal_axes(rows)
    leading = axes[:, : beyond_noise(eigenvalues, len(left), rows.n)]
    left -= leading @ (leading.T @ left)
    left /= np.linalg.norm(left, axis=1, keepdims=True) + 1e-300
    items = np.arange(len(left))
    partner, closeness = items.copy(), np.zeros(len(left))
    for part in chunks(len(left), len(left)):
        block = np.abs(left[part] @ left.T)
        block[np.arange(len(block)), items[part]] = -1.0
        partner[part], closeness[part] = block.argmax(axis=1), block.max(axis=1)
    closest = np.argsort(-closeness)[: max(10, len(left) // 2)]
    return np.unique(np.sort(np.column_stack([items, partner])[closest]), axis=0)
