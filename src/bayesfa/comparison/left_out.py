"""What is left out together, a row, a cluster or a stretch of time, and what each row counts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bayesfa.core.scheme import Scheme
from bayesfa.core.table import Table
from bayesfa.models.design_effects import frequencies_over_time
from bayesfa.models.structure import Cuts

# So many give a usable standard error, and can all be refitted under the default `max_refits`.
_MOST_STRETCHES = 20
_PLURALS = {"obs": "rows", "cluster": "clusters", "stretch": "stretches of time"}


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The units of cross-validation. They follow from the data alone, so all models share them.

    Attributes
    ----------
    dim, labels
        The name and the labels of a result's dimension.
    of_row
        The position of each row's unit.
    weight
        What each row's held-out log density is multiplied by.
    """

    dim: str
    labels: np.ndarray
    of_row: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, table: Table) -> "LeftOut":
        """Return the units that a table's scheme calls for."""
        table.require_rows("Cross-validation")
        if table.scheme.cluster is not None:
            labels, of_row = np.unique(table.scheme.cluster, return_inverse=True)
            return cls("cluster", labels, of_row, table.weight)
        if table.scheme.period is not None:
            of_row = _stretches(table, table.scheme.period)
            return cls("stretch", np.arange(of_row.max() + 1), of_row, table.weight)
        return cls("obs", table.obs, np.arange(table.n_obs), table.weight)

    @property
    def noun(self) -> str:
        """What messages call the units."""
        return _PLURALS[self.dim]

    @property
    def are_rows(self) -> bool:
        """Whether each row is left out alone."""
        return self.dim == "obs"

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return by unit the weighted sum of one value for each row."""
        return np.bincount(self.of_row, self.weight * values, len(self.labels))

    def with_lone_answers(self, pareto_k: np.ndarray, table: Table, cuts: list[Cuts]) -> np.ndarray:
        """Raise to 1 the rows' Pareto k, where a unit alone chose a lowest or highest category.

        Without that unit only the prior holds the threshold, far beyond the fit's draws. The
        estimate of k misses this for about one such row in five.
        """
        values, is_lone = table.require_rows("Cross-validation"), np.zeros(len(self.labels), bool)
        for item, groups, _ in cuts:
            is_cut = True if table.group is None else np.isin(table.group, groups)
            for code in (0, len(table.categories[item]) - 1):
                holders = np.unique(self.of_row[is_cut & (values[:, item] == code)])
                is_lone[holders] |= len(holders) == 1
        return np.where(is_lone[self.of_row], np.fmax(pareto_k, 1.0), pareto_k)


def _stretches(table: Table, period: np.ndarray) -> np.ndarray:
    """Return each row's stretch, of equally many periods.

    There are at most as many as the cosines that the series could bear. Then what neighbours share
    across the ends of a stretch is at most about a sixth of its variance, so no gap is left there.
    """
    # Groups, regressors and the order of the columns differ between models, and must not count.
    order = np.argsort(table.items.astype(str))
    values = table.require_rows("Cross-validation")[:, order]
    bare = Table(table.items[order], values, table.rows, table.kept, scheme=Scheme(period=period))
    count = min(frequencies_over_time(bare) or _MOST_STRETCHES, _MOST_STRETCHES)
    times, rank = np.unique(period, return_inverse=True)
    return rank * min(count, len(times)) // len(times)


def unit_sums(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Add up the rows of each unit. `unit` is sorted, and counts from 0 without a break."""
    if unit[-1] + 1 == len(unit):
        return values
    return np.add.reduceat(values, np.flatnonzero(np.diff(unit, prepend=-1)), axis=0)


def whole_units(unit: np.ndarray, parts: Iterable[slice]) -> Iterator[slice]:
    """Move the cuts between parts of the rows back to where a unit starts. `unit` is sorted."""
    for part in parts:
        start, stop = (
            int(np.searchsorted(unit, unit[cut])) if cut < len(unit) else len(unit)
            for cut in (part.start, part.stop)
        )
        if start < stop:
            yield slice(start, stop)


def levelled(totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return equal shares of the same sum, such that n times their variance is that of the sum.

    A large cluster or a heavy row has a low total only because it counts more. The sum is a fixed
    size times a ratio, so only what a total has beyond its size's share makes it uncertain.
    """
    count = len(totals)
    beyond = totals - sizes * totals.sum() / sizes.sum()
    return totals.mean() + beyond * np.sqrt(count / max(count - 1, 1))
