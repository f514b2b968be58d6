"""New rows, read as the fitted ones were."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import coding, misread
from bayesfa.data.annotated import annotated_frame, is_annotated
from bayesfa.data.categories import code_as_fitted
from bayesfa.data.collection import read_scheme
from bayesfa.data.columns import read_numbers
from bayesfa.data.covariance import Covariance
from bayesfa.data.frames import as_frame
from bayesfa.data.kinds import count_problem
from bayesfa.data.labels import name_of, names_of, portable
from bayesfa.data.lazy import is_lazy
from bayesfa.data.missing import MissingCodes, declared_codes
from bayesfa.data.offsets import offset_cells, without_offset
from bayesfa.data.problems import Problem, as_typed, listing, raise_problems
from bayesfa.data.screening.strays import CODES

# A value is far if it is outside the fitted range and this many SDs from the fitted mean.
_FAR_SDS = 3
# Real extremes are rare: it takes this many far values, and this share, to suggest other units.
_FAR_COUNT, _FAR_SHARE, _MOST = 4, 0.25, 0.75
# One value is enough if it is this many times the fitted range's width outside it.
_FAR_RANGES = 3
# Smaller units show as a spread this many times too narrow, given enough rows to measure it.
_NARROW, _NARROW_ROWS = 8, 20
# An exposure 20 times beyond any fitted one suggests another unit.
_FAR_OFFSET = 3.0
_SDS_PER_IQR = 2 * ndtri(0.75)


def prepare_new(
    data: Any,
    fitted: Table,
    *,
    missing_values: Any = None,
    offset: Any = None,
    clustered: bool = False,
) -> Table:
    """Read new rows with the columns, missing codes and categories of a fitted table.

    Each row is read the same alone or among others.

    Parameters
    ----------
    data : table, or one row
        Columns are matched by name, and others are ignored. An array or a list has no names and
        is matched by position. One row may be a Series, a dict or a 1-D array. The group and the
        covariates must be named columns, which an AnnData or MuData has in `obs`.
    fitted : Table
        The data of the fit.
    missing_values : list or dict, optional
        Codes for gaps beside the fitted ones: a list for every column, or ``{column: codes}``.
        An empty list says that all other values are real.
    offset : optional
        The log exposure of the counts. By default the column that held the fitted one.
    clustered : bool
        Whether the rows need their clusters, from the column that held the fitted ones.

    Returns
    -------
    Table
        The rows under the fitted items. Wholly empty rows are in `rows` but not in `kept`.

    Raises
    ------
    DataError
        For an absent column, text, an infinity, a likely missing code, or a new category whose
        place in the order is unknown.

    Warns
    -----
    UserWarning
        If values are far outside the fitted ones, or a new category is read as its neighbour.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> from bayesfa.data import prepare, prepare_new
    >>> scores = bfa.datasets.holzinger_swineford()
    >>> prepare_new(scores.iloc[300], prepare(scores.iloc[:300])).rows
    array([300])
    """
    if isinstance(data, Covariance) or is_lazy(data):
        raise DataError(
            "New data must be rows in memory. A Covariance has none; for Dask use .compute()."
        )
    named = offset if isinstance(offset, str) else fitted.offset_column if offset is None else None
    if is_annotated(data):
        wanted = [named] if named is not None and named in data.obs else []
        wanted += [fitted.scheme.columns["cluster"]] if clustered else []
        needed = [*coding.needed_columns(fitted.background), *wanted]
        data = annotated_frame(data, needed, fitted.items)
    frame = _as_rows(data)
    if not isinstance(data, Table):
        offset = _offset_of_rows(data, frame, offset, fitted)
    names, labels = names_of(fitted.items), _cluster_column(frame, fitted) if clustered else None
    beside = {} if isinstance(data, Table) else coding.columns_in(frame, fitted.background)
    extra = declared_codes(missing_values, [*names, *beside, *portable(frame.columns)])
    extra = replace(extra, beside=list(beside))
    codes = MissingCodes.of_table(fitted).adding(extra)
    frame = frame.iloc[:, ~np.isin(names_of(portable(frame.columns)), list(beside))]
    positions, problems = _match_columns(frame, names, _has_labels(data) or bool(beside))
    values, stand_ins = np.full((len(frame), len(names)), np.nan), []
    for j, position in positions.items():
        column, name = frame.iloc[:, position], names[j]
        if j in fitted.categories:
            read: Any = code_as_fitted(column, name, fitted, j, codes.of(name))
        else:
            read = read_numbers(column, name, codes.of(name))
        if isinstance(read, Problem):
            problems.append(read)
        elif j in fitted.categories:
            values[:, j] = read[0]
            stand_ins += [f"{new!r} as {old!r} in {name!r}" for new, old in read[1].items()]
        else:
            values[:, j] = read
            if j in fitted.counts:
                problems += filter(None, [count_problem(np.sort(read[~np.isnan(read)]), name)])
            if [] not in (codes.of(name), extra.of(name)):
                problems += filter(None, [_check_codes(read, fitted, j)])
    if problems:
        misread.check_header_rows(frame)
    raise_problems(extra.advise(problems, names))
    if stand_ins:
        _warn(
            f"Categories that the fit did not see are read as a neighbour: {', '.join(stand_ins)}."
        )
    kept = np.flatnonzero(~np.isnan(values).all(axis=1))
    if isinstance(data, Table):
        kept, group, regressors = data.kept, data.group, data.regressors
    else:
        if beside:
            # Its group and covariates say something of a row that has no answers.
            kept = np.union1d(kept, np.flatnonzero(np.all([c.notna() for c in beside.values()], 0)))
        elif offset is not None:
            # An empty row's counts are imputed at its own exposure.
            kept = np.arange(len(values))
        beside = {name: column.iloc[kept] for name, column in beside.items()}
        group, regressors = coding.apply(fitted.background, beside)
    if far := _far_items(values, fitted) + _far_regressors(regressors, fitted, codes):
        _warn(
            f"The new rows are far outside the fitted data in {listing(far)}. Check that they are "
            "in the same units as the fitted rows, and not standardised or rescaled."
        )
    table = Table(fitted.items, values[kept], portable(frame.index), kept, dict(fitted.categories))
    table = replace(table, group=group, regressors=regressors, background=fitted.background)
    table = replace(table, counts=fitted.counts, skewed=fitted.skewed)
    if labels is not None and table.n_obs:
        scheme = read_scheme({"cluster": labels.iloc[kept]}, codes, [name_of(labels.name)])
        table = replace(table, scheme=scheme)
    if isinstance(data, Table):
        table = replace(table, offset=data.offset)
    elif offset is not None and table.n_obs:
        table = replace(table, offset=offset_cells(offset, table))
        _check_exposure(table, fitted)
    return codes.kept_in(table)


def _cluster_column(frame: pd.DataFrame, fitted: Table) -> pd.Series:
    name = fitted.scheme.columns["cluster"]
    fault = "The clusters, which new rows of a two-level fit need too"
    return coding.named_columns(frame, [name], fault)[name].rename(name)


def _offset_of_rows(data: Any, frame: pd.DataFrame, offset: Any, fitted: Table) -> Any:
    """Return the new rows' offset by input row, if the fit has one."""
    if fitted.offset is None:
        if offset is not None:
            raise DataError("This fit has no offset, so new rows take none. Leave offset= out.")
        return None
    if offset is None:
        if fitted.offset_column not in names_of(portable(frame.columns)):
            column = f", or add the column {fitted.offset_column!r}" * bool(fitted.offset_column)
            raise DataError(
                "The fitted counts have an offset, so the new rows need theirs. Pass "
                f"offset=np.log(exposure), in the same units{column}."
            )
        offset = fitted.offset_column
    if isinstance(offset, Real):
        return np.full(len(frame), offset)
    is_unlabelled = (
        not _has_labels(data) and not isinstance(offset, str) and frame.columns.dtype == int
    )
    return without_offset(frame.to_numpy() if is_unlabelled else frame, offset)[1]


