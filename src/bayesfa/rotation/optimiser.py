"""Gradient projection with Barzilai-Borwein steps, for orthogonal and oblique rotation.

The unknown is the matrix T whose unit columns are the factors' axes. Loadings A become A W,
with W = T for orthogonal factors and W = inv(T)' otherwise. The factor correlations are T'T.
"""

from typing import NamedTuple

import numpy as np

from bayesfa.numerics.compiling import kernel, row_leaf
from bayesfa.numerics.pieces import by_draw
from bayesfa.rotation import criteria
from bayesfa.rotation.criteria import evaluate
from bayesfa.rotation.methods import Method

TOLERANCE = 1e-7
MAX_ITERATIONS = 5000
# Short moves keep a draw in the basin where it started.
_LONGEST_MOVE = 0.3
# A step need only improve on the worst of this many recent values.
_MEMORY = 8
# Beyond this variance inflation the factors have merged, and rounding would change L Phi L'.
_MAX_INFLATION = 1e5


class Minimum(NamedTuple):
    """Where each run of the optimiser ended."""

    axes: np.ndarray
    value: np.ndarray
    converged: np.ndarray


@row_leaf
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Set out = left' right."""
    for a in range(out.shape[0]):
        for i in range(out.shape[1]):
            out[a, i] = 0.0
        for b in range(left.shape[0]):
            weight = left[b, a]
            for i in range(out.shape[1]):
                out[a, i] += weight * right[b, i]


