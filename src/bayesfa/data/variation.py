"""At which levels a column varies: within its clusters, between them, or both."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import special, stats

from bayesfa.core.clusters import Clusters
from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data.problems import listing

# Cluster means that were subtracted and rounded leave under this share of their chance variance.
_CENTRED = 1e-3
# A column that varies in so small a share of the clusters, and holds so little of its variance
# there, is one of the clusters with a few faulty cells.
_FEW_CLUSTERS, _LITTLE_VARIANCE = 0.1, 0.1
# Under this share, the variation within clusters may be no more than values rounded in some rows.
_ROUNDING = 0.01
# Single precision changes a value by less than the first share of it. The second is of the
# column's SD, and keeps real differences beside a large offset.
_PRECISION, _NEGLIGIBLE = 1e-6, 1e-4
# An ordinal item's residual is its unit, and holds about half of its variance within clusters.
ORDINAL_SD = 2**0.5


class Variation:
    """How (row, column) values vary, where `clusters` are the rows'.

    Attributes
    ----------
    means, deviations
        The clusters' means, and the rows less those.
    differs
        By (cluster, column), whether it holds several values.
    """

    def __init__(self, values: np.ndarray, clusters: Clusters) -> None:
        self.clusters, self.means = clusters, clusters.means(values)
        self.deviations = values - self.means[clusters.of_row]
        self.counts = clusters.sums(1.0 - np.isnan(values))
        frame = pd.DataFrame(values)
        grouped = frame.groupby(clusters.of_row)
        least = np.fmin(_PRECISION * frame.abs().max(), _NEGLIGIBLE * frame.std())
        self.differs = (grouped.max() - grouped.min() > least).to_numpy()

    @property
    def within(self) -> np.ndarray:
        """The pooled variance of each column within clusters."""
        df = np.maximum(self.counts - 1, 0).sum(axis=0)
        return np.nansum(self.deviations**2, axis=0) / np.maximum(df, 1)

    @property
    def of_means(self) -> np.ndarray:
        """The variance of the clusters' means, which includes their chance differences."""
        return np.asarray(pd.DataFrame(self.means).var().fillna(0))

    @property
    def is_constant_within(self) -> np.ndarray:
        """Whether each column has one value in every cluster."""
        return np.asarray(~self.differs.any(axis=0))

    @property
    def is_centred(self) -> np.ndarray:
        """Whether all clusters have the same mean, as if theirs had been subtracted."""
        return np.asarray(self.of_means < _CENTRED * self.within / self.counts.mean(axis=0))

    def varying(self, column: int) -> str:
        """Name the clusters within which a column varies."""
        labels = self.clusters.labels[self.differs[:, column]].tolist()
        return f"the cluster{'s' * (len(labels) > 1)} {listing(labels, 3)}"

    def check_slips(self, names: list[str], trusted: Collection[str]) -> None:
        """Refuse a column that describes whole clusters, but for a few cells or for rounding."""
        could_differ = np.sum(self.counts > 1, axis=0)
        is_rare = self.differs.sum(axis=0) <= _FEW_CLUSTERS * could_differ
        is_small = self.within < _LITTLE_VARIANCE * self.of_means
        is_slip = (is_rare & is_small) | (self.within < _ROUNDING * self.of_means)
        for j in np.flatnonzero(is_slip & ~self.is_constant_within):
            if names[j] not in trusted:
                raise DataError(
                    f"{names[j]!r} seems to describe whole clusters, yet varies within "
                    f"{self.varying(int(j))}, as after a slip or rounding. If so, give each "
                    "cluster one value. If the variation is real, name it in allow=[...]."
                )


def rough_responses(table: Table) -> np.ndarray:
    """Return the values, with normal scores in an ordinal item's unit in place of its codes."""
    values, at = table.require_rows("A two-level model").copy(), table.is_ordinal
    ranks = stats.rankdata(values[:, at], axis=0, nan_policy="omit")
    scores = special.ndtri((ranks - 0.5) / np.sum(~np.isnan(ranks), axis=0))
    own = Variation(scores, Clusters(table))
    sd = np.sqrt(np.where(own.is_constant_within, own.of_means, own.within))
    values[:, at] = ORDINAL_SD * (scores - np.nanmean(scores, axis=0)) / np.where(sd > 0, sd, 1)
    return values
