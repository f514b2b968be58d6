"""Drawing gaps, latent responses and row weights, each given the row's other items."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, routine
from bayesfa.numerics.variates import gamma, normal
from bayesfa.sampling.kernels.ordinal import truncated_normal
from bayesfa.sampling.kernels.poisson import ROOM, draw_responses
from bayesfa.sampling.kernels.scores import accept, any_step
from bayesfa.sampling.kernels.skew import update_skew
from bayesfa.sampling.links import Links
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
from bayesfa.sampling.structured.records import SCALE, TAILS, UNIT, Grouped, Model, Position

# Stands for the infinite outer thresholds.
_FAR = 1e6
# Steps for each threshold. They cost nothing beside the rows.
_STEPS = 12


@routine
def move_thresholds(
    cuts: np.ndarray, spread: float, codes: np.ndarray, rows: np.ndarray, rng: Generator
) -> None:
    """Move the thresholds, and the latent responses with them.

    `rows` holds the responses, their means and their precisions. Each keeps its relative place
    between its thresholds, or its distance from an outer one. With the responses fixed instead, a
    threshold could move by only 1 / n.
    """
    last, old = len(cuts), cuts.copy()
    # The density is exp(pull't - t'Q t / 2) times each inner category's width to its count.
    diagonal, beside, pull, counts = (
        np.zeros(last),
        np.zeros(last),
        np.zeros(last),
        np.zeros(last + 1),
    )
    for i in range(len(codes)):
        c, y, mean, precision = codes[i], rows[0, i], rows[1, i], rows[2, i]
        if c == 0 or c == last:
            at = min(c, last - 1)
            diagonal[at] += precision
            pull[at] += precision * (mean - y + old[at])
        elif c > 0:
            u = (y - old[c - 1]) / (old[c] - old[c - 1])
            diagonal[c - 1] += precision * (1.0 - u) ** 2
            diagonal[c] += precision * u * u
            beside[c] += precision * u * (1.0 - u)
            pull[c - 1] += precision * (1.0 - u) * mean
            pull[c] += precision * u * mean
            counts[c] += 1.0
    for step in range(_STEPS * last):
        c = step % last
        precision, linear, log_ratio = diagonal[c] + spread**-2, pull[c], 0.0
        new = cuts[c] + any_step(4.0 / math.sqrt(precision), rng)
        for other in (c - 1, c + 1):
            if 0 <= other < last:
                inside, ratio = max(c, other), (new - cuts[other]) / (cuts[c] - cuts[other])
                linear -= beside[inside] * cuts[other]
                log_ratio += counts[inside] * math.log(ratio) if ratio > 0.0 else -math.inf
        if accept(log_ratio + (new - cuts[c]) * (linear - 0.5 * precision * (new + cuts[c])), rng):
            cuts[c] = new
    for i in range(len(codes)):
        c = codes[i]
        if c >= 0:
            at = min(c, last - 1)
            gain = (cuts[c] - cuts[c - 1]) / (old[c] - old[c - 1]) if 0 < c < last else 1.0
            rows[0, i] = cuts[at] + gain * (rows[0, i] - old[at])


@kernel
def draw_cells(
    rows: Grouped,
    codes: np.ndarray,
    sets: np.ndarray,
    links: Links,
    skew_at: np.ndarray,
    state: Position,
    model: Model,
    rng: Generator,
) -> None:
    """Draw the cells whose code is negative, and those of the items in `sets` between thresholds.

    Then come the responses of the `links`. `skew_at` has the parameters of each skew and tail.

    Between calls, an ordinal item has an intercept that shifts its thresholds and responses, so
    that it moves with the other means. Here it is put back into them.
    """
    evidence, values, matrices = (
        new_evidence(rows, state, np.empty(0), False),
        state.values,
        state.matrices,
    )
    given, latent, spans = (
        evidence.given,
        np.empty((3, codes.shape[1])),
        np.empty((len(sets), 2), np.int64),
    )
    for s in range(len(sets)):
        cuts = sets[s]
        spans[s, 0] = rows.bounds[max(cuts.group, 0)]
        spans[s, 1] = rows.bounds[cuts.group + 1 if cuts.group >= 0 else len(rows.n)]
        for i in range(spans[s, 0], spans[s, 1]):
            rows.columns[cuts.item, i] -= values[cuts.shift]
        for i in range(cuts.start, cuts.stop):
            values[i] -= values[cuts.shift]
        values[cuts.shift] = 0.0
    refresh(model, state)
    update_priors(model, state, rng)
    subtract_effects(rows, matrices, given.residuals)
    for g in range(len(rows.n)):
        condition(g, -1, rows, matrices, given)
    counts, skews, room = links.counts, links.skews, np.empty((ROOM, codes.shape[1]))
    s, count, skewed = 0, 0, 0
    for j in range(len(codes)):
        is_count = count < len(counts.items) and counts.items[count] == j
        is_skewed = skewed < len(skews.items) and skews.items[skewed] == j
        wanted = is_count or is_skewed or (s < len(sets) and sets[s].item == j)
        for code in codes[j]:
            wanted |= code < 0
        if not wanted:
            continue
        for g in range(len(rows.n)):
            remove_item(j, g, rows, matrices, given)
            # A cell that the likelihood leaves out keeps its value.
            s2 = regression(j, g, matrices, given)[1] if matrices.seen[g, j] else 1.0
            for i in range(rows.bounds[g], rows.bounds[g + 1]):
                latent[0, i], latent[2, i] = rows.columns[j, i], 1.0 / s2
                latent[1, i] = latent[0, i] - given.errors[i]
                if codes[j, i] < 0 and matrices.seen[g, j]:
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
        while s < len(sets) and sets[s].item == j:
            cuts, first, last = values[sets[s].start : sets[s].stop], spans[s, 0], spans[s, 1]
            for i in range(first, last):
                c, mean, root = codes[j, i], latent[1, i], math.sqrt(latent[2, i])
                if c >= 0:
                    low = (cuts[c - 1] - mean) * root if c > 0 else -_FAR
                    high = (cuts[c] - mean) * root if c < len(cuts) else _FAR
                    latent[0, i] = mean + truncated_normal(low, high, rng) / root
            spread = model.parameters[sets[s].start].second
            move_thresholds(cuts, spread, codes[j, first:last], latent[:, first:last], rng)
            s += 1
        for i in range(codes.shape[1]):
            given.residuals[j, i] += latent[0, i] - rows.columns[j, i]
            rows.columns[j, i] = latent[0, i]
        for g in range(len(rows.n)):
            add_item(j, g, matrices, given)
    for s in range(len(sets)):
        cuts, shift = sets[s], model.parameters[sets[s].shift]
        if cuts.unit >= 0:
            unit = math.exp(update(model.moves[cuts.unit], model, state, evidence, rng))
            for i in range(spans[s, 0], spans[s, 1]):
                rows.columns[cuts.item, i] *= unit
        # The thresholds' prior, as a prior of the shift.
        shift.first, count = 0.0, cuts.stop - cuts.start
        for i in range(cuts.start, cuts.stop):
            shift.first += values[i] / count
        shift.second = model.parameters[cuts.start].second / math.sqrt(count)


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
