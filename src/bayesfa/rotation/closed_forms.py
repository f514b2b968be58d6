"""Rotations that need no search. Each works on a stack of matrices, (draw, item, factor)."""

import numpy as np

# Markers whose singular values differ by more than this ratio lie in fewer dimensions.
_FLAT = 1e-7


def procrustes(loadings: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the orthogonal Q that brings each L Q closest to `reference`."""
    left, _, right = np.linalg.svd(loadings.mT @ reference)
    return left @ right


def principal_axes(loadings: np.ndarray) -> np.ndarray:
    """Return the orthogonal W for which L W has orthogonal columns, the longest first."""
    return np.linalg.eigh(loadings.mT @ loadings).eigenvectors[..., ::-1]


def promax(loadings: np.ndarray, power: float) -> np.ndarray:
    """Return the W that regresses sign(L) |L|^power on varimax loadings L, for unit factors."""
    size = np.abs(loadings).max(axis=-2, keepdims=True)
    # Scaling a column of the goal changes nothing, and keeps a weak factor's from vanishing.
    shape = loadings / np.where(size > 0, size, 1.0)
    goal = loadings * np.abs(shape) ** (power - 1)
    gram = loadings.mT @ loadings
    # An empty factor, which a buffet draw can have, stays where it is.
    ridge = 1e-10 * gram.max(axis=(-2, -1), keepdims=True) + 1e-100
    ridge = ridge * np.eye(gram.shape[-1])
    transform = np.linalg.solve(gram + ridge, loadings.mT @ goal + ridge)
    return transform * np.linalg.norm(np.linalg.inv(transform), axis=-1)[..., None, :]


def marker_axes(marked: np.ndarray, oblique: bool) -> np.ndarray:
    """Return axes through the marker items, whose loadings are the rows of `marked`.

    Orthogonal axes cannot pass through them all: each takes what the earlier ones leave over.
    """
    singular = np.linalg.svd(marked, compute_uv=False)
    flat = singular[..., -1] <= _FLAT * singular[..., 0]
    if flat.any():
        raise ValueError(
            f"The marker items do not span the factors in {flat.mean():.1%} of the loading "
            "matrices. Choose items that load on different factors, or use a partial target."
        )
    if oblique:
        return marked.mT / np.linalg.norm(marked, axis=-1)[..., None, :]
    axes, triangle = np.linalg.qr(marked.mT)
    return axes * np.sign(np.diagonal(triangle, axis1=-2, axis2=-1))[..., None, :]
