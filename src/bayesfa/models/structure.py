"""The one definition of a model: free variables, their priors, and the cells that they fill.

A standardised row of group g, whose design is u, follows

    z = u' effects[:, :p] + loadings f + e,      f = the first k of h,
    h = u' effects[:, p:] + paths h + d,         cov(e) = sqrt(noise) pairs sqrt(noise).

The k factors and any higher ones are h, and no path leads back to where it began. The disturbances
d correlate as in `links`. A factor's `variance` given u is that of its h, or of its d unless it
`is_whole`. Only fits of format 2 have a `total_variance`, which multiplies that of h. Every matrix
has a first axis of groups.

An equality is one entry in two cells, and invariance is one entry in every group. The methods take
arrays with a first axis of draws, and those that need no more than arithmetic take tensors too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesfa.models.priors import Entries, Prior, SortedNormal

# Draws of variables by name, stacked on the first axis.
Arrays = dict[str, np.ndarray]
# Stands for the entry of a threshold that has none.
FIXED = -1


class Variable(NamedTuple):
    """A free variable. `key` is its name in ``priors=``, and `gates` switch its entries off."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    prior: Prior
    key: str | None = None
    positive: bool = False
    dtype: type = float
    gates: Entries | None = None

    @property
    def size(self) -> int:
        """Number of entries."""
        return math.prod(self.shape)


class Fill(NamedTuple):
    """Adds to each of some distinct cells its weight, times entries of up to two variables.

    `cells` are positions in the flattened matrix.
    """

    cells: np.ndarray
    weights: np.ndarray
    factors: tuple[Entries, ...]


class Candidate(NamedTuple):
    """Entries of "raw_departure" that a search sets to zero together, as a row of `departures`.

    `sign` turns them into the departure of `other`, where they are a difference of two groups.
    """

    kind: str
    item: int
    other: Any
    factor: int | None
    members: list[int]
    sign: float = 1.0


class Cuts(NamedTuple):
    """The entries of "raw_thresholds" that cut an item's latent response in some groups.

    Other items may have some of them too, and a fixed threshold has `FIXED`.
    """

    item: int
    groups: list[int]
    members: list[int]


