"""Which groups share a parameter, and between which of them a search looks for a difference."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesfa.core.table import Table
from bayesfa.models.parts import Conditional

_SHARED = {
    "configural": (),
    "metric": ("loadings",),
    "scalar": ("loadings", "intercepts"),
    "search": ("loadings", "intercepts"),
    "strict": ("loadings", "intercepts", "noise"),
}
# The weight with which a parameter enters each of the groups that have it.
Weights = dict[int, float]


class Copy(NamedTuple):
    """One of the parameters that stand for the same thing in different groups."""

    weights: Weights
    suffix: str


class Difference(NamedTuple):
    """A way for groups to differ. Its size times `sign` is reported as the departure of `group`."""

    weights: Weights
    group: int
    sign: float = 1.0


class Sharing:
    """The groups of a design, with the anchor first. A table without groups is one group."""

    def __init__(self, design: Conditional, table: Table) -> None:
        self.design, self.labels = design, design.groups or [""]
        n = len(self.labels)
        self.groups = sorted(range(n), key=lambda g: g != design.anchor)
        self.everywhere: Weights = dict.fromkeys(self.groups, 1.0)
        self.shared = _SHARED[design.invariance if n > 1 else "strict"]
        self.seen, self.sizes = np.ones((n, table.n_items), bool), [table.n_obs]
        if table.group_moments is not None:
            self.sizes = [own.n_obs for own in table.group_moments]
        elif table.values is not None and table.group is not None:
            self.sizes = np.bincount(table.group, minlength=n).tolist()
            for g in self.groups:
                self.seen[g] = ~np.isnan(table.values[table.group == g]).all(axis=0)

    def is_exempt(self, kind: str, item: int) -> bool:
        """Say whether the user has freed the item's "loadings", "intercepts" or "noise"."""
        return item in self.design.exempt.get(kind, ())

    def is_equal(self, kind: str, item: int) -> bool:
        """Say whether the model's text makes the item's "intercepts" or "noise" equal."""
        return item in self.design.equal_items.get(kind, ())

    def is_own(self, kind: str, item: int) -> bool:
        """Say whether each group has its own "loadings", "intercepts" or "noise" for the item."""
        if self.is_equal(kind, item):
            return False
        return kind not in self.shared or self.is_exempt(kind, item)

    def copies(self, own: bool, items: Iterable[int] = ()) -> list[Copy]:
        """Return one copy for all groups, or with `own` one for each.

        A group that never saw the items has nothing to learn a copy from, and shares the first.
        """
        able = [g for g in self.groups if own and self.seen[g, list(items)].all()][1:]
        first = Copy({g: 1.0 for g in self.groups if g not in able}, "")
        return [first, *(Copy({g: 1.0}, f" | {self.labels[g]}") for g in able)]

    def _contrast(self, first: int, second: int) -> Weights:
        """Return weights that differ by 1, and that leave the mean of all the rows as it is."""
        share = self.sizes[second] / (self.sizes[first] + self.sizes[second])
        return {first: -share, second: 1 - share}

    def differences(self, item: int) -> list[Difference]:
        """Return the candidates of a search at one of the item's shared parameters."""
        saw = [g for g in self.groups if self.seen[g, item]]
        if self.design.invariance != "search" or len(saw) < 2:
            return []
        if len(saw) > 2:
            return [Difference({g: 1.0}, g) for g in saw]
        first, second = saw
        weights = self._contrast(first, second) if self.design.symmetric else {second: 1.0}
        if second == self.design.reference:
            return [Difference(weights, first, -1.0)]
        return [Difference(weights, second)]

    def factor_means(self) -> tuple[list[Copy], float]:
        """Return the copies of a factor's mean, and their prior SD."""
        sd, each = self.design.factor_mean_sd, self.copies("intercepts" in self.shared)
        if not self.design.symmetric or len(each) == 1:
            return each[1:], sd
        if len(each) == 2:
            return [Copy(self._contrast(*self.groups), each[1].suffix)], sd
        return each, sd / np.sqrt(2)
