"""`AlignedFit`: a fit with its axes fixed, as every result about single factors reads it."""

from functools import cached_property

import numpy as np
import xarray as xr

from bayesfa.core.saved import alignment_of, groups_of, make_tree, settings_of, table_of
from bayesfa.core.views import each_group, require_one_group
from bayesfa.fits.draws import Draws
from bayesfa.models.traits import Traits, traits_of
from bayesfa.rotation.alignment import align, align_quietly


def aligned_whole(fit: xr.DataTree, *, quietly: bool = False) -> xr.DataTree:
    """Return a fit, with any groups, under its own rotation or else under the default one."""
    settings = settings_of(fit)
    fit = fit if fit.children else make_tree(groups_of(fit), settings)
    return fit if settings.get("rotation") else (align_quietly if quietly else align)(fit)


class AlignedFit:
    """A fit under its own rotation, or else under the default one.

    Its first `k` columns are the common `factors`. Further ones stand for columns that mediate, or
    belong to a fit that `is_counted`, which has inferred the number of factors. If it `is_sparse`,
    its columns have not been rotated.
    """

    def __init__(
        self,
        fit: xr.DataTree,
        *,
        quietly: bool = False,
        needs_noise: bool = True,
        traits: Traits | None = None,
    ) -> None:
        require_one_group(fit)
        self.aligned_here = not settings_of(fit).get("rotation")
        self.fit = fit = aligned_whole(fit, quietly=quietly)
        self.settings, self.alignment = settings_of(fit), alignment_of(fit)
        self.draws = Draws.of(fit, needs_noise=needs_noise)
        self.table, self.traits = table_of(fit), traits or traits_of(fit)
        self.rotation, self.is_counted = self.settings["rotation"], self.draws.n_factors is not None
        self.is_sparse = self.is_counted and not self.rotation["name"]
        kinds = self.alignment.get("kind")
        self.k = len(self.draws.factors) if kinds is None else int((kinds == "common").sum())
        self.k -= len(self.traits.observed)
        self.factors = self.draws.factors[: self.k]

    @classmethod
    def by_group(cls, fit: xr.DataTree, *, needs_noise: bool = True) -> list["AlignedFit"]:
        """Return the view of each group. They share their traits, which take in all groups."""
        views = each_group(fit)
        traits = traits_of(views[0])
        return [cls(view, needs_noise=needs_noise, traits=traits) for view in views]

    @cached_property
    def indicators(self) -> np.ndarray:
        """The positions of the items that measure factors, and are no mere outcomes of paths."""
        pattern = self.traits.pattern
        if not pattern or (not self.traits.paths and not self.traits.observed):
            return np.arange(len(self.draws.items))
        return np.unique([j for at in list(pattern.values())[: self.k] for j in at]).astype(int)

    @cached_property
    def means(self) -> np.ndarray:
        """The mean loadings on the common factors."""
        return self.draws.loadings[..., : self.k].mean(axis=0)

    def largest(self, column: int, n: int, among: np.ndarray | None = None) -> np.ndarray:
        """Return the `n` items with the largest mean loadings in size, but none that is zero."""
        among = np.arange(len(self.means)) if among is None else among
        sizes = np.abs(self.means[among, column])
        return among[np.argsort(-sizes, kind="stable")[: min(n, np.count_nonzero(sizes))]]

    def groups(self, columns: np.ndarray) -> np.ndarray:
        """Return those of the columns that an item can belong to: all but a general factor."""
        return columns[columns != 0] if self.rotation["general"] and len(columns) > 1 else columns

    def grouped(self, items: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Order items by the column of their largest loading, and then by its size."""
        sizes = np.abs(self.means[np.ix_(items, self.groups(columns))])
        return items[np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))]
