"""Moving draws along the directions that no row can see, so that they can be averaged.

The likelihood is the same for all rotations and signs of the factors, for every unit of an ordinal
item's response, and, if no group anchors them, for all scales of the factors.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bayesfa.core.levels import BETWEEN, WITHIN
from bayesfa.models.folding import fold
from bayesfa.models.latent_scales import free_units
from bayesfa.models.layout.level_terms import PREFIXES
from bayesfa.models.layout.ties import tied_cells
from bayesfa.models.parts import Polychoric
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays, Structure

# The reference of the factors is their mean, which is found in so many rounds.
_ROUNDS = 2
_OF_FACTORS = ("links", "variance", "paths")
EXPLORATORY = [prefix + "raw_loadings" for prefix in PREFIXES]


class Home(NamedTuple):
    """Entries of a variable, each with the first cell that it fills in one matrix."""

    variable: str
    matrix: str
    entries: np.ndarray
    index_: tuple[np.ndarray, ...]


def homes_of(structure: Structure, groups: list[int]) -> Iterator[Home]:
    """Yield the entries whose first cell lies in one of these groups."""
    housed: dict[str, list[int]] = defaultdict(list)
    for matrix, fills in structure.fills.items():
        for variable in dict.fromkeys(fill.factors[0].variable for fill in fills if fill.factors):
            entries, *index = structure.filled_by(matrix, variable)
            first = np.unique(entries, return_index=True)[1]
            # A tie may put an entry in several matrices.
            first = first[~np.isin(entries[first], housed[variable])]
            housed[variable] += entries[first].tolist()
            first = first[np.isin(index[0][first], groups)]
            if len(first):
                yield Home(variable, matrix, entries[first], tuple(axis[first] for axis in index))


def items_of(spec: Spec, home: Home) -> np.ndarray:
    """Return the item that each entry belongs to, or -1."""
    if home.matrix == "thresholds":
        return spec.table.threshold_items[home.index_[1]]
    if home.matrix == "effects":
        return np.where(home.index_[2] < spec.table.n_items, home.index_[2], -1)
    is_own = home.matrix == "loadings" or (
        home.matrix == "noise" and spec.variables[home.variable].dims
    )
    return home.index_[1] if is_own else np.full(len(home.entries), -1)


def turns_towards(loadings: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return by draw the orthonormal combinations of the columns that come nearest a reference."""
    left, _, right = np.linalg.svd(loadings.mT @ reference, full_matrices=False)
    return left @ right


