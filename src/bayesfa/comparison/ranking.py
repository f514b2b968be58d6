"""`compare`: the table that ranks models."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import fields
from itertools import pairwise
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOO
from scipy.optimize import minimize
from scipy.special import softmax

from bayesfa.comparison.estimate import KFold, Provenance, Result
from bayesfa.comparison.folds import same_tests, windows
from bayesfa.comparison.jobs import Effort
from bayesfa.comparison.sameness import require_same_data
from bayesfa.comparison.validation import MAX_REFITS, leave_one_out, on_folds
from bayesfa.core.errors import ConvergenceWarning, DataError
from bayesfa.core.options import as_seed, one_of
from bayesfa.core.saved import table_of
from bayesfa.models.identification import most_factors

WEIGHTS = ("stacking", "bb-pseudo-bma", "pseudo-bma")
# The data cannot tell a model from the best within this many standard errors, nor within this
# difference in elpd, below which the standard error is itself unreliable.
_STANDARD_ERRORS, _SMALL_DIFFERENCE = 2.0, 4.0
# Below this log ratio a model adds nothing to a row's mixture, and its density would underflow.
_NEGLIGIBLE = -200

Results = dict[Hashable, Result]


def compare(
    fits: Mapping[Any, xr.DataTree | Result],
    *,
    weights: str = "stacking",
    max_refits: int = MAX_REFITS,
    refit_draws: int | None = None,
    max_draws: int | None = None,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Rank models of the same data by how well they predict a new row.

    Each fit gets `loo`. If one of them needs K-fold, all get it, on the same folds.

    Parameters
    ----------
    fits : dict
        By name, fits or results of `loo` or `kfold`. `sweep` returns such a dict.
    weights : {"stacking", "bb-pseudo-bma", "pseudo-bma"}
        How the ``weight`` column is computed, as in `arviz.compare`.
    max_refits, refit_draws, max_draws, cores, random_seed, progressbar
        As in `loo`.

    Returns
    -------
    pandas.DataFrame
        The table of `arviz.compare`, best first and not rounded. It also has each model's
        ``method``, its numerical ``error``, and a ``warning`` that is empty unless the ranking is
        unreliable. ``smallest_adequate`` marks the smallest model that the data cannot tell from
        the best, and none if the elpd still rises at the end of a sweep, as ``warning`` then
        says. Where models differ only in ``n_factors``, ``gain`` and ``gain_se`` give the rise
        in elpd from the next smaller count.

    Raises
    ------
    DataError
        If the fits differ in their rows, items or values, or in which items are ordinal.

    Warns
    -----
    ConvergenceWarning
        If the ranking is unreliable, with the reason.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> models = {"FA": bfa.factor_analysis(table, 3), "PPCA": bfa.ppca(table, 3)}
    >>> fits = {
    ...     name: bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    ...     for name, model in models.items()
    ... }
    >>> bfa.compare(fits).index.tolist()
    ['FA', 'PPCA']
    """
    if not isinstance(fits, Mapping) or isinstance(fits, xr.DataTree) or not fits:
        raise TypeError("compare takes a dict of fits by name, such as {'FA': fit, 'PPCA': other}.")
    one_of(weights, "weights", WEIGHTS)
    effort = Effort(cores, progressbar, as_seed(random_seed), refit_draws, max_refits, max_draws)
    results = _results(fits, effort)
    table = _arviz_table(results, weights)
    ranked = [results[name] for name in table.index]
    table["method"] = [result.method for result in ranked]
    table["error"] = [r.mcse + r.integration_error + r.shortfall for r in ranked]
    families = [_family(result) for result in ranked]
    if len(set(families)) < len(families):
        table[["n_factors", "gain", "gain_se"]] = _gains(ranked, families, table.index)
    size = table["n_factors"] if len(set(families)) == 1 < len(families) else table["p"]
    margin = np.maximum(_STANDARD_ERRORS * table["dse"], _SMALL_DIFFERENCE)
    adequate = (table["elpd_diff"] >= -margin).to_numpy()
    smallest = np.where(adequate, size, np.inf).argmin()
    rising = _still_rising(ranked, families, adequate)
    table["smallest_adequate"] = (np.arange(len(table)) == smallest) & (not rising)

    reasons = [" ".join(_doubts(result, ranked)) for result in ranked]
    notes = [reason and f"Ranking unreliable: {reason}" for reason in reasons]
    if rising:
        notes[0] = f"{notes[0]} The elpd still rises at this count. Sweep more factors.".strip()
    elif len(set(families)) == 1 < len(families) and size.iloc[smallest] == size.min() > 1:
        notes[smallest] = f"{notes[smallest]} Fewer factors may do as well. Sweep them too.".strip()
    table["warning"] = notes
    if named := [f"{name!r}: {r}" for name, r in zip(table.index, reasons, strict=True) if r]:
        message = "\n".join(["The ranking is unreliable.", *named])
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return table


