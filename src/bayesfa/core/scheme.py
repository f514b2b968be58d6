"""How the rows were collected: in clusters and strata, with weights, or over time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import fft, sparse

ROW_FIELDS = ("cluster", "stratum", "weight", "period")
# Stands for the column of times, where the row labels gave them unasked.
INDEX = "the index"


@dataclass(frozen=True, eq=False)
class Scheme:
    """By default the rows are independent, and count alike.

    Attributes
    ----------
    cluster, stratum
        Each row's labels.
    weight
        Each row's sampling weight, on any scale.
    period
        The rank of each row's time. Rows in clusters have none, since any dependence within a
        cluster is allowed for.
    frequencies
        How many slow cosines measure the variance of a sum over time. It is 0 if the rows show no
        dependence over time.
    columns
        The names of the columns, by the builders' keywords.
    n_weightless
        How many rows were left out for their weight of 0.
    """

    cluster: np.ndarray | None = None
    stratum: np.ndarray | None = None
    weight: np.ndarray | None = None
    period: np.ndarray | None = None
    frequencies: int = 0
    columns: Mapping[str, str] = field(default_factory=dict)
    n_weightless: int = 0

    @property
    def is_simple(self) -> bool:
        """Whether the rows can be taken as an independent sample with equal weights."""
        drawn = (self.cluster, self.stratum, self.weight)
        return all(given is None for given in drawn) and not self.frequencies

    def arrays(self) -> dict[str, np.ndarray]:
        """Return those of `ROW_FIELDS` that were given."""
        return {name: a for name in ROW_FIELDS if (a := getattr(self, name)) is not None}

    def take(self, positions: np.ndarray | slice) -> "Scheme":
        """Return the scheme of some of the rows."""
        return replace(self, **{name: a[positions] for name, a in self.arrays().items()})  # type: ignore[arg-type]


def _codes(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _first_rows(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_index=True)[1]


def _effective_count(sizes: np.ndarray) -> float:
    """Return Kish's number of equal parts that would give a mean the same variance."""
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


class Units:
    """The parts of a table that vary independently: its rows, clusters or periods.

    The variance of a sum of some values over the rows, as the scheme has it, is ``c.T @ c`` for
    ``c = units.contrasts(units.totals(values))``. The values must already hold the rows' weights.

    Attributes
    ----------
    count
        The number of units. Beyond `most`, several are taken together, which saves memory.
    df
        The degrees of freedom of that variance.
    """

    def __init__(
        self, scheme: Scheme, group: np.ndarray, weight: np.ndarray, most: int = 20_000
    ) -> None:
        self.df: float
        self.frequencies, self._weight = scheme.frequencies, weight
        if scheme.frequencies and scheme.period is not None:
            period = _codes(scheme.period)
            self.of_row = period * min(most, period.max() + 1) // (period.max() + 1)
            self.count = int(self.of_row.max()) + 1
            self.df = self.frequencies = min(scheme.frequencies, self.count - 1)
            return
        unit = np.arange(len(group)) if scheme.cluster is None else _codes(scheme.cluster)
        first = _first_rows(unit)
        is_nested = np.array_equal(group[first][unit], group)
        # Results are conditional on the groups, so groups of whole units act as strata.
        stratum = group * is_nested if scheme.stratum is None else scheme.stratum
        stratum = _codes(stratum)
        if len(first) > most:
            each = max(2, most // (stratum.max() + 1))
            unit = _codes(stratum * each + _rank_within(stratum[first])[unit] % each)
            first = _first_rows(unit)
        self.of_row, self.count, self.stratum = unit, len(first), stratum[first]

        share_left = 1 - (self.stratum.max() + 1) / self.count
        self.df = max(_effective_count(np.bincount(unit, weight)) * share_left, 1)

    def behind(self, regressor: np.ndarray) -> float:
        """Return how many units a slope on this regressor rests on, in effect."""
        squares = self._weight * (regressor - np.average(regressor, weights=self._weight)) ** 2
        return _effective_count(np.bincount(self.of_row, squares) + 1e-100)

    def sizes(self) -> np.ndarray:
        """Return each unit's share of the weight."""
        return np.bincount(self.of_row, self._weight) / self._weight.sum()

    def totals(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return by unit the sums of the (row, column) values of some rows, by default all."""
        return _summed(values, self.of_row[rows], self.count)

    def add(self, totals: np.ndarray, values: np.ndarray, rows: slice) -> None:
        """Add the values of a few rows to `totals`, without a pass over all units."""
        units, codes = np.unique(self.of_row[rows], return_inverse=True)
        totals[units] += _summed(values, codes, len(units))

    def contrasts(self, totals: np.ndarray) -> np.ndarray:
        """Return rows whose cross-product estimates the variance of the units' grand total."""
        if self.frequencies:
            # The equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018).
            cosines = fft.dct(totals, axis=0, norm="ortho")[1 : 1 + self.frequencies]
            return cosines * np.sqrt(self.count / self.frequencies)
        sizes = np.bincount(self.stratum)
        means = _summed(totals, self.stratum, len(sizes)) / sizes[:, None]
        unbiased = np.sqrt(sizes / np.maximum(sizes - 1, 1))
        return (totals - means[self.stratum]) * unbiased[self.stratum, None]


def _summed(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    at = np.arange(len(codes))
    return sparse.csr_array((np.ones(len(codes)), (codes, at)), (count, len(codes))) @ values


def _rank_within(codes: np.ndarray) -> np.ndarray:
    """Return ranks among equal codes, in a shuffled order since a table may well be sorted."""
    order = np.lexsort([np.random.default_rng(0).random(len(codes)), codes])
    ranks = np.empty(len(codes), int)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks
