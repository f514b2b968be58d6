"""The candidates of the searches, each of which is zero or normal."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesfa.models import priors
from bayesfa.models.layout.loading_terms import free_mask, measurement_mask
from bayesfa.models.layout.mean_terms import free_effects
from bayesfa.models.layout.noise_terms import pair_copies
from bayesfa.models.layout.sharing import Weights
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.layout.threshold_terms import positions_of, searched_thresholds
from bayesfa.models.parts import SearchPriors
from bayesfa.models.priors import Entries
from bayesfa.models.structure import Candidate


class _Place(NamedTuple):
    """Where one parameter of a candidate goes."""

    matrix: str
    weights: Weights
    row: int
    column: int


# A candidate that has no members yet, and a place for each.
_Proposed = tuple[Candidate, Sequence[_Place]]


def _in_all(groups: Sequence[int]) -> Weights:
    return dict.fromkeys(groups, 1.0)


def _cross_loadings(sheet: Sheet) -> Iterator[_Proposed]:
    pattern = sheet.parts.pattern
    for j, c in pattern.searched_loadings if pattern else ():
        places = [_Place("loadings", _in_all(frame), j, c) for frame in sheet.frames]
        yield Candidate("cross_loading", j, sheet.factors[c], c, []), places


def _loading_differences(sheet: Sheet) -> Iterator[_Proposed]:
    searched = free_mask(sheet.parts, sheet.p)
    searched[:, list(sheet.parts.factors.observed)] = False
    for cell in sheet.settled("loadings"):
        searched[cell] = False
    for j in range(sheet.p):
        for weights, g, sign in sheet.sharing.differences(j):
            places = [
                _Place("loadings", weights, j, c) for c in np.flatnonzero(searched[j]).tolist()
            ]
            whole_row = Candidate("loading", j, sheet.sharing.labels[g], None, [], sign)
            if sheet.parts.pattern:
                yield from ((whole_row._replace(factor=at.column), [at]) for at in places)
            elif places:
                # The difference of one exploratory loading would depend on the rotation.
                yield whole_row, places


def _residual_pairs(sheet: Sheet) -> Iterator[_Proposed]:
    pairs = np.array(sheet.parts.noise.searched_pairs, int).reshape(-1, 2)
    copies, slots = pair_copies(sheet, pairs), np.searchsorted(sheet.paired, pairs).tolist()
    bounds = np.searchsorted(copies.unit, np.arange(len(pairs) + 1))
    for i, (a, b) in enumerate(pairs.tolist()):
        own = range(bounds[i], bounds[i + 1])
        places = [_Place("pairs", _in_all(copies.groups_of(copy)), *slots[i]) for copy in own]
        yield Candidate("residual_pair", a, sheet.table.items[b].item(), None, []), places


def _searched_intercepts(sheet: Sheet) -> np.ndarray:
    """Return for each item whether its intercept may depart."""
    located = sheet.table.has_mean | sheet.table.is_ordinal
    settled = [j for d, j in sheet.settled("effects") if not d]
    return located & ~np.isin(np.arange(sheet.p), settled)


def _threshold_departure(
    sheet: Sheet, item: int, weights: Weights, other: object, sign: float = 1.0
) -> _Proposed:
    """Return the candidate that all of an item's thresholds depart, each by its own amount."""
    places = [_Place("thresholds", weights, at, -1) for at in positions_of(sheet, item)]
    return Candidate("thresholds", item, other, None, [], sign), places


def _threshold_differences(sheet: Sheet) -> Iterator[_Proposed]:
    for j in np.flatnonzero(searched_thresholds(sheet)).tolist():
        for weights, g, sign in sheet.sharing.differences(j):
            yield _threshold_departure(sheet, j, weights, sheet.sharing.labels[g], sign)


def _drifts(sheet: Sheet) -> Iterator[_Proposed]:
    """Yield for each item at each wave that a kind of its parameters departs, in all groups."""
    pattern, everywhere = sheet.parts.pattern, _in_all(sheet.sharing.groups)
    items = list(pattern.pattern.values()) if pattern else []
    settled, located = sheet.settled("loadings"), _searched_intercepts(sheet)
    is_cut = searched_thresholds(sheet)
    # Of two waves, only the difference is known.
    waves = (own if len(own) > 2 else own[1:] for own in sheet.parts.design.waves.values())
    for c in chain.from_iterable(waves):
        for j in items[c]:
            if (j, c) not in settled:
                place = _Place("loadings", everywhere, j, c)
                yield Candidate("loading", j, sheet.factors[c], c, []), [place]
            if located[j]:
                place = _Place("effects", everywhere, 0, j)
                yield Candidate("intercept", j, sheet.factors[c], None, []), [place]
            if is_cut[j]:
                yield _threshold_departure(sheet, j, everywhere, sheet.factors[c])


