"""`compare`: the table that ranks models."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.comparison.choice import (
    SMALL_DIFFERENCE,
    STANDARD_ERRORS,
    Choice,
    Chooser,
    error_limits,
)
from bayesfa.comparison.folds import same_tests, windows
from bayesfa.comparison.jobs import Effort
from bayesfa.comparison.model_weights import arviz_table
from bayesfa.comparison.pointwise import KFold, Provenance, Result, shares
from bayesfa.comparison.sameness import require_same_counting, require_same_data
from bayesfa.comparison.validation import MAX_REFITS, leave_one_out, on_folds
from bayesfa.core.errors import ConvergenceWarning, DataError
from bayesfa.core.options import as_seed, one_of
from bayesfa.core.saved import settings_of, table_of
from bayesfa.core.views import require_all_groups
from bayesfa.models.identification import most_factors
from bayesfa.sampling.run import mean_sweeps

WEIGHTS = ("stacking", "bb-pseudo-bma", "pseudo-bma")
# Exact LOO refits every row, and each refit goes through every cell. It stands in for folds that
# are too coarse while the product stays below this, as for 100 rows of 100 items.
_EXACT_WORK = 1_000_000
# Refits take as many sweeps for a draw as their fit, and any beyond these add to the work.
_USUAL_SWEEPS = 8

Results = dict[Hashable, Result]


def compare(
    fits: Mapping[Any, xr.DataTree | Result],
    *,
    weights: str = "stacking",
    max_refits: int | None = None,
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
    max_refits : int, optional
        As in `loo`. By default 20, but if the folds are then too coarse to choose a model, a small
        table gets exact LOO after all.
    refit_draws, max_draws, cores, random_seed, progressbar
        As in `loo`.

    Returns
    -------
    pandas.DataFrame
        The table of `arviz.compare`, best first and not rounded. It also has each model's
        ``method``, its numerical ``error``, and a ``warning`` that is empty unless the ranking is
        unreliable. ``smallest_adequate`` marks the smallest model that the data cannot tell from
        the best, and that is no special case of a rejected one. It marks none if the elpd still
        rises at the end of a sweep, or if numerical error could decide the choice, as ``warning``
        then says. Where models differ only in ``n_factors``, ``gain`` and ``gain_se`` give the rise
        in elpd from the next smaller count. That of two levels is the sum of theirs.

    Raises
    ------
    DataError
        If the fits differ in their rows, items or values, in which items are ordinal or counts,
        or in their clusters, weights or times.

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
    limit = MAX_REFITS if max_refits is None else max_refits
    effort = Effort(cores, progressbar, as_seed(random_seed), refit_draws, limit, max_draws)
    results = cross_validated(fits, effort)
    table, reasons, is_precise = _ranking(results, weights)
    if max_refits is None and not is_precise and (n_rows := _exact_refits(fits, results)):
        results = cross_validated(fits, replace(effort, max_refits=n_rows))
        table, reasons, _ = _ranking(results, weights)
    if named := [f"{name!r}: {r}" for name, r in zip(table.index, reasons, strict=True) if r]:
        message = "\n".join(["The ranking is unreliable.", *named])
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return table


def _exact_refits(given: Mapping[Any, Any], results: Results) -> int:
    """Return the rows of a small table that `compare` itself moved to K-fold, and otherwise 0."""
    table = next(iter(results.values())).table
    # Only a lone row is bridged, so refits of whole clusters would be as coarse as the folds.
    are_rows = next(iter(results.values())).units.are_rows
    if not are_rows or any(isinstance(entry, KFold) for entry in given.values()):
        return 0
    # A refit of counts goes through every cell in every sweep, so that would take hours.
    if table.counts:
        return 0
    is_folded = any(isinstance(result, KFold) for result in results.values())
    fits = (entry for entry in given.values() if isinstance(entry, xr.DataTree))
    slowness = max(max(map(mean_sweeps, fits), default=0) / _USUAL_SWEEPS, 1)
    work = table.n_obs**2 * table.n_items * slowness
    return table.n_obs if is_folded and work <= _EXACT_WORK else 0


def _ranking(results: Results, weights: str) -> tuple[pd.DataFrame, list[str], bool]:
    """Return the table, each row's reasons for doubt, and whether numerical error is harmless."""
    table = arviz_table(results, weights)
    ranked = [results[name] for name in table.index]
    table["method"] = [result.method for result in ranked]
    table["error"] = [r.mcse + r.integration_error + r.shortfall for r in ranked]
    families = [_family(result) for result in ranked]
    if len(set(families)) < len(families):
        table[["n_factors", "gain", "gain_se"]] = _gains(ranked, families, table.index)
    is_sweep = len(set(families)) == 1 and len({result.n_factors for result in ranked}) > 1
    chooser = Chooser(ranked, table["n_factors" if is_sweep else "p"].to_numpy())
    choice, is_settled = chooser.choice(), chooser.is_settled()

    marked, advice = choice.smallest, _passed_over(choice, table.index)
    numerical = [numerical_doubts(result, ranked) for result in ranked]
    if not is_settled:
        marked, worst = None, int(np.abs(error_limits(ranked)).max(axis=1).argmax())
        numerical[worst].append("Its numerical error could decide the choice, so none is marked.")
        if len(numerical[worst]) == 1 and not ranked[worst].problems:
            numerical[worst].append(_remedy(ranked[worst]))
    elif marked is not None and _still_rising(ranked, families, choice):
        if _ends_the_table(ranked, families, choice):
            advice[marked], marked = "The elpd still rises at this count. Sweep more factors.", None
        else:
            advice[marked] = "No larger model of this kind was tried, and one may do better."
    elif marked is not None and is_sweep and chooser.sizes[marked] == chooser.sizes.min() > 1:
        advice[marked] = "Fewer factors may do as well. Sweep them too."

    reasons = [" ".join([*r.problems, *own]) for r, own in zip(ranked, numerical, strict=True)]
    table["smallest_adequate"] = np.arange(len(table)) == marked
    table["warning"] = [
        f"{reason and f'Ranking unreliable: {reason}'} {advice.get(row, '')}".strip()
        for row, reason in enumerate(reasons)
    ]
    return table, reasons, not any(numerical)


