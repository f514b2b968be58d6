"""`fit_indices`: how well a model reproduces the covariance of the items."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.draws import Draws
from bayesfa.core.estimates import Entry, with_notes
from bayesfa.core.interrupts import interruptible
from bayesfa.core.options import whole_number
from bayesfa.core.saved import table_of
from bayesfa.core.table import Table
from bayesfa.goodness.deviance import Deviance, row_deviance, wishart_deviance
from bayesfa.goodness.latent import latent_deviance, of_latent_responses
from bayesfa.goodness.misfit import affordable, replicated_squares, residual_sizes
from bayesfa.goodness.observed import PEARSON, Joint, Pairwise, observe
from bayesfa.models.spec import require_posterior, traits_of
from bayesfa.numerics.progress import showing_progress

_FROM_DEVIANCE = ("chi_square", "df", "rmsea", "cfi", "tli")
# With a smaller share of its parameters determined by the data, as with a spare factor, their
# count would overstate RMSEA.
_IN_USE = 0.9
# An effective count that leaves less than this rounds to no degrees of freedom.
_LEAST_DF = 0.5
# Fewer replicates cannot give a p as low as 0.05.
_LEAST_REPLICATES = 20


def _from_deviance(deviance: Deviance, n_parameters: float, n_obs: int, p: int) -> dict[str, Entry]:
    """Return the indices of Garnier-Villarreal and Jorgensen (2020), draw by draw."""
    counted = ""
    effective = max(deviance.draws.mean() - deviance.at_mean - deviance.n_other, 0)
    if np.isnan(n_parameters) or effective < _IN_USE * n_parameters - 1:
        n_parameters = effective
        counted = "from the effective number of parameters"
    df, excess = p * (p + 1) / 2 - n_parameters, deviance.draws - deviance.expected
    entries = {
        # The far tail is not known to more digits.
        "ppp": Entry(round(deviance.ppp, 4)),
        "chi_square": Entry(np.maximum(excess + df, 0)),
        "df": Entry(df, counted),
    }
    no_df = Entry(np.nan, "undefined: no degrees of freedom")
    no_baseline = Entry(np.nan, "undefined: the items hardly correlate")
    # Within chance of zero, the baseline's misfit is no yardstick.
    correlated = deviance.baseline_excess > 2 * np.sqrt(p * (p - 1))
    share = excess / deviance.baseline_excess if correlated else None
    if df < _LEAST_DF:
        entries |= {"rmsea": no_df, "tli": no_df}
    else:
        entries["rmsea"] = Entry(np.sqrt(np.maximum(excess, 0) / (df * (n_obs - 1))))
        entries["tli"] = no_baseline if share is None else Entry(1 - share * p * (p - 1) / 2 / df)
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
    if table.n_obs <= table.n_items:
        reason = "undefined: needs more rows than items"
    else:
        reason = "undefined: no free covariance can be estimated"
    if table.values is not None and isinstance(observed, Joint):
        # The data and their replicates must go through the same estimator.
        observed = Pairwise(table.values, table.is_ordinal, draws)
    larger = replicated_squares(table, draws, rng) >= residual_sizes(observed, draws).squares
    ppp = Entry(float(larger.mean()), f"from the residuals of {len(draws)} replicates")
    return {"ppp": ppp} | dict.fromkeys(_FROM_DEVIANCE, Entry(np.nan, reason))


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
        ``rmsea``, ``cfi``, ``tli``, ``srmr``, ``srmr_of_mean`` (the figure to set beside
        classical software's), ``frobenius_error`` and ``mean_abs_residual``. An index that the
        data do not define is NaN. The notes that say why are printed with the table, and kept
        in ``attrs["notes"]``. With ordinal items, RMSEA, CFI and TLI are those of the latent
        responses, so the usual cut-offs apply, and there is no chi-square.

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
    table, draws, rng = table_of(fit), Draws.of(fit), np.random.default_rng(random_seed)
    observed, some = observe(table, draws), affordable(draws)
    if (deviance := _deviance(draws, table, observed, most, rng)) is None:
        entries = _without_deviance(table, observed, some.thinned(most), rng)
    else:
        entries = _from_deviance(deviance, traits_of(fit).n_parameters, table.n_obs, table.n_items)
        entries |= of_latent_responses(entries) if table.categories else {}
    sizes = residual_sizes(observed, some)._asdict()
    note = "" if observed.method == PEARSON else f"observed correlations are {observed.method}"
    for name in ("srmr", "srmr_of_mean", "frobenius_error", "mean_abs_residual"):
        entries[name] = Entry(sizes[name], note)
    advice = "includes the posterior's spread; the usual cut-offs apply to srmr_of_mean"
    entries["srmr"] = Entry(sizes["srmr"], advice)
    return with_notes(list(entries.values()), pd.Index(list(entries), name="index"), ci_prob)
