"""A structure as the general sweep sees it: one vector of parameters, and a list of terms."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesfa.models import priors
from bayesfa.models.latent_scales import free_origins
from bayesfa.models.structure import Arrays, Structure
from bayesfa.sampling.structured import records as r
from bayesfa.sampling.structured.records import ONE


class Term(NamedTuple):
    """Adds weight * theta[a] * theta[b] to a cell. In a vector, `column` is -1."""

    matrix: str
    group: int
    row: int
    column: int
    weight: float
    a: int
    b: int

    @property
    def place(self) -> tuple[str, int, int]:
        """The cell within its group."""
        return self.matrix, self.row, self.column


class Listing:
    """The parameters are `ONE`, the entries of the variables, shifts, and the shares of masks.

    A switch is no parameter: it is off just if its members are zero. A shift moves some
    thresholds, or their departure, together with the latent responses, as an intercept.

    Attributes
    ----------
    at
        The parameters of each variable, in its shape.
    shifts, gated
        The parameters that each shift moves, and those that a search can switch off.
    masked, shares
        The weights of each buffet's mask, and the probabilities of its columns.
    terms, terms_of
        All the terms, and those of each parameter.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure, self.at, self.size = structure, {}, 1
        for name, variable in structure.variables.items():
            if not isinstance(variable.prior, priors.Switches | priors.BuffetMask):
                self.at[name] = self.size + np.arange(variable.size).reshape(variable.shape)
                self.size += variable.size
        gates = {name: own.gates for name, own in structure.variables.items() if own.gates}
        self.gated = {i for name in gates for i in self.of(name)}
        self.masked = {
            own.variable: name
            for name, own in gates.items()
            if structure.prior_of(own.variable, priors.BuffetMask)
        }
        self.shares: dict[str, np.ndarray] = {}
        for mask in self.masked:
            self.shares[mask] = self.size + np.arange(structure.variables[mask].shape[1])
            self.size += len(self.shares[mask])
        self.terms = [term for matrix in structure.fills for term in self._terms(matrix)]
        self.shifts: dict[int, list[int]] = {}
        for members, places in list(self._shifted()):
            self.terms += [Term("effects", g, 0, j, w, self.size, ONE) for g, j, w in places]
            self.shifts[self.size] = members
            self.size += 1
        self.terms_of: dict[int, list[Term]] = defaultdict(list)
        for term in self.terms:
            for i in {term.a, term.b} - {ONE}:
                self.terms_of[i].append(term)
        sizes = np.cumsum([0, *map(math.prod, structure.shapes.values())]).tolist()
        self.starts, self.n_cells = dict(zip(structure.shapes, sizes, strict=False)), sizes[-1]

    def of(self, name: str, entries: list[int] | slice = slice(None)) -> list[int]:
        """Return the parameters of a variable's entries. A model that lacks it has none."""
        return self.at[name].ravel()[entries].tolist() if name in self.at else []

    def _terms(self, matrix: str) -> Iterator[Term]:
        for fill in self.structure.fills[matrix]:
            group, row, *column = self.structure.index(matrix, fill)
            used = [self.at[variable].ravel()[at] for variable, at in fill.factors]
            a, b, *_ = (*used, np.full_like(row, ONE), np.full_like(row, ONE))
            fields = group, row, column[0] if column else np.full_like(row, -1), fill.weights, a, b
            for values in zip(*(field.tolist() for field in fields), strict=True):
                yield Term(matrix, *values)

    def _shifted(self) -> Iterator[tuple[list[int], list[tuple[int, int, float]]]]:
        """Yield the parameters that can shift together, and each response's group, item, weight."""
        structure, places = self.structure, defaultdict(list)
        for own in free_origins(structure):
            members = sorted({entry for cuts in own for entry in cuts.members})
            responses = [(g, cuts.item, 1.0) for cuts in own for g in cuts.groups]
            yield self.of("raw_thresholds", members), responses
        for term in (term for term in self.terms if term.matrix == "thresholds"):
            places[term.a].append((term.group, structure.threshold_items[term.row], term.weight))
        for candidate in (own for own in structure.candidates if own.kind == "thresholds"):
            members = self.of("raw_departure", candidate.members)
            # A slab's variance is learned between two draws of the cells, and would miss the shift.
            if "thresholds" not in structure.coords.get("learned_kind", np.empty(0)).tolist():
                yield members, places[members[0]]

    def cell(self, term: Term) -> int:
        """Return the position of a term's cell among those of all matrices."""
        shape = self.structure.shapes[term.matrix]
        position = term.group * shape[1] + term.row
        return self.starts[term.matrix] + (
            position if term.column < 0 else position * shape[2] + term.column
        )

    def views(self, cells: np.ndarray) -> Arrays:
        """Return the matrices in a vector of all cells."""
        return {
            name: cells[self.starts[name] :][: math.prod(shape)].reshape(shape)
            for name, shape in self.structure.shapes.items()
        }

    def vector(self, draw: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the parameters of a stack of one draw."""
        theta = np.zeros(self.size)
        theta[ONE] = 1.0
        for name, at in self.at.items():
            theta[at.ravel()] = self.structure.values(name, draw)[0]
        return theta

    def parameters(self) -> np.ndarray:
        """Return the table of the parameters, with their priors and shares."""
        table = np.zeros(self.size, r.PARAMETER)
        table["second"] = 1.0
        for name, at in self.at.items():
            fields = ("family", "first", "second", "link")
            for field, values in zip(fields, self._prior(name), strict=True):
                table[field][at] = values
        n_views = 0
        for name, at in self.at.items():
            if rows := self.structure.prior_of(name, priors.LearnedRows):
                table["in_view"][at], table["size"][at] = n_views + rows.views[:, None], at.shape[1]
                table["multiple"][at] = self.at[rows.multiples][:, None] if rows.multiples else ONE
                n_views += rows.views.max() + 1
        for mask, own in self.shares.items():
            table["family"][own], table["share"][self.at[self.masked[mask]]] = r.COLUMN_SHARE, own
            table["switches"][self.at[self.masked[mask]]] = 1
            buffet = self.structure.prior_of(mask, priors.BuffetMask)
            assert buffet is not None
            alpha = table[int(self.at[buffet.concentration])]
            alpha["family"], alpha["link"], alpha["size"] = r.CONCENTRATION, own[0], len(own)
        kinds = self.structure.coords.get("departure_kind", np.empty(0)).tolist()
        shares = dict(zip(kinds, self.of("departure_share"), strict=True))
        for candidate in self.structure.candidates:
            members = self.of("raw_departure", candidate.members)
            table["share"][members] = shares[candidate.kind]
            table["switches"][members[0]] = len(members)
        return table

    def _prior(self, name: str) -> tuple[object, ...]:
        """Return a variable's family, its two numbers and its link, for each entry or for all."""
        match self.structure.variables[name].prior:
            case priors.Normal(mean, sd, None):
                return r.NORMAL, mean, sd, 0
            case priors.Normal(mean, sd, (variances, at)):
                return r.NORMAL, mean, sd, np.where(at >= 0, self.at[variances].ravel()[at], 0)
            case priors.SortedNormal(sd=sd):
                return r.NORMAL, 0.0, sd, 0
            case priors.LearnedRows(extra, variance):
                return r.ROW, extra, variance, self.at[name][:, :1]
            case priors.NoiseVariance():
                return r.NOISE, 0.0, 1.0, self.at[name] - self.at[name].min()
            case priors.Correlation():
                return r.UNIFORM, -1.0, 1.0, 0
            case priors.Gamma(shape, rate):
                return r.GAMMA, shape, rate, 0
            case priors.InverseGamma(shape, scale):
                return r.INVERSE_GAMMA, shape, scale, 0
            case priors.Beta(first, second):
                return r.BETA, first, second, 0
        raise NotImplementedError(f"The general sweep has no move for the prior of {name}.")
