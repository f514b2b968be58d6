"""The few sizes to which the clusters of a two-level model are filled up.

Each distinct size would be a group of the general sweep. A cluster is instead given imaginary rows,
until it has the next of a few sizes. Only the mean of those rows has to be drawn.
"""

from typing import NamedTuple

import numpy as np

from bayesfa.core.clusters import Clusters
from bayesfa.models.spec import Spec

# So many sizes stay as they are. Otherwise no cluster is filled up to more than so many times its
# rows: more imaginary ones would hold the chain back.
_FEW_SIZES, _MOST_GROWTH = 3, 1.5


class SizeClasses(NamedTuple):
    """The `sizes` in increasing order, and the position among them `of_cluster`.

    The groups of the sweep are the rows within clusters, the means of each class, and last the
    clusters' effects, which have no rows there. `n_rows` are theirs.
    """

    sizes: np.ndarray
    of_cluster: np.ndarray
    n_rows: np.ndarray

    @property
    def multiples(self) -> np.ndarray:
        """Each group's multiples of the covariances within and between clusters."""
        return np.array([(1, 0), *((1, size) for size in self.sizes), (0, 1)], float)


def size_classes(spec: Spec) -> SizeClasses:
    """Return the classes of a model's clusters."""
    own = Clusters(spec.table).sizes
    distinct, kept = np.unique(own).tolist(), list[int]()
    for size in reversed(distinct):
        if not kept or len(distinct) <= _FEW_SIZES or _MOST_GROWTH * size < kept[-1]:
            kept.append(size)
    sizes = np.array(kept[::-1])
    of_cluster = np.searchsorted(sizes, own)
    # The imaginary rows' mean differs from the real ones', which makes one more row within.
    n_within = own.sum() - len(own) + np.sum(sizes[of_cluster] > own)
    return SizeClasses(sizes, of_cluster, np.array([n_within, *np.bincount(of_cluster), 0], float))
