"""Rounding the weights of rows to whole numbers, so that their weighted moments hardly change."""

import numpy as np

# Wider rows are balanced on so many principal components.
_MOST_COLUMNS = 60


def balanced_counts(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Round each weight up or down, keeping the count, means and cross-products of the rows.

    Rounding at random would add the noise of a second sample. This starts from systematic rounding,
    and then changes the row that most reduces |sum (count - weight) z z'|, until none does.
    `values` are standardised and complete. The result does not depend on the order of the rows.
    """
    order = np.lexsort([*values.T[:_MOST_COLUMNS], weights])
    floor = np.floor(weights[order] + 1e-9)
    rest = weights[order] - floor
    is_up = np.diff(np.floor(np.append(0, rest.cumsum()) + 0.5)) > 0
    z = _whitened(values[order])

    size = np.where(rest > 1e-9, np.sum(z**2, axis=1) ** 2, np.inf)
    overlap = np.vecdot(z @ (z.T * (is_up - rest) @ z), z)
    step = 1.0 - 2 * is_up
    for _ in range(len(z)):
        change = 2 * step * overlap + size
        if change[row := change.argmin()] >= 0:
            break
        overlap += step[row] * (z @ z[row]) ** 2
        step[row] *= -1
    counts = np.empty(len(z))
    counts[order] = floor + (step < 0)
    return counts


def _whitened(values: np.ndarray) -> np.ndarray:
    """Return uncorrelated columns after a constant, which is large enough to hold the means."""
    columns, singular, _ = np.linalg.svd(values, full_matrices=False)
    columns = columns[:, singular > 1e-8 * singular[0]][:, :_MOST_COLUMNS] * np.sqrt(len(values))
    constant = np.full(len(values), 1 + np.sqrt(columns.shape[1]) / 2)
    return np.column_stack([constant, columns])
