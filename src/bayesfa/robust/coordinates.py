"""The free variables of some groups as one vector, in which the posterior is roughly normal."""

from functools import cached_property

import numpy as np
from scipy import sparse

from bayesfa.models import priors
from bayesfa.models.parts import Polychoric
from bayesfa.models.prior_density import normal_variances
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.robust.gauge import EXPLORATORY, homes_of, items_of
from bayesfa.robust.item_families import TRANSFORMING

# A searched term has a coordinate if it is present in this share of the draws.
_PRESENT = 0.25
# How near a correlation may come to 1, and a variance to 0.
_EDGE = 1e-6


def _on_line(prior: priors.Prior, positive: bool, values: np.ndarray) -> np.ndarray:
    """Take variances to SDs and correlations to angles. Unlike logarithms, these stay finite."""
    if isinstance(prior, priors.Correlation):
        return np.arcsin(np.clip(values, -1, 1))
    return np.sqrt(values) if positive else values


def _from_line(prior: priors.Prior, positive: bool, values: np.ndarray) -> np.ndarray:
    """Undo `_on_line`. A value beyond a limit is reflected."""
    if isinstance(prior, priors.Correlation):
        return np.sin(values) * (1 - _EDGE)
    least = prior.floor if isinstance(prior, priors.NoiseVariance) else _EDGE
    return np.maximum(values**2, least) if positive else values


