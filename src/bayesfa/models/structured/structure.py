"""A vector of parameters, their priors, and the cells of the model's matrices that they fill."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesfa.models.parts.part import Arrays, Variable

# The families of priors. ROW is a loading of an exploratory model, whose rows share a covariance.
NORMAL, ROW, NOISE, UNIFORM, GAMMA, INVERSE_GAMMA, BETA = range(7)
# The parameter that is always 1.
ONE = 0


class Density(NamedTuple):
    """A prior: its family and two numbers, such as a mean and an SD.

    `link` is the parameter that holds a normal's variance, the first of a ROW, or the position
    of a NOISE among its kind.
    """

    family: int
    first: float = 0.0
    second: float = 1.0
    link: int = 0


class Parameter(NamedTuple):
    """One entry of a free variable. Without a variable, it exists only inside the sampler."""

    variable: str | None
    label: str
    prior: Density
    start: float


class Term(NamedTuple):
    """Adds weight * theta[a] * theta[b] to a cell. The first entry of `index` is the group."""

    matrix: str
    index_: tuple[int, ...]
    weight: float
    a: int
    b: int


class Candidate(NamedTuple):
    """Parameters that a search sets to zero together, as a row of `departures`.

    `sign` turns them into the departure of `other`, where they are a difference of two groups.
    """

    kind: str
    item: int
    other: Any
    factor: int | None
    members: list[int]
    sign: float = 1.0


class Cuts(NamedTuple):
    """An item's thresholds in some groups, and the sampler's shift of them and their responses."""

    item: int
    groups: list[int]
    members: list[int]
    shift: int


@dataclass(eq=False)
class Structure:
    """See the module. `shapes` are those of the matrices, each of which is stacked by group.

    `paired` lists the items of the matrix "pairs". `parents` gives each factor's higher factor as
    a position in "links", or 0. `frames` are the sets of groups that share their loadings.
    `seen` says by (group, item) whether there is any value.
    """

    shapes: dict[str, tuple[int, ...]]
    paired: list[int]
    parents: np.ndarray
    frames: list[list[int]]
    seen: np.ndarray
    parameters: list[Parameter] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    cuts: list[Cuts] = field(default_factory=list)
    shares: dict[str, int] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    coords: Arrays = field(default_factory=dict)
    at: Arrays = field(default_factory=dict)

    def add(self, variable: str | None, label: str, prior: Density, start: float = 0.0) -> int:
        """Add a parameter, and return its position."""
        self.parameters.append(Parameter(variable, label, prior, start))
        return len(self.parameters) - 1

    def fill(
        self, matrix: str, index: tuple[int, ...], a: int, weight: float = 1.0, b: int = ONE
    ) -> None:
        """Add a term, and its mirror image in a matrix of correlations."""
        mirrored = (index[0], index[-1], index[1]) if matrix in ("pairs", "links") else index
        self.terms += [Term(matrix, at, weight, a, b) for at in dict.fromkeys([index, mirrored])]

    def columns(self) -> tuple[np.ndarray, ...]:
        """Return the terms' positions in the flattened matrices, their weights, and a and b."""
        sizes = np.cumsum([0, *map(math.prod, self.shapes.values())])
        offsets = dict(zip(self.shapes, sizes, strict=False))
        cells = [
            offsets[t.matrix] + np.ravel_multi_index(t.index_, self.shapes[t.matrix])
            for t in self.terms
        ]
        return np.array(cells), *map(np.array, list(zip(*self.terms, strict=True))[2:])

    @property
    def size(self) -> int:
        """Number of cells."""
        return sum(map(math.prod, self.shapes.values()))

    def split(self, cells: Any) -> dict[str, Any]:
        """Name the matrices in flattened cells, an array or a tensor."""
        matrices, start = {}, 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            matrices[name] = cells[..., start:stop].reshape((*cells.shape[:-1], *shape))
            start = stop
        return matrices

    def matrices(self, theta: np.ndarray) -> Arrays:
        """Return the matrices of (draw, parameter) values."""
        cell, weight, a, b = self.columns()
        scatter = sparse.csr_array((weight, (cell, np.arange(len(cell)))), (self.size, len(cell)))
        return self.split((scatter @ (theta[:, a] * theta[:, b]).T).T)

    def gates(self) -> np.ndarray:
        """Return the candidate of each entry of "raw_departure"."""
        return np.array([i for i, c in enumerate(self.candidates) for _ in c.members], dtype=int)

    def noise_items(self) -> list[int]:
        """Return the item of each entry of "noise_variance"."""
        items = {term.a: term.index_[1] for term in self.terms if term.matrix == "noise"}
        return [items[i] for i in self.at["noise_variance"].tolist()]

    def vector(self, free: Arrays) -> np.ndarray:
        """Return the (draw, parameter) values of draws of the free variables."""
        theta = np.zeros((len(free["noise_variance"]), len(self.parameters)))
        theta[:, ONE] = 1.0
        for name, at in self.at.items():
            theta[:, at] = free[name]
        if self.candidates:
            theta[:, self.at["raw_departure"]] *= free["departure_on"][:, self.gates()]
        return theta

    def normal_variances(self, theta: np.ndarray) -> np.ndarray:
        """Return by (draw, parameter) the variance of each normal prior."""
        family, _, sd, link = np.array([parameter.prior for parameter in self.parameters]).T
        learned = (family == NORMAL) & (link > 0)
        return np.where(learned, theta[:, link.astype(int) * learned], sd**2)

    def factor_covariance(self, matrices: dict[str, Any]) -> Any:
        """Return the factors' covariance given the covariates, from arrays or tensors."""
        k, m = len(self.parents), self.shapes["links"][-1]
        own = (matrices["variance"] * (1 - matrices["higher"] ** 2)) ** 0.5
        inherited = matrices["higher"] * matrices["higher_variance"] ** 0.5
        paths = own[..., None] * np.eye(k, m) + inherited[..., None] * np.eye(m)[self.parents]
        return paths @ matrices["links"] @ paths.mT
