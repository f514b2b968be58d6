"""`prior_sensitivity`: how far results move when the priors or the data count a little more."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesfa.comparison.row_densities import blocks, evaluate, thinned
from bayesfa.core.interrupts import interruptible
from bayesfa.core.options import one_of
from bayesfa.core.saved import OBSERVED, groups_of, settings_of, stacked, table_of
from bayesfa.core.table import Moments
from bayesfa.core.views import each_group, require_all_groups
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.fits.draws import Draws
from bayesfa.fits.level_views import each_level
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.models.assembly import model_for
from bayesfa.models.spec import require_posterior
from bayesfa.numerics.pieces import chunks
from bayesfa.rotation.alignment import aligned_like
from bayesfa.workflow.power_scaling import sensitivities
from bayesfa.workflow.top_priors import top_log_priors

# The threshold of Kallioinen et al. (2024), which is also ArviZ's default.
_THRESHOLD = 0.05
# Chance is measured so many times, and seldom gives more than this multiple of its mean.
_SHIFTS, _BEYOND_CHANCE = 4, 2.5
_DEFAULT_NAMES = (
    "icc",
    *("loadings", "communality", "factor_corr", "n_factors", "thresholds", "nu"),
    *("residual_corr", "higher_loadings", "factor_mean", "factor_sd", "factor_slopes"),
    *("paths", "defined"),
)
# A block of rows holds about so many times the usual piece, since each block decodes all draws.
_LONG_BLOCKS = 16


def _moments_log_likelihood(draws: Draws, moments: Moments) -> np.ndarray:
    """Return the log-likelihood of a covariance, up to a constant.

    That is the log-likelihood of any rows with the same moments, so it is found from 2 p rows.
    """
    values, vectors = np.linalg.eigh(moments.covariance)
    n, p, known = moments.n_obs, len(values), moments.mean is not None
    count = n if known else n - 1
    spread = (vectors * np.sqrt(np.maximum(values, 0) * p * (n - 1) / count)).T
    rows = np.vstack([spread, -spread]) + (moments.mean if known else 0.0)
    return count * draws.row_log_likelihood(rows).mean(axis=1)


def _log_likelihood(fit: xr.DataTree) -> tuple[xr.DataTree, np.ndarray]:
    """Return as many draws as are worth evaluating, and the log-likelihood of all data in each."""
    table = table_of(fit)
    if "row_likelihood" in fit.children:
        # All that a row holds, with its scores integrated out, in some of the draws.
        terms = groups_of(fit)["row_likelihood"]
        kept = np.intersect1d(fit["posterior"]["draw"], terms["draw"])
        logs = (terms["items"] + terms["outcomes"]).sel(draw=kept)
        return fit.sel(draw=kept), logs.to_numpy().sum(axis=2).ravel()
    if table.moments is not None:
        each = ((Draws.of(view), table_of(view).moments) for view in each_group(fit))
        return fit, np.sum([_moments_log_likelihood(*pair) for pair in each], axis=0)  # type: ignore[arg-type]
    if "log_likelihood" in fit.children and table.power is None:
        logs = fit["log_likelihood"][OBSERVED].sum("obs").transpose("chain", "draw")
        return fit, logs.to_numpy().ravel()
    some = thinned(fit, len(table.require_rows("The likelihood")), None)
    size = next(iter(chunks(table.n_obs, len(stacked(some, "uniqueness")) // _LONG_BLOCKS))).stop
    power = np.ones(table.n_obs) if table.power is None else table.power
    return some, np.sum(
        [evaluate(some, table.take(at)).values @ power[at] for at in blocks(some, table, size)],
        axis=0,
    )


def _require_likelihood(fit: xr.DataTree) -> None:
    """Refuse a fit from which the likelihood of all data cannot be had."""
    settings = settings_of(fit)
    edits, rows = settings["edits"], settings.get("rows")
    if OBSERVED in edits.get("replaced", ()) or "refusal" in (rows or ()):
        raise ValueError(
            "This model has a likelihood of your own, which prior_sensitivity cannot evaluate. Use "
            "arviz.psense_summary, after PyMC's compute_log_prior and compute_log_likelihood. "
            "List the priors that you chose in prior_var_names=: by default it also scales the "
            "scores and score_noise, and reports a conflict that is not there."
        )
    if (rows or edits.get("outcomes")) and "row_likelihood" not in fit.children:
        raise ValueError("prior_sensitivity needs the whole fit of this model, as sampled.")


def _quantities(fit: xr.DataTree, names: Sequence[str], at: np.ndarray) -> Iterator[pd.DataFrame]:
    """Yield each variable's draws, with a column for each of its entries on these factors."""
    posterior = groups_of(fit)["posterior"]
    posterior = posterior.isel(factor=at, factor_=at, missing_dims="ignore")
    for name in names:
        array = posterior[name].transpose("chain", "draw", ...)
        labels, shape = [array[dim].to_numpy() for dim in array.dims[2:]], array.shape[2:]
        entries = np.indices(shape).reshape(len(shape), -1).T if shape else np.empty((1, 0), int)
        kept = np.arange(len(entries))
        if array.dims[-2:] == ("factor", "factor_"):
            kept = kept[entries[:, -2] < entries[:, -1]]
        columns = [
            (name, ", ".join(str(each[i]) for each, i in zip(labels, entry, strict=True)))
            for entry in entries[kept]
        ]
        values = array.to_numpy().reshape(np.prod(array.shape[:2]), len(entries))[:, kept]
        if columns:
            yield pd.DataFrame(values, columns=pd.MultiIndex.from_tuples(columns), dtype=float)


