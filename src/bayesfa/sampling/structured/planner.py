"""Which moves update each parameter, judged by the cells that it fills."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesfa.models.layout.small_terms import SMALL_INTERCEPTS, SMALL_VARIANCE
from bayesfa.sampling.structured import records as r
from bayesfa.sampling.structured.listing import Listing, Term
from bayesfa.sampling.structured.records import ONE

# With at most so many groups, all the intercepts and factor means are drawn as one block.
_ONE_BLOCK = 3
# An item with more coefficients has many groups, and their own moves then cost less.
_LARGEST_BLOCK = 64
_VARIANCES = ("variance", "total_variance")
OF_FACTORS = {"links", "paths", *_VARIANCES}
# The parameters of a move. Each is multiplied by a power of the step, or with None added to.
Members = dict[int, float | None]


class Move(NamedTuple):
    """A row of `records.MOVE`, with its members."""

    context: int
    members: Members
    item: int = -1
    group: int = -1
    column: int = -1
    pairs: bool = False
    keeps: bool = False
    factors: bool = False
    ridge: bool = False


class Planner:
    """Yields the moves of a listing. `seen` says by (group, item) what the likelihood holds."""

    def __init__(self, listing: Listing, seen: np.ndarray) -> None:
        self.listing, self.structure, self.seen = listing, listing.structure, seen
        self.n, self.p, self.k = self.structure.shapes["loadings"]
        self.terms_of = listing.terms_of
        # The items whose noise variance changes the correlation of a pair.
        is_covariance = self.structure.covariances["pairs"].any(axis=1)
        self.covaried = set(np.compress(is_covariance, self.structure.paired).tolist())
        # A noise variance that is fixed, or tied to another item's, has no parameter of its own.
        self.noise_at = np.full((self.n, self.p), ONE, np.int64)
        self.noise_terms = np.zeros((self.n, self.p), int)
        for term in (term for term in listing.terms if term.matrix == "noise"):
            self.noise_terms[term.group, term.row] += 1
            if self._is_plain(term):
                self.noise_at[term.group, term.row] = term.a

    def _is_plain(self, term: Term) -> bool:
        """Say whether a term's parameter is that cell's value, and fills no other place."""
        peers = self.terms_of.get(term.a, ())
        return all(x.place == term.place and math.isclose(x.weight, 1) for x in peers)

    def _group(self, groups: set[int]) -> int:
        """Return the one group of several that a move touches, or -1 for all."""
        return next(iter(groups)) if len(groups) == 1 and self.n > 1 else -1

    def _observed(self, i: int) -> list[Term]:
        """Return the terms of a loading or a noise variance in the groups that saw its item."""
        return [term for term in self.terms_of.get(i, ()) if self.seen[term.group, term.row]]

    def _can_keep_variance(self, loading: int) -> bool:
        """Say whether each of a loading's cells has its own noise variance to make up for it."""
        noises = [self.noise_at[term.group, term.row] for term in self._observed(loading)]
        return len(set(noises)) == len(noises) and all(len(self._observed(i)) == 1 for i in noises)

    def _alone(self, i: int) -> Move:
        """Return the move of one parameter."""
        terms, paired = self.terms_of[i], self.structure.paired
        matrices, group = {x.matrix for x in terms}, self._group({x.group for x in terms})
        members: Members = {i: 1.0 if matrices & {"noise", *_VARIANCES} else None}
        if matrices <= OF_FACTORS:
            return Move(r.FACTORS, members, group=group)
        # A pair is a coefficient in the regression of either of its items.
        items = {
            paired[min(x.row, x.column)] if x.matrix == "pairs" else x.row
            for x in terms
            if x.matrix not in OF_FACTORS
        }
        pairs = "pairs" in matrices or bool("noise" in matrices and items & self.covaried)
        move = Move(r.WHOLE, members, min(items), group, pairs=pairs)
        if len(items) > 1 or len(matrices) > 1 or (pairs and len({x.place for x in terms}) > 2):
            return move._replace(factors=bool(matrices & OF_FACTORS))
        keeps = matrices == {"loadings"} and not items & self.covaried
        return move._replace(context=r.ITEM, keeps=keeps and self._can_keep_variance(i))

    def _scaling(self, power_of: Callable[[Term], float]) -> Members:
        """Return the members that multiply each term by its power. Empty if constraints forbid."""
        powers = {term.a: power_of(term) for term in self.listing.terms if power_of(term)}
        powers.pop(ONE, None)
        for term in self.listing.terms:
            achieved = powers.get(term.a, 0) + powers.get(term.b, 0)
            # A variance that is fixed is what lets the data judge the scale.
            if achieved != power_of(term) and term.matrix not in _VARIANCES:
                return {}
        return dict(powers)

    def singles(self) -> Iterator[Move]:
        """Yield the moves of single parameters of the covariance."""
        for i, (first, *_) in self.terms_of.items():
            if first.matrix in ("effects", "thresholds"):
                continue
            move, is_gated = self._alone(i), i in self.listing.gated
            if not is_gated:
                yield move
            # A pair trades off against the loadings of both its items, so each of them updates it.
            if first.matrix == "pairs" and move.context == r.ITEM:
                partner = self.structure.paired[max(first.row, first.column)]
                yield move._replace(context=r.GATED if is_gated else r.ITEM, item=partner)
        for i in set(self.listing.of("noise_variance")) - set(self.terms_of):
            yield Move(r.FACTORS, {i: 1.0})

    def gates(self) -> Iterator[Move]:
        """Yield for each candidate its switch, and then the moves of its members."""
        for candidate in self.structure.candidates:
            members: Members = dict.fromkeys(self.listing.of("raw_departure", candidate.members))
            if candidate.kind in ("intercept", "direct_effect", "thresholds"):
                # Listed only to be counted. The means' blocks, or the thresholds' moves, switch it.
                yield Move(r.GATE, members, self.p)
                continue
            each = [self._alone(i)._replace(context=r.GATED) for i in members]
            group = self._group({move.group for move in each})
            yield each[0]._replace(context=r.GATE, members=members, group=group)
            yield from each
        for i in (i for name in self.listing.masked.values() for i in self.listing.of(name)):
            move = self._alone(i)
            if move.context == r.WHOLE:
                # A weight of many items switches itself, and its gate is only counted.
                yield from (move, Move(r.GATE, move.members, self.p))
            else:
                yield from (move._replace(context=r.GATE), move._replace(context=r.GATED))

    def regroupings(self) -> Iterator[Move]:
        """Yield a move for each common value from which three or more groups may depart."""
        # The parameter that a cell has in all groups, unless it is tied to another cell.
        common = {
            terms[0].place: i
            for i, terms in self.terms_of.items()
            if i not in self.listing.gated and len(terms) == self.n
            if all((x.place, x.weight, x.b) == (terms[0].place, 1, ONE) for x in terms)
        }
        departures: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for candidate in self.structure.candidates:
            members = self.listing.of("raw_departure", candidate.members)
            places = [self.terms_of[i][0].place for i in members]
            if candidate.kind in ("loading", "intercept") and all(at in common for at in places):
                departures[candidate.item, *(common[at] for at in places)] += members
        for (item, *shared), members in departures.items():
            if len(members) > 2 * len(shared):
                yield Move(r.REGROUP, dict.fromkeys(shared + members), item, column=len(shared))

    def drifts(self) -> Iterator[Move]:
        """Yield a move for each loading from which three or more waves may depart."""
        departures = {
            terms[0].place: i
            for candidate in self.structure.candidates
            if candidate.kind == "loading" and candidate.factor is not None
            for i in self.listing.of("raw_departure", candidate.members)
            if len(terms := self.terms_of[i]) == self.n and all(x.weight == 1 for x in terms)
        }
        for i, terms in self.terms_of.items():
            places = sorted({term.place for term in terms})
            is_by_wave = len({term.column for term in terms}) == len(places) > 2
            if is_by_wave and all(place in departures for place in places):
                yield Move(r.DRIFTS, dict.fromkeys([i, *(departures[at] for at in places)]))

    def _has_own_noise(self, j: int) -> bool:
        """Say whether an item's noise in each group that saw it can change by itself."""
        noises = self.noise_at[self.seen[:, j], j].tolist()
        is_alone = self.noise_terms[:, j].max() == 1 and j not in self.covaried
        return is_alone and all(len(self._observed(i)) == 1 for i in noises)

    def _is_coefficient(self, i: int, families: np.ndarray) -> bool:
        """Say whether a loading or a residual correlation is linear in its item's regression."""
        terms = self.terms_of[i]
        if terms[0].matrix == "pairs" and len({term.group for term in terms}) > 1:
            return False
        return families[i] in (r.NORMAL, r.ROW, r.UNIFORM) and all(x.b == ONE for x in terms)

    def blocks(self, moves: list[Move]) -> Iterator[Move]:
        """Yield for each item that allows it the joint move of the coefficients in these moves."""
        own: dict[int, set[int]] = defaultdict(set)
        for move in moves:
            if move.context in (r.ITEM, r.GATED) and None in move.members.values():
                own[move.item] |= set(move.members)
        pairs: dict[int, set[int]] = defaultdict(set)
        for term in self.listing.terms:
            if term.matrix == "pairs" and term.row != term.column:
                pairs[self.structure.paired[term.row]].add(term.a)
        families = self.listing.parameters()["family"]
        for j, members in own.items():
            # A correlation that stood still would change its covariance along with the noise.
            if not (1 < len(members) <= _LARGEST_BLOCK and pairs[j] <= members):
                continue
            if self._has_own_noise(j) and all(self._is_coefficient(i, families) for i in members):
                yield Move(r.BLOCK, self._candidates_last(sorted(members)), j, pairs=bool(pairs[j]))

    def _candidates_last(self, members: Iterable[int]) -> Members:
        return dict.fromkeys(sorted(members, key=self.listing.gated.__contains__))

    def _column_power(self, frame: list[int], factor: int, term: Term) -> float:
        if term.group not in frame:
            return 0.0
        if term.matrix == "loadings" and term.column == factor:
            return 1.0
        if term.matrix in _VARIANCES and term.row == factor:
            return -2.0
        return -1.0 if term.matrix == "effects" and term.column == self.p + factor else 0.0

    def columns(self) -> Iterator[Move]:
        """Yield the moves that scale a factor's loadings, keeping other groups and the means."""
        for frame, factor in product(self.structure.frames, range(self.k)):
            if members := self._scaling(partial(self._column_power, frame, factor)):
                yield Move(r.FACTORS, members, group=self._group(set(frame)), column=factor)

    def means(self) -> Iterator[Move]:
        """Yield the blocks of the means: one for each regressor, and with many groups for each."""
        blocks: dict[tuple[int, int], Members] = defaultdict(dict)
        for i, (first, *others) in self.terms_of.items():
            if first.matrix != "effects":
                continue
            is_apart = self.n > _ONE_BLOCK and first.row == 0 and not others
            if is_apart:
                blocks[0, first.group][i] = None
            # The factors' means trade off against the common intercepts too.
            if not is_apart or first.column >= self.p:
                blocks[min(term.row for term in (first, *others)), -1][i] = None
        for (_, g), members in blocks.items():
            # Integrating out what one group has alone leaves the other groups' zeros as they are.
            order = sorted(members, key=lambda i: len(self.terms_of[i]) > 1)
            yield Move(r.MEANS, self._candidates_last(order), group=g)
        if variance := self.listing.of(SMALL_VARIANCE):
            yield Move(r.MEANS, dict.fromkeys([*variance, *self._centres()]))

    def _centres(self) -> Iterator[int]:
        """Yield the common intercepts whose every cell has a small difference to make up for it."""
        places = {self.terms_of[i][0].place for i in self.listing.of(SMALL_INTERCEPTS)}
        for i in [*self.listing.of("raw_mean"), *self.listing.shifts]:
            terms = self.terms_of.get(i, [])
            is_once_in_each = len({(x.group, x.place) for x in terms}) == len(terms)
            if is_once_in_each and all(x.place in places and x.b == ONE for x in terms):
                yield i

    def _scale_power(self, term: Term) -> float:
        if term.matrix == "effects":
            return -1.0 if term.column >= self.p else 0.0
        if term.matrix == "pairs":
            return 2.0 * self.structure.covariances["pairs"][term.row, term.column]
        return {"loadings": 1.0, "noise": 2.0}.get(term.matrix, 0.0)

    def tails(self) -> Iterator[Move]:
        """Yield the moves of nu, and of the overall scale."""
        for nu in self.listing.of("raw_nu"):
            yield Move(r.TAILS, {nu: 1.0}, nu)
            if members := self._scaling(self._scale_power):
                yield Move(r.SCALE, members, nu)

    def count_blocks(self, items: np.ndarray) -> np.ndarray:
        """Return the `blocks` of `move_counts`: the parameters that are these items' alone."""
        own: dict[tuple[int, int], list[int]] = defaultdict(list)
        for i, terms in self.terms_of.items():
            owners = {x.column if x.matrix == "effects" else x.row for x in terms}
            is_linear = all(x.matrix in ("loadings", "effects") and x.b == ONE for x in terms)
            if is_linear and len(owners) == 1 and i not in self.listing.gated:
                for g in {term.group for term in terms}:
                    own[min(owners), g].append(i)
        size = 2 + max(map(len, own.values()), default=0)
        blocks = np.zeros((len(items), self.n, size), np.int64)
        for (c, j), g in product(enumerate(items.tolist()), range(self.n)):
            if j not in self.structure.paired:
                blocks[c, g, : 2 + len(own[j, g])] = len(own[j, g]), self.noise_at[g, j], *own[j, g]
        return blocks

    def _by_cell(self, matrix: str) -> np.ndarray:
        """Return the parameter in each cell of a matrix that has one in each, or `ONE`."""
        at = np.full(self.structure.shapes[matrix], ONE, np.int64)
        for term in self.listing.terms:
            if term.matrix == matrix:
                at[(term.group, term.row, term.column)[: at.ndim]] = term.a
        return at

    def shears(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each loading's and each correlation's parameter, or nothing if any is not free."""
        loadings, links = self._by_cell("loadings")[0], self._by_cell("links")[0]
        are_free = all(
            term.a != ONE and len(self.terms_of[term.a]) == 1 and (term.weight, term.b) == (1, ONE)
            for term in self.listing.terms
            if term.matrix == "loadings"
        )
        is_alone = (
            self.n == 1 and not self.structure.has_factor_means and not self.structure.path_depth
        )
        is_alone &= not (self.structure.scales_factors or self.structure.covariances["links"].any())
        # A factor can turn if most of its own items may load on another.
        is_own = (loadings != ONE) & ~np.isin(loadings, list(self.listing.gated))
        votes = is_own.T @ np.where(loadings != ONE, 1, -1)
        can_turn = (votes[~np.eye(self.k, dtype=bool)] > 0).any()
        if is_alone and are_free and can_turn and np.count_nonzero(links) == self.k * (self.k - 1):
            return loadings, links
        return loadings[:0], links[:0]

    def axes(self) -> r.FreeAxes:
        """Return the parameters that a shear of exploratory axes changes."""
        listing, variances, links = self.listing, self._by_cell("variance"), self._by_cell("links")
        if "raw_loadings" not in listing.at or self.k < 2 or (variances == ONE).any():
            return r.FreeAxes(variances[:0], variances[:0], variances[:0], links[:0])
        loadings = listing.of("raw_loadings")
        for candidate in self.structure.candidates:
            if candidate.kind == "loading":
                loadings += listing.of("raw_departure", candidate.members)
        means = listing.of("raw_factor_mean") + listing.of("raw_slopes")
        rows = (np.array(at, np.int64).reshape(-1, self.k) for at in (loadings, means))
        return r.FreeAxes(*rows, variances, links)  # type: ignore[call-arg]