def _check_exposure(new: Table, fitted: Table) -> None:
    """Warn of an offset that seems to be in other units than the fitted one."""
    own, old = (table.offset_of_cells[:, table.is_count] for table in (new, fitted))
    if not old.min() - _FAR_OFFSET < np.median(own) < old.max() + _FAR_OFFSET:
        _warn(
            f"The new offsets lie around {np.median(own):.3g}, and the fitted ones run from "
            f"{old.min():.3g} to {old.max():.3g}. Check that both are logarithms of the same unit."
        )


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def _as_rows(data: Any) -> pd.DataFrame:
    """Return a DataFrame, taking anything of one dimension for a single row."""
    if isinstance(data, Table):
        frame = pd.DataFrame(data.require_rows("Scoring"), index=data.kept)
        for j, labels in data.categories.items():
            frame[j] = frame[j].map(dict(enumerate(labels)))
        frame = frame.reindex(range(len(data.rows)))
        return frame.set_axis(data.rows, axis=0).set_axis(data.items, axis=1)
    if isinstance(data, xr.DataArray) and data.ndim == 1:
        data = data.to_series().rename(None)
    if isinstance(data, pd.Series):
        return data.to_frame().T
    if isinstance(data, np.ndarray) and data.ndim == 1 and not data.dtype.names:
        return as_frame(data[None, :])
    if isinstance(data, Mapping | list | tuple) and len(data):
        cells = data.values() if isinstance(data, Mapping) else data
        if all(map(pd.api.types.is_scalar, cells)):
            return as_frame([data])
    return as_frame(data)


def _has_labels(data: Any) -> bool:
    if isinstance(data, xr.DataArray):
        return data.dims[-1] in data.coords
    return isinstance(data, pd.DataFrame | pd.Series | Mapping | Table)


