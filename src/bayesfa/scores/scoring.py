"""Factor scores."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.errors import ConvergenceWarning
from bayesfa.core.interrupts import interruptible
from bayesfa.core.saved import shown_level, with_both_levels
from bayesfa.core.views import each_group, reference_of, refuse_levels
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.diagnostics.evidence import undetermined_factors
from bayesfa.fits.level_views import each_level
from bayesfa.scores.cluster_scores import level_scores
from bayesfa.scores.conditioning import Conditioning, Mixture, over_rows, rows_to_read


@interruptible
def factor_scores(
    fit: xr.DataTree,
    data: Any = None,
    *,
    draws: bool | int = False,
    max_draws: int | None = None,
    missing_values: Any = None,
    new_batch: Any = None,
    offset: Any = None,
    random_seed: int | np.random.Generator | None = None,
) -> xr.Dataset:
    """Return the posterior of each row's factor scores.

    It carries the uncertainty of the parameters and that of the score given them. Outside a
    `new_batch` a row has the same mean and SD alone or among others, and an empty row has those of
    the prior. With groups or covariates the scores are given those too, on the reference group's
    scale. A Student-t model's scores are in units of the factors' scale, and its `factor_mean` is
    in their SDs.

    A two-level fit scores the rows within their clusters, and the clusters too. New rows need the
    column of clusters. Each cluster, new or not, is scored from its rows in `data` alone, so add
    its fitted rows if they are to count. An empty row has no scores.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` are aligned by the default rotation first.
    data : table, or one row, optional
        New rows, complete or not, with columns matched by name. By default the fitted rows.
    draws : bool or int
        How many draws of the scores to return. True gives one for each of `max_draws`.
    max_draws : int, optional
        Most posterior draws to average over. By default all, or 400 with ordinal items or counts,
        or else 1000 with two levels. A fit of one level with precise loadings takes as few as 100.
    missing_values : list or dict, optional
        Codes for gaps in `data`, beside those of the fitted table.
    new_batch : label, list of labels or dict, optional
        The labels in an ``adjust_for`` column of `data` that the fit never saw, or
        ``{column: labels}``. Each such batch's effect is estimated from its own rows, of which it
        needs 10, and the SDs allow for that. Its factors are assumed to have the same means as
        those of the fitted rows, since a difference cannot be told from the batch's effect.
    offset : column name, Series, array or DataFrame, optional
        The log exposure of the counts in `data`, as for the builders. A fit with an offset needs
        it, unless `data` has the column that held the fitted one.
    random_seed : int or Generator, optional
        For `draws`. The means and SDs are not random.

    Returns
    -------
    xarray.Dataset
        ``score`` and ``score_sd`` over ``obs, factor``, with one ``obs`` for each input row, and
        on request ``score_draws`` over ``draw, obs, factor``. Of a buffet fit, the common factors.
        Two levels add ``cluster_score``, ``cluster_score_sd`` and ``cluster_score_draws`` over
        ``cluster, cluster_factor``. The view of one level has only its own, under the usual names.

    Raises
    ------
    DataError
        If `data` does not match the fitted table, or a fit of a `Covariance` lacks rows or means.

    Warns
    -----
    ConvergenceWarning
        If the data do not tell a factor from noise, so that its scores mean nothing.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> model = bfa.factor_analysis(table, 3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.factor_scores(fit)["score"].shape
    (301, 3)
    >>> bfa.factor_scores(fit, table.head(2))["score_sd"].shape
    (2, 3)

    Rows from a site that the fit never saw:

    >>> table["site"] = ["a", "b", "c"] * 100 + ["c"]
    >>> model = bfa.factor_analysis(table.query("site != 'c'"), 3, adjust_for="site")
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> bfa.factor_scores(fit, table.query("site == 'c'"), new_batch="c")["score"].shape
    (101, 3)
    """
    shown, rng = shown_level(fit), np.random.default_rng(random_seed)
    fit = aligned_whole(with_both_levels(fit))
    if new_batch is not None:
        refuse_levels(fit, "new_batch=", "a new batch cannot be told from new clusters.")
    levels = list(map(AlignedFit, each_level(fit)))
    views = levels or [AlignedFit(each_group(fit)[reference_of(fit)])]
    table = rows_to_read(fit, data, missing_values, "factor_scores", new_batch, offset)
    scored = [views[shown.level]] if shown else views
    if problems := [problem for view in scored for problem in undetermined_factors(view)[1]]:
        warnings.warn(f"Do not rely on all these scores. {problems[0]}", ConvergenceWarning, 3)
    if not levels:
        compute = partial(scores_of, factors=np.arange(views[0].k), draws=draws, rng=rng)
        return over_rows(compute, fit, table, max_draws, "factor_scores")
    within, between = each = level_scores(fit, levels, table, draws, max_draws, rng)
    if shown:
        return each[shown.level]
    names = {name: f"cluster_{name}" for name in (*between.data_vars, "factor")}
    return within.merge(between.rename(names | {"obs": "cluster"}))


def scores_of(
    given: Conditioning, factors: np.ndarray, draws: bool | int, rng: np.random.Generator
) -> xr.Dataset:
    """Return the result of `factor_scores` for these columns."""
    size = given.how_many(draws, len(given.values) * len(factors))
    scores = Mixture()
    for conditional in given.conditionals(factors):
        scores.add(conditional.score_mean, conditional.score_variance)
    dims = ("obs", "factor")
    result = xr.Dataset(
        {"score": (dims, scores.mean), "score_sd": (dims, scores.sd)},
        {"obs": given.table.rows, "factor": given.draws.factors[factors].to_numpy(dtype=str)},
    )
    if size:
        sampled = np.empty((size, *scores.mean.shape))
        for d, (draw, z, _) in enumerate(given.samples(size, rng, factors)):
            sampled[d] = draw.origin + z @ draw.readout.T
        result["score_draws"] = ("draw", *dims), sampled
    return result
