"""How a two-level model divides its items, regressors and factors between the levels.

Each item is the sum of a component within clusters and one between them. A two-level model is an
ordinary model of those components, in which nothing but ties joins the levels. The first components
are the items' own, in their order: the one within, or else the only one. They have the items' means
and thresholds. The added ones follow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

LEVELS = ("within", "between")
WITHIN, BETWEEN = range(2)
# Ends a name between clusters, if the level within has that name too.
SUFFIX = " (between)"
# What of a column a regressor is: all of it, what is left within its cluster, or that one's mean.
WHOLE, DEVIATION, MEAN = "whole", "deviation", "mean"
# The matrices whose rows are components.
_OF_ITEMS = ("loadings", "noise", "pairs")


@dataclass(frozen=True, eq=False)
class Levels:
    """A fit saves these fields in `Design.levels`.

    Attributes
    ----------
    item_of, level_of
        Each component's item and level.
    centre, scale
        What standardises each component. An ordinal item's unit is about its residual's SD.
    n_units
        At each level, the number of independent rows or clusters.
    n_counted
        How many exact ones those are worth.
    regressors
        For each, the position of its column among the table's, and what of that column it is.
    covariates
        The covariance of the standardised covariates, each over the units of its own level.
    factor_level
        Each factor's level, with those of the higher factors last.
    shares_loadings
        Whether exploratory factors have the same loadings at both levels.
    between_spread
        How many times as wide the prior of a loading is between clusters as within them. Their
        means are few and noisy, so the usual prior would shrink a factor there by up to a third.
    """

    item_of: Sequence[int]
    level_of: Sequence[int]
    centre: Sequence[float]
    scale: Sequence[float]
    n_units: Sequence[int]
    n_counted: Sequence[int]
    regressors: Sequence[tuple[int, str]] = ()
    covariates: Sequence[Sequence[float]] = ()
    factor_level: Sequence[int] = ()
    shares_loadings: bool = False
    between_spread: float = 2.0

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Levels | None":
        """Return the levels from their saved fields, of which a model of one level has none."""
        return cls(**fields) if fields else None

    @property
    def n_items(self) -> int:
        """Number of the table's items."""
        return max(self.item_of) + 1

    @cached_property
    def component_at(self) -> np.ndarray:
        """The component of each (level, item), or -1."""
        at = np.full((len(LEVELS), self.n_items), -1)
        at[self.level_of, self.item_of] = np.arange(len(self.item_of))
        return at

    @property
    def is_of_cluster(self) -> np.ndarray:
        """Whether each item has one value for a whole cluster."""
        return np.asarray(self.component_at[WITHIN] < 0)

    @property
    def ratio(self) -> np.ndarray:
        """What takes each standardised component to the scale of its standardised item."""
        return np.divide(self.scale, np.take(self.scale, self.item_of))

    def items(self, level: int) -> np.ndarray:
        """Return the positions of the items that have a component at a level."""
        return np.flatnonzero(self.component_at[level] >= 0)

    def components(self, level: int) -> np.ndarray:
        """Return the components of those items."""
        return self.component_at[level, self.items(level)]

    def factors(self, level: int, k: int | None = None) -> np.ndarray:
        """Return the positions of a level's factors, among all or among the first k."""
        return np.flatnonzero(np.equal(self.factor_level[:k], level))

    def share_of_components(self, levels: Sequence[int]) -> np.ndarray:
        """Return what share of all components each of these levels has."""
        counts = np.bincount(self.level_of, minlength=len(LEVELS))
        return np.asarray(counts[list(levels)] / counts.sum())

    @property
    def regressor_level(self) -> np.ndarray:
        """The level at which each regressor varies."""
        return np.array([BETWEEN if kind == MEAN else WITHIN for _, kind in self.regressors], int)

    def of_place(self, matrix: str, row: int, column: int) -> int:
        """Return the level of a parameter. As in lavaan, means and thresholds are between."""
        if matrix == "thresholds" or (matrix == "effects" and not row):
            return BETWEEN
        if matrix == "effects":
            return int(self.regressor_level[row - 1])
        return (self.level_of if matrix in _OF_ITEMS else self.factor_level)[row]

    def names(self, items: np.ndarray) -> np.ndarray:
        """Return the components' names, given the items'."""
        names = items.astype(str).tolist()
        return np.array([*names, *(names[j] + SUFFIX for j in self.item_of[len(names) :])])

    def by_level(self, values: np.ndarray, axis: int, absent: float) -> np.ndarray:
        """Turn draws with an axis of components into draws by level, with an axis of items."""
        padding = np.full_like(values.take([0], axis), absent)
        padded = np.concatenate([values, padding], axis)
        return np.stack([padded.take(at, axis) for at in self.component_at], axis=1)

    def by_component(self, values: np.ndarray) -> np.ndarray:
        """Turn draws by (level, item, ...) into draws by (component, ...)."""
        return values[:, self.level_of, self.item_of]


class ShownLevel(NamedTuple):
    """What the view of one level shows, as positions in the whole model. It saves these fields.

    Attributes
    ----------
    items, components, regressors
        Those of the level.
    factors
        Its sampled factors, and then its higher ones.
    n_components
        The number of all components.
    pairs, n_observed
        As in `Reading`, but among the level's own items and factors.
    n_counted
        How many exact rows or clusters the level is worth.
    rotation
        The record of the whole fit's alignment.
    """

    level: int
    items: list[int]
    components: list[int]
    regressors: list[int]
    factors: list[int]
    n_components: int
    pairs: list[list[int]]
    n_observed: int
    n_counted: int
    rotation: dict[str, Any] | None

    @property
    def words(self) -> str:
        """Such as "between clusters"."""
        return f"{LEVELS[self.level]} clusters"

    def in_whole(self, matrix: str, row: int, column: int) -> tuple[str, int, int]:
        """Return the place of a slope, variance or correlation that the view numbers so."""
        if matrix == "effects":
            to = [*self.components, *(self.n_components + c for c in self.factors)]
            return matrix, 1 + self.regressors[row - 1], to[column]
        own = self.components if matrix in _OF_ITEMS else self.factors
        return matrix, own[row], own[column] if column >= 0 else column


def plain(name: str) -> str:
    """Return a name, or a formula of names, as its own level calls it."""
    return name.replace(SUFFIX, "")
