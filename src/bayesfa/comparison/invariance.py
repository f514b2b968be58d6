"""`invariance_table`: the fit of several models, and its change from each to the next."""

import warnings
from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.comparison.jobs import Effort
from bayesfa.comparison.ladder import COLUMNS, InvarianceTable
from bayesfa.comparison.pointwise import KFold
from bayesfa.comparison.ranking import cross_validated, gain_over, numerical_doubts
from bayesfa.comparison.sameness import require_same_data, same_saturated_model
from bayesfa.comparison.validation import MAX_REFITS, run_problems
from bayesfa.core.errors import ConvergenceWarning
from bayesfa.core.estimates import Entry
from bayesfa.core.levels import LEVELS
from bayesfa.core.options import as_seed, true_or_false
from bayesfa.core.saved import is_adjusted, levels_in, settings_of, table_of
from bayesfa.core.table import Table
from bayesfa.core.views import require_all_groups
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.goodness import fit_indices

# Each column's row in `fit_indices`.
_INDICES = {name: name for name in ("chi_square", "df", "cfi", "rmsea")} | {"srmr": "srmr_of_mean"}
_INDICES |= {f"srmr_{level}": f"srmr_of_mean[{level}]" for level in LEVELS}
_SCALED = (
    "The indices are robust, and a change in chi-square is Satorra and Bentler's scaled difference."
)
_LATENT = (
    "The indices are those of the ordinal items' latent responses. Their chi-squares are scaled, "
    "so a difference would be no test, and none is given."
)
_EFFECTIVE = "df is from the effective number of parameters, so a change in chi-square is no test."
_MIXED = (
    "Only one of this model and the one before is robust, so their chi-squares have no difference. "
    "Sample all with the same robust=True or robust=False."
)
_NO_SCALE = "The scaled difference in chi-square from the model before is undefined."
_OTHER_MOMENTS = (
    "Its groups, levels or covariates are not those of the model before, so only elpd can be "
    "compared."
)


class _Rung(NamedTuple):
    """One model's indices. `plain` is its chi-square before a robust scaling, if it has one."""

    table: Table
    components: set[tuple[str, int]]
    values: pd.Series
    plain: float | None
    counts_df: bool
    notes: list[str]


def _components(fit: xr.DataTree) -> set[tuple[str, int]]:
    """Return each item with the levels at which it varies, if the model has two."""
    if (levels := levels_in(settings_of(fit))) is None:
        return set()
    return set(zip(table_of(fit).items[levels.item_of].astype(str), levels.level_of, strict=True))


def _rung(fit: xr.DataTree, seed: int) -> _Rung:
    indices, table = fit_indices(fit, random_seed=seed), table_of(fit)
    means, remarks = indices["mean"], indices.attrs["notes"]
    values = pd.Series({name: means[row] for name, row in _INDICES.items() if row in means})
    missing: dict[str, list[str]] = {}
    for name in values.index[values.isna()]:
        missing.setdefault(remarks[_INDICES[name]], []).append(name)
    notes = [f"{', '.join(names)} {reason}." for reason, names in missing.items()]
    plain, counts_df = None, "df" not in remarks
    if not np.isnan(values["chi_square"]):
        if table.is_ordinal.any():
            notes.append(_LATENT)
        elif is_adjusted(fit):
            unscaled = fit_indices(own_posterior(fit), random_seed=seed)
            plain = float(unscaled["mean"]["chi_square"])
            notes.append(_SCALED)
        if not counts_df:
            notes.append(_EFFECTIVE)
    return _Rung(table, _components(fit), values, plain, counts_df, notes)


def scaled_difference(plain: np.ndarray, scaled: np.ndarray, df: np.ndarray) -> float:
    """Return Satorra and Bentler's (2001) change in chi-square from one model to a second.

    With each model's scaling c = plain / scaled, the change in the plain statistic is divided by
    (c2 df2 - c1 df1) / (df2 - df1). It is NaN unless that is positive.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.diff(np.where(df > 0, df * plain / scaled, 0))[0] / np.diff(df)[0]
    return np.diff(plain)[0] / scale if 0 < scale < np.inf else np.nan


def _chi_square_change(before: _Rung, after: _Rung) -> Entry:
    scaled, df = (np.array([before.values[n], after.values[n]]) for n in ("chi_square", "df"))
    if np.isnan(scaled).any() or after.table.is_ordinal.any():
        return Entry(np.nan)
    if before.plain is None and after.plain is None:
        return Entry(scaled[1] - scaled[0])
    if before.plain is None or after.plain is None:
        return Entry(np.nan, _MIXED)
    # The scaling divides by the change in df, so an estimated one will not do.
    if not (before.counts_df and after.counts_df):
        return Entry(np.nan, _NO_SCALE)
    change = scaled_difference(np.array([before.plain, after.plain]), scaled, df)
    return Entry(change, _NO_SCALE if np.isnan(change) else "")


def _index_columns(rungs: list[_Rung]) -> tuple[pd.DataFrame, list[list[str]]]:
    """Return the indices with their changes, and each row's notes."""
    values, notes = pd.DataFrame([r.values.to_dict() for r in rungs]), [[*r.notes] for r in rungs]
    changes = values.diff()
    for row, (before, after) in enumerate(pairwise(rungs), 1):
        if before.components == after.components and same_saturated_model(
            before.table, after.table
        ):
            changes.loc[row, "chi_square"], note = _chi_square_change(before, after)
        else:
            changes.loc[row], note = np.nan, _OTHER_MOMENTS
        if note:
            notes[row].append(note)
    return values.join(changes.add_prefix("delta_")), notes


