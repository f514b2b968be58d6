"""Which sums of items a fit suggests: their items, their signs and their general factors."""

from typing import NamedTuple

import numpy as np

from bayesfa.core.saved import stacked
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.fits.draws import Draws
from bayesfa.rotation.matching import assign, conventional_signs

# Enough for the signs of an axis.
_KEYING_DRAWS = 50
# A target without zeros, such as another fit's loadings, names the items that load this much.
_SALIENT = 0.3
# Fewer zeros in a column of a target only fix its axis, and do not confine it to some items.
_LEAST_ZEROS = 3


class Sum(NamedTuple):
    """A sum of items, and the factor that the user has made general to them, if there is one.

    `keys` is 1, -1 for a reversed item, or 0 for one that is left out. The sum `is_stated` if
    the data had no part in choosing them.
    """

    keys: np.ndarray
    general: str | None = None
    is_stated: bool = False


def pattern_of(aligned: AlignedFit) -> np.ndarray:
    """Return the (item, factor) mask of a confirmatory fit."""
    positions = np.arange(len(aligned.means))
    listed = list((aligned.traits.pattern or {}).values())[: aligned.k]
    return np.array([np.isin(positions, at) for at in listed]).T


def _target(aligned: AlignedFit) -> np.ndarray | None:
    """Return the sizes in a rotation's target, in the factors' order, with NaN for free ones."""
    if "target" not in aligned.rotation:
        return None
    target = np.abs(np.array(aligned.rotation["target"], dtype=float))
    # Lining the factors up with a reference may have moved them from the target's order.
    misses = np.nansum((target[:, :, None] - np.abs(aligned.means)[:, None]) ** 2, axis=0)
    return target[:, assign(-misses[None])[0]]


def _containing(listed: np.ndarray, least_more: int) -> np.ndarray:
    """Return whether each factor lists all items of some others, and so many more than each."""
    sizes = listed.sum(axis=0)
    contains = (listed.T.astype(int) @ listed == sizes) & (sizes > 0)
    np.fill_diagonal(contains, False)
    is_wider = sizes[:, None] >= sizes + least_more
    return contains.any(axis=1) & (is_wider | ~contains).all(axis=1)


def _layout(aligned: AlignedFit) -> tuple[np.ndarray, np.ndarray]:
    """Return the (item, factor) mask of the factors' items, and which factors are general."""
    if aligned.traits.pattern:
        listed = pattern_of(aligned)
        return listed, listed[aligned.indicators].all(axis=0) | _containing(listed, 1)
    allowed, is_general = np.ones(aligned.means.shape, dtype=bool), np.zeros(aligned.k, dtype=bool)
    is_general[0] = aligned.rotation["general"]
    if (target := _target(aligned)) is not None:
        named = target != 0 if (target == 0).any() else ~(target < _SALIENT)
        is_general = _containing(named, _LEAST_ZEROS)
        allowed = target != 0 if is_general.any() else allowed
    sizes = np.where(allowed & ~is_general, np.abs(aligned.means), -1)
    is_largest = sizes.argmax(axis=1)[:, None] == np.arange(aligned.k)
    return allowed & (is_general | is_largest), is_general


def higher_factors(aligned: AlignedFit) -> dict[str, np.ndarray]:
    """Return by name the (draw, factor) loadings on each second-order factor."""
    names = aligned.fit["posterior"].indexes.get("higher_factor", ())
    each = {name: stacked(aligned.fit, "higher_loadings")[..., h] for h, name in enumerate(names)}
    # A third-order factor has none.
    return {name: loadings for name, loadings in each.items() if loadings[:, : aligned.k].any()}


def principal_keys(draws: Draws, used: np.ndarray) -> np.ndarray:
    """Key the used items by the first principal axis of their mean common correlations."""
    columns = draws.thinned(_KEYING_DRAWS).standardised(used)[0][..., : len(draws.factors)]
    axis = np.linalg.svd(np.hstack(list(columns)), full_matrices=False)[0][:, :1]
    keys = np.zeros(len(draws.items))
    keys[used] = np.where(axis[:, 0] * conventional_signs(axis) < 0, -1.0, 1.0)
    return keys


def sums_of(
    aligned: AlignedFit, name: str, used: np.ndarray, given: np.ndarray | None
) -> dict[str, Sum]:
    """Return the sum of the `used` items under `name`, and then each factor's share of them.

    `given` holds the user's sign of each item, which otherwise follows from the loadings.
    """
    is_used = np.isin(np.arange(len(aligned.means)), used)
    whole = principal_keys(aligned.draws, used) if given is None else given * is_used
    if aligned.k == 1:
        return {name: Sum(whole, is_stated=given is not None)}
    listed, is_general = _layout(aligned)
    members = dict(zip(aligned.factors, listed.T, strict=True))
    means = dict(zip(aligned.factors, aligned.means.T, strict=True))
    higher = higher_factors(aligned)
    for factor, loadings in ((name, own[:, : aligned.k]) for name, own in higher.items()):
        members[factor] = listed[:, loadings.any(axis=0)].any(axis=1)
        means[factor] = aligned.means @ loadings.mean(axis=0)

    generals = [*higher, *aligned.factors[is_general]]
    covering = [factor for factor in generals if members[factor][used].all()]
    widest = max(covering, key=lambda factor: members[factor].sum(), default=None)
    sums = {name: Sum(whole, widest, given is not None)}
    are_stated = given is not None and bool(aligned.traits.pattern)
    for factor, own in members.items():
        if factor != widest:
            signs = np.where(means[factor] < 0, -1.0, 1.0) if given is None else given
            general = factor if factor in generals else None
            sums[factor] = Sum(signs * (own & is_used), general, are_stated)
    return sums
