"""Rotating and matching a stack of loading matrices, (draw, item, factor)."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesfa.core.options import whole_number
from bayesfa.models.directions import Lead, signs_of
from bayesfa.models.quantities import variance_explained
from bayesfa.numerics.pieces import by_draw
from bayesfa.rotation.attenuation import is_attenuated, without_attenuation
from bayesfa.rotation.best_optimum import FoundOptimum, search, transform_at
from bayesfa.rotation.closed_forms import marker_axes, principal_axes
from bayesfa.rotation.hierarchy import schmid_leiman
from bayesfa.rotation.matching import Matching, assign, conventional_signs, match_draws, quality
from bayesfa.rotation.methods import Method
from bayesfa.rotation.optimiser import transform_of

# A column that has one sign in this share of the draws was given it by its model.
_SETTLED_SIGN = 0.95


@dataclass(frozen=True, eq=False)
class Aligned:
    """Aligned draws. Every array has the draws on its first axis.

    Attributes
    ----------
    transform : ndarray
        The loadings that were given, times `transform`, are `loadings`.
    factor_corr : ndarray or None
        None for orthogonal factors.
    optima : list of FoundOptimum
        The best optima of the criterion, the chosen one first.
    heywood : float or None
        Schmid-Leiman: the share of draws in which a group factor has no variance of its own.
    noise_corrected : bool
        Whether the axes were moved from each draw's optimum, to undo the push of its noise.
    """

    loadings: np.ndarray
    transform: np.ndarray
    factor_corr: np.ndarray | None
    congruence: np.ndarray
    ambiguous: np.ndarray
    converged: np.ndarray
    optima: list[FoundOptimum] = field(default_factory=list)
    heywood: float | None = None
    noise_corrected: bool = False

    def moved(self, order: np.ndarray, sign: np.ndarray) -> "Aligned":
        """Flip the factors by `sign`, then put them in `order`. The loadings change in place."""
        moves = np.diag(sign)[:, order]
        for part in by_draw(self.loadings):
            self.loadings[part] @= moves
        return replace(
            self,
            transform=self.transform @ moves,
            factor_corr=moved_corr(self.factor_corr, moves),
            congruence=self.congruence[:, order],
        )


class _Turns(NamedTuple):
    """Each draw's W, up to order and sign, and the fields of `Aligned` that come with it."""

    transform: np.ndarray
    converged: np.ndarray
    optima: list[FoundOptimum]
    noise_corrected: bool = False


def rotate_draws(
    unrotated: np.ndarray,
    method: Method,
    n_starts: int,
    random_seed: int | None,
    item_scale: np.ndarray | None = None,
) -> Aligned:
    """Rotate and match draws of orthogonal factors.

    `item_scale`, of (draw, item), gives the units in which principal axes are found and sorted.
    """
    n_starts = whole_number(n_starts, "n_starts", 0)
    rng = np.random.default_rng(random_seed)
    scale = None if item_scale is None else item_scale[:, :, None]
    transform, converged, optima, corrected = _transforms(unrotated, method, n_starts, rng, scale)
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
    moves = matching.matrices()
    factor_corr, transform = moved_corr(factor_corr, moves), transform @ moves
    return Aligned(
        loadings,
        transform,
        factor_corr,
        congruence,
        ambiguous,
        converged,
        optima,
        heywood,
        corrected,
    )


def orient_draws(
    loadings: np.ndarray, factor_corr: np.ndarray | None, leads: Iterable[Lead]
) -> Aligned:
    """Match signs only, and point the factors so that the mean of the draws obeys each lead."""
    k = loadings.shape[2]
    aligned, _, mean = _match_only(loadings, factor_corr, np.zeros(k, dtype=bool))
    corr = None if aligned.factor_corr is None else aligned.factor_corr.mean(axis=0)
    return aligned.moved(np.arange(k), signs_of(mean, corr, leads))


def keep_axes(loadings: np.ndarray, factor_corr: np.ndarray | None) -> Aligned:
    """Match order and signs without a rotation. Each factor stays where it was mostly drawn."""
    # A column with a fixed zero is known by it, and cannot change places.
    aligned, matching, mean = _match_only(loadings, factor_corr, loadings.any(axis=0).all(axis=0))
    order = assign(np.abs(aligned.transform).sum(axis=0).T[None])[0] if mean.size else []
    lean = matching.sign.mean(axis=0)
    settled = (1 + np.abs(lean)) / 2 >= _SETTLED_SIGN
    sign = np.where(settled, np.sign(lean), conventional_signs(mean))
    return aligned.moved(np.array(order, dtype=int), sign)


def _match_only(
    loadings: np.ndarray, factor_corr: np.ndarray | None, movable: np.ndarray
) -> tuple[Aligned, Matching, np.ndarray]:
    """Return the draws matched to their mean, the matching and that mean."""
    everywhere, matched = np.ones_like(movable), np.empty(loadings.shape)
    matching, mean = match_draws(loadings, movable, everywhere)
    matching.apply(loadings, out=matched)
    moves, converged = matching.matrices(), np.ones(len(loadings), dtype=bool)
    report = quality(matched, mean, movable, everywhere)
    aligned = Aligned(matched, moves, moved_corr(factor_corr, moves), *report, converged)
    return aligned, matching, mean


def _transforms(
    unrotated: np.ndarray,
    method: Method,
    n_starts: int,
    rng: np.random.Generator,
    scale: np.ndarray | None,
) -> _Turns:
    """Rotate each draw, by a closed form where there is one."""
    n_draws, _, k = unrotated.shape
    transform, exact = np.empty((n_draws, k, k)), np.ones(n_draws, dtype=bool)
    if k == 0:
        return _Turns(transform, exact, [])
    if method.markers is not None:
        axes = marker_axes(unrotated[:, method.markers], method.oblique)
        return _Turns(transform_of(axes, method.oblique), exact, [])
    if method.criterion is None or (k == 1 and method.target is None):
        for part in by_draw(unrotated):
            block = unrotated[part] if scale is None else unrotated[part] * scale[part]
            transform[part] = principal_axes(block)
        return _Turns(transform, exact, [])
    found = search(unrotated, method, n_starts, rng)
    transform = transform_at(unrotated, found.minimum.axes, method)
    if corrected := is_attenuated(method, found.minimum.converged, k):
        transform = without_attenuation(unrotated, transform, found, method)
    return _Turns(transform, found.minimum.converged, found.optima, corrected)


def _freedom(method: Method, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Flag the factors whose place, and those whose sign, the rotation leaves open."""
    everywhere = np.ones(k, dtype=bool)
    if method.markers is not None:
        return ~everywhere, ~everywhere
    if method.target is not None:
        return ~everywhere, ~np.nan_to_num(method.target).any(axis=0)
    return np.arange(k) >= method.general, everywhere


def moved_corr(factor_corr: np.ndarray | None, moves: np.ndarray) -> np.ndarray | None:
    """Move the correlations with their factors, and clear the rounding from the diagonal."""
    if factor_corr is None:
        return None
    matched = moves.mT @ factor_corr @ moves
    return np.where(np.eye(moves.shape[-1], dtype=bool), 1.0, (matched + matched.mT) / 2)
