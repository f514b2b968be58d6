"""Rotating and matching a stack of loading matrices, (draw, item, factor)."""

from dataclasses import dataclass, field

import numpy as np

from bayesfa.rotation.chunks import chunks
from bayesfa.rotation.closed_forms import marker_axes, principal_axes, promax
from bayesfa.rotation.hierarchy import schmid_leiman
from bayesfa.rotation.matching import Matching, conventional_signs, match_draws, quality
from bayesfa.rotation.methods import Method
from bayesfa.rotation.optimiser import transform_of
from bayesfa.rotation.search import Optimum, search


@dataclass(frozen=True, eq=False)
class Aligned:
    """Aligned draws. Every array has the draws on its first axis.

    Attributes
    ----------
    factor_corr : ndarray or None
        None for orthogonal factors.
    optima : list of Optimum
        The best optima of the criterion, the chosen one first.
    heywood : float or None
        Schmid-Leiman: the share of draws in which a group factor has no variance of its own.
    """

    loadings: np.ndarray
    factor_corr: np.ndarray | None
    congruence: np.ndarray
    ambiguous: np.ndarray
    converged: np.ndarray
    optima: list[Optimum] = field(default_factory=list)
    heywood: float | None = None


def rotate_draws(
    unrotated: np.ndarray,
    method: Method,
    n_starts: int,
    random_seed: int | None,
    item_scale: np.ndarray | None = None,
) -> tuple[Aligned, np.ndarray]:
    """Rotate and match draws of orthogonal factors. Also return each draw's transform.

    `item_scale`, of (draw, item), gives the units in which principal axes are found and sorted.
    """
    if isinstance(n_starts, bool) or not isinstance(n_starts, int | np.integer) or n_starts < 0:
        raise ValueError(f"n_starts must be a whole number, 0 or more; got {n_starts!r}.")
    rng = np.random.default_rng(random_seed)
    scale = None if item_scale is None else item_scale[:, :, None]
    transform, converged, optima = _transforms(unrotated, method, n_starts, rng, scale)
    factor_corr = heywood = None
    if method.oblique and unrotated.shape[2] > 1:
        axes = np.linalg.inv(transform)
        factor_corr = axes @ axes.mT
    if factor_corr is not None and method.name == "schmid_leiman":
        hierarchy = schmid_leiman(factor_corr)
        transform, factor_corr = transform @ hierarchy.transform, hierarchy.factor_corr
        converged, heywood = converged & hierarchy.converged, float(hierarchy.heywood.mean())

    loadings = unrotated @ transform
    if scale is not None:
        loadings *= scale
    movable, flippable = _freedom(method, loadings.shape[2])
    matching, reference = match_draws(loadings, movable, flippable)
    size = np.take_along_axis(variance_explained(loadings, factor_corr), matching.order, axis=1)
    order = np.arange(len(movable))
    order[movable] = order[movable][np.argsort(-size.mean(axis=0)[movable], kind="stable")]
    sign = np.where(flippable, conventional_signs(reference), 1.0)
    matching = matching.then(order, sign)
    matching.apply(loadings, out=loadings)
    congruence, ambiguous = quality(loadings, (reference * sign)[:, order], movable, flippable)
    if scale is not None:
        loadings /= scale
    factor_corr = _matched_corr(factor_corr, matching)
    aligned = Aligned(loadings, factor_corr, congruence, ambiguous, converged, optima, heywood)
    return aligned, transform @ matching.matrices()


def orient_draws(loadings: np.ndarray, factor_corr: np.ndarray | None, leads: list[int]) -> Aligned:
    """Match signs only, so that item ``leads[j]`` loads positively on factor j on average."""
    n_draws, _, k = loadings.shape
    columns, everywhere = np.arange(k), np.ones(k, dtype=bool)
    matching, reference = match_draws(loadings, ~everywhere, everywhere)
    sign = np.where(reference[leads, columns] < 0, -1.0, 1.0)
    matching = matching.then(columns, sign)
    oriented = np.empty(loadings.shape)
    matching.apply(loadings, out=oriented)
    congruence, ambiguous = quality(oriented, reference * sign, ~everywhere, everywhere)
    factor_corr = _matched_corr(factor_corr, matching)
    return Aligned(oriented, factor_corr, congruence, ambiguous, np.ones(n_draws, dtype=bool))


def variance_explained(loadings: np.ndarray, factor_corr: np.ndarray | None) -> np.ndarray:
    """Return diag(Phi L'L) / p for each draw."""
    if factor_corr is None:
        return np.einsum("dij,dij->dj", loadings, loadings) / loadings.shape[1]
    return (factor_corr * (loadings.mT @ loadings)).sum(axis=2) / loadings.shape[1]


def _transforms(
    unrotated: np.ndarray,
    method: Method,
    n_starts: int,
    rng: np.random.Generator,
    scale: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, list[Optimum]]:
    """Return each draw's W, up to order and sign, whether it converged, and the optima."""
    n_draws, _, k = unrotated.shape
    transform, exact = np.empty((n_draws, k, k)), np.ones(n_draws, dtype=bool)
    if k == 0:
        return transform, exact, []
    if method.markers is not None:
        axes = marker_axes(unrotated[:, method.markers], method.oblique)
        return transform_of(axes, method.oblique), exact, []
    if method.criterion is None or (k == 1 and method.target is None):
        for part in chunks(unrotated):
            block = unrotated[part] if scale is None else unrotated[part] * scale[part]
            transform[part] = principal_axes(block)
        return transform, exact, []
    minimum, optima = search(unrotated, method, n_starts, rng)
    transform = transform_of(minimum.axes, method.oblique_search)
    if method.power is not None:
        for part in chunks(unrotated):
            transform[part] @= promax(unrotated[part] @ transform[part], method.power)
    return transform, minimum.converged, optima


def _freedom(method: Method, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Flag the factors whose place, and those whose sign, the rotation leaves open."""
    everywhere = np.ones(k, dtype=bool)
    if method.markers is not None:
        return ~everywhere, ~everywhere
    if method.target is not None:
        return ~everywhere, ~np.nan_to_num(method.target).any(axis=0)
    return np.arange(k) >= method.general, everywhere


def _matched_corr(factor_corr: np.ndarray | None, matching: Matching) -> np.ndarray | None:
    """Move the correlations with their factors, and clear the rounding from the diagonal."""
    if factor_corr is None:
        return None
    moves = matching.matrices()
    matched = moves.mT @ factor_corr @ moves
    return np.where(np.eye(moves.shape[1], dtype=bool), 1.0, (matched + matched.mT) / 2)
