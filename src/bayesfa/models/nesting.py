"""Whether one model is a special case of another."""

import numpy as np
from scipy.optimize import least_squares

from bayesfa.models.implied_moments import ImpliedMoments
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import MOST_ITEMS
from bayesfa.models.traits import describe

# Moments are of size 1. A constraint that a random point breaks leaves far more than this.
_EXACT = 1e-5
# A fit that ends at a local minimum is tried again from so many starts in all.
_STARTS, _MOST_STEPS = 4, 100
# A step that gains less than this share of the squares is not on its way to zero.
_STALLED = 1e-3
# Above so many parameters, an iterative solver is faster than a decomposition.
_MANY_PARAMETERS = 300


def is_nested(inner: Spec, outer: Spec) -> bool:
    """Say whether `outer` can give the rows of their table every law that `inner` can.

    It is fitted by least squares to the moments of `inner` at a random point, and matches them
    exactly just if it holds that model. So names, orders and ways of writing do not matter. What
    `outer` only searches or shrinks counts as absent from it. False also stands for not known.
    """
    if inner.has_heavy_tails and not outer.has_heavy_tails:
        return False
    # A prior of the user's own may be what holds a model back.
    if outer.parts.loading_moments not in (None, inner.parts.loading_moments):
        return False
    if outer.noise.noise_family not in (None, inner.noise.noise_family):
        return False
    of_inner, of_outer = describe(inner), describe(outer)
    if of_inner.family is not None and of_inner.family == of_outer.family:
        return inner.k <= outer.k
    same_design = inner.table.background == outer.table.background
    if same_design and of_inner.n_parameters > of_outer.n_parameters:
        return False
    if inner.table.n_items > MOST_ITEMS:
        return False

    peers, rng = [inner, outer], np.random.default_rng(0)
    given, fitted = ImpliedMoments(inner, peers), ImpliedMoments(outer, peers, small=False)
    target = given(given.random_point(rng)[None])[0]
    can_be_negative = fitted.bounds()[0] < 0
    for attempt in range(_STARTS):
        start = fitted.random_point(rng)
        if attempt % 2:
            start *= np.where(can_be_negative, rng.choice([-1, 1], len(start)), 1)
        if _misfit(fitted, target, start) < _EXACT:
            return True
    return False


def _misfit(moments: ImpliedMoments, target: np.ndarray, start: np.ndarray) -> float:
    """Return the largest residual of the least-squares fit from this start."""
    found = least_squares(
        lambda free: moments(free[None])[0] - target,
        start,
        moments.jacobian,
        moments.bounds(),
        ftol=_STALLED,
        gtol=_EXACT**3,
        max_nfev=_MOST_STEPS,
        tr_solver="lsmr" if len(start) > _MANY_PARAMETERS else "exact",
    )
    return float(np.abs(found.fun).max())
