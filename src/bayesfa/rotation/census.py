"""Aligning draws of the buffet model, whose sparse columns come and go."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfa.models.counting import common_columns
from bayesfa.models.quantities import variance_explained
from bayesfa.numerics.pieces import by_draw, thinned
from bayesfa.rotation.closed_forms import principal_axes
from bayesfa.rotation.matching import (
    Matching,
    column_lengths,
    conventional_signs,
    match_to,
    quality,
    typical_draw,
)
from bayesfa.rotation.methods import Method
from bayesfa.rotation.stacks import Aligned, moved_corr, rotate_draws

# Below this congruence a column is another thing, and must not stand in for an absent factor.
MIN_CONGRUENCE = 0.5
_KINDS = np.array(["common", "pair", "minor"])
# The reference comes from so many draws in so many rounds, and two rounds over all refine it.
_PROBES, _PROBE_ROUNDS, _FULL_ROUNDS = 400, 10, 2
# Cross-loadings of some share of the main ones stand for a correlation of about that size. So much
# may be hidden between two factors, and so much in a column beyond the count.
_HIDDEN_BETWEEN_FACTORS, _HIDDEN_IN_SPARE = 0.05, 0.15


class Census(NamedTuple):
    """What each matched column is, over all draws."""

    presence: np.ndarray
    inclusion: np.ndarray
    kind: np.ndarray

    def moved(self, order: np.ndarray) -> "Census":
        """Return the census with its columns in this order."""
        return Census(*(values[..., order] for values in self))


def match_buffet(loadings: np.ndarray, corr: np.ndarray | None = None) -> tuple[Aligned, Census]:
    """Match the columns across draws, keeping their zeros."""
    columns, turns, _ = _sorted_columns(loadings)
    aligned, census = _match_in_place(columns, turns, allow_common=True)
    return replace(aligned, factor_corr=moved_corr(corr, aligned.transform)), census


def has_general_column(aligned: Aligned, census: Census, count: int) -> bool:
    """Say whether most items of one of `count` factors also load, in proportion, on another column.

    That column then holds what the factors share, and the columns' correlations do not show it.
    """
    means = aligned.loadings.mean(axis=0)[:, census.kind == "common"]
    k = min(count, means.shape[1])
    if count < 2:
        return False
    shears = np.zeros((k, means.shape[1]))
    for column in range(k):
        if len(own := means[census.inclusion[:, column] > 0.5]):
            shears[column] = np.median(own / own[:, [column]], axis=0)
    # Each of two factors can hold a part of what they share.
    hidden = np.triu(shears[:, :k] + shears[:, :k].T, 1)
    return bool(
        (np.abs(hidden) > _HIDDEN_BETWEEN_FACTORS).any()
        or (np.abs(shears[:, k:]) > _HIDDEN_IN_SPARE).any()
    )


def rotate_buffet(
    loadings: np.ndarray,
    n_factors: int,
    method: Method,
    n_starts: int,
    random_seed: int | None,
    corr: np.ndarray | None = None,
) -> tuple[Aligned, Census]:
    """Rotate the leading principal axes of the common columns, and match what is left over."""
    columns, turns, n_common = _sorted_columns(loadings)
    # A draw with too few common columns makes up the number with its largest other ones.
    widths = np.maximum(n_common, n_factors)
    for part in by_draw(columns):
        block = columns[part]
        if corr is not None:
            # The correlated columns are first, so the others stay as they are.
            root = np.linalg.cholesky(turns[part].mT @ corr[part] @ turns[part])
            block @= root
            turns[part] @= root
        for width in np.unique(widths[part]):
            alike = widths[part] == width
            axes = principal_axes(block[alike, :, :width])
            block[alike, :, :width] @= axes
            turns[part][alike, :, :width] @= axes
    leading = rotate_draws(columns[:, :, :n_factors], method, n_starts, random_seed)
    remainder, later_turns = columns[:, :, n_factors:], turns[:, :, n_factors:]
    for part in by_draw(remainder):
        remainder[part], moves, _ = _sorted_columns(remainder[part])
        later_turns[part] @= moves
    minor, census = _match_in_place(remainder, later_turns, allow_common=False)
    turns = np.concatenate([turns[:, :, :n_factors] @ leading.transform, minor.transform], axis=2)

    n_draws, _, k = leading.loadings.shape
    if k == n_factors:
        columns[:, :, :k] = leading.loadings
    else:
        columns = np.concatenate([leading.loadings, remainder], axis=2)
    factor_corr = None
    if leading.factor_corr is not None:
        factor_corr = np.tile(np.eye(columns.shape[2]), (n_draws, 1, 1))
        factor_corr[:, :k, :k] = leading.factor_corr
    congruence = np.concatenate([leading.congruence, minor.congruence], axis=1)
    is_common, inclusion = _tally(leading.loadings)
    return replace(
        leading, loadings=columns, transform=turns, factor_corr=factor_corr, congruence=congruence
    ), Census(
        np.concatenate([is_common.mean(axis=0), census.presence]),
        np.concatenate([inclusion, census.inclusion], axis=1),
        np.concatenate([np.repeat(_KINDS[0], k), census.kind]),
    )


def _sorted_columns(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a copy with the common columns first, by size; the moves; and the number of those.

    Ties in the assignment are broken by position, which must not be the sampler's arbitrary one.
    """
    n_draws, _, k = loadings.shape
    columns, moves = np.empty(loadings.shape), np.empty((n_draws, k, k))
    n_common = np.empty(n_draws, dtype=int)
    for part in by_draw(loadings):
        block = loadings[part]
        is_common = common_columns(block)
        order = np.lexsort((-column_lengths(block), ~is_common))
        sign = np.take_along_axis(conventional_signs(block), order, axis=1)
        moves[part] = Matching(order, sign).matrices()
        columns[part], n_common[part] = block @ moves[part], is_common.sum(axis=1)
    return columns, moves, n_common