def procrustes_mean(loadings: np.ndarray, k: int) -> np.ndarray:
    """Return the (item, k) matrix that the draws come nearest to, each under its own turn."""
    axes, sizes, _ = np.linalg.svd(loadings[len(loadings) // 2], full_matrices=False)
    reference = (axes * sizes)[:, :k]
    for _ in range(_ROUNDS):
        reference = np.mean(loadings @ turns_towards(loadings, reference), axis=0)
    return reference


def _signs_towards(values: np.ndarray, reference: np.ndarray, owns: np.ndarray) -> np.ndarray:
    """Return by draw the sign of each owner, which `owns` gives for each of the values' entries."""
    return np.where(values * reference @ owns < 0, -1.0, 1.0)


def _signed_mean(values: np.ndarray, owns: np.ndarray) -> np.ndarray:
    reference = values[len(values) // 2]
    for _ in range(_ROUNDS):
        reference = np.mean(values * (_signs_towards(values, reference, owns) @ owns.T), axis=0)
    return reference


class Journey(NamedTuple):
    """How some draws were brought to the gauge: the factors' turns, and the responses' units."""

    turns: list[np.ndarray]
    unit: np.ndarray | None


class Gauge:
    """Brings the draws of groups that share their loadings to one gauge, and takes them back.

    Both change the flattened (draw, entry) arrays in place. The first draws that are fixed set the
    gauge for all later ones.
    """

    def __init__(self, spec: Spec, groups: list[int]) -> None:
        self.spec, self.groups = spec, groups
        self.homes = list(homes_of(spec.structure, groups))
        self.turns_freely = spec.parts.pattern is None
        self._references: Arrays = {}
        units = free_units(fold(spec.structure, spec.levels) if spec.levels else spec.structure)
        own = np.setdiff1d(units.of if spec.levels else units.of[groups], [-1])
        self._powers = {name: powers[:, own] for name, powers in units.powers.items() if len(own)}

    def fix(self, free: Arrays) -> Journey:
        """Give all draws the same scales, units and axes."""
        turns, unit = [], None
        if self._lacks_anchor():
            turns.append(self._common_scales(free))
            self._turn(free, turns[-1])
        if self._powers and not isinstance(self.spec.response, Polychoric):
            unit = self._common_units(free)
            self._rescale_items(free, unit)
        if self._main() is not None:
            turns.append(self._common_axes(free))
            self._turn(free, turns[-1])
        return Journey(turns, unit)

    def release(self, free: Arrays, journey: Journey) -> None:
        """Undo `fix`."""
        if journey.unit is not None:
            self._rescale_items(free, 1 / journey.unit)
        for i, turn in enumerate(journey.turns[::-1]):
            # The last turn is orthogonal.
            self._turn(free, turn.mT if i == 0 and self._main() else np.linalg.inv(turn))

    def _reference(self, name: str, find: Callable[[], np.ndarray]) -> np.ndarray:
        if name not in self._references:
            self._references[name] = find()
        return self._references[name]

    def _main(self) -> Home | None:
        """Return the loadings that are not searched."""
        own = (h for h in self.homes if h.variable in (*EXPLORATORY, "free_loadings"))
        return next(own, None)

    def _lacks_anchor(self) -> bool:
        scaled = [home.index_[0] for home in self.homes if home.matrix == "variance"]
        is_unscaled = bool(scaled) and len(np.unique(scaled[0])) == len(self.groups)
        return (
            is_unscaled
            and not self.spec.levels
            and (self.turns_freely or self.spec.design.symmetric)
        )

    def _factor_matrices(self, free: Arrays) -> Arrays:
        structure = self.spec.structure
        shaped = structure.shaped(free)
        return {name: structure.matrix(name, shaped) for name in (*_OF_FACTORS, "total_variance")}

    def _common_scales(self, free: Arrays) -> np.ndarray:
        covariance = self.spec.structure.factor_covariance(self._factor_matrices(free)).mean(axis=1)
        if self.turns_freely:
            return np.linalg.cholesky(covariance)
        sd = np.sqrt(np.diagonal(covariance, 0, 1, 2))
        usual = self._reference("scales", lambda: sd.mean(axis=0))
        return (sd / usual)[:, None] * np.eye(sd.shape[1])

    def _common_units(self, free: Arrays) -> np.ndarray:
        """Return by (draw, free unit) what gives its responses one variance in all draws."""
        noise = self._powers["noise_variance"]
        variance = free["noise_variance"] @ noise / noise.sum(axis=0)
        if (main := self._main()) and main.variable in self._powers:
            variance += free[main.variable] ** 2 @ self._powers[main.variable]
        sd = np.sqrt(variance)
        return self._reference("units", lambda: sd.mean(axis=0)) / sd

    def _common_axes(self, free: Arrays) -> np.ndarray:
        main, k, m = self._main(), self.spec.k, self.spec.structure.shapes["paths"][1]
        assert main is not None
        values = free[main.variable].take(main.entries, axis=1)
        if self.turns_freely and self.spec.levels:
            return self._level_axes(free)
        if self.turns_freely:
            return self._turns("axes", values.reshape(len(values), -1, k))
        signs = self._signs("signs", values, np.eye(m)[main.index_[2]])
        for home in (home for home in self.homes if home.matrix == "paths"):
            ends = signs[:, home.index_[1]] * signs[:, home.index_[2]]
            paths = free[home.variable][:, home.entries] * ends
            of_higher = np.eye(m)[home.index_[2]] * (np.arange(m) >= k)
            signs = signs * self._signs(home.variable, paths, of_higher)
        # Those that cannot turn at all follow the last column.
        signs = np.pad(signs, [(0, 0), (0, 1)], constant_values=1.0)[:, self._sign_leaders]
        return signs[:, None] * np.eye(m)

    def _turns(self, name: str, rows: np.ndarray) -> np.ndarray:
        reference = self._reference(name, lambda: procrustes_mean(rows, rows.shape[2]))
        return turns_towards(rows, reference)

    def _level_axes(self, free: Arrays) -> np.ndarray:
        """Return each level's turn, on the diagonal of one matrix. Shared loadings have one."""
        levels, k = self.spec.levels, self.spec.k
        assert levels is not None
        turns = np.zeros((len(free["noise_variance"]), k, k))
        for level in (WITHIN, BETWEEN):
            name = EXPLORATORY[WITHIN if levels.shares_loadings else level]
            if len(at := levels.factors(level)):
                rows = free[name].reshape(len(turns), -1, len(at))
                turns[:, at[:, None], at] = self._turns(name, rows)
        return turns

    @cached_property
    def _sign_leaders(self) -> np.ndarray:
        """For each factor, the first of those with which ties make it change its sign, or -1."""
        m, p = self.spec.structure.shapes["paths"][1], self.spec.table.n_items
        together, uses = DisjointSet(range(-1, m)), defaultdict(list)
        for tie in (tie for tie in tied_cells(self.spec.design) if tie.weight):
            if tie.matrix in ("loadings", "paths", "links", "effects"):
                column = max(tie.column - p, -1) if tie.matrix == "effects" else tie.column
                ends = (tie.row if tie.matrix in ("paths", "links") else -1), column
                uses[tie.names[0] if tie.names else None].append(ends)
        for ends in uses.pop(None, ()):
            together.merge(*ends)
        for first, *others in uses.values():
            for a, b in (pair for ends in others for pair in zip(first, ends, strict=True)):
                together.merge(a, b)
        return np.array([min(together.subset(c)) for c in range(m)])

    def _signs(self, name: str, values: np.ndarray, owns: np.ndarray) -> np.ndarray:
        return _signs_towards(
            values, self._reference(name, lambda: _signed_mean(values, owns)), owns
        )

    def _rescale_items(self, free: Arrays, unit: np.ndarray) -> None:
        for name, powers in self._powers.items():
            free[name] *= np.exp(np.log(unit) @ powers.T)

    def _turn(self, free: Arrays, turn: np.ndarray) -> None:
        """Multiply the loadings by (draw, factor, factor) matrices, without changing the rows."""
        p, turned = self.spec.table.n_items, None
        for variable, matrix, entries, index in self.homes:
            if matrix == "loadings":
                self._multiply(free[variable], entries, index[1], index[2], turn)
            elif matrix == "effects" and (own := index[2] >= p).any():
                back = np.linalg.inv(turn).mT
                self._multiply(free[variable], entries[own], index[1][own], index[2][own] - p, back)
            elif matrix in _OF_FACTORS and not self.turns_freely:
                free[variable][:, entries] *= self._gains(matrix, index, turn)
            elif matrix in _OF_FACTORS:
                turned = turned or self._turned_factors(free, turn)
                free[variable][:, entries] = np.moveaxis(turned[matrix], 0, -1)[index].T

    def _multiply(
        self,
        values: np.ndarray,
        entries: np.ndarray,
        owners: np.ndarray,
        factors: np.ndarray,
        turn: np.ndarray,
    ) -> None:
        """Turn entries, which are the cells of some items or regressors on some factors."""
        if self.turns_freely and self.spec.levels:
            cells = np.zeros((len(values), owners.max() + 1, self.spec.k))
            cells[:, owners, factors] = values[:, entries]
            values[:, entries] = (cells @ turn)[:, owners, factors]
        elif self.turns_freely:
            at = slice(None) if len(entries) == values.shape[1] else entries
            rows = values[:, at].reshape(len(values), -1, self.spec.k)
            values[:, at] = (rows @ turn).reshape(len(values), -1)
        else:
            values[:, entries] *= turn[:, factors, factors]

    def _gains(self, matrix: str, index: tuple[np.ndarray, ...], turn: np.ndarray) -> np.ndarray:
        """Return what some cells are multiplied by, where each factor is only rescaled."""
        row, last = (turn[:, at, at] for at in (index[1], index[-1]))
        if matrix == "paths":
            return last / row
        if matrix == "variance":
            return row**-2
        is_covariance = self.spec.structure.covariances["links"][index[1:]]
        return np.where(is_covariance, 1 / (row * last), np.sign(row * last))

    def _turned_factors(self, free: Arrays, turn: np.ndarray) -> Arrays:
        """Return the matrices of exploratory factors, once these are multiplied by inv(turn)."""
        back = np.linalg.inv(turn)[:, None]
        covariance = (
            back @ self.spec.structure.factor_covariance(self._factor_matrices(free)) @ back.mT
        )
        variance = np.diagonal(covariance, 0, -2, -1)
        links = covariance / np.sqrt(variance[..., :, None] * variance[..., None, :])
        return {"links": links, "variance": variance}
