"""What a search considered, and what it found."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.saved import groups_of, settings_of, stacked
from bayesfa.core.views import reference_of, refuse_levels, require_all_groups
from bayesfa.fits.sampled import as_sampled
from bayesfa.models.spec import Spec
from bayesfa.rotation.alignment import align_quietly


def _factor_signs(fit: xr.DataTree, sampled: np.ndarray) -> np.ndarray:
    """Return by (draw, factor) the signs that `align` gives to named factors."""
    aligned = fit if settings_of(fit).get("rotation") else align_quietly(fit, None)
    signs = np.sign(np.sum(stacked(aligned, "loadings") * sampled, axis=-2))
    return signs if signs.ndim == 2 else signs[:, reference_of(fit)]


def departures(fit: xr.DataTree, *, ci_prob: float | None = None) -> pd.DataFrame:
    """List all that a search considered, most probable first.

    Parameters
    ----------
    fit : DataTree
        Of a model with ``cross_loadings="search"``, ``residual_pairs="search"``, or groups or
        covariates under ``invariance="search"``.
    ci_prob : float, optional
        Probability of the equal-tailed intervals. By default ArviZ's, which is 0.89.

    Returns
    -------
    pandas.DataFrame
        `kind` is ``cross_loading``, ``residual_pair``, ``loading``, ``intercept``, ``thresholds``
        or ``direct_effect``. `other` is the factor, item, group or covariate that `item` departs
        with, and `factor` that of a loading which differs by group. `probability` is that of
        not being zero. `mean`, `lower` and `upper` give the size if it is not zero, and are 0 if
        no draw had it. Sizes are in the reference group's SDs of the item and the factor, and
        per unit of a covariate. For an exploratory item's loadings, the size is the length of
        their difference, which no rotation changes. For thresholds it is the root mean square of
        their differences.

    Notes
    -----
    Departures that explain the same misfit share their probability. A search between groups
    assumes that most items hold: a shift of most of a factor's items is read as a shift of
    the factor.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pattern = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
    >>> table = bfa.datasets.holzinger_swineford()
    >>> model = bfa.confirmatory(table, pattern, cross_loadings="search")
    >>> fit = bfa.sample(model, tune=100, random_seed=1, progressbar=False)
    >>> bfa.departures(fit).loc[0, "kind"]
    'cross_loading'
    """
    refuse_levels(fit, "departures", "it makes no search. Read its residuals.")
    require_all_groups(fit, "departures")
    posterior, tail = groups_of(fit)["posterior"], (1 - interval_probability(ci_prob)) / 2
    if "departure" not in posterior:
        raise ValueError(
            'This fit made no search. Build the model with cross_loadings="search" or '
            'residual_pairs="search", or with group= or covariates= and invariance="search".'
        )
    candidates, sampled = Spec.from_fit(fit).structure.candidates, as_sampled(fit)
    named = any(candidate.factor is not None for candidate in candidates)
    signs = _factor_signs(fit, sampled["loadings"]) if named else np.empty(0)
    items, factors, rows = posterior.indexes["item"], posterior.indexes["factor"], []
    sizes = sampled["departure"].T
    for (kind, item, other, factor, *_), draws in zip(candidates, sizes, strict=True):
        present = (draws if factor is None else draws * signs[:, factor])[draws != 0]
        size = (
            [present.mean(), *np.quantile(present, [tail, 1 - tail])] if len(present) else [0.0] * 3
        )
        name = factors[factor] if kind == "loading" and factor is not None else None
        rows.append((kind, items[item], other, name, len(present) / len(draws), *size))
    columns = ["kind", "item", "other", "factor", "probability", "mean", "lower", "upper"]
    table = pd.DataFrame(rows, columns=columns)
    return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)
