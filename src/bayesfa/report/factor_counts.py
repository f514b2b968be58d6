"""The number of factors of a buffet fit: its posterior and its prior, under one rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.estimates import check_fraction
from bayesfa.core.levels import BETWEEN, LEVELS
from bayesfa.core.options import whole_number
from bayesfa.core.saved import groups_of, levels_in, settings_of, shown_level, stacked, table_of
from bayesfa.core.table import Moments, Table
from bayesfa.fits.draws import Draws
from bayesfa.fits.level_views import each_level
from bayesfa.fits.sampled import unrotated
from bayesfa.models.buffet_prior import prior_draws, prior_variances
from bayesfa.models.counting import count_factors
from bayesfa.models.quantities import standardise
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.models.traits import traits_of
from bayesfa.numerics.pieces import in_pieces

# The fewest items that identify a factor.
_MIN_ITEMS = 3
# A batch of variances holds so many times the usual piece.
_LONG_BATCHES = 8


def _recount(
    min_items: int | None, salient: float | None, min_share: float | None
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a count of the columns with enough salient items and variance, if one is asked for."""
    if min_items is None and salient is None and min_share is None:
        return None
    items = _MIN_ITEMS if min_items is None else whole_number(min_items, "min_items", 2)
    size = 0.0 if salient is None else check_fraction(salient, "salient", zero=True)
    share = 0.0 if min_share is None else check_fraction(min_share, "min_share", zero=True)

    def count(loadings: np.ndarray) -> np.ndarray:
        wide = (np.abs(loadings) > size).sum(axis=-2) >= items
        return (wide & ((loadings**2).mean(axis=-2) >= share)).sum(axis=-1)

    return count


def _truncation(fit: xr.DataTree) -> int:
    posterior = groups_of(fit)["posterior"]
    if "n_factors" not in posterior and levels_in(settings_of(fit)):
        raise ValueError(
            "This fit has a fixed number of factors at each level. For their probabilities sample "
            "bayesfa.ibp(data, cluster=..., between=True), or rank fits with bayesfa.compare."
        )
    if "n_factors" not in posterior:
        raise ValueError(
            f"This fit has a fixed number of factors ({posterior.sizes.get('factor', 0)}). For "
            "their probabilities sample bayesfa.ibp(data), or rank fixed counts with "
            "bayesfa.sweep and bayesfa.compare."
        )
    return len(shown.factors) if (shown := shown_level(fit)) else Spec.from_fit(fit).k


def probabilities(counts: np.ndarray, most: int) -> pd.Series:
    """Return the share of each count from 0 to `most`."""
    shares = np.bincount(counts.astype(int), minlength=most + 1) / len(counts)
    return pd.Series(shares, pd.RangeIndex(len(shares), name="n_factors"), name="probability")


def _by_level(each: list[pd.Series]) -> pd.Series:
    return pd.concat(each, keys=LEVELS, names=["level"])


def factor_count(
    fit: xr.DataTree,
    *,
    min_items: int | None = None,
    salient: float | None = None,
    min_share: float | None = None,
) -> pd.Series:
    """Return the posterior probability of each number of common factors.

    The default rule takes the columns whose squared loadings, without the two largest, sum to
    more than 0.04, and counts the eigenvalues of their L'L above max(0.3, sqrt(p / n) - 0.15).
    Any option replaces it by a count of the sparse columns that meet all three conditions.

    Parameters
    ----------
    fit : xarray.DataTree
        A fit of `ibp`, aligned or not. No rotation changes the result.
    min_items : int, optional
        The fewest salient items of a factor, at least 2. In a recount the default is 3.
    salient : float, optional
        The size that a standardised loading must exceed. In a recount the default is 0.
    min_share : float, optional
        The least share of the total variance that a factor explains, such as 0.05.

    Returns
    -------
    pandas.Series
        Probabilities, indexed by the counts from 0 to the truncation. Two levels add a first level
        ``level``.

    See Also
    --------
    factor_count_prior : The prior under the same rule.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.ibp(bfa.datasets.holzinger_swineford())
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> int(bfa.factor_count(fit).idxmax())
    3
    >>> int(bfa.factor_count(fit, min_share=0.9).idxmax())
    0
    """
    most, rule = _truncation(fit), _recount(min_items, salient, min_share)
    if views := each_level(fit):
        options: dict[str, Any] = {
            "min_items": min_items,
            "salient": salient,
            "min_share": min_share,
        }
        return _by_level([factor_count(view, **options) for view in views])
    if rule is None:
        return probabilities(stacked(fit, "n_factors"), most)
    rotated = (settings_of(fit).get("rotation") or {}).get("name")
    loadings = unrotated(fit)[0] if rotated else Draws.of(fit).loadings
    counts = in_pieces(lambda part: rule(loadings[part]), len(loadings), loadings[0].size)
    return probabilities(counts, most)


def factor_count_prior(
    fit: xr.DataTree,
    *,
    min_items: int | None = None,
    salient: float | None = None,
    min_share: float | None = None,
    draws: int = 4000,
    random_seed: int | np.random.Generator | None = 0,
) -> pd.Series:
    """Return the prior probability of each number of common factors, by simulation.

    Parameters
    ----------
    fit : xarray.DataTree
        A fit of `ibp`. Only its size, truncation and concentration prior matter.
    min_items, salient, min_share
        As in `factor_count`.
    draws : int, default 4000
        Draws from the prior. The error of a probability is at most 0.5 / sqrt(draws).
    random_seed : int, Generator or None, default 0
        Seed of the simulation.

    Returns
    -------
    pandas.Series
        Probabilities, with the index of `factor_count`.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.ibp(bfa.datasets.holzinger_swineford())
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> bool(bfa.factor_count_prior(fit)[3] < bfa.factor_count(fit)[3])
    True
    """
    most, rule = _truncation(fit), _recount(min_items, salient, min_share)
    draws = whole_number(draws, "draws", 1)
    if views := each_level(fit):
        options: dict[str, Any] = {
            "min_items": min_items,
            "salient": salient,
            "min_share": min_share,
        }
        options |= {"draws": draws, "random_seed": random_seed}
        return _by_level([factor_count_prior(view, **options) for view in views])
    # No count depends on the means, or on the scaling, which a posterior alone could not give.
    spec = Spec.from_fit(fit).with_loadings(n_factors=most)
    table = table_of(fit) if (shown := shown_level(fit)) else spec.table
    if shown and shown.level != BETWEEN:
        spec = spec.with_loadings(borrowed_moments=None)
    items = Table(table.items, moments=Moments(table.n_counted, np.empty((0, 0))))
    spec = Spec(items, spec.loadings, spec.noise, scaling=(np.zeros(1), np.ones(1)))
    rng, n_counted = np.random.default_rng(random_seed), table.n_counted * traits_of(fit).row_worth

    def count(variances: Arrays, part: slice) -> np.ndarray:
        free = prior_draws(spec, {name: each[part] for name, each in variances.items()}, rng)
        loadings = standardise(spec.with_loadings(n_factors=free["mask"].shape[2]), free)[
            "loadings"
        ]
        return count_factors(loadings, n_counted) if rule is None else rule(loadings)

    def count_many(part: slice) -> np.ndarray:
        n = len(range(draws)[part])
        return in_pieces(partial(count, prior_variances(spec, n, rng)), n, p * most)

    # PyMC compiles for each batch of variances, so their batches are long.
    p = spec.table.n_items
    return probabilities(in_pieces(count_many, draws, p // _LONG_BATCHES), most)