def invariance_table(
    fits: Mapping[Any, xr.DataTree],
    *,
    elpd: bool = True,
    max_refits: int = MAX_REFITS,
    refit_draws: int | None = None,
    max_draws: int | None = None,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
    progressbar: bool = True,
) -> InvarianceTable:
    """Tabulate the fit of several models of the same data, with its change from each to the next.

    Parameters
    ----------
    fits : dict
        The fits by name, in the order of the rows: usually from the freest to the strictest.
    elpd : bool, default True
        Whether to cross-validate, as `compare` does. Fits of a `Covariance` have no elpd.
    max_refits, refit_draws, max_draws, cores, random_seed, progressbar
        As in `loo`.

    Returns
    -------
    InvarianceTable
        A DataFrame of ``chi_square``, ``df``, ``cfi``, ``rmsea``, ``srmr`` and ``elpd``. Each is
        followed by its change from the row before, such as ``delta_cfi``, and ``delta_elpd_se`` is
        the standard error of the last. The indices are the means of `fit_indices`, with its
        ``srmr_of_mean``; two levels have ``srmr_within`` and ``srmr_between``. Between robust fits
        ``delta_chi_square`` is the scaled difference, and with ordinal items there is none.
        ``attrs["notes"]`` says by row what is missing or in doubt. ``to_latex``, ``to_markdown``,
        ``to_html`` and ``to_text`` include those notes.

    Raises
    ------
    DataError
        If the fits are of different data, as in `compare`.

    Warns
    -----
    ConvergenceWarning
        If a fit has not converged, or its elpd is unreliable.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pupils, fits = bfa.datasets.holzinger_swineford(background=True), {}
    >>> for level in ("metric", "scalar"):
    ...     model = bfa.confirmatory(pupils, "f =~ x4 + x5 + x6", group="school", invariance=level)
    ...     fits[level] = bfa.sample(model, robust=False, random_seed=1, progressbar=False)
    >>> bfa.invariance_table(fits, elpd=False)["df"].tolist()
    [2.0, 4.0]
    """
    if not isinstance(fits, Mapping) or isinstance(fits, xr.DataTree) or not fits:
        raise TypeError(
            "invariance_table takes a dict of fits by name, such as {'metric': a, 'scalar': b}."
        )
    for name, fit in fits.items():
        if not isinstance(fit, xr.DataTree):
            raise TypeError(f"{name!r} is a {type(fit).__name__}, and no fit from bayesfa.sample.")
        require_all_groups(fit, "invariance_table")
    elpd = true_or_false(elpd, "elpd")
    effort = Effort(cores, progressbar, as_seed(random_seed), refit_draws, max_refits, max_draws)
    require_same_data({name: table_of(fit) for name, fit in fits.items()}, needs_rows=False)

    rungs = [_rung(fit, effort.seed) for fit in fits.values()]
    columns, notes = _index_columns(rungs)
    if elpd and rungs[0].table.values is not None:
        results = list(cross_validated(fits, effort).values())
        columns["elpd"] = [result.elpd for result in results]
        gains = [gain_over(after, before) for before, after in pairwise(results)]
        columns[["delta_elpd", "delta_elpd_se"]] = np.array([(np.nan, np.nan), *gains])
        ranked = sorted(results, key=lambda result: -result.elpd)
        problems = [[*result.problems, *numerical_doubts(result, ranked)] for result in results]
        for own, result in zip(notes, results, strict=True):
            if isinstance(result, KFold):
                own.append(f"elpd is from {result.n_folds}-fold cross-validation.")
    else:
        problems = [run_problems(own_posterior(fit)) for fit in fits.values()]
        for own in notes if elpd else ():
            own.append("There is no elpd, since a covariance matrix has no rows to leave out.")

    index = pd.Index(list(fits), name="model", tupleize_cols=False)
    shown = [name for name in COLUMNS if name in columns or "elpd" in name]
    table = InvarianceTable(columns.reindex(columns=shown).set_axis(index))
    table.attrs["notes"] = _reported(list(fits), notes, problems)
    return table


def _reported(
    names: list[Hashable], notes: list[list[str]], problems: list[list[str]]
) -> dict[Hashable, list[str]]:
    """Warn of the problems, and return them with the notes by name."""
    doubts = {name: " ".join(own) for name, own in zip(names, problems, strict=True) if own}
    if doubts:
        lines = [f"{name!r}: {doubt}" for name, doubt in doubts.items()]
        warnings.warn("\n".join(["The table is unreliable.", *lines]), ConvergenceWarning, 3)
    by_name = dict(zip(names, notes, strict=True))
    for name, doubt in doubts.items():
        by_name[name].insert(0, f"UNRELIABLE. {doubt}")
    return {name: own for name, own in by_name.items() if own}
