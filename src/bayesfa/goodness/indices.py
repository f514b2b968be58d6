"""`fit_indices`: how well a model reproduces the covariance of the items."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.draws import Draws
from bayesfa.core.estimates import Entry, with_notes
from bayesfa.core.interrupts import interruptible
from bayesfa.core.options import whole_number
from bayesfa.core.saved import settings_of, table_of
from bayesfa.core.table import Table
from bayesfa.core.views import group_labels, shown_label
from bayesfa.goodness.behind_ratings import latent_deviance, of_latent_responses
from bayesfa.goodness.deviance import Deviance, row_deviance, wishart_deviance
from bayesfa.goodness.grouped import Group, added_up, shares_of
from bayesfa.goodness.misfit import affordable, replicated_squares, squared_residuals
from bayesfa.goodness.observed import PEARSON, Joint, Pairwise, observe
from bayesfa.goodness.sizes import Sizes, pooled, residual_sizes
from bayesfa.goodness.slopes import Slopes
from bayesfa.models.implied_moments import determined_parameters
from bayesfa.models.spec import Spec, require_posterior
from bayesfa.models.traits import traits_of
from bayesfa.numerics.progress import showing_progress

_FROM_DEVIANCE = ("chi_square", "df", "rmsea", "cfi", "tli")
# With a smaller share of its parameters determined by the data, as with a spare factor, their
# count would overstate RMSEA.
_IN_USE = 0.9
# An effective count that leaves less than this rounds to no degrees of freedom.
_LEAST_DF = 0.5
# Fewer replicates cannot give a p as low as 0.05.
_LEAST_REPLICATES = 20


def _from_deviance(
    deviance: Deviance, n_moments: int, baseline_df: int, n_parameters: float, n_obs: float
) -> dict[str, Entry]:
    """Return the indices of Garnier-Villarreal and Jorgensen (2020), draw by draw.

    With groups, `n_obs` is their mean size.
    """
    counted = ""
    effective = max(deviance.draws.mean() - deviance.at_mean - deviance.n_other, 0)
    if np.isnan(n_parameters) or effective < _IN_USE * n_parameters - 1:
        n_parameters = effective
        counted = "from the effective number of parameters"
    df, excess = n_moments - n_parameters, deviance.draws - deviance.expected
    entries = {
        # The far tail is not known to more digits.
        "ppp": Entry(round(deviance.ppp, 4)),
        "chi_square": Entry(np.maximum(excess + df, 0)),
        "df": Entry(df, counted),
    }
    no_df = Entry(np.nan, "undefined: no degrees of freedom")
    no_baseline = Entry(np.nan, "undefined: the items hardly correlate")
    # Within chance of zero, the baseline's misfit is no yardstick.
    correlated = deviance.baseline_excess > 2 * np.sqrt(2 * baseline_df)
    share = excess / deviance.baseline_excess if correlated else None
    if df < _LEAST_DF:
        entries |= {"rmsea": no_df, "tli": no_df}
    else:
        entries["rmsea"] = Entry(np.sqrt(np.maximum(excess, 0) / (df * (n_obs - 1))))
        entries["tli"] = no_baseline if share is None else Entry(1 - share * baseline_df / df)
    entries["cfi"] = no_baseline if share is None else Entry(np.clip(1 - share, 0, 1))
    return {name: entries[name] for name in ("ppp", *_FROM_DEVIANCE)}


def _deviance(
    draws: Draws, table: Table, observed: Joint | Pairwise, most: int, rng: np.random.Generator
) -> Deviance | None:
    """Return the likelihood-ratio statistic, if a saturated model can be fitted."""
    if table.n_obs <= table.n_items:
        return None
    if isinstance(observed, Pairwise):
        return latent_deviance(observed, table, draws, most, rng) if table.categories else None
    try:
        if table.values is None or (draws.nu is None and np.isfinite(table.values).all()):
            return wishart_deviance(observed, table.n_obs, draws, rng)
        return row_deviance(draws, table, observed, most, rng)
    except np.linalg.LinAlgError:
        return None


def _without_deviance(
    table: Table, observed: Joint | Pairwise, draws: Draws, rng: np.random.Generator
) -> dict[str, Entry]:
    """Return a predictive p from the residuals, and say why the other indices are undefined."""
    if table.values is not None and isinstance(observed, Joint):
        # The data and their replicates must go through the same estimator.
        observed = Pairwise(table.values, table.is_ordinal, draws)
    larger = replicated_squares(table, draws, rng) >= squared_residuals(observed, draws)
    return _from_replicates(larger, table)


def _from_replicates(is_larger: np.ndarray, table: Table) -> dict[str, Entry]:
    if table.categories:
        reason = "undefined for these ordinal items; the test is ppp"
    elif table.n_obs <= table.n_items:
        reason = "undefined: needs more rows than items"
    else:
        reason = "undefined: no free covariance can be estimated"
    ppp = Entry(float(is_larger.mean()), f"from the residuals of {len(is_larger)} replicates")
    return {"ppp": ppp} | dict.fromkeys(_FROM_DEVIANCE, Entry(np.nan, reason))


def _from_sizes(sizes: Sizes, method: str) -> dict[str, Entry]:
    note = "" if method == PEARSON else f"observed correlations are {method}"
    names = ("srmr", "srmr_of_mean", "frobenius_error", "mean_abs_residual")
    advice = "includes the posterior's spread; the usual cut-offs apply to srmr_of_mean"
    entries = {name: Entry(getattr(sizes, name), note) for name in names}
    entries["srmr"] = Entry(sizes.srmr, advice)
    return {name: _explained(entry) for name, entry in entries.items()}


def _explained(size: Entry) -> Entry:
    """Return the size of some residuals, or say why there are none."""
    if not np.isnan(size.value).all():
        return size
    return Entry(np.nan, "undefined: no two items were answered together")


def _count_parameters(fit: xr.DataTree, groups: list[Group]) -> float:
    """Return the parameters of a model with groups or regressors, means included, or NaN."""
    count, p = traits_of(fit).n_parameters, table_of(fit).n_items
    # One group's share of the parameters cannot be counted.
    if shown_label(fit) is not None or np.isnan(count):
        return np.nan
    if any(group.table.n_items < p for group in groups):
        # Such a group may have parameters of its own on which its answers say nothing.
        is_changed = bool(settings_of(fit)["changes"])
        return np.nan if is_changed else determined_parameters(Spec.from_fit(fit))
    # Traits leave out the means and effects, as they do for a model of covariances alone.
    means = len(groups) * (groups[0].draws.item_mean is not None)
    return count + (means + groups[0].draws.effects.shape[1]) * p


def _given_regressors(fit: xr.DataTree, most: int, rng: np.random.Generator) -> dict[str, Entry]:
    """Return the entries of a model with groups or regressors, and then a few for each group."""
    groups, labels = Group.each(fit), group_labels(fit)
    counts = [group.table.n_obs for group in groups]
    if (shares := shares_of(fit, groups, most, rng)) is None:
        most = min(most, *(len(affordable(group.draws)) for group in groups))
        excess = [group.discrepancies(most, rng) for group in groups]
        entries = _from_replicates(np.sum(excess, axis=0) >= 0, groups[np.argmin(counts)].table)
        each = [{"ppp": Entry(float(np.mean(own >= 0)), entries["ppp"].note)} for own in excess]
    else:
        count = _count_parameters(fit, groups)
        entries = _from_deviance(*added_up(shares), count, np.mean(counts))
        each = [
            _from_deviance(*added_up([s]), np.nan, n) for s, n in zip(shares, counts, strict=True)
        ]
    sizes, methods = zip(*(group.sizes() for group in groups), strict=True)
    entries |= _from_sizes(pooled(list(sizes), counts), max(methods, key=lambda m: m != PEARSON))
    for own, size in zip(each, sizes, strict=True):
        own["srmr_of_mean"] = _explained(Entry(size.srmr_of_mean))
    for name in ("ppp", "rmsea", "srmr_of_mean"):
        for label, own in zip(labels, each, strict=False):
            if name in own:
                entries[f"{name}[{label}]"] = own[name]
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
        rows such as ``ppp[Pasteur]`` follow for each group. Otherwise, with ordinal items, RMSEA,
        CFI and TLI are those of the latent responses, so the usual cut-offs apply, and there is no
        chi-square.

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
    most = whole_number(replicates, "replicates", _LEAST_REPLICATES)
    table, rng = table_of(fit), np.random.default_rng(random_seed)
    is_plain = not table.background.groups and table.regressors is None
    entries = (_of_one_mean if is_plain else _given_regressors)(fit, most, rng)
    return with_notes(list(entries.values()), pd.Index(list(entries), name="index"), ci_prob)


def _of_one_mean(fit: xr.DataTree, most: int, rng: np.random.Generator) -> dict[str, Entry]:
    table, draws = table_of(fit), Draws.of(fit)
    observed, some = observe(table, draws), affordable(draws)
    if (deviance := _deviance(draws, table, observed, most, rng)) is None:
        entries = _without_deviance(table, observed, some.thinned(most), rng)
    else:
        pairs, count = table.n_items * (table.n_items - 1) // 2, traits_of(fit).n_parameters
        entries = _from_deviance(deviance, pairs + table.n_items, pairs, count, table.n_obs)
        entries |= of_latent_responses(entries) if table.categories else {}
    sizes = residual_sizes(observed, some, table, Slopes.none(some))
    return entries | _from_sizes(sizes, observed.method)
