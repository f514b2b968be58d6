"""Drawing gaps, latent responses and row weights, each given the row's other items."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.variates import gamma, normal
from bayesfa.sampling.kernels.poisson import ROOM, draw_responses
from bayesfa.sampling.kernels.skew import update_skew
from bayesfa.sampling.links import Links
from bayesfa.sampling.structured.cut_rows import (
    draw_ratings,
    hand_out_shifts,
    move_shared_thresholds,
    move_units,
    take_in_shifts,
)
from bayesfa.sampling.structured.general_sweep import new_evidence, refresh, update_priors
from bayesfa.sampling.structured.item_regression import (
    add_item,
    condition,
    regression,
    remove_item,
    restart,
    subtract_effects,
)
from bayesfa.sampling.structured.moves import update
from bayesfa.sampling.structured.records import (
    GAP,
    SCALE,
    TAILS,
    UNIT,
    CutTables,
    Grouped,
    Model,
    Position,
)


@kernel
def draw_cells(
    rows: Grouped,
    codes: np.ndarray,
    offsets: np.ndarray,
    cuts: CutTables,
    links: Links,
    skew_at: np.ndarray,
    state: Position,
    model: Model,
    rng: Generator,
) -> None:
    """Draw the cells that are gaps, and those of ordinal items between thresholds.

    Then come the responses of the `links`. `skew_at` has the parameters of each skew and tail.
    `offsets` add to the means of the first rows, by (item, row).

    Between calls, an ordinal item has an intercept that shifts its thresholds and responses, so
    that it moves with the other means. Here it is put back into them.
    """
    evidence, values, matrices = (
        new_evidence(rows, state, np.empty(0), False),
        state.values,
        state.matrices,
    )
    given, latent = evidence.given, np.empty((3, codes.shape[1]))
    take_in_shifts(rows, cuts, model, values)
    refresh(model, state)
    update_priors(model, state, rng)
    subtract_effects(rows, matrices, given.residuals)
    for j in range(len(offsets)):
        for i in range(offsets.shape[1]):
            given.residuals[j, i] -= offsets[j, i]
    for g in range(len(rows.n)):
        condition(g, -1, rows, matrices, given)
    counts, skews, room = links.counts, links.skews, np.empty((ROOM, codes.shape[1]))
    count, skewed = 0, 0
    for j in range(len(codes)):
        is_count = count < len(counts.items) and counts.items[count] == j
        is_skewed = skewed < len(skews.items) and skews.items[skewed] == j
        has_gaps = False
        for i in range(codes.shape[1]):
            has_gaps |= codes[j, i] == GAP
        if not (has_gaps or is_count or is_skewed or cuts.set_of[j] >= 0):
            continue
        for g in range(len(rows.n)):
            remove_item(j, g, rows, matrices, given)
            # A cell that the likelihood leaves out keeps its value.
            s2 = regression(j, g, matrices, given)[1] if matrices.seen[g, j] else 1.0
            first, last = rows.bounds[g], rows.bounds[g + 1]
            for i in range(first, last):
                latent[0, i], latent[2, i] = rows.columns[j, i], 1.0 / s2
                latent[1, i] = rows.columns[j, i] - given.errors[i]
            for i in range(first, last if has_gaps and matrices.seen[g, j] else first):
                if codes[j, i] == GAP:
                    latent[0, i] = latent[1, i] + math.sqrt(s2) * normal(rng)
        z, means, precisions = latent[0], latent[1], latent[2]
        if is_count:
            draw_responses(count, counts, z, means, precisions, room, rng)
            count += 1
        if is_skewed:
            skew, tail = skew_at[skewed, 0], skew_at[skewed, 1]
            values[skew], values[tail] = update_skew(
                skewed, skews, (values[skew], values[tail]), z, means, precisions, room[0], rng
            )
            skewed += 1
        if cuts.set_of[j] >= 0:
            draw_ratings(j, codes[j], rows.bounds, latent, cuts, model, state, rng)
        for i in range(codes.shape[1]):
            given.residuals[j, i] += latent[0, i] - rows.columns[j, i]
            rows.columns[j, i] = latent[0, i]
        for g in range(len(rows.n)):
            add_item(j, g, matrices, given)
    move_shared_thresholds(rows, codes, cuts, model, state, rng)
    move_units(cuts, model, state, evidence, rng)
    hand_out_shifts(cuts, model, values)


@kernel
def draw_weights(rows: Grouped, state: Position, model: Model, rng: Generator) -> np.ndarray:
    """Update nu and the overall scale without the rows' weights, and draw the weights' roots."""
    distances, matrices, p = np.zeros(rows.columns.shape[1]), state.matrices, len(rows.columns)
    evidence = new_evidence(rows, state, distances, False)
    refresh(model, state)
    subtract_effects(rows, matrices, evidence.given.residuals)
    for g in range(len(rows.n)):
        restart(g, rows, matrices, evidence.given)
        for j in range(p):
            s2 = regression(j, g, matrices, evidence.given)[1]
            for i in range(rows.bounds[g], rows.bounds[g + 1]):
                distances[i] += evidence.given.errors[i] ** 2 / s2
            add_item(j, g, matrices, evidence.given)
    update_priors(model, state, rng)
    of_nu, log_scale = model.moves[model.bounds[TAILS]], 0.0
    update(of_nu, model, state, evidence, rng)
    # Fixed loadings leave no move of the overall scale.
    if model.bounds[SCALE] < model.bounds[UNIT]:
        log_scale = update(model.moves[model.bounds[SCALE]], model, state, evidence, rng)
    refresh(model, state)
    nu, shrinkage = 2.0 + state.values[of_nu.item], math.exp(-2.0 * log_scale)
    for i in range(len(distances)):
        distances[i] = math.sqrt(2.0 * gamma(0.5 * (nu + p), rng) / (nu + shrinkage * distances[i]))
    return distances