def _chance_sensitivity(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Return what Monte Carlo error alone gives, by pairing the draws with others' densities."""
    shifts = np.linspace(0, len(log_density), _SHIFTS + 2, dtype=int)[1:-1]
    return sensitivities(draws, np.array([np.roll(log_density, by) for by in shifts])).mean(axis=0)


@interruptible
def prior_sensitivity(
    fit: xr.DataTree,
    *,
    var_names: str | Sequence[str] | None = None,
    priors: str | Sequence[str] | None = None,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """Measure how much each result depends on the priors, without sampling again.

    The priors, and then the likelihood, are raised to a power near 1 by reweighting the draws
    (Kallioinen et al. 2024). Only priors with fixed parameters are scaled: for loadings whose
    variance is learned, that is the prior of the variance. The result does not depend on the
    anchors.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    var_names : str or list of str, optional
        Variables of the posterior. By default the loadings, communalities, correlations, number
        of factors, thresholds, nu, and the factors' means, SDs and slopes, where the fit has them.
        In a model with outcomes, also your own parameters and aligned coefficients.
    priors : str or list of str, optional
        The priors to scale, such as ``"noise_variance"``. By default all.
    model : pymc.Model, optional
        The model, if you changed it or it has a `factor_block`. The priors of variables that you
        added are scaled too. Potentials and the distribution of the scores are not.

    Returns
    -------
    pandas.DataFrame
        By variable and entry, the sensitivities ``prior`` and ``likelihood``. Where ``prior`` is
        0.05 or more, ``diagnosis`` is "prior-data conflict" if ``likelihood`` is too, and
        otherwise "strong prior". It is "too few draws" if Monte Carlo error could explain
        ``prior``. Entries that are fixed are left out.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.align(bfa.sample(model, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.prior_sensitivity(fit).loc["communality"].shape
    (9, 3)
    """
    require_posterior(fit, "prior_sensitivity")
    _require_likelihood(fit)
    require_all_groups(fit, "prior_sensitivity")
    terms, fit = top_log_priors(fit, model_for(fit, model)), aligned_whole(fit)
    if (unadjusted := own_posterior(fit)) is not fit:
        fit = aligned_like(unadjusted, fit)
    views, posterior = each_level(fit) or each_group(fit)[:1], groups_of(fit)["posterior"]
    of_factor = settings_of(fit)["rotation"].get("factor_level", [0] * posterior.sizes["factor"])
    each = [np.flatnonzero(np.equal(of_factor, i))[: AlignedFit(v).k] for i, v in enumerate(views)]

    def chosen(given: str | Sequence[str], option: str, choices: list[str]) -> list[str]:
        names = [given] if isinstance(given, str) else list(dict.fromkeys(given)) or [""]
        return [one_of(name, option, choices) for name in names]

    scaled = list(terms) if priors is None else chosen(priors, "priors", list(terms))
    settings = settings_of(fit)
    coefficients = [f"aligned_{name}" for name in settings["turned"].get("like_loadings", ())]
    own = [*coefficients, *settings.get("own_variables", ())] if "rows" in settings else []
    names = [name for name in (*_DEFAULT_NAMES, *own) if name in posterior]
    if var_names is not None:
        names = chosen(var_names, "var_names", list(map(str, posterior.data_vars)))
    some, log_likelihood = _log_likelihood(fit)
    draws, fewer = (
        pd.concat(_quantities(f, names, np.concatenate(each)), axis=1) for f in (fit, some)
    )
    log_prior = np.sum([terms[key] for key in scaled], axis=0)
    table = pd.DataFrame(
        {
            "prior": sensitivities(draws.to_numpy(), log_prior[None])[0],
            "likelihood": sensitivities(fewer.to_numpy(), log_likelihood[None])[0],
        },
        draws.columns.set_names(["variable", "entry"]),
    )
    cause = np.where(table["likelihood"] >= _THRESHOLD, "prior-data conflict", "strong prior")
    is_high = table["prior"].to_numpy() >= _THRESHOLD
    table["diagnosis"] = np.where(is_high, cause, "")
    chance = np.zeros(len(table))
    chance[is_high] = _chance_sensitivity(draws.to_numpy()[:, is_high], log_prior)
    table.loc[table["prior"] < _BEYOND_CHANCE * chance, "diagnosis"] = "too few draws"
    return table[np.ptp(draws.to_numpy(), axis=0) > 1e-12]
