"""`fit_indices`: how well a model reproduces the covariance of the items."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import Entry, with_notes
from bayesfa.core.interrupts import interruptible
from bayesfa.core.options import whole_number
from bayesfa.core.saved import is_adjusted, settings_of, shown_level, table_of, with_both_levels
from bayesfa.core.views import group_labels, has_levels, shown_label
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.goodness import beside_counts
from bayesfa.goodness.deviance import Replicates, added_up
from bayesfa.goodness.excess import (
    FROM_DEVIANCE,
    degrees_of_freedom,
    from_deviance,
    ppp_of_replicates,
    with_scale,
)
from bayesfa.goodness.grouped import Group
from bayesfa.goodness.inflation import Inflation, from_rows, normal_theory
from bayesfa.goodness.level_indices import level_indices
from bayesfa.goodness.misfit import LEAST_REPLICATES, affordable
from bayesfa.goodness.observed import PEARSON
from bayesfa.goodness.sizes import Sizes, pooled
from bayesfa.models.implied_moments import determined_parameters
from bayesfa.models.spec import Spec, require_posterior
from bayesfa.models.traits import traits_of
from bayesfa.numerics.progress import showing_progress

_SIZES = ("srmr", "srmr_of_mean", "frobenius_error", "mean_abs_residual")
_NO_SHARE = Entry(np.nan, "undefined for one group's ordinal items; the whole fit has its RMSEA")


def _from_replicates(
    replicates: Replicates, inflation: Inflation | None, groups: list[Group]
) -> dict[str, Entry]:
    """Return a predictive p from the residuals, and say why the other indices are undefined."""
    smallest = min((group.table for group in groups), key=lambda table: table.n_obs)
    if groups[0].is_latent:
        reason = "undefined for these ordinal items; the test is ppp"
    elif smallest.n_obs <= smallest.n_items:
        reason = "undefined: needs more rows than items"
    else:
        reason = "undefined: no free covariance can be estimated"
    note = f"from the residuals of {len(replicates.real)} replicates"
    ppp = Entry(replicates.ppp(1.0), note)
    if inflation is not None:
        ppp = Entry(ppp_of_replicates(replicates, inflation, groups), with_scale(note, inflation))
    return {"ppp": ppp} | dict.fromkeys(FROM_DEVIANCE, Entry(np.nan, reason))


def _from_sizes(sizes: Sizes, method: str) -> dict[str, Entry]:
    note = "" if method == PEARSON else f"observed correlations are {method}"
    advice = "includes the posterior's spread; the usual cut-offs apply to srmr_of_mean"
    entries = {name: Entry(getattr(sizes, name), note) for name in _SIZES}
    entries["srmr"] = Entry(sizes.srmr, advice)
    return {name: _explained(entry) for name, entry in entries.items()}


def _explained(size: Entry) -> Entry:
    """Return the size of some residuals, or say why there are none."""
    if not np.isnan(size.value).all():
        return size
    return Entry(np.nan, "undefined: no two items were answered together")


def _count_parameters(fit: xr.DataTree, groups: list[Group]) -> float:
    """Return the model's parameters, as `Deviance` counts them, or NaN."""
    count, table, draws = traits_of(fit).n_parameters, table_of(fit), groups[0].draws
    if not groups[0].tests_means:
        return count
    # One group's share of the parameters cannot be counted.
    if shown_label(fit) is not None or np.isnan(count):
        return np.nan
    if any(group.table.n_items < table.n_items for group in groups):
        # Such a group may have parameters of its own on which its answers say nothing.
        if settings_of(fit)["changes"]:
            return np.nan
        variances = sum(len(group.table.categories) for group in groups)
        return determined_parameters(Spec.from_fit(fit)) + variances
    # Traits leave out the means, thresholds and effects, as for a model of covariances alone.
    if draws.item_mean is not None:
        count += len(groups) * (np.sum(~table.is_ordinal) + len(table.threshold_items))
    return count if draws.effects is None else count + draws.effects[0].size


def _without_deviance(
    fit: xr.DataTree, groups: list[Group], most: int, robust: bool, rng: np.random.Generator
) -> tuple[dict[str, Entry], list[dict[str, Entry]]]:
    most = min(most, *(len(affordable(group.draws)) for group in groups))
    replicates = [group.replicates(most, rng) for group in groups]
    replicates.insert(0, Replicates(*np.sum(replicates, axis=0)))
    inflations: list[Inflation | None] = [None] * len(replicates)
    if robust:
        inflations[:] = from_rows(groups, table_of(fit), rng, has_covariance=False)
    whole, *each = (
        _from_replicates(*own, groups) for own in zip(replicates, inflations, strict=True)
    )
    return whole, [{"ppp": own["ppp"]} for own in each]


