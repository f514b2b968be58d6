"""The checked form of a user's data, which every model is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.scheme import Scheme


@dataclass(frozen=True, eq=False)
class Moments:
    """What is known of complete rows that are not at hand.

    Attributes
    ----------
    n_obs : int
        Number of rows.
    covariance : ndarray of shape (item, item)
        Sample covariance, with divisor ``n_obs - 1``.
    mean : ndarray of shape (item,), or None
        Column means, where they are known.
    """

    n_obs: int
    covariance: np.ndarray
    mean: np.ndarray | None = None


class Background(NamedTuple):
    """How the columns that are not items are read. A fit saves these among its ``options``.

    Attributes
    ----------
    groups, group_column
        The groups' labels, and the name of the column that holds them.
    coding
        For each covariate and then each column to adjust for: its "column", its "role", and its
        "levels" if it is categorical. Every level but the first becomes a regressor.
    """

    groups: Sequence[Any] = ()
    group_column: Any = None
    coding: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """Checked data: either rows, or their moments.

    Attributes
    ----------
    items : ndarray
        Column labels, of a type that netCDF keeps.
    values : ndarray of shape (obs, item), or None
        Floats in the data's own units with NaN for gaps, without the wholly empty rows.
        An ordinal item holds the codes 0, 1, ... of its categories.
    rows : ndarray
        The label of every input row, empty ones included, of a type that netCDF keeps.
    kept : ndarray of int
        For each row of `values`, its position in `rows`.
    categories : dict
        For the position of each ordinal item, the labels of its categories in order.
    missing_values : list or None
        The codes that were declared to mean a gap in every column. New rows are read with the
        same ones.
    column_codes : dict
        The codes of single columns: by position for an item, and by name for any other column.
    moments : Moments or None
        Stands in for `values` when the rows are not at hand.
    group : ndarray of int, or None
        The position of each row's group among the labels in `background`.
    group_moments : list of Moments, or None
        Each group's own, where `moments` are those of all groups together.
    regressors : ndarray of shape (obs, regressor), or None
        The covariates and then the columns to adjust for, as numbers in their own units.
    background : Background
        What `group` and `regressors` stand for.
    scheme : Scheme
        How the rows were collected.
    power : ndarray, or None
        The power of each row's term in the likelihood, unless all are 1.
    counts : dict
        For the position of each count, the centre and scale of its log rates, which set the priors.
    skewed : dict
        For the position of each skewed item, the centre, scale and floor of its transformation.
        Like those of the counts, they are measured once, and hold for any rows of the same items.
    offset : ndarray of shape (obs, item), or None
        The log exposure of each cell. It is finite, and 0 for an item that is no count.
    offset_column : str or None
        The column that held the offset, if one did.
    n_added : int
        So many of the last columns are only others' components between clusters: see `Levels`.
    level : str or None
        The level of a two-level model, if the table is only the outline of that.
    """

    items: np.ndarray
    values: np.ndarray | None = None
    rows: np.ndarray = field(default_factory=lambda: np.arange(0))
    kept: np.ndarray = field(default_factory=lambda: np.arange(0))
    categories: dict[int, list[Any]] = field(default_factory=dict)
    missing_values: list[Any] | None = None
    moments: Moments | None = None
    group: np.ndarray | None = None
    group_moments: list[Moments] | None = None
    regressors: np.ndarray | None = None
    background: Background = field(default_factory=Background)
    column_codes: dict[int | str, list[Any]] = field(default_factory=dict)
    scheme: Scheme = field(default_factory=Scheme)
    power: np.ndarray | None = None
    counts: dict[int, tuple[float, ...]] = field(default_factory=dict)
    skewed: dict[int, tuple[float, ...]] = field(default_factory=dict)
    offset: np.ndarray | None = None
    offset_column: str | None = None
    n_added: int = 0
    level: str | None = None

    @property
    def n_items(self) -> int:
        """Number of columns."""
        return len(self.items)

    @property
    def n_obs(self) -> int:
        """Number of rows that hold a value."""
        return len(self.kept) if self.moments is None else self.moments.n_obs

    @property
    def obs(self) -> np.ndarray:
        """Labels of the rows of `values`."""
        return self.rows[self.kept]

    @property
    def is_ordinal(self) -> np.ndarray:
        """Whether each item is ordinal."""
        return np.isin(np.arange(self.n_items), list(self.categories))

    @property
    def is_count(self) -> np.ndarray:
        """Whether each item is a count."""
        return np.isin(np.arange(self.n_items), list(self.counts))

    @property
    def is_skewed(self) -> np.ndarray:
        """Whether each item is normal only after a transformation."""
        return np.isin(np.arange(self.n_items), list(self.skewed))

    @property
    def has_links(self) -> bool:
        """Whether any item is a count or skewed, so that the factors explain other values."""
        return bool(self.counts or self.skewed)

    @property
    def has_latent(self) -> bool:
        """Whether any item is ordinal or a count, so that a row's density has no closed form."""
        return bool(self.categories or self.counts)

    @property
    def count_constants(self) -> np.ndarray:
        """The centres and the scales of the counts, in the order of the items."""
        return np.reshape([self.counts[j] for j in sorted(self.counts)], (-1, 2)).T

    @property
    def skew_constants(self) -> np.ndarray:
        """The centres, the scales and the floors of the skewed items, in their order."""
        return np.reshape([self.skewed[j] for j in sorted(self.skewed)], (-1, 3)).T

    @property
    def offset_of_cells(self) -> np.ndarray:
        """The log exposure of each cell, which is 0 without an offset."""
        shape = self.n_obs, self.n_items
        return np.broadcast_to(0.0, shape) if self.offset is None else self.offset

    @property
    def has_mean(self) -> np.ndarray:
        """Whether each item, or its log rate, has a mean that the table tells of."""
        is_known = self.moments is None or self.moments.mean is not None
        return ~self.is_ordinal & is_known & (np.arange(self.n_items) < self.n_items - self.n_added)

    @cached_property
    def threshold_items(self) -> np.ndarray:
        """The item of each threshold between two categories."""
        categories = sorted(self.categories.items())
        return np.array([j for j, labels in categories for _ in labels[1:]], dtype=np.int64)

    @property
    def group_of_rows(self) -> np.ndarray:
        """The position of each row's group, which is 0 without groups."""
        return np.zeros(self.n_obs, int) if self.group is None else self.group

    @cached_property
    def weight(self) -> np.ndarray:
        """Each row's sampling weight. They average 1 in each group."""
        given, group = self.scheme.weight, self.group_of_rows
        if given is None:
            return np.ones(self.n_obs)
        means = np.bincount(group, given)[group] / np.bincount(group)[group]
        return given / np.where(means > 0, means, 1.0)

    @property
    def n_counted(self) -> int:
        """Number of rows that the likelihood is worth."""
        return self.n_obs if self.power is None else round(self.power.sum())

    def require_rows(self, purpose: str) -> np.ndarray:
        """Return `values`, or say that `purpose` cannot do without them."""
        if self.level:
            raise DataError(
                f"{purpose} needs independent rows, and the level {self.level} clusters is only a "
                "part of each row. For that, fit the model without between=."
            )
        if self.values is None and self.moments is None:
            raise DataError(
                f"{purpose} needs the rows, and this fit holds only draws. Pass a whole fit from "
                "bayesfa.sample. To thin one and keep its rows: fit.isel(draw=slice(0, None, 2))."
            )
        if self.values is None:
            raise DataError(
                f"{purpose} needs the rows, and this model holds only their covariance. "
                "Fit it to a table in memory instead."
            )
        return self.values

    def with_empty_rows(self) -> "Table":
        """Return the table with a row of gaps for each input row that had no value."""
        values = np.full((len(self.rows), self.n_items), np.nan)
        values[self.kept] = self.require_rows("Keeping every row")
        offset = None
        if self.offset is not None:
            offset = np.tile(self.offset.mean(axis=0), (len(values), 1))
            offset[self.kept] = self.offset
        return replace(self, values=values, kept=np.arange(len(values)), offset=offset)

    def of_group(self, position: int) -> "Table":
        """Return the data of one group, as those of a table that knows no other."""
        background = self.background._replace(groups=[self.background.groups[position]])
        table = replace(self, background=background)
        if self.group_moments is not None:
            return replace(table, moments=self.group_moments[position], group_moments=None)
        if self.group is None:
            return table
        table = table.take(np.flatnonzero(self.group == position))
        return replace(table, group=np.zeros(table.n_obs, dtype=int))

    def take(self, positions: np.ndarray | slice) -> "Table":
        """Return the table of these rows of `values`."""
        values = self.require_rows("Leaving rows out")[positions]
        by_row = self.group, self.regressors, self.power, self.offset
        group, regressors, power, offset = (None if a is None else a[positions] for a in by_row)
        table = replace(self, values=values, rows=self.obs[positions], kept=np.arange(len(values)))
        table = replace(table, scheme=self.scheme.take(positions), offset=offset)
        return replace(table, group=group, regressors=regressors, power=power)

    def repeated(self, counts: np.ndarray) -> "Table":
        """Return a table that holds each row so many times, as if they were a simple sample."""
        table = self.take(np.repeat(np.arange(self.n_obs), np.rint(counts).astype(int)))
        return replace(table, scheme=Scheme(), power=None)
