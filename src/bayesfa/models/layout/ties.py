"""The cells that are fixed or equal to others, on the scale of the standardised items."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesfa.models.parts import Design, Parts

# The centre and the scale of each item.
Scaling = tuple[np.ndarray, np.ndarray]
# A parameter belongs to the first of these variables that any of its cells asks for.
_VARIABLES = (
    "noise_variance",
    "raw_factor_variance",
    "free_loadings",
    "loading_ratio",
    "raw_paths",
    "raw_covariances",
    "raw_mean",
    "raw_factor_mean",
    "raw_slopes",
)
_OF_MATRIX = {
    "noise": "noise_variance",
    "variance": "raw_factor_variance",
    "paths": "raw_paths",
    "links": "raw_covariances",
    "pairs": "raw_covariances",
}


class Tied(NamedTuple):
    """A cell that is fixed or equal to others, in place of what the parts would lay out there.

    It is the `weight` times its named parameter, if it has one, and the ties of one cell add up.
    Items and regressors have the data's units. `column` is -1 in a vector, and the `row` of a
    threshold is its position among all the items' thresholds. "pairs" go by item, and like "links"
    they are covariances here. A search may add departures to the cell only if it `may_depart`.
    """

    matrix: str
    group: int
    row: int
    column: int
    weight: float
    names: Sequence[str] = ()
    may_depart: bool = False


class Named(NamedTuple):
    """A parameter of the ties. In their units it is `origin` plus `unit` times its entry."""

    variable: str
    first: Tied
    unit: float
    origin: float


class Ties:
    """The ties of a model, but for those of thresholds, which have no units.

    Attributes
    ----------
    cells
        With weights that give the cells of the standardised items and regressors.
    named
        The parameters by name, each in a unit in which its weights are about 1.
    """

    def __init__(self, parts: Parts, scaling: Scaling) -> None:
        self.design, (self.centre, self.scale) = parts.design, scaling
        self.p, pattern = len(self.scale), parts.pattern.pattern if parts.pattern else {}
        self._measures = {(j, c) for c, items in enumerate(pattern.values()) for j in items}
        given = [tie for tie in tied_cells(self.design) if tie.matrix != "thresholds"]
        self.cells = [tie._replace(weight=tie.weight * self._per_unit(tie)) for tie in given]
        self.named: dict[str, Named] = {}
        # Only fits of format 2 have a second name, which is a ratio.
        for place in (0, 1):
            uses = defaultdict(list)
            for tie in (tie for tie in self.cells if len(tie.names) > place):
                uses[tie.names[place]].append(tie)
            new = {name: own for name, own in uses.items() if name not in self.named}
            self.named |= {name: self._parameter(own, place) for name, own in new.items()}

    def _per_unit(self, tie: Tied) -> float:
        """Return what takes a cell from the data's units to standardised ones."""
        if tie.matrix == "effects":
            regressor = self.design.regressor_scale[tie.row - 1] if tie.row else 1.0
            return regressor / self.scale[tie.column] if tie.column < self.p else regressor
        items = {"loadings": [tie.row], "noise": [tie.row] * 2, "pairs": [tie.row, tie.column]}
        return 1 / self.scale[items.get(tie.matrix, [])].prod()

    def _is_intercept(self, tie: Tied) -> bool:
        return tie.matrix == "effects" and tie.row == 0 and tie.column < self.p

    def _variable(self, tie: Tied) -> str:
        if tie.matrix == "loadings":
            return "free_loadings" if (tie.row, tie.column) in self._measures else "raw_paths"
        if tie.matrix != "effects":
            return _OF_MATRIX[tie.matrix]
        if tie.row:
            return "raw_slopes"
        return "raw_mean" if self._is_intercept(tie) else "raw_factor_mean"

    def _parameter(self, uses: list[Tied], place: int) -> Named:
        first = min(uses, key=lambda tie: _VARIABLES.index(self._variable(tie)))
        weights = np.array([tie.weight for tie in uses])
        if place:
            weights *= [self.named[tie.names[0]].unit for tie in uses]
        means = [self._zero(tie) for tie in uses]
        origin = -(weights @ means) / (weights @ weights)
        variable = "loading_ratio" if place else self._variable(first)
        return Named(variable, first, float(np.mean(weights**2)) ** -0.5, float(origin))

    def _zero(self, tie: Tied) -> float:
        """Return the cell of an intercept that is 0 in the data's units, or else 0."""
        return -self.centre[tie.column] / self.scale[tie.column] if self._is_intercept(tie) else 0.0

    def of(self, variable: str) -> dict[str, Named]:
        """Return the parameters that are the last entries of a variable."""
        return {name: own for name, own in self.named.items() if own.variable == variable}

    def weight(self, tie: Tied) -> float:
        """Return the number by which the entries of a tie's parameters give its cell."""
        return tie.weight * math.prod(self.named[name].unit for name in tie.names)

    def terms(self) -> Iterator[Tied]:
        """Yield what each cell is the sum of, as weights of the parameters' entries."""
        located = set()
        for tie in self.cells:
            yield tie._replace(weight=self.weight(tie))
            if tie.matrix != "effects":
                continue
            offset = tie.weight * sum(self.named[name].origin for name in tie.names)
            if tie[:4] not in located:
                offset += self._zero(tie)
                located.add(tie[:4])
            yield tie._replace(weight=offset, names=())
            if tie.row and self.design.from_zero:
                # The design is centred, so a slope adds to the intercept what its mean brings.
                d = tie.row - 1
                mean = self.design.regressor_centre[d] / self.design.regressor_scale[d]
                yield tie._replace(row=0, weight=self.weight(tie) * mean)

    def batches(self) -> list[list[Tied]]:
        """Return the `terms` in lists of one matrix and the same variables, with distinct cells."""
        batches, seen = defaultdict(list), Counter[tuple[object, ...]]()
        for term in (term for term in self.terms() if term.weight):
            variables = tuple(self.named[name].variable for name in term.names)
            seen[key := (*term[:4], variables)] += 1
            batches[term.matrix, variables, seen[key]].append(term)
        return list(batches.values())


def tied_cells(design: Design) -> list[Tied]:
    """Return the ties of a design, which a saved fit holds as plain lists."""
    return [Tied(*cell) for cell in design.tied]
