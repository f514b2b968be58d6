"""A `Structure` while it is being laid out."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bayesfa.core.levels import BETWEEN, SUFFIX, WITHIN, Levels
from bayesfa.core.table import Table
from bayesfa.models.layout.sharing import Copies, Sharing
from bayesfa.models.layout.ties import Scaling, Tied, Ties, tied_cells
from bayesfa.models.parts import Parts
from bayesfa.models.priors import Entries, Prior, Supplied
from bayesfa.models.structure import Arrays, Candidate, Cuts, Fill, Structure, Variable

_SYMMETRIC = ("pairs", "links")


def pattern_mask(pattern: Mapping[str, Sequence[int]], n_items: int) -> np.ndarray:
    """Return the (item, factor) mask of the loadings that a pattern names."""
    mask = np.zeros((n_items, len(pattern)), bool)
    for c, items in enumerate(pattern.values()):
        mask[list(items), c] = True
    return mask


def _factor_names(parts: Parts) -> list[str]:
    if parts.pattern:
        return list(parts.pattern.pattern)
    if not (levels := Levels.of(parts.design.levels)):
        return [f"F{c + 1}" for c in range(parts.loadings.n_factors)]
    within, between = (range(1, len(levels.factors(level)) + 1) for level in (WITHIN, BETWEEN))
    return [f"F{c}" for c in within] + [f"F{c}{SUFFIX}" for c in between]


def _coords(parts: Parts, table: Table, items: np.ndarray) -> Arrays:
    """Return the labels of the dimensions that follow from the parts alone."""
    k, noise, design = parts.loadings.n_factors, parts.noise, parts.design
    coords = {"item": table.items, "column": np.arange(k), "column_": np.arange(k)}
    coords["factor"] = np.array(_factor_names(parts), dtype=str)
    if table.categories:
        coords["continuous_item"] = table.items[table.has_mean]
    if table.counts:
        coords["count_item"] = table.items[table.is_count]
    if table.skewed:
        coords["skewed_item"] = table.items[table.is_skewed]
    others = {
        "threshold": [
            f"{items[j]}: {below}|{above}"
            for j, categories in sorted(table.categories.items())
            for below, above in pairwise(categories)
        ],
        "higher_factor": list(parts.factors.higher),
        "pair": [f"{items[a]} ~~ {items[b]}" for a, b in noise.residual_pairs],
        "searched_pair": [f"{items[a]} ~~ {items[b]}" for a, b in noise.searched_pairs],
        "path": parts.factors.estimands.get("paths", ()),
        "definition": list(parts.factors.estimands.get("definitions", ())),
        "view": list(parts.loadings.views),
        "group": design.groups,
        "regressor": design.regressors,
        "covariate": design.regressors[: design.n_covariates],
    }
    return coords | {dim: np.array(labels) for dim, labels in others.items() if len(labels)}


class Sheet:
    """Collects variables and fills. `items` and `factors` are names, with higher factors last."""

    def __init__(
        self, parts: Parts, table: Table, scaling: Scaling, supplied: Mapping[str, Any]
    ) -> None:
        self.parts, self.table, self.supplied = parts, table, supplied
        self.ties, self._tied = Ties(parts, scaling), tied_cells(parts.design)
        self.sharing, self.items = Sharing(parts.design, table), table.items.astype(str)
        self.coords, self.levels = _coords(parts, table, self.items), Levels.of(parts.design.levels)
        self.factors = [*self.coords["factor"], *parts.factors.higher]
        pairs = (*parts.noise.residual_pairs, *parts.noise.searched_pairs)
        self.paired = sorted({j for pair in pairs for j in pair})
        self.n, self.p, self.k = len(self.sharing.groups), table.n_items, parts.loadings.n_factors
        n, p, k, m = self.n, self.p, self.k, len(self.factors)
        self.shapes: dict[str, tuple[int, ...]] = {
            "loadings": (n, p, k),
            "noise": (n, p),
            "pairs": (n, len(self.paired), len(self.paired)),
            "effects": (n, 1 + len(parts.design.regressors), p + m),
            "paths": (n, m, m),
            "links": (n, m, m),
            "variance": (n, m),
            "total_variance": (n, m),
            "thresholds": (n, len(table.threshold_items)),
        }
        self.fills: dict[str, list[Fill]] = {name: [] for name in self.shapes}
        self.variables: dict[str, Variable] = {}
        self.candidates: list[Candidate] = []
        self.cuts: list[Cuts] = []
        self.view_of = np.zeros(p, np.int64)
        for v, items in enumerate(parts.loadings.views.values()):
            self.view_of[list(items)] = v

    @property
    def everywhere(self) -> np.ndarray:
        """All groups, as a column that broadcasts against the other positions of some cells."""
        return np.arange(self.n)[:, None]

    @property
    def frames(self) -> list[list[int]]:
        """The sets of groups that share their loadings."""
        groups = self.sharing.groups
        return [groups] if self.sharing.one_frame else [[g] for g in groups]

    def tied(self, matrix: str) -> list[Tied]:
        """Return the cells of a matrix that are fixed or equal to others."""
        return [tie for tie in self._tied if tie.matrix == matrix]

    def taken(self, matrix: str) -> set[tuple[int, int]]:
        """Return the (row, column) of the cells that are tied."""
        return {(tie.row, tie.column) for tie in self.tied(matrix)}

    def settled(self, matrix: str) -> set[tuple[int, int]]:
        """Return the (row, column) of the tied cells from which no search may depart."""
        return {(tie.row, tie.column) for tie in self.tied(matrix) if not tie.may_depart}

    def dim(self, name: str, labels: Sequence[str]) -> str:
        """Add a dimension, and return its name."""
        self.coords[name] = np.array(labels, dtype=str)
        return name

    def item_dim(self, copies: Copies, otherwise: str, named: Sequence[str] = ()) -> str:
        """Return the dimension of copies of the items and `named` entries, or a usual one."""
        if (copies.group < 0).all() and not named and not self.levels:
            if len(copies.unit) == self.p:
                return "item"
            if np.array_equal(copies.unit, np.flatnonzero(self.table.has_mean)):
                return "continuous_item"
        each = zip(copies.unit.tolist(), copies.group.tolist(), strict=True)
        labels = [self.items[j] + self.sharing.suffix(g) for j, g in each]
        return self.dim(otherwise, [*labels, *named])

    def add(
        self, name: str, dims: tuple[str, ...], prior: Prior, *fields: Any, **others: Any
    ) -> Entries:
        """Add a variable unless it would be empty, and return all its entries.

        The other arguments are fields of `Variable`.
        """
        shape = tuple(len(self.coords[dim]) for dim in dims)
        variable = Variable(dims, shape, prior, *fields, **others)
        if variable.key and variable.key in self.supplied:
            variable = variable._replace(prior=Supplied(self.supplied[variable.key]))
        if variable.size:
            self.variables[name] = variable
        return Entries(name, np.arange(variable.size))

    def fill(
        self, matrix: str, index: tuple[Any, ...], *factors: Entries, weights: Any = 1.0
    ) -> None:
        """Add to some cells the weights times these entries. All of them broadcast together.

        In a matrix of correlations, the mirror images of cells off the diagonal are filled too.
        """
        arrays = np.broadcast_arrays(*index, weights, *(entries.at for entries in factors))
        flat = [array.ravel() for array in arrays]
        if not flat[0].size:
            return
        if matrix in _SYMMETRIC:
            mirrored, off = [flat[0], flat[2], flat[1], *flat[3:]], flat[1] != flat[2]
            flat = [np.append(own, image[off]) for own, image in zip(flat, mirrored, strict=True)]
        cells = np.ravel_multi_index(flat[: len(index)], self.shapes[matrix])
        weights, *positions = flat[len(index) :]
        used = (Entries(e.variable, at) for e, at in zip(factors, positions, strict=True))
        self.fills[matrix].append(Fill(cells, weights.astype(float), tuple(used)))

    def fill_ties(self) -> None:
        """Fill the tied cells, once the variables hold their parameters."""
        named, entry = self.ties.named, dict[str, int]()
        for variable in {own.variable for own in named.values()}:
            names, size = self.ties.of(variable), self.variables[variable].size
            entry |= dict(zip(names, range(size - len(names), size), strict=True))
        for batch in self.ties.batches():
            matrix, index = batch[0].matrix, np.array([tie[1:4] for tie in batch]).T
            if matrix == "pairs":
                index[1:] = np.searchsorted(self.paired, index[1:])
            used = [
                Entries(named[names[0]].variable, np.array([entry[name] for name in names]))
                for names in zip(*(tie.names for tie in batch), strict=True)
            ]
            weights = [tie.weight for tie in batch]
            self.fill(matrix, tuple(index[: len(self.shapes[matrix])]), *used, weights=weights)

    def _covariances(self) -> Arrays:
        """Return which cells of "pairs" and "links" are covariances."""
        masks = {name: np.zeros(self.shapes[name][1:], bool) for name in _SYMMETRIC}
        for name, mask in masks.items():
            for cell in self.taken(name):
                a, b = np.searchsorted(self.paired, cell) if name == "pairs" else cell
                mask[a, b] = mask[b, a] = True
        return masks

    def structure(self) -> Structure:
        """Return what has been laid out."""
        is_whole = ~np.isin(np.arange(len(self.factors)), self.parts.factors.left_variance)
        # Tied cells or thresholds may join groups that share nothing else.
        is_joined = self._tied or "thresholds" in self.sharing.shared
        frames = [self.sharing.groups] if is_joined else self.frames
        return Structure(
            self.shapes,
            self.fills,
            self.variables,
            self.coords,
            self.paired,
            frames,
            self.sharing.seen,
            self.candidates,
            self.cuts,
            self.view_of,
            is_whole,
            self._covariances(),
        )