class Coordinates:
    """The entries that the rows of `groups` depend on. Draws come flattened and in one gauge.

    Attributes
    ----------
    entries, spans
        By variable, the entries that have a coordinate, and where those lie in the vector.
    centre, variance
        Of the vectors of the first draws.
    typical, point
        The vector at which the rows are measured, and its free variables as one draw.
    """

    def __init__(self, spec: Spec, groups: list[int], free: Arrays) -> None:
        self.spec, self.structure, self.groups = spec, spec.structure, groups
        shaped = self.structure.shaped(free)
        self.entries = self._used(shaped)
        ends = np.cumsum([0, *map(len, self.entries.values())])
        self.spans = dict(zip(self.entries, map(slice, ends, ends[1:]), strict=True))
        self.size = int(ends[-1])
        vectors = self.read(free)
        self.centre, self.variance = vectors.mean(axis=0), vectors.var(axis=0)
        self.typical = self._typical()

        self.point = {}
        for name, variable in spec.variables.items():
            mean = self.structure.values(name, shaped).mean(axis=0)
            if name in self.entries:
                mean *= variable.gates is None
                mean[self.entries[name]] = self._values(name, self.typical)
            is_switch = variable.dtype is np.int8
            self.point[name] = (np.ones_like(mean) if is_switch else mean).reshape(
                1, *variable.shape
            )

    def _typical(self) -> np.ndarray:
        """Return the centre, with the variance that averaging takes from the loadings as noise."""
        typical, p = self.centre.copy(), self.spec.table.n_items
        loadings = [np.r_[self.spans[name]] for name in self.spans.keys() & EXPLORATORY]
        if loadings and (noise := self.spans.get("noise_variance")):
            at = np.concatenate(loadings)
            lost = np.bincount(self.owners[at], self.variance[at], p)
            if not self.spec.levels:
                lost *= self.spec.k / np.maximum(np.bincount(self.owners[at], minlength=p), 1)
            added = np.append(lost, lost.mean())[self.owners[noise]]
            typical[noise] = np.sqrt(typical[noise] ** 2 + self.variance[noise] + added)
        return typical

    def _kind(self, name: str) -> tuple[priors.Prior, bool]:
        return self.spec.variables[name].prior, self.spec.variables[name].positive

    def _values(self, name: str, vectors: np.ndarray) -> np.ndarray:
        return _from_line(*self._kind(name), vectors[..., self.spans[name]])

    def _used(self, free: Arrays) -> Arrays:
        used: dict[str, list[np.ndarray]] = {name: [] for name in self.spec.variables}
        for matrix, fills in self.structure.fills.items():
            for fill in fills:
                is_own = np.isin(self.structure.index(matrix, fill)[0], self.groups)
                for variable, at in fill.factors:
                    used[variable].append(at[is_own])
        for name in used.keys() & {"raw_nu", *TRANSFORMING}:
            used[name] = [np.arange(self.spec.variables[name].size)]
        if isinstance(self.spec.response, Polychoric):
            # Its thresholds have their exact posterior, apart from all else.
            del used["raw_thresholds"]
        entries = {name: np.unique(np.concatenate(at)) for name, at in used.items() if at}
        for name, at in entries.items():
            if self.spec.variables[name].gates is not None:
                share = np.mean(self.structure.values(name, free)[:, at] != 0, axis=0)
                entries[name] = at[share >= _PRESENT]
        return {name: at for name, at in entries.items() if len(at)}

    def read(self, free: Arrays) -> np.ndarray:
        """Return the (draw, coordinate) vectors. A term that is switched off is zero."""
        shaped = self.structure.shaped(free)
        each = [
            _on_line(*self._kind(name), self.structure.values(name, shaped).take(at, axis=1))
            for name, at in self.entries.items()
        ]
        return np.hstack(each)

    def write(self, free: Arrays, vectors: np.ndarray) -> None:
        """Put vectors into the draws. A term that is switched off stays off."""
        for name, at in self.entries.items():
            is_all = len(at) == free[name].shape[1]
            free[name][:, slice(None) if is_all else at] = self._values(name, vectors)
        if prior := self.structure.prior_of("raw_thresholds", priors.SortedNormal):
            runs = np.split(free["raw_thresholds"], 1 + np.flatnonzero(np.diff(prior.owners)), 1)
            for run in runs:
                run.sort(axis=1)

    def _positions(self, name: str, at: np.ndarray) -> np.ndarray:
        """Return the coordinates of a variable's entries, with -1 for those that have none."""
        positions = np.full(self.spec.variables[name].size, -1)
        if name in self.entries:
            positions[self.entries[name]] = np.arange(self.size)[self.spans[name]]
        return positions[at]

    @cached_property
    def slopes(self) -> np.ndarray:
        """The derivative of each entry by its coordinate, at the typical point."""
        step = 1e-6
        above, below = (
            np.concatenate([self._values(name, self.typical + shift) for name in self.entries])
            for shift in (step, -step)
        )
        return (above - below) / (2 * step)

    def jacobian(self, matrix: str, group: int) -> sparse.csr_array:
        """Return the derivatives of the flattened cells of a group's matrix by the coordinates."""
        size = int(np.prod(self.structure.shapes[matrix][1:]))
        result = sparse.csr_array((size, self.size))
        for fill in self.structure.fills[matrix]:
            for i, (variable, at) in enumerate(fill.factors):
                others = fill._replace(factors=fill.factors[:i] + fill.factors[i + 1 :])
                amounts = np.ravel(self.structure.amounts(others, self.point))
                columns = self._positions(variable, at)
                own = (fill.cells // size == group) & (columns >= 0)
                values = amounts[own] * self.slopes[columns[own]]
                result += sparse.csr_array(
                    (values, (fill.cells[own] % size, columns[own])), result.shape
                )
        return result

    @cached_property
    def owners(self) -> np.ndarray:
        """The item that each coordinate belongs to, or -1."""
        owners = np.full(self.size + 1, -1)
        for home in homes_of(self.structure, list(range(self.structure.shapes["noise"][0]))):
            owners[self._positions(home.variable, home.entries)] = items_of(self.spec, home)
        for name in self.spans.keys() & TRANSFORMING:
            owners[self.spans[name]] = np.flatnonzero(self.spec.table.is_skewed)
        return owners[:-1]

    @cached_property
    def regressors(self) -> np.ndarray:
        """The design's column that each coordinate is an effect of, or -1.

        The first column stands for the differences between groups.
        """
        columns, shared = np.full(self.size + 1, -1), self.structure.shapes["noise"][0] == 1
        for home in homes_of(self.structure, self.groups):
            at = self._positions(home.variable, home.entries)
            if home.matrix == "effects":
                is_mean = (home.index_[1] == 0) & shared
                columns[at] = np.where(is_mean, -1, home.index_[1])
            elif home.matrix == "variance":
                columns[at] = 0
        return columns[:-1]

    @cached_property
    def prior_precision(self) -> np.ndarray:
        """Roughly the prior's curvature. It matters only where a normal prior is narrow."""
        precision = np.ones(self.size)
        for name, at in self.entries.items():
            if self.structure.prior_of(name, priors.Normal):
                variances = np.ravel(normal_variances(self.structure, name, self.point))
                precision[self.spans[name]] = 1 / variances[at]
        return precision

    @cached_property
    def joint_directions(self) -> np.ndarray:
        """By (coordinate, direction), how all items follow the factors' means and covariances.

        A last direction scales all the noise.
        """
        k = self.spec.k
        loadings = self.structure.matrix("loadings", self.point)[0, self.groups].mean(axis=0)
        # The last row takes the entries that have no coordinate.
        shears, shifts, scale = (
            np.zeros((self.size + 1, *shape)) for shape in [(k, k), (k,), (1,)]
        )
        for home in homes_of(self.structure, self.groups):
            at, items = self._positions(home.variable, home.entries), items_of(self.spec, home)
            if home.variable == "raw_departure":
                continue
            if home.matrix == "loadings":
                shears[at, home.index_[2]] = loadings[items]
            elif home.matrix == "thresholds":
                shifts[at] = -loadings[items]
            elif home.variable == "raw_mean":
                shifts[at] = loadings[items] * ~self.spec.table.is_ordinal[items, None]
            elif home.matrix == "noise" and items[0] >= 0:
                scale[at, 0] = self.centre[at]
        directions = np.hstack([shears.reshape(self.size + 1, -1), shifts, scale])[:-1]
        return directions[:, directions.any(axis=0)]
