"""Which groups share a parameter, and between which of them a search looks for a difference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesfa.core.table import Table
from bayesfa.models.parts import Design

SHARED = {
    "configural": (),
    "thresholds": ("thresholds",),
    "metric": ("thresholds", "loadings"),
    "scalar": ("thresholds", "loadings", "intercepts"),
    "search": ("thresholds", "loadings", "intercepts"),
    "strict": ("thresholds", "loadings", "intercepts", "noise"),
}
# The weight with which a parameter enters each of the groups that have it.
Weights = dict[int, float]


class Copies(NamedTuple):
    """The parameters that stand for some units, such as items, in the different groups.

    They are in order of `unit`. A unit's first copy has the `group` -1, and serves all groups
    that have none of their own. `of` gives by (group, unit) the copy, or -1 if there is none.
    """

    unit: np.ndarray
    group: np.ndarray
    of: np.ndarray

    def where(self, kept: np.ndarray) -> "Copies":
        """Return some of the copies, numbered anew."""
        number = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        return Copies(self.unit[kept], self.group[kept], number[self.of])

    def uses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the group, the unit and the copy of each use of one."""
        group, unit = np.nonzero(self.of >= 0)
        return group, unit, self.of[group, unit]

    def groups_of(self, copy: int) -> list[int]:
        """Return the groups that use a copy."""
        return np.flatnonzero(self.of[:, self.unit[copy]] == copy).tolist()


class Difference(NamedTuple):
    """A way for groups to differ. Its size times `sign` is reported as the departure of `group`."""

    weights: Weights
    group: int
    sign: float = 1.0


class Sharing:
    """The groups of a design, with the anchor first. A table without groups is one group."""

    def __init__(self, design: Design, table: Table) -> None:
        self.design, self.labels, self.n_items = design, design.groups or [""], table.n_items
        n = len(self.labels)
        self.groups = sorted(range(n), key=lambda g: g != design.anchor)
        self.shared = SHARED[design.invariance if n > 1 else "strict"]
        self.seen, self.sizes = np.ones((n, table.n_items), bool), [table.n_obs]
        if table.group_moments is not None:
            self.sizes = [own.n_obs for own in table.group_moments]
        elif n > 1:
            values = table.require_rows("A model with groups")
            self.sizes = np.bincount(table.group_of_rows, minlength=n).tolist()
            for g in self.groups:
                self.seen[g] = ~np.isnan(values[table.group == g]).all(axis=0)

    @property
    def one_frame(self) -> bool:
        """Whether the groups share their loadings, and so have the same factors."""
        return "loadings" in self.shared

    def suffix(self, group: int) -> str:
        """Return what ends the label of a group's own copy."""
        return "" if group in (-1, self.design.anchor) else f" | {self.labels[group]}"

    def _among(self, items: Sequence[int]) -> np.ndarray:
        return np.isin(np.arange(self.n_items), items)

    def exempt(self, kind: str) -> np.ndarray:
        """Return whether the user has freed each item's parameters of one of the `SHARED` kinds."""
        return self._among(self.design.exempt.get(kind, ()))

    def own(self, kind: str) -> np.ndarray:
        """Return for each item whether the groups have their own parameters of a kind."""
        return self.exempt(kind) | (kind not in self.shared)

    def copies(self, own: np.ndarray) -> Copies:
        """Return the copies of some units, given by (group, unit) who is to have its own.

        The first such group shares its copy with the others, such as those that never saw an item.
        """
        order = np.array(self.groups)
        later = own[order] & (np.cumsum(own[order], axis=0) > 1)
        has_copy = later.copy()
        has_copy[0] = True
        number = np.cumsum(has_copy.T).reshape(has_copy.T.shape).T - 1
        unit, place = np.nonzero(has_copy.T)
        of = np.where(later, number, number[0])[np.argsort(order)]
        return Copies(unit, np.where(place > 0, order[place], -1), of)

    def contrast(self, first: int, second: int) -> Weights:
        """Return weights that differ by 1, and that leave the mean of all the rows as it is."""
        share = self.sizes[second] / (self.sizes[first] + self.sizes[second])
        return {first: -share, second: 1 - share}

    def differences(self, item: int) -> list[Difference]:
        """Return the candidates of a search at one of the item's shared parameters."""
        saw = [g for g in self.groups if self.seen[g, item]]
        if len(saw) != 2:
            return [Difference({g: 1.0}, g) for g in saw if len(saw) > 2]
        first, second = saw
        weights = self.contrast(first, second) if self.design.symmetric else {second: 1.0}
        if second == self.design.reference:
            return [Difference(weights, first, -1.0)]
        return [Difference(weights, second)]