@dataclass(frozen=True, eq=False)
class Structure:
    """See the module.

    Attributes
    ----------
    shapes, fills
        Of each matrix, by its name.
    variables
        In an order in which each prior refers only to earlier ones.
    coords
        The labels of the dimensions, also of those that only the standardised variables have.
    paired
        The items of the matrix "pairs".
    frames
        The sets of groups that share their loadings.
    seen
        By (group, item), whether there is any value.
    view_of
        Each item's view, which is 0 without views.
    is_whole
        For each factor, whether its "variance" includes what its causes explain.
    covariances
        Which cells of a group's "pairs" and "links" are covariances, and not correlations.
    """

    shapes: dict[str, tuple[int, ...]]
    fills: dict[str, list[Fill]]
    variables: dict[str, Variable]
    coords: Arrays
    paired: list[int]
    frames: list[list[int]]
    seen: np.ndarray
    candidates: list[Candidate]
    cuts: list[Cuts]
    view_of: np.ndarray
    is_whole: np.ndarray
    covariances: Arrays

    def prior_of[P](self, name: str, kind: type[P]) -> P | None:
        """Return a variable's prior, if the model has that variable under this kind of prior."""
        prior = self.variables[name].prior if name in self.variables else None
        return prior if isinstance(prior, kind) else None

    def index(self, name: str, fill: Fill) -> tuple[np.ndarray, ...]:
        """Return the group and the other positions of a fill's cells."""
        return np.unravel_index(fill.cells, self.shapes[name])

    def filled_by(self, name: str, variable: str) -> tuple[np.ndarray, ...]:
        """Return the entries of a variable that lead a fill of a matrix, and their cells' index."""
        own = [f for f in self.fills[name] if f.factors and f.factors[0].variable == variable]
        entries = np.concatenate([np.arange(0), *(fill.factors[0].at for fill in own)])
        cells = np.concatenate([np.arange(0), *(fill.cells for fill in own)])
        return entries, *np.unravel_index(cells, self.shapes[name])

    def occupied(self, name: str) -> np.ndarray:
        """Return whether anything fills each cell of a matrix."""
        occupied = np.zeros(math.prod(self.shapes[name]), bool)
        for fill in self.fills[name]:
            occupied[fill.cells] = True
        return occupied.reshape(self.shapes[name])

    def varies(self, name: str) -> bool:
        """Say whether a matrix depends on any variable."""
        return any(fill.factors for fill in self.fills[name])

    @cached_property
    def used(self) -> set[str]:
        """The variables that fill any cell."""
        fills = (fill for own in self.fills.values() for fill in own)
        return {entries.variable for fill in fills for entries in fill.factors}

    @cached_property
    def whole(self) -> dict[str, str]:
        """The matrices that are just one variable, reshaped, which spares copying a wide one."""
        whole = {}
        for name, fills in self.fills.items():
            if len(fills) != 1 or len(fills[0].factors) != 1:
                continue
            (cells, weights, [(variable, at)]), size = fills[0], math.prod(self.shapes[name])
            is_all = len(cells) == size == self.variables[variable].size
            if is_all and np.array_equal(cells, at) and (weights == 1).all():
                whole[name] = variable
        return whole

    @cached_property
    def threshold_items(self) -> np.ndarray:
        """The item of each column of "thresholds"."""
        sizes = {cuts.item: len(cuts.members) for cuts in self.cuts}
        return np.repeat(np.array(list(sizes), int), list(sizes.values()))

    @cached_property
    def thresholds_may_cross(self) -> bool:
        """Whether ties or departures could put thresholds out of order, despite their prior."""
        prior = self.prior_of("raw_thresholds", SortedNormal)
        departs = any(candidate.kind == "thresholds" for candidate in self.candidates)
        return departs or (prior is not None and prior.inside is not None)

    def category_widths(self, matrices: Mapping[str, Any]) -> Any:
        """Return the distances between each item's neighbouring thresholds."""
        lower = np.flatnonzero(np.diff(self.threshold_items) == 0)
        return matrices["thresholds"][..., lower + 1] - matrices["thresholds"][..., lower]

    @cached_property
    def path_depth(self) -> int:
        """The most paths that follow each other."""
        paths, depth = self.occupied("paths").any(axis=0), 0
        longest = paths
        while longest.any():
            longest, depth = longest @ paths, depth + 1
        return depth

    @cached_property
    def factors_correlate(self) -> bool:
        """Whether any two of the factors can."""
        links = self.occupied("links").any(axis=0)
        return bool(self.path_depth or links.sum() > len(links))

    @cached_property
    def scales_factors(self) -> bool:
        """Whether any factor has another variance than 1."""
        fills = self.fills["variance"] + self.fills["total_variance"]
        return any(fill.factors or (fill.weights != 1).any() for fill in fills)

    @cached_property
    def has_factor_means(self) -> bool:
        """Whether groups or covariates move the factors."""
        return bool(self.occupied("effects")[..., self.shapes["noise"][1] :].any())

    def shaped(self, flat: Arrays) -> Arrays:
        """Return flattened draws in the shapes of their variables."""
        return {name: a.reshape(len(a), *self.variables[name].shape) for name, a in flat.items()}

    def values(self, name: str, free: Mapping[str, Any]) -> Any:
        """Return a variable's flattened entries, with zeros for those that are switched off."""
        variable, values = self.variables[name], free[name]
        draws = values.shape[: values.ndim - len(variable.shape)]
        if variable.gates is None:
            return values.reshape((*draws, variable.size))
        switches = self.values(variable.gates.variable, free)
        if self.variables[variable.gates.variable].size < variable.size:
            switches = switches[..., variable.gates.at]
        return values.reshape((*draws, variable.size)) * switches

    def amounts(self, fill: Fill, free: Mapping[str, Any]) -> Any:
        """Return what a fill adds to its cells."""
        amounts = fill.weights
        for variable, at in fill.factors:
            amounts = amounts * self.values(variable, free)[..., at]
        return amounts

    def matrix(self, name: str, free: Arrays) -> np.ndarray:
        """Return the draws of a matrix. They may be a view of a variable's."""
        noise = self.values("noise_variance", free)
        shape = (len(noise), *self.shapes[name])
        if name in self.whole:
            return self.values(self.whole[name], free).reshape(shape)
        cells = np.zeros((len(noise), math.prod(shape[1:])), np.result_type(noise, float))
        for fill in self.fills[name]:
            cells[:, fill.cells] += self.amounts(fill, free)
        return cells.reshape(shape)

    def matrices(self, free: Arrays) -> Arrays:
        """Return the draws of all the matrices."""
        return {name: self.matrix(name, free) for name in self.shapes}

    def reach(self, matrices: Mapping[str, Any]) -> Any:
        """Return inv(I - paths), by which each factor follows each disturbance."""
        reach = identity = np.eye(self.shapes["paths"][-1])
        for _ in range(self.path_depth):
            reach = identity + matrices["paths"] @ reach
        return reach

    def _scaled(self, name: str, matrices: Mapping[str, Any], variances: Any, power: int) -> Any:
        """Return "pairs" or "links" as covariances, or with the power -1 as correlations."""
        changes = self.covariances[name] ^ (power > 0)
        if not changes.any():
            return matrices[name]
        # An invalid point has a negative variance, and must not spread NaN.
        sd = (variances**2) ** (power / 4)
        return matrices[name] * (changes * sd[..., :, None] * sd[..., None, :] + ~changes)

    def left_variance(self, matrices: Mapping[str, Any]) -> Any:
        """Return the variance of each disturbance, which is negative at an invalid point."""
        left = variance = matrices["variance"]
        carried = self.reach(matrices) - np.eye(self.shapes["paths"][-1])
        # Each round settles the factors whose causes are settled.
        for _ in range(self.path_depth):
            explained = (carried @ self._scaled("links", matrices, left, 1) * carried).sum(axis=-1)
            left = variance - self.is_whole * explained
        return left

    def disturbance_corr(self, matrices: Mapping[str, Any]) -> Any:
        """Return the correlations of the disturbances."""
        return self._scaled("links", matrices, self.left_variance(matrices), -1)

    def residual_corr(self, matrices: Mapping[str, Any]) -> Any:
        """Return the correlations of the paired items' residuals."""
        return self._scaled("pairs", matrices, matrices["noise"][..., self.paired], -1)

    def is_valid(self, matrices: Arrays) -> np.ndarray:
        """Return by draw whether disturbances and residuals have covariances, and cuts order."""
        valid = (self.left_variance(matrices) > 0).all(axis=(1, 2))
        for corr in (self.disturbance_corr(matrices), self.residual_corr(matrices)):
            valid &= np.linalg.eigvalsh(corr).min(axis=(1, 2), initial=1.0) > 0
        if self.thresholds_may_cross:
            valid &= (self.category_widths(matrices) > 0).all(axis=(1, 2))
        return valid

    def factor_covariance(self, matrices: Mapping[str, Any]) -> Any:
        """Return the covariance of all the factors, higher ones too, given the covariates."""
        covariance = self._scaled("links", matrices, self.left_variance(matrices), 1)
        if not self.path_depth:
            return covariance
        reach = self.reach(matrices) * matrices["total_variance"][..., :, None] ** 0.5
        return reach @ covariance @ reach.mT

    def factor_effects(self, matrices: Mapping[str, Any]) -> Any:
        """Return the design's effects on all the factors, directly and along the paths."""
        effects = matrices["effects"][..., self.shapes["noise"][1] :]
        return effects @ self.reach(matrices).mT if self.path_depth else effects

    def item_effects(self, matrices: Mapping[str, Any]) -> Any:
        """Return the design's effects on the items, directly and through the factors."""
        effects, (_, p, k) = matrices["effects"], self.shapes["loadings"]
        if not self.has_factor_means:
            return effects[..., :p]
        return effects[..., :p] + self.factor_effects(matrices)[..., :k] @ matrices["loadings"].mT

    def item_covariance(self, matrices: Arrays) -> np.ndarray:
        """Return the whole covariance of the items around their means."""
        (_, p, k), loadings = self.shapes["loadings"], matrices["loadings"]
        sd = matrices["noise"] ** 0.5
        corr = np.tile(np.eye(p, dtype=sd.dtype), (*sd.shape[:2], 1, 1))
        corr[..., *np.ix_(self.paired, self.paired)] = self.residual_corr(matrices)
        common = loadings @ self.factor_covariance(matrices)[..., :k, :k] @ loadings.mT
        return common + sd[..., :, None] * corr * sd[..., None, :]