def _tests(
    fit: xr.DataTree, groups: list[Group], most: int, robust: bool, rng: np.random.Generator
) -> tuple[dict[str, Entry], list[dict[str, Entry]]]:
    """Return the predictive p and what follows from the deviance: of all groups, and of each."""
    try:
        deviances = [group.deviance(most, rng) for group in groups]
    except np.linalg.LinAlgError:
        return _without_deviance(fit, groups, most, robust, rng)
    if robust:
        inflation, *inflations = from_rows(groups, table_of(fit), rng, has_covariance=True)
    else:
        inflation, *inflations = normal_theory(groups)
    whole = added_up(deviances)
    df = degrees_of_freedom(whole, _count_parameters(fit, groups))
    entries = from_deviance(whole, df, inflation, groups)
    shares = [degrees_of_freedom(own, np.nan) for own in deviances]
    if groups[0].is_latent:
        # One group's effective parameters are too noisy here, and grow with its misfit.
        shares = [Entry(df.value * own.n_moments / whole.n_moments) for own in deviances]
        if shown_label(fit) is not None:
            entries |= dict.fromkeys(("chi_square", "df", "rmsea", "tli"), _NO_SHARE)
    by_group = zip(deviances, shares, inflations, groups, strict=True)
    return entries, [from_deviance(own, df, ratios, [group]) for own, df, ratios, group in by_group]


def _with_counts(
    fit: xr.DataTree, groups: list[Group], most: int, rng: np.random.Generator
) -> dict[str, Entry]:
    """Return the rows of `fit_indices` for a fit with counts, which has no saturated model."""
    table, undefined = table_of(fit), Entry(np.nan, "undefined for counts; the test is ppp")
    each = [beside_counts.simulated(group.draws, group.table, most, rng) for group in groups]
    entries = dict.fromkeys(("ppp", *FROM_DEVIANCE, *_SIZES), undefined)
    entries |= beside_counts.indices(each, table)
    for name in ("ppp", "srmr_of_mean"):
        for label, own in zip(group_labels(fit), each, strict=False):
            entries[f"{name}[{label}]"] = beside_counts.indices([own], table)[name]
    return entries


@interruptible
@showing_progress("Fit indices")
def fit_indices(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    replicates: int = 200,
    random_seed: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Return the posterior predictive p, RMSEA, CFI, TLI, SRMR and other measures of fit.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. No rotation changes the result.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    replicates : int, default 200
        The most tables to simulate for the predictive p. Complete normal rows need none.
    random_seed : int, Generator or None, default 0
        Seed of the simulation.

    Returns
    -------
    pandas.DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper`` for ``ppp``, ``chi_square``, ``df``,
        ``rmsea``, ``cfi``, ``tli``, ``srmr``, ``srmr_of_mean`` (lavaan's SRMR at the posterior
        mean, for the usual cut-offs), ``frobenius_error`` and ``mean_abs_residual``. An index that
        the data do not define is NaN. The notes that say why are printed with the table, and kept
        in ``attrs["notes"]``. With groups or covariates the chi-square takes in the means, and
        rows such as ``ppp[Pasteur]`` follow for each group. With ordinal items, RMSEA, CFI and
        TLI are those of the latent responses, so the usual cut-offs apply. Their chi-square is a
        scaled one, and is given only with groups or covariates. The intervals of RMSEA, CFI and TLI
        are for the population's values. If `sample` adjusted the fit, these three, the chi-square
        and ``ppp`` allow for non-normal rows and for the design, as lavaan's MLR does. Skewed items
        count as their normal responses. Counts leave only ``ppp``, ``srmr_of_mean`` and
        ``mean_abs_residual``, which come from simulated tables. Two levels have the residuals'
        sizes by level, such as ``srmr_of_mean[between]``, and with ordinal items only those.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> table = bfa.fit_indices(bfa.sample(model, random_seed=1, progressbar=False))
    >>> table.loc[["df", "cfi"], "mean"].round(1).tolist()
    [12.0, 1.0]
    """
    ci_prob = interval_probability(ci_prob)
    require_posterior(fit, "fit_indices")
    most = whole_number(replicates, "replicates", LEAST_REPLICATES)
    robust, fit = is_adjusted(fit), own_posterior(fit, correlated=True)
    rng, shown = np.random.default_rng(random_seed), shown_level(fit)
    if shown or has_levels(fit):
        entries = level_indices(with_both_levels(fit), shown.level if shown else None, robust, rng)
    elif table_of(fit).counts:
        entries = _with_counts(fit, Group.each(fit), most, rng)
    else:
        entries = _indices(fit, Group.each(fit), most, robust, rng)
    return with_notes(list(entries.values()), pd.Index(list(entries), name="index"), ci_prob)


def _indices(
    fit: xr.DataTree, groups: list[Group], most: int, robust: bool, rng: np.random.Generator
) -> dict[str, Entry]:
    """Return the rows of `fit_indices` for a fit of one level without counts."""
    entries, each = _tests(fit, groups, most, robust, rng)
    sizes, counts = [group.sizes() for group in groups], [group.table.n_obs for group in groups]
    methods = [group.observed.method for group in groups]
    entries |= _from_sizes(pooled(sizes, counts), max(methods, key=lambda m: m != PEARSON))
    for own, size in zip(each, sizes, strict=True):
        own["srmr_of_mean"] = _explained(Entry(size.srmr_of_mean))
    for name in ("ppp", "rmsea", "srmr_of_mean"):
        for label, own in zip(group_labels(fit), each, strict=False):
            if name in own:
                entries[f"{name}[{label}]"] = own[name]
    if table_of(fit).skewed:
        value, note = entries["ppp"]
        entries["ppp"] = Entry(
            value, f"skewed items count as their normal responses; {note}".rstrip("; ")
        )
    return entries