def _match_columns(
    frame: pd.DataFrame, names: list[str], is_labelled: bool
) -> tuple[dict[int, int], list[Problem]]:
    """Return the position in `frame` of each fitted item that it has once."""
    given = names_of(portable(frame.columns))
    is_numbered = frame.columns.equals(pd.RangeIndex(len(given)))
    # In pandas the labels 0, 1, ... are names if the fit has such names too.
    if is_numbered and not (is_labelled and set(given) & set(names)):
        if len(given) != len(names):
            raise DataError(
                f"The new rows have {len(given)} unnamed columns, and the fit has {len(names)}: "
                f"{listing(names)}. Give these in order, or pass a DataFrame with their names."
            )
        return {j: j for j in range(len(names))}, []
    wanted = set(names)
    position = {name: k for k, name in enumerate(given)}
    if len(given) == 1 and not wanted & set(given):
        misread.check_reading(frame, given)
    problems = misread.repeated_names([name for name in given if name in wanted])
    remedy = f"Add it, filled with NaN if it was not measured. The new rows have {listing(given)}."
    problems += [
        Problem(name, "Fitted columns that are absent", remedy)
        for name in names
        if name not in position
    ]
    return {j: position[name] for j, name in enumerate(names) if name in position}, problems


def _fitted_values(fitted: Table, j: int) -> np.ndarray:
    """Return the sorted values of item `j`. Without the rows, normal quantiles stand in."""
    if fitted.moments is None:
        column = fitted.require_rows("Scoring")[:, j]
        return np.sort(column[~np.isnan(column)])
    mean = 0.0 if fitted.moments.mean is None else fitted.moments.mean[j]
    return mean + np.sqrt(fitted.moments.covariance[j, j]) * ndtri(np.arange(1, 1000) / 1000)


def _far_items(values: np.ndarray, fitted: Table) -> list[str]:
    """Return the continuous items whose new values seem to be on another scale."""
    far, seen, odd = np.zeros((3, fitted.n_items))
    for j in np.flatnonzero(~(fitted.is_ordinal | fitted.is_count)).tolist():
        new, old = values[~np.isnan(values[:, j]), j], _fitted_values(fitted, j)
        beyond = np.maximum(old[0] - new, new - old[-1]) / (old[-1] - old[0])
        # Quartiles, because one fitted outlier would make any new spread look narrow.
        spread = old[3 * len(old) // 4] - old[len(old) // 4]
        is_narrow = len(new) >= _NARROW_ROWS and 0 < new.std() < spread / _SDS_PER_IQR / _NARROW
        if j in fitted.skewed:
            # A long tail reaches far beyond the fitted range, but not with most of its values.
            odd[j] = is_narrow or np.sum(beyond > 0) >= max(_FAR_COUNT, _MOST * len(new))
            continue
        odd[j] = is_narrow or np.any(beyond > _FAR_RANGES)
        far[j] = np.sum((beyond > 0) & (np.abs(new - old.mean()) > _FAR_SDS * old.std()))
        seen[j] = len(new)
    # A few rows can show other units only across their items.
    is_general = far.sum() >= max(_FAR_COUNT, _FAR_SHARE * seen.sum())
    enough = 1 if is_general else np.maximum(_FAR_COUNT, _FAR_SHARE * seen)
    return names_of(fitted.items[(odd > 0) | (far >= enough)])


def _far_regressors(new: np.ndarray | None, fitted: Table, codes: MissingCodes) -> list[str]:
    """Return the regressors that seem to be on another scale, and refuse their missing codes."""
    if new is None or fitted.regressors is None:
        return []
    old = Table(np.array(coding.regressor_names(fitted.background.coding)), fitted.regressors)
    problems = []
    for j, name in enumerate(old.items.tolist()):
        column = fitted.regressors[:, j]
        # A category is not far, however rare it is.
        if np.isin(column, (0, 1)).all() and np.isin(new[:, j], (0, 1)).all():
            new = np.where(np.arange(old.n_items) == j, np.nan, new)
            continue
        own = codes.of(name)
        found = np.intersect1d(new[:, j], [c for c in own or () if not isinstance(c, str)])
        found = np.setdiff1d(found, column).tolist()
        found += coding.likely_codes(new[:, j], np.sort(column)) if own != [] else []
        if found:
            detail = listing([as_typed(code) for code in dict.fromkeys(found)])
            problems.append(Problem(name, "Missing codes", coding.FILL_OR_DROP, detail))
    raise_problems(problems)
    return _far_items(new, old)


def _check_codes(values: np.ndarray, fitted: Table, j: int) -> Problem | None:
    """Look for customary codes that stand apart from the fitted values of item `j`."""
    if not np.isin(values, CODES).any():
        return None
    known = _fitted_values(fitted, j)
    found = [as_typed(code) for code in coding.likely_codes(values, known)]
    if not found:
        return None
    return Problem(
        name_of(fitted.items[j]),
        "Likely missing codes",
        "If they are real, pass missing_values=[], which keeps the codes of the fit.",
        f"{listing(found)} where the fitted values run from {known[0]:g} to {known[-1]:g}",
        found,
    )
