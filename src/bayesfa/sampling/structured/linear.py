"""The joint update of all that the means are linear in, with a search among them.

Given the covariances, intercepts, their differences, factor means and slopes are the coefficients
of one regression. Each candidate is switched with all the others of its block integrated out, or
chains would stick to one set of anchor items.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine, row_routine
from bayesfa.numerics.dense import inner
from bayesfa.numerics.products import with_padding
from bayesfa.sampling.structured.factor_law import factor_covariance
from bayesfa.sampling.structured.item_regression import pair_unit
from bayesfa.sampling.structured.moves import groups_touched
from bayesfa.sampling.structured.records import Grouped, Matrices, Model, Position, Record
from bayesfa.sampling.structured.selection import draw_members, pivot, prior_system


class NormalEquations(NamedTuple):
    """By group: U'U, E' Sigma^-1 E and U'X Sigma^-1 E, where E maps effects to items."""

    design: np.ndarray
    effects: np.ndarray
    data: np.ndarray


@leaf
def add_noise_covariance(g: int, matrices: Matrices, total: np.ndarray) -> None:
    """Add the covariance of a group's residuals."""
    paired = matrices.paired
    for a in range(len(paired)):
        for b in range(len(paired)):
            if a != b:
                scale = pair_unit(g, a, b, matrices)
                total[paired[a], paired[b]] += matrices.pairs[g, a, b] * scale
    for j in range(len(total)):
        total[j, j] += matrices.noise[g, j]


@routine
def item_covariance(g: int, matrices: Matrices) -> np.ndarray:
    """Return a group's Sigma, after the work of `factor_covariance`."""
    loadings, k = matrices.loadings[g], matrices.loadings.shape[2]
    phi = np.empty((k, k))
    factor_covariance(g, matrices, phi)
    sigma = inner(inner(loadings, phi), loadings)
    add_noise_covariance(g, matrices, sigma)
    return sigma


@row_routine
def normal_equations(rows: Grouped, matrices: Matrices) -> NormalEquations:
    """Return what all the blocks need."""
    (n, p, k), q = matrices.loadings.shape, len(rows.design)
    size, reach = matrices.effects.shape[2], matrices.graph.reach
    sums = NormalEquations(np.zeros((n, q, q)), np.zeros((n, size, size)), np.zeros((n, q, size)))
    mapping, cross = np.zeros((size, p)), np.empty((q, p))
    for g in range(n):
        loadings, sigma = matrices.loadings[g], with_padding(item_covariance(g, matrices))
        for j in range(p):
            mapping[j, j] = 1.0
            for a in range(k):
                mapping[p + a, j] = loadings[j, a]
            for x in range(len(reach)):
                mapping[p + x, j] = 0.0
                for a in range(k):
                    mapping[p + x, j] += loadings[j, a] * reach[a, x]
        for j in range(p):
            if matrices.seen[g, j]:
                pivot(sigma, j)
            else:
                for v in range(size):
                    mapping[v, j] = 0.0
        for d in range(q):
            for j in range(p):
                cross[d, j] = 0.0
                for i in range(rows.bounds[g], rows.bounds[g + 1]):
                    cross[d, j] += rows.design[d, i] * rows.columns[j, i]
            for other in range(q):
                for i in range(rows.bounds[g], rows.bounds[g + 1]):
                    sums.design[g, d, other] += rows.design[d, i] * rows.design[other, i]
        # Sweeping has left -Sigma^-1 of the items that the group saw.
        weighted = inner(mapping, sigma)
        for j in range(p):
            for v in range(0 if matrices.seen[g, j] else size):
                weighted[v, j] = 0.0
        effects, data = inner(weighted, mapping), inner(cross, weighted)
        for v in range(size):
            for w in range(size):
                sums.effects[g, v, w] = -effects[v, w]
            for d in range(q):
                sums.data[g, d, v] = -data[d, v]
    return sums


@routine
def block_system(move: Record, model: Model, state: Position, sums: NormalEquations) -> np.ndarray:
    """Return a block's system, as `selection` takes it. The block becomes zero."""
    size, effects, n_terms = move.stop - move.start, state.matrices.effects, 0
    system = prior_system(move, model, state)
    for m in range(move.start, move.stop):
        own = model.parameters[model.members[m].parameter]
        n_terms += own.stop - own.start
    owners, terms = np.empty(n_terms, np.int64), np.empty(n_terms, np.int64)
    first, last = groups_touched(move.group, sums.design)
    for g in range(first, last):
        count = 0
        for a in range(size):
            prior = model.parameters[model.members[move.start + a].parameter]
            for t in range(prior.start, prior.stop):
                if model.terms[t].group == g:
                    owners[count], terms[count], count = a, t, count + 1
        for x in range(count):
            d, v = model.terms[terms[x]].regressor, model.terms[terms[x]].variable
            total, weight = sums.data[g, d, v], model.terms[terms[x]].weight
            for other in range(effects.shape[1]):
                for w in range(effects.shape[2]):
                    total -= sums.design[g, d, other] * effects[g, other, w] * sums.effects[g, v, w]
            system[owners[x], size] += weight * total
            for y in range(count):
                if owners[y] < owners[x]:
                    continue
                term = model.terms[terms[y]]
                entry = sums.design[g, d, term.regressor] * sums.effects[g, v, term.variable]
                system[owners[x], owners[y]] += weight * term.weight * entry
    return system


@routine
def update_block(
    move: Record, model: Model, state: Position, sums: NormalEquations, rng: Generator
) -> None:
    """Draw a block's indicators one by one, and then its values."""
    draw_members(block_system(move, model, state, sums), move, model, state, rng)
