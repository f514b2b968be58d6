"""One draw of a fit, and what it says of some rows."""

from typing import NamedTuple

import numpy as np

from bayesfa.numerics.families import Transformation


class SkewedItems(NamedTuple):
    """The positions of the skewed items, and one draw of their transformation."""

    at: np.ndarray
    transformation: Transformation

    def of_cells(self, items: np.ndarray) -> tuple[np.ndarray, Transformation]:
        """Return which cells of these items are skewed, and the transformation of each of those."""
        is_skewed = np.isin(items, self.at)
        which = np.searchsorted(self.at, items[is_skewed])
        return is_skewed, Transformation(*(field[which] for field in self.transformation))


class Parameters(NamedTuple):
    """A draw as x = mean + loadings z + e, in the data's own units, with z ~ N(0, I).

    The scores of interest are ``origin + readout @ z``. With `nu`, z and e are divided by the root
    of the row's weight. An ordinal item is on its latent scale, which `thresholds` cut. Where rows
    differ in their regressors, `mean` and the scores' `origin` have a first axis of rows.

    For a skewed item x is its normal response, and for a count its log rate without the offset.
    """

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    readout: np.ndarray
    nu: float | None
    thresholds: np.ndarray
    origin: np.ndarray | float = 0.0
    skew: SkewedItems | None = None

    def mean_of(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the means of these cells."""
        return self.mean[items] if self.mean.ndim == 1 else self.mean[rows, items]

    def responses(self, values: np.ndarray) -> np.ndarray:
        """Return (row, item) values with each skewed item's normal response in its place."""
        if self.skew is None:
            return values
        result = values.copy()
        result[:, self.skew.at] = self.skew.transformation.forward(values[:, self.skew.at])
        return result

    def log_jacobian(self, values: np.ndarray) -> np.ndarray | float:
        """Return by row what turns the log density of the responses into that of the values."""
        if self.skew is None:
            return 0.0
        return np.nansum(self.skew.transformation.log_jacobian(values[:, self.skew.at]), axis=1)


class Conditional(NamedTuple):
    """What one draw says of the scores, by (row, factor), and of the gaps, in row order.

    A gap in an ordinal item has `probabilities` by (gap, category) in place of moments. The
    moments of a count are in counts, and those of a skewed item are of its response.
    """

    score_mean: np.ndarray
    score_variance: np.ndarray
    gap_mean: np.ndarray
    gap_variance: np.ndarray
    probabilities: np.ndarray