@row_leaf
def _cross(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Set out = left right'."""
    for a in range(left.shape[0]):
        for b in range(right.shape[0]):
            total = 0.0
            for i in range(left.shape[1]):
                total += left[a, i] * right[b, i]
            out[a, b] = total


@row_leaf
def _retract(axes: np.ndarray, oblique: bool, transform: np.ndarray, dual: np.ndarray) -> bool:
    """Move `axes` back onto the constraint and set `transform`. False if the factors merged.

    Gram-Schmidt gives T = Q R. Orthogonal axes become Q; for oblique ones W = Q inv(R)'.
    """
    k = len(axes)
    for j in range(k):
        length = 0.0
        for a in range(k):
            length += axes[a, j] * axes[a, j]
        length = np.sqrt(length)
        for a in range(k):
            axes[a, j] /= length
            transform[a, j] = axes[a, j]
        for m in range(j + 1):
            overlap = 0.0
            for a in range(k):
                overlap += transform[a, m] * transform[a, j]
            if m < j:
                dual[m, j] = overlap
                for a in range(k):
                    transform[a, j] -= overlap * transform[a, m]
            else:
                dual[j, j] = np.sqrt(overlap)
                for a in range(k):
                    transform[a, j] /= dual[j, j]
    inflation = 0.0
    for a in range(k):
        for j in range(k - 1, -1, -1):
            if oblique:
                for m in range(j + 1, k):
                    transform[a, j] -= transform[a, m] * dual[j, m]
                transform[a, j] /= dual[j, j]
                inflation += transform[a, j] * transform[a, j]
            else:
                axes[a, j] = transform[a, j]
    return inflation < _MAX_INFLATION


@row_leaf
def _project(
    axes: np.ndarray, transform: np.ndarray, oblique: bool, slope: np.ndarray, work: np.ndarray
) -> None:
    """Turn `slope` from the gradient in W into the gradient in T along the constraint."""
    k = len(axes)
    _multiply(transform, slope, work)
    if oblique:
        # The gradient in T is -W (W' slope)', and T'W = I gives its part along each axis.
        _cross(transform, work, slope)
        for a in range(k):
            for j in range(k):
                slope[a, j] = axes[a, j] * work[j, j] - slope[a, j]
    else:
        for a in range(k):
            for j in range(a + 1):
                skew = (work[j, a] - work[a, j]) / 2.0
                work[a, j] = skew
                work[j, a] = -skew
        _cross(axes, work, slope)


@kernel
def _descend(
    unrotated: np.ndarray,
    axes: np.ndarray,
    criterion: int,
    parameter: float,
    target: np.ndarray,
    oblique: bool,
    tolerance: float,
    max_iterations: int,
    scratch: tuple[np.ndarray, ...],
) -> tuple[float, bool]:
    """Move `axes` to a minimum for one (factor, item) matrix. Return the value and success."""
    k = len(axes)
    loadings, gradient, rows, recent, trial, transform, work, slope, new_slope = scratch
    for a in range(k):
        for j in range(k):
            slope[a, j] = 0.0
    value, ceiling, stride, steepness, moves = np.inf, np.inf, 0.0, 0.0, 0
    for _ in range(max_iterations):
        for a in range(k):
            for j in range(k):
                trial[a, j] = axes[a, j] - stride * slope[a, j]
        new_value = np.inf
        if _retract(trial, oblique, transform, work):
            _multiply(transform, unrotated, loadings)
            new_value = evaluate(criterion, parameter, target, loadings, rows, gradient)
        # The last term forgives rounding, which exceeds the gain of the final steps.
        if not new_value < ceiling - 1e-4 * stride * steepness + 1e-7 * tolerance:
            stride /= 4.0
            continue
        _cross(unrotated, gradient, new_slope)
        _project(trial, transform, oblique, new_slope, work)
        moved, bend, change, steepness = 0.0, 0.0, 0.0, 0.0
        for a in range(k):
            for j in range(k):
                s, y = trial[a, j] - axes[a, j], new_slope[a, j] - slope[a, j]
                moved += s * s
                bend += s * y
                change += y * y
                steepness += new_slope[a, j] * new_slope[a, j]
                axes[a, j] = trial[a, j]
                slope[a, j] = new_slope[a, j]
        value = new_value
        if steepness <= tolerance * tolerance:
            return value, True
        stride = _LONGEST_MOVE / np.sqrt(steepness)
        if moves == 0:
            stride /= 10.0
        elif bend > 0.0:
            stride = min(stride, moved / bend if moves % 2 else bend / change)
        recent[moves % _MEMORY] = value
        moves += 1
        ceiling = value
        for m in range(min(moves, _MEMORY)):
            ceiling = max(ceiling, recent[m])
    return value, False


def minimise(unrotated: np.ndarray, starts: np.ndarray, method: Method) -> Minimum:
    """Minimise a method's criterion for each matrix of (draw, item, factor), from its own start."""
    axes = np.array(starts, dtype=float, order="C")
    value, converged = np.empty(len(axes)), np.empty(len(axes), dtype=bool)
    target = np.empty((0, 0)) if method.target is None else np.array(method.target.T, order="C")
    constants = (method.criterion, float(method.parameter or 0.0), target, method.oblique_search)
    _, p, k = unrotated.shape
    # Allocating here rather than in the kernel shortens its compilation.
    scratch = (*np.empty((2, k, p)), np.empty(p), np.empty(_MEMORY), *np.empty((5, k, k)))
    for part in by_draw(unrotated):
        block = np.array(unrotated[part].mT, dtype=float, order="C")
        communality = np.einsum("dji,dji->di", block, block)
        if method.normalize:
            block /= np.sqrt(np.where(communality > 0, communality, 1.0))[:, None, :]
            communality = (communality > 0).astype(float)
        # The criterion's own size, so that convergence does not depend on the loadings' units.
        degree = 1 if method.criterion in (criteria.GEOMIN, criteria.TARGET) else 2
        tolerance = TOLERANCE * (communality**degree).sum(axis=1)
        for draw, matrix, limit in zip(range(len(axes))[part], block, tolerance, strict=True):
            value[draw], converged[draw] = _descend(
                matrix, axes[draw], *constants, limit, MAX_ITERATIONS, scratch
            )
    return Minimum(axes, value, converged)


def transform_of(axes: np.ndarray, oblique: bool) -> np.ndarray:
    """Return the W that takes unrotated loadings to these axes."""
    return np.linalg.inv(axes).mT if oblique else axes