def _passed_over(choice: Choice, names: pd.Index) -> dict[int, str]:
    """Say why models that look adequate are not marked."""
    notes = {}
    for model, (outer, better) in choice.passed_over.items():
        within = "" if outer == model else f"a special case of {names[outer]!r}, which is "
        notes[model] = f"Not adequate: it is {within}clearly worse than {names[better]!r}."
    return notes


def cross_validated(given: Mapping[Any, Any], effort: Effort) -> Results:
    """Cross-validate the fits in the way that the results among them were."""
    for name, entry in given.items():
        if not isinstance(entry, xr.DataTree | Provenance):
            raise TypeError(
                f"{name!r} is a {type(entry).__name__}. compare takes fits from bayesfa.sample or "
                "align, and results of bayesfa.loo or kfold."
            )
    fits = {name: entry for name, entry in given.items() if isinstance(entry, xr.DataTree)}
    done = {name: entry for name, entry in given.items() if name not in fits}
    for fit in fits.values():
        require_all_groups(fit, "compare")
    require_same_data({n: table_of(e) if n in fits else e.table for n, e in given.items()})
    require_same_counting(
        {n: settings_of(e) if n in fits else e.settings for n, e in given.items()}
    )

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


def _family(result: Result) -> Hashable:
    """Return what models that differ only in their number of factors have in common."""
    return result.traits.family or object(), windows(result.splits)


def _still_rising(ranked: list[Result], families: list[Hashable], choice: Choice) -> bool:
    """Whether the chosen model ends a sweep that could go on, and beats the smaller ones."""
    assert choice.smallest is not None
    chosen = ranked[choice.smallest]
    kin = np.array([family == families[choice.smallest] for family in families])
    counts = np.array([result.n_factors for result in ranked])
    table, smaller = chosen.table, kin & (counts < chosen.n_factors)
    if not smaller.any() or choice.adequate[smaller].any() or counts[kin].max() > chosen.n_factors:
        return False
    limit = table.n_items - 1 if chosen.traits.equal_noise else most_factors(table.n_items)
    return bool(chosen.n_factors < min(limit, table.n_obs - 2))


def _ends_the_table(ranked: list[Result], families: list[Hashable], choice: Choice) -> bool:
    """Whether all rivals of the chosen model are clearly worse, and smaller or swept themselves.

    Otherwise the table asks which kind of model is best, and not how many factors there are.
    """
    assert choice.smallest is not None
    count = ranked[choice.smallest].n_factors
    alone = [row for row, family in enumerate(families) if families.count(family) == 1]
    return not choice.adequate[alone].any() and all(ranked[r].n_factors < count for r in alone)


def gain_over(result: Result, before: Result) -> tuple[float, float]:
    """Return by how much a result's elpd exceeds another's, and the standard error of that."""
    gain = shares(result) - shares(before)
    return gain.sum(), np.sqrt(len(gain) * gain.var())


def _gains(ranked: list[Result], families: list[Hashable], index: pd.Index) -> pd.DataFrame:
    """Return each model's count, and its gain over the best of the next smaller count."""
    counts = [result.n_factors for result in ranked]
    gains = np.full((len(ranked), 2), np.nan)
    for i, result in enumerate(ranked):
        smaller = [j for j, f in enumerate(families) if f == families[i] and counts[j] < counts[i]]
        if smaller:
            before = ranked[max(smaller, key=counts.__getitem__)]
            gains[i] = gain_over(result, before)
    return pd.DataFrame({"n_factors": counts, "gain": gains[:, 0], "gain_se": gains[:, 1]}, index)


def _remedy(result: Result) -> str:
    """Say how to lessen the largest of a result's numerical errors."""
    if result.units.are_rows and result.shortfall > result.mcse + result.integration_error:
        return f"Pass the fits with max_refits={result.table.n_obs}, for exact LOO."
    return "Raise refit_draws, or if gross outliers are the cause use likelihood='student_t'."


def numerical_doubts(result: Result, ranked: list[Result]) -> list[str]:
    """List the ways in which the method may have given a model too high or too low a place."""
    doubts, best = [], ranked[0]
    distance = max(best.elpd - result.elpd, SMALL_DIFFERENCE)
    if not isinstance(result, KFold) and any(isinstance(other, KFold) for other in ranked):
        doubts.append(
            "Other models needed K-fold, which gives a lower elpd than the LOO of this one. Raise "
            "max_refits, so that all have LOO."
        )
    error = np.hypot(result.mcse + result.integration_error, best.mcse + best.integration_error)
    if result.shortfall - best.shortfall > distance:
        refits = "K-fold leaves" if isinstance(result, KFold) else "refits leave"
        doubts.append(
            f"Its rows are so wide that {refits} its elpd about {result.shortfall:.0f} too "
            f"low, which could hide that it is the best. {_remedy(result)}"
        )
    elif result is not best and STANDARD_ERRORS * error > distance:
        doubts.append(
            f"Its distance from the best is within the numerical error of {error:.0f}. "
            + _remedy(result)
        )
    return doubts
