"""From a `Structure` to the moves that sample it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesfa.models import own_priors
from bayesfa.models.spec import Spec
from bayesfa.models.structured.structure import ONE, Structure, Term
from bayesfa.sampling.kernels.types import NoisePrior
from bayesfa.sampling.structured import tables as t

# The first width of a slice, in units of 1 / sqrt(n), and of a move that the data do not judge.
_WIDTH, _PRIOR_WIDTH = 5.0, 1.5
# With at most so many groups, all the intercepts and factor means are drawn as one block.
_ONE_BLOCK = 3
_VARIANCES = ("variance", "higher_variance")
_LOG_SCALE = ("noise", *_VARIANCES)


class Move(NamedTuple):
    """A row of `tables.MOVE`, with its members and their powers. None is the power of adding."""

    context: int
    members: dict[int, float | None]
    item: int = -1
    group: int = -1
    column: int = -1
    pairs: bool = False
    keeps: bool = False


def _single(groups: set[int], n_groups: int) -> int:
    return next(iter(groups)) if len(groups) == 1 < n_groups else -1


class _Planner:
    """Sorts the parameters by what their cells touch."""

    def __init__(self, structure: Structure, seen: np.ndarray) -> None:
        self.seen = seen
        self.structure, (self.n, self.p, self.k) = structure, structure.shapes["loadings"]
        self.own: dict[int, list[Term]] = defaultdict(list)
        for term in structure.terms:
            for i in {term.a, term.b} - {ONE}:
                self.own[i].append(term)
        self.noise_at = np.zeros((self.n, self.p), np.int64)
        for term in structure.terms:
            if term.matrix == "noise":
                self.noise_at[term.index_] = term.a
        self.gated = {i for candidate in structure.candidates for i in candidate.members}

    def observed(self, i: int) -> list[Term]:
        """Return the terms of a loading or a noise variance in the groups that saw its item."""
        return [term for term in self.own.get(i, ()) if self.seen[term.index_[:2]]]

    def alone(self, i: int) -> Move:
        """Return the move of one parameter."""
        terms = self.own[i]
        matrix, group = terms[0].matrix, _single({term.index_[0] for term in terms}, self.n)
        members = {i: 1.0 if matrix in _LOG_SCALE else None}
        if matrix in (*_VARIANCES, "links", "higher"):
            return Move(t.FACTORS, members, group=group)
        if matrix == "pairs":
            return Move(
                t.ITEM, members, self.structure.paired[terms[0].index_[1]], group, pairs=True
            )
        items = {term.index_[1] for term in terms}
        noises = [self.noise_at[term.index_[:2]] for term in self.observed(i)]
        keeps = matrix == "loadings" and len(set(noises)) == len(noises)
        keeps &= all(len(self.observed(noise)) == 1 for noise in noises)
        return Move(t.ITEM if len(items) == 1 else t.WHOLE, members, min(items), group, keeps=keeps)

    def scaling(self, power_of: Callable[[Term], float]) -> dict[int, float | None]:
        """Return the members that multiply each term by its power. Empty if constraints forbid."""
        powers: dict[int, float | None] = {
            x.a: power_of(x) for x in self.structure.terms if power_of(x)
        }
        powers.pop(ONE, None)
        for term in self.structure.terms:
            achieved = (powers.get(term.a) or 0) + (powers.get(term.b) or 0)
            # A variance that is fixed is what lets the data judge the scale.
            if achieved != power_of(term) and term.matrix not in _VARIANCES:
                return {}
        return powers

    def singles(self) -> Iterator[Move]:
        """Yield the moves of single parameters of the covariance, and of the candidates."""
        for i, terms in self.own.items():
            if i not in self.gated and terms[0].matrix not in ("effects", "thresholds"):
                yield self.alone(i)
            # A pair trades off against the loadings of both its items, so each of them updates it.
            if terms[0].matrix == "pairs":
                context, second = t.GATED if i in self.gated else t.ITEM, terms[0].index_[2]
                yield self.alone(i)._replace(context=context, item=self.structure.paired[second])
        for candidate in self.structure.candidates:
            if self.own[candidate.members[0]][0].matrix == "effects":
                # Listed only to be counted. The means' blocks switch it.
                yield Move(t.GATE, dict.fromkeys(candidate.members), self.p)
                continue
            each = [self.alone(i)._replace(context=t.GATED) for i in candidate.members]
            group = _single({move.group for move in each}, self.n)
            yield each[0]._replace(
                context=t.GATE, members=dict.fromkeys(candidate.members), group=group
            )
            yield from each

    def regroupings(self) -> Iterator[Move]:
        """Yield a move for each common value from which three or more groups may depart."""
        # The parameter that a cell has in all groups, unless it is tied to another cell.
        common = {
            (terms[0].matrix, terms[0].index_[1:]): i
            for i, terms in self.own.items()
            if i not in self.gated and len(terms) == self.n
            if all(
                x.weight == 1 and x.b == ONE and x.index_[1:] == terms[0].index_[1:] for x in terms
            )
        }
        departures: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for kind, item, _, _, members, _ in self.structure.candidates:
            cells = [(self.own[i][0].matrix, self.own[i][0].index_[1:]) for i in members]
            if kind in ("loading", "intercept") and all(cell in common for cell in cells):
                departures[item, *(common[cell] for cell in cells)] += members
        for (item, *shared), members in departures.items():
            if len(members) > 2 * len(shared):
                yield Move(t.REGROUP, dict.fromkeys(shared + members), item, column=len(shared))

    def axes(self) -> t.Axes:
        """Return the parameters that a shear of exploratory axes changes."""
        at, (n, k) = self.structure.at, (self.n, self.k)
        links = np.zeros((n, k, k), np.int64)
        if "raw_loadings" not in at or k < 2 or len(at.get("raw_factor_variance", ())) < n * k:
            none = np.zeros((0, k), np.int64)
            return t.Axes(none, none, none, links[:0])
        variances = np.zeros((n, k), np.int64)
        for x in self.structure.terms:
            if x.matrix in ("variance", "links"):
                (links if x.matrix == "links" else variances)[x.index_] = x.a
        departures = [c.members for c in self.structure.candidates if c.kind == "loading"]
        means = [at[name] for name in ("raw_factor_mean", "raw_slopes") if name in at]
        return t.Axes(
            np.vstack([at["raw_loadings"], *departures]),
            np.concatenate([np.arange(0), *means]).reshape(-1, k),
            variances,
            links,
        )

    def columns(self) -> Iterator[Move]:
        """Yield the moves that scale a factor's loadings, keeping other groups and the means."""
        for frame in self.structure.frames:
            for c in range(self.k):
                wanted = {
                    ("loadings", c): 1.0,
                    ("variance", c): -2.0,
                    ("effects", self.p + c): -1.0,
                }
                members = self.scaling(
                    lambda x, f=frame, w=wanted: (
                        w.get((x.matrix, x.index_[-1]), 0) * (x.index_[0] in f)
                    )  # type: ignore[misc]
                )
                if members:
                    yield Move(t.FACTORS, members, group=_single(set(frame), self.n), column=c)

    def means(self) -> Iterator[Move]:
        """Yield the blocks of the means: by group and together, and by regressor."""
        blocks: dict[tuple[int, int], dict[int, float | None]] = defaultdict(dict)
        for i, terms in self.own.items():
            if terms[0].matrix == "effects":
                g, d, v = terms[0].index_
                apart = len(terms) == 1 and self.n > _ONE_BLOCK and not d
                blocks[d, g if apart else -1][i] = None
                if apart and v >= self.p:
                    blocks[d, -1][i] = None
        return (Move(t.MEANS, members) for members in blocks.values())

    def unit(self, item: int, groups: list[int]) -> Move:
        """Return the move that multiplies an ordinal item's latent response."""
        cuts = {i for c in self.structure.cuts if c.item == item for i in c.members}

        def power_of(x: Term) -> float:
            j = x.index_[-1 if x.matrix == "effects" else 1]
            powers = {"loadings": 1.0, "effects": 1.0, "noise": 2.0}
            return (x.index_[0] in groups) * (x.a in cuts or powers.get(x.matrix, 0) * (j == item))

        return Move(t.UNIT, self.scaling(power_of))

    def shears(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each loading's and each factor correlation's parameter, if all are plain ones."""
        at = {
            "loadings": np.zeros((self.p, self.k), np.int64),
            "links": np.zeros((self.k, self.k), np.int64),
        }
        plain = self.n == 1 and not {"raw_slopes", "raw_higher_loadings"} & set(self.structure.at)
        for x in self.structure.terms:
            if plain and x.matrix in at:
                at[x.matrix][x.index_[1:]] = x.a
                plain = x.matrix == "links" or len(self.own.get(x.a, ())) == x.weight == 1 + x.b
        if plain and np.count_nonzero(at["links"]) == self.k * (self.k - 1):
            return at["loadings"], at["links"]
        return at["loadings"][:0], at["links"][:0]

    def tails(self) -> Iterator[Move]:
        """Yield the moves of nu, and of the overall scale."""
        for nu in self.structure.at.get("raw_nu", np.arange(0)).ravel():
            yield Move(t.TAILS, {nu: 1.0}, nu)
            powers = {"loadings": 1.0, "noise": 2.0}
            if members := self.scaling(
                lambda x, w=powers: (
                    w.get(x.matrix, 0) - (x.matrix == "effects" and x.index_[2] >= self.p)
                )  # type: ignore[misc]
            ):
                yield Move(t.TAILS, members, nu, column=0)


def _terms_and_parameters(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    cells, rows = structure.columns()[0], []
    for cell, (matrix, index, weight, a, b) in zip(cells, structure.terms, strict=True):
        place = index if matrix == "effects" else (index[0], -1, -1)
        if matrix == "loadings":
            place = (index[0], index[2], -1)
        elif matrix == "pairs":
            place = (index[0], len(structure.parents) + index[2], structure.paired[index[2]])
        rows += [
            (own, (cell, other, *place, weight))
            for own, other in [(a, b), (b, a)][: 1 + (b != ONE)]
        ]
    rows.sort(key=lambda row: row[0])
    bounds = np.searchsorted([row[0] for row in rows], np.arange(len(structure.parameters) + 1))
    shares = {i: structure.shares[c.kind] for c in structure.candidates for i in c.members}
    parameters = [
        (family, link, bounds[i], bounds[i + 1], shares.get(i, 0), first, second, 0.0)
        for i, (_, _, (family, first, second, link), _) in enumerate(structure.parameters)
    ]
    return np.array([row[1] for row in rows], t.TERM), np.array(parameters, t.PARAMETER)


def seen_items(spec: Spec) -> np.ndarray:
    """Return by (group, item) what the likelihood holds. Student-t rows impute all their gaps."""
    return spec.structure.seen | ("raw_nu" in spec.variables)


@lru_cache(maxsize=2)
def plan(spec: Spec) -> tuple[t.Model, np.ndarray]:
    """Return the kernels' model, and the table of the thresholds. Chains change their copies."""
    structure, options = spec.structure, spec.options
    planner, inner = _Planner(structure, seen_items(spec)), (t.GATE, t.GATED, t.REGROUP)
    moves = [*planner.singles(), *planner.regroupings(), *planner.columns()]
    moves += [*planner.means(), *planner.tails()]
    moves.sort(key=lambda m: (t.ITEM, m.item) if m.context in (t.ITEM, *inner) else (m.context, 0))
    order = [(t.ITEM, m.item) if m.context in (t.ITEM, *inner) else (m.context, -1) for m in moves]
    bounds = [sum(context < c for context, _ in order) for c in range(t.UNIT + 1)]
    items = [sum(key < (t.ITEM, j) for key in order) for j in range(planner.p + 1)]
    sets = []
    for item, groups, cuts, shift in structure.cuts:
        unit = planner.unit(item, groups)
        group = groups[0] if len(groups) < planner.n else -1
        sets.append((item, group, cuts[0], shift, shift, len(moves) if unit.members else -1))
        moves.append(unit)

    sizes = np.array([rows.n for rows in spec.group_rows])
    starts, table = np.cumsum([0, *(len(move.members) for move in moves)]), []
    for move, start, stop in zip(moves, starts, starts[1:], strict=False):
        error = (sizes.sum() if move.group < 0 else sizes[move.group]) ** -0.5
        width = {t.UNIT: _PRIOR_WIDTH, t.TAILS: 5 * _WIDTH * error}
        additive = None in move.members.values()
        table.append(
            (
                start,
                stop,
                additive,
                move.context,
                *move[2:],
                width.get(move.context, _WIDTH * error),
            )
        )
    members = np.array([(i, w or 0.0) for move in moves for i, w in move.members.items()], t.MEMBER)
    family, (power, rate, floor) = options["noise_family"], map(float, options["noise_prior"])
    noise = NoisePrior(
        power, rate, floor, own_priors.tabulate(json.dumps(family)) if family else np.empty((0, 0))
    )
    extra, variance = map(float, options.get("loading_prior", (1, 1)))
    terms, parameters = _terms_and_parameters(structure)
    loading_at, link_at = planner.shears()
    model = t.Model(
        parameters=parameters,
        terms=terms,
        moves=np.array(table, t.MOVE),
        members=members,
        noise=noise,
        bounds=np.array(bounds),
        items=np.array(items),
        noise_at=planner.noise_at,
        loading_at=loading_at,
        link_at=link_at,
        axes=planner.axes(),
        loading_prior=(extra, variance),
    )
    return model, np.array(sets, t.CUTS)