def _intercept_differences(sheet: Sheet) -> Iterator[_Proposed]:
    for j in np.flatnonzero(_searched_intercepts(sheet)).tolist():
        for weights, g, sign in sheet.sharing.differences(j):
            candidate = Candidate("intercept", j, sheet.sharing.labels[g], None, [], sign)
            yield candidate, [_Place("effects", weights, 0, j)]


def _direct_effects(sheet: Sheet) -> Iterator[_Proposed]:
    taken = sheet.taken("effects")
    searched = ~free_effects(sheet) & (
        measurement_mask(sheet.parts, sheet.p).any(axis=1) | (not sheet.k)
    )
    for d, j in (
        cell for cell in np.argwhere(searched).tolist() if (cell[0] + 1, cell[1]) not in taken
    ):
        candidate = Candidate("direct_effect", j, sheet.parts.design.regressors[d], None, [])
        yield candidate, [_Place("effects", _in_all(sheet.sharing.groups), 1 + d, j)]


def _label(sheet: Sheet, candidate: Candidate) -> str:
    label = f"{candidate.kind}: {sheet.items[candidate.item]}, {candidate.other}"
    if candidate.kind == "loading" and candidate.factor is not None:
        return f"{label}, {sheet.factors[candidate.factor]}"
    return label


def _search_priors(sheet: Sheet) -> SearchPriors:
    parts = sheet.parts
    of_loadings = parts.pattern.cross_loading_priors if parts.pattern else {}
    return {**of_loadings, **parts.noise.pair_priors, **parts.design.difference_priors}


def _add_variables(sheet: Sheet) -> None:
    """Add the shares and slabs of each kind, and then the candidates' switches and sizes."""
    candidates, known = sheet.candidates, _search_priors(sheet)
    kinds = list(dict.fromkeys(candidate.kind for candidate in candidates))
    kind_of = np.array([kinds.index(candidate.kind) for candidate in candidates])
    owner = np.repeat(np.arange(len(candidates)), [len(c.members) for c in candidates])
    share = priors.Beta(*np.transpose([known[kind]["share"] for kind in kinds]))
    shares = sheet.add("departure_share", (sheet.dim("departure_kind", kinds),), share)

    sds = np.array([known[kind].get("slab_sd", 1.0) for kind in kinds])
    slab = priors.Normal(0.0, sds[kind_of[owner]])
    if learned := [kind for kind in kinds if "slab_variance" in known[kind]]:
        prior = priors.InverseGamma(
            *np.transpose([known[kind]["slab_variance"] for kind in learned])
        )
        dims = (sheet.dim("learned_kind", learned),)
        variable = sheet.add("departure_variance", dims, prior, positive=True).variable
        at = np.array([learned.index(kind) if kind in learned else -1 for kind in kinds])
        slab = slab._replace(variances=Entries(variable, at[kind_of[owner]]))

    labels = [_label(sheet, candidate) for candidate in candidates]
    switch = priors.Switches(shares._replace(at=kind_of))
    gates = sheet.add("departure_on", (sheet.dim("candidate", labels),), switch, dtype=np.int8)
    terms = [
        f"{label} [{i}]" if len(candidate.members) > 1 else label
        for label, candidate in zip(labels, candidates, strict=True)
        for i in range(len(candidate.members))
    ]
    sheet.add(
        "raw_departure", (sheet.dim("departure_term", terms),), slab, gates=gates._replace(at=owner)
    )


def add_searches(sheet: Sheet) -> None:
    """Add every candidate."""
    sources = [_cross_loadings, _residual_pairs]
    if sheet.parts.design.searches:
        sources = [_cross_loadings, _loading_differences, _residual_pairs]
        sources += [_intercept_differences, _threshold_differences, _direct_effects, _drifts]
    places: list[_Place] = []
    for candidate, own in (proposed for source in sources for proposed in source(sheet)):
        members = list(range(len(places), len(places) + len(own)))
        sheet.candidates.append(candidate._replace(members=members))
        places += own
    if not places:
        return
    _add_variables(sheet)
    for matrix in dict.fromkeys(place.matrix for place in places):
        terms = [
            (g, place.row, place.column, entry, weight)
            for entry, place in enumerate(places)
            if place.matrix == matrix
            for g, weight in place.weights.items()
        ]
        *index, at, weights = map(np.array, zip(*terms, strict=True))
        index = index[: len(sheet.shapes[matrix])]
        sheet.fill(matrix, tuple(index), Entries("raw_departure", at), weights=weights)