def _results(given: Mapping[Any, Any], effort: Effort) -> Results:
    """Cross-validate the fits in the way that the results among them were."""
    for name, entry in given.items():
        if not isinstance(entry, xr.DataTree | Provenance):
            raise TypeError(
                f"{name!r} is a {type(entry).__name__}. compare takes fits from bayesfa.sample or "
                "align, and results of bayesfa.loo or kfold."
            )
    fits = {name: entry for name, entry in given.items() if isinstance(entry, xr.DataTree)}
    done = {name: entry for name, entry in given.items() if name not in fits}
    require_same_data({n: table_of(e) if n in fits else e.table for n, e in given.items()})

    for (name, first), (other, second) in pairwise(done.items()):
        if not same_tests(first.splits, second.splits):
            raise ValueError(
                f"{name!r} ({first.method}) and {other!r} ({second.method}) were not tested on "
                "the same folds. Pass the fits, or give kfold the same folds and random_seed for "
                "both. Only their training rows may differ."
            )
        if fits and windows(first.splits) != windows(second.splits):
            raise ValueError(
                f"{name!r} and {other!r} were given different training rows, so it is unclear "
                f"which {next(iter(fits))!r} should get. Pass its kfold result in place of the fit."
            )
    if splits := next((result.splits for result in done.values()), ()):
        computed = [on_folds(fit, splits, effort) for fit in fits.values()]
    else:
        computed = leave_one_out(list(fits.values()), effort)
    results = {**given, **dict(zip(fits, computed, strict=True))}
    for (name, first), (other, second) in pairwise(results.items()):
        if (one := first.scored) != (two := second.scored):
            raise DataError(
                f"{name!r} predicts {list(one)} and {other!r} predicts {list(two)}, which differ "
                "in name or in value. Compare the results of loo(fit, var_names=...) for what "
                "both observe."
            )
    return results


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """Return the mixture that predicts best, from the elpd by (model, row).

    ArviZ maximises the sum over rows, which underflows on wide rows and on a million rows stops
    at weights that do not add up to 1. The mean of relative densities has the same maximum.
    """
    density = np.exp(np.maximum(pointwise - pointwise.max(axis=0), _NEGLIGIBLE))

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        mixture = weights @ density
        return -np.log(mixture).mean(), weights * (1 - (density / mixture).mean(axis=1))

    options = {"ftol": 1e-15, "gtol": 1e-12}
    start = np.zeros(len(density))
    return softmax(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def _arviz_table(results: Results, weights: str) -> pd.DataFrame:
    """Call `arviz.compare` on copies without the data, as it copies its input."""
    names, entries = list(results), list(results.values())
    shared = [field.name for field in fields(ELPDData)]
    copies = {
        str(i): ELPDDataLOO(**{name: result[name] for name in shared})
        for i, result in enumerate(entries)
    }
    method = "pseudo-bma" if weights == "stacking" else weights
    table = az.compare(copies, method=method, round_to="none")
    order = [int(i) for i in table.index]
    table["se"] = [entries[i].se for i in order]
    if weights == "stacking":
        table["weight"] = stacking_weights(np.array([entries[i].elpd_i for i in order]))
    return table.set_axis(pd.Index([names[i] for i in order], tupleize_cols=False))


def _family(result: Result) -> Hashable:
    """Return what models that differ only in their number of factors have in common."""
    return result.traits.family or object(), windows(result.splits)


def _still_rising(ranked: list[Result], families: list[Hashable], adequate: np.ndarray) -> bool:
    """Whether the best model ends a sweep that could go on, and clearly beats the smaller ones."""
    kin = np.array([family == families[0] for family in families])
    counts = np.array([result.n_factors for result in ranked])
    table, smaller = ranked[0].table, kin & (counts < counts[0])
    if not smaller.any() or adequate[smaller].any() or counts[kin].max() > counts[0]:
        return False
    limit = table.n_items - 1 if ranked[0].traits.equal_noise else most_factors(table.n_items)
    return bool(counts[0] < min(limit, table.n_obs - 2))


def _gains(ranked: list[Result], families: list[Hashable], index: pd.Index) -> pd.DataFrame:
    """Return each model's count, and its gain over the best of the next smaller count."""
    counts = [result.n_factors for result in ranked]
    gains = np.full((len(ranked), 2), np.nan)
    for i, result in enumerate(ranked):
        smaller = [j for j, f in enumerate(families) if f == families[i] and counts[j] < counts[i]]
        if smaller:
            before = ranked[max(smaller, key=counts.__getitem__)]
            gain = result.elpd_i.to_numpy() - before.elpd_i.to_numpy()
            gains[i] = gain.sum(), np.sqrt(len(gain) * gain.var())
    return pd.DataFrame({"n_factors": counts, "gain": gains[:, 0], "gain_se": gains[:, 1]}, index)


def _doubts(result: Result, ranked: list[Result]) -> list[str]:
    """List the reasons not to trust a model's place."""
    doubts, best = list(result.problems), ranked[0]
    if not isinstance(result, KFold) and any(isinstance(other, KFold) for other in ranked):
        doubts.append(
            "Other models needed K-fold, which gives a lower elpd than the LOO of this one. Raise "
            "max_refits, so that all have LOO."
        )
    if result.shortfall - best.shortfall > max(best.elpd - result.elpd, _SMALL_DIFFERENCE):
        doubts.append(
            f"Its rows are so wide that K-fold leaves its elpd about {result.shortfall:.0f} too "
            "low, which could hide that it is the best. Pass the fits with max_refits="
            f"{result.table.n_obs}, for exact LOO."
        )
    error = np.hypot(result.mcse + result.integration_error, best.mcse + best.integration_error)
    if result is not best and _STANDARD_ERRORS * error > max(
        best.elpd - result.elpd, _SMALL_DIFFERENCE
    ):
        doubts.append(
            f"Its distance from the best is within the numerical error of {error:.0f}. Raise "
            "refit_draws, or if gross outliers are the cause use likelihood='student_t'."
        )
    return doubts
