"""What the related items say about each row."""

import numpy as np


def standardised(values: np.ndarray) -> np.ndarray:
    """Return columns of mean 0 and SD 1, with 0 for gaps."""
    seen = ~np.isnan(values)
    count = np.maximum(seen.sum(axis=0), 1)
    centred = np.where(seen, values - np.nansum(values, axis=0) / count, 0.0)
    sd = np.sqrt(np.sum(centred**2, axis=0) / count)
    return centred / np.where(sd > 0, sd, 1.0)


def predicted(z: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Predict `columns` of the standardised `z`: the other items, weighted by their correlations.

    A row has no part in its own weights, so unrelated items predict nothing. The result is
    standardised, and NaN where a row has no other answer.
    """
    own, squares = z[:, columns], z**2
    weights = z.T @ own
    weights[columns, np.arange(len(columns))] = 0
    guess = z @ weights - own * (squares.sum(axis=1)[:, None] - own**2)
    support = (z != 0) @ np.abs(weights)
    guess /= np.where(support > 0, support, np.nan)
    return np.where(support > 0, standardised(guess), np.nan)
