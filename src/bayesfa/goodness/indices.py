"""`fit_indices`: how well a model reproduces the covariance of the items."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.arrays import Draws
from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import Entry, with_notes
from bayesfa.core.interrupts import interruptible
from bayesfa.core.options import whole_number
from bayesfa.core.saved import settings_of, table_of
from bayesfa.core.table import Table
from bayesfa.goodness.deviance import Deviance, row_deviance, wishart_deviance
from bayesfa.goodness.misfit import affordable, replicated_squares, residual_sizes
from bayesfa.goodness.observed import Joint, Pairwise, observe

_FROM_DEVIANCE = ("chi_square", "df", "rmsea", "cfi", "tli")
# With a smaller share of its parameters determined by the data, as with a spare factor, their
# count would overstate RMSEA.
_IN_USE = 0.9


def count_parameters(settings: dict[str, Any], p: int) -> int | None:
    """Count the covariance's free parameters. None where a prior decides how many are in use."""
    model, options = settings["model"], settings["options"]
    k = options["n_factors"]
    if model == "ibp" or options["cross_loadings"]:
        return None
    if model == "confirmatory":
        loadings = sum(map(len, options["pattern"].values()))
        return loadings + p + options["correlated"] * k * (k - 1) // 2
    return p * k - k * (k - 1) // 2 + (1 if model == "ppca" else p)


def _from_deviance(
    deviance: Deviance, n_parameters: float | None, n_obs: int, p: int
) -> dict[str, Entry]:
    """Return the indices of Garnier-Villarreal and Jorgensen (2020), draw by draw."""
    counted = ""
    effective = max(deviance.draws.mean() - deviance.at_mean - deviance.n_other, 0)
    if n_parameters is None or effective < _IN_USE * n_parameters - 1:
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
    if df < 0.5:
        entries |= {"rmsea": no_df, "tli": no_df}
    else:
        entries["rmsea"] = Entry(np.sqrt(np.maximum(excess, 0) / (df * (n_obs - 1))))
        entries["tli"] = no_baseline if share is None else Entry(1 - share * p * (p - 1) / 2 / df)
    entries["cfi"] = no_baseline if share is None else Entry(np.clip(1 - share, 0, 1))
    return {name: entries[name] for name in ("ppp", *_FROM_DEVIANCE)}


def _deviance(
    fit: xr.DataTree, table: Table, observed: Joint | Pairwise, most: int, rng: np.random.Generator
) -> Deviance | None:
    """Return the likelihood-ratio statistic, if a saturated model can be fitted."""
    if isinstance(observed, Pairwise) or table.n_obs <= table.n_items:
        return None
    try:
        if table.values is None or (
            "nu" not in fit["posterior"] and np.isfinite(table.values).all()
        ):
            return wishart_deviance(observed, table.n_obs, Draws.of(fit), rng)
        return row_deviance(fit, table, observed, most, rng)
    except np.linalg.LinAlgError:
        return None


def _without_deviance(
    table: Table, observed: Joint | Pairwise, draws: Draws, rng: np.random.Generator
) -> dict[str, Entry]:
    """Return a predictive p from the residuals, and say why the other indices are undefined."""
    if table.categories:
        reason = "undefined for ordinal items"
    elif table.n_obs <= table.n_items:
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
        in ``attrs["notes"]``.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> table = bfa.fit_indices(bfa.sample(model, random_seed=1, progressbar=False))
    >>> table.loc[["df", "cfi"], "mean"].round(1).tolist()
    [12.0, 1.0]
    """
    ci_prob, most = interval_probability(ci_prob), whole_number(replicates, "replicates", 20)
    table, draws, rng = table_of(fit), Draws.of(fit), np.random.default_rng(random_seed)
    observed, some = observe(table, draws), affordable(draws)
    if (deviance := _deviance(fit, table, observed, most, rng)) is None:
        entries = _without_deviance(table, observed, some.thinned(most), rng)
    else:
        n_parameters = count_parameters(settings_of(fit), table.n_items)
        entries = _from_deviance(deviance, n_parameters, table.n_obs, table.n_items)
    sizes = residual_sizes(observed, some)._asdict()
    note = "" if observed.method == "Pearson" else f"observed correlations are {observed.method}"
    for name in ("srmr", "srmr_of_mean", "frobenius_error", "mean_abs_residual"):
        entries[name] = Entry(sizes[name], note)
    advice = "includes the posterior's spread; the usual cut-offs apply to srmr_of_mean"
    entries["srmr"] = Entry(sizes["srmr"], advice)
    return with_notes(list(entries.values()), pd.Index(list(entries), name="index"), ci_prob)
