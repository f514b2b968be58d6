"""How a model's misfit bends its log-likelihood away from the expected information.

Let G be the slope of the log-likelihood in the items' covariance S, which is zero on average under
a right model, and P the rows' mean precision. With subscripts for derivatives by the coordinates,
the observed information exceeds the expected by 2 tr(S_a P S_b G) - tr(S_ab G).
"""

from collections.abc import Mapping

import numpy as np

from bayesfa.robust.coordinates import Coordinates

_STEP = 1e-6


def misfit_curvature(
    coordinates: Coordinates, misfits: Mapping[int, tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Return that excess, given G and P for each group."""
    structure, k, size = coordinates.structure, coordinates.spec.k, coordinates.size
    flat = {
        name: np.tile(value.ravel(), (size + 1, 1)) for name, value in coordinates.point.items()
    }
    coordinates.write(flat, coordinates.typical + _STEP * np.eye(size + 1, size))
    stepped, total = structure.matrices(structure.shaped(flat)), np.zeros((size, size))
    for g, (slope, precision) in misfits.items():
        matrices = {name: matrix[:, [g]] for name, matrix in stepped.items()}
        loadings, factors = (
            matrices["loadings"][:, 0],
            structure.factor_covariance(matrices)[:, 0, :k, :k],
        )
        covariance = structure.item_covariance(matrices)[:, 0]
        at = np.flatnonzero((covariance[:-1] != covariance[-1]).any(axis=(1, 2)))
        by_items, by_loadings, by_factors = (
            (a[at] - a[-1]) / _STEP for a in (covariance, loadings, factors)
        )

        half = _traces(precision @ by_items, by_items @ slope)
        # Only the products of loadings and factor covariances have second derivatives that count.
        second = by_loadings @ factors[-1] + 2 * loadings[-1] @ by_factors
        half -= _traces(slope @ by_loadings, second)
        total[np.ix_(at, at)] += half + half.T
    return total


def _traces(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return tr(left_a' right_b) for all pairs from two stacks."""
    return np.tensordot(left, right, ([1, 2], [1, 2]))
