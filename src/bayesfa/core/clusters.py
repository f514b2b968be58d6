"""Sums and means over the rows of each cluster."""

from functools import cached_property

import numpy as np
from scipy import sparse

from bayesfa.core.levels import DEVIATION, MEAN, Levels
from bayesfa.core.table import Table


class Clusters:
    """The clusters of a table, in the order of their `labels`. `of_row` is each row's position."""

    def __init__(self, table: Table) -> None:
        assert table.scheme.cluster is not None
        self.labels, self.first_rows, self.of_row, self.sizes = np.unique(
            table.scheme.cluster, return_index=True, return_inverse=True, return_counts=True
        )

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _members(self) -> sparse.csr_array:
        n = len(self.of_row)
        return sparse.csr_array((np.ones(n), (self.of_row, np.arange(n))), (len(self), n))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return by cluster the sums of values by row."""
        totals = self._members @ values.reshape(len(values), -1)
        return totals.reshape(len(self), *values.shape[1:])

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return by cluster the means of (row, column) values, or NaN where it has only gaps."""
        counts = self.sums(1.0 - np.isnan(values))
        return self.sums(np.nan_to_num(values)) / np.where(counts > 0, counts, np.nan)

    def once(self, values: np.ndarray, is_of_cluster: np.ndarray) -> np.ndarray:
        """Return the values with those of a whole cluster in its first row, and gaps below it."""
        at, result = np.flatnonzero(is_of_cluster), values.copy()
        result[:, at] = np.nan
        for j in at:
            rows = np.flatnonzero(~np.isnan(values[:, j]))
            result[self.first_rows[self.of_row[rows]], j] = values[rows, j]
        return result


def split_regressors(table: Table, levels: Levels) -> np.ndarray | None:
    """Return by row the regressors of a two-level model, from the table's columns."""
    if table.regressors is None:
        return None
    clusters = Clusters(table)
    means = clusters.means(table.regressors)[clusters.of_row]
    forms = {MEAN: means, DEVIATION: table.regressors - means}
    each = [forms.get(kind, table.regressors)[:, d] for d, kind in levels.regressors]
    return np.column_stack(each)