def _match_in_place(
    columns: np.ndarray, turns: np.ndarray, allow_common: bool
) -> tuple[Aligned, Census]:
    """Match the columns, and carry along the `turns` that have made them."""
    n_draws, _, k = columns.shape
    free = np.ones(k, dtype=bool)
    reference = _reference(thinned(columns, _PROBES))
    for _ in range(_FULL_ROUNDS):
        matching, reference = match_to(columns, reference, free, free, MIN_CONGRUENCE)
    matching.apply(columns, out=columns)
    matching.apply(turns, out=turns)

    is_common, inclusion = _tally(columns)
    presence = is_common.mean(axis=0)
    is_factor = (presence > 0.5) & allow_common
    rank = np.select([is_factor, (inclusion > 0.5).sum(axis=0) == 2], [0, 1], default=2)
    congruence, ambiguous = quality(columns, reference, free, is_common & is_factor)
    congruence[column_lengths(columns) == 0] = np.nan

    order = np.lexsort((-variance_explained(columns, None).mean(axis=0), rank))
    aligned = Aligned(columns, turns, None, congruence, ambiguous, np.ones(n_draws, dtype=bool))
    census = Census(presence, inclusion, _KINDS[rank])
    return aligned.moved(order, conventional_signs(reference)), census.moved(order)


def _reference(probes: np.ndarray) -> np.ndarray:
    """Return a mean for each column, such that a pattern that recurs has a column to itself."""
    free = np.ones(probes.shape[2], dtype=bool)
    # Adding one draw at a time lets a new pattern claim an empty column.
    total = typical_draw(probes).copy()
    for draw in probes:
        total += match_to(draw[None], total, free, free, MIN_CONGRUENCE)[1]
    reference = total / (len(probes) + 1)
    for _ in range(_PROBE_ROUNDS):
        reference = match_to(probes, reference, free, free, MIN_CONGRUENCE)[1]
    return reference


def _tally(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flag each draw's common columns, and return each loading's share of non-zero draws."""
    is_common = np.concatenate([common_columns(columns[part]) for part in by_draw(columns)])
    non_zero = sum((columns[part] != 0).sum(axis=0) for part in by_draw(columns))
    return is_common, np.asarray(non_zero) / len(columns)
