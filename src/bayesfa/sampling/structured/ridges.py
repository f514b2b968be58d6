"""Directions in which many parameters can move together, though each can hardly move alone.

Ties make such ridges: between the paths into one factor, or between a factor's mean and its
loadings. They are the directions v in which the information v'Hv is least beside v'Dv, where D
keeps of H only what the other moves update together. A chain finds them once, before it records.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

from bayesfa.models.structure import Arrays, Structure
from bayesfa.sampling.structured.listing import Listing
from bayesfa.sampling.structured.planner import OF_FACTORS, Move
from bayesfa.sampling.structured.records import FACTORS, NORMAL, WHOLE, Grouped, Model

# By context, the ratio of informations below which a ridge is worth its move. That of the factors
# costs little. So many moves are planned in each, and those without a ridge stay idle.
_NARROW, _MOST_RIDGES = {WHOLE: 0.2, FACTORS: 0.6}, 6
# A slice's width, in SDs along its ridge.
_WIDTH = 4.0
# The products that finding the ridges may take, which is about a tenth of a second.
_BUDGET = 1e9
# A small imaginary step gives derivatives without cancellation.
_STEP = 1e-20
# Roughly what the other priors than normal ones know, which keeps the information definite.
_PRIOR_INFORMATION = 0.5


def ridge_moves(listing: Listing) -> list[Move]:
    """Return the moves along ridges, or none if those cost too much to find."""
    apart = listing.gated | set(listing.shifts) | set(listing.of("raw_thresholds"))
    every = sorted(set(listing.terms_of) - apart)
    n, p, _ = listing.structure.shapes["loadings"]
    if len(every) * n * p**2 * (len(every) + 4 * p) > _BUDGET:
        return []
    of_factors = [i for i in every if {x.matrix for x in listing.terms_of[i]} <= OF_FACTORS]
    return [
        Move(context, dict.fromkeys(own), pairs=context == WHOLE, factors=True, ridge=True)
        for context, own in ((WHOLE, every), (FACTORS, of_factors))
        for _ in range(min(_MOST_RIDGES, len(own) // 2))
    ]


def _information(structure: Structure, stepped: Arrays, rows: Grouped) -> np.ndarray:
    """Return that of complete rows, from draws that each take one imaginary step."""
    matrices, total = structure.matrices(stepped), 0.0
    covariances, means = structure.item_covariance(matrices), structure.item_effects(matrices)
    for g, seen in enumerate(structure.seen):
        covariance = covariances[:, g][:, *np.ix_(seen, seen)]
        back = np.linalg.inv(np.linalg.cholesky(covariance[0].real))
        design = np.linalg.qr(rows.design[:, rows.bounds[g] : rows.bounds[g + 1]].T, mode="r")
        of_covariance = np.sqrt(rows.n[g] / 2) * back @ covariance.imag @ back.T
        of_means = design @ means[:, g][..., seen].imag @ back.T
        slopes = np.hstack([a.reshape(len(a), -1) for a in (of_covariance, of_means)]) / _STEP
        total = total + slopes @ slopes.T
    return np.asarray(total)


def find_ridges(
    listing: Listing,
    model: Model,
    theta: np.ndarray,
    rows: Grouped,
    decode: Callable[[np.ndarray], Arrays],
) -> None:
    """Point a chain's own moves along the ridges at its point, in steps of about one SD."""
    moves, members = model.moves, model.members
    first = moves[moves["ridge"] > 0][0]
    every = members["parameter"][first["start"] : first["stop"]]
    stepped = np.tile(theta.astype(complex), (len(every), 1))
    stepped[np.arange(len(every)), every] += 1j * _STEP
    whole = _information(listing.structure, decode(stepped), rows)
    priors = model.parameters[every]
    has_sd = (priors["family"] == NORMAL) & (priors["link"] == 0)
    whole += np.diag(np.where(has_sd, priors["second"] ** -2, _PRIOR_INFORMATION))
    is_mean = np.array([listing.terms_of[i][0].matrix == "effects" for i in every.tolist()])
    together = whole * (np.eye(len(every), dtype=bool) | np.outer(is_mean, is_mean))
    for context, narrow in _NARROW.items():
        if not len(at := np.flatnonzero((moves["ridge"] > 0) & (moves["context"] == context))):
            continue
        spans = [slice(move["start"], move["stop"]) for move in moves[at]]
        own = np.ix_(*[np.searchsorted(every, members["parameter"][spans[0]])] * 2)
        ratios, directions = eigh(whole[own], together[own], subset_by_index=(0, len(at) - 1))
        moves["width"][at] = _WIDTH * (ratios < narrow)
        for span, direction in zip(spans, (directions / np.sqrt(np.abs(ratios))).T, strict=True):
            members["power"][span] = direction
