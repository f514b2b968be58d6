"""New rows, read as the fitted ones were."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from bayesfa.data import layout
from bayesfa.data.categories import code_as_fitted
from bayesfa.data.checks import sorted_values
from bayesfa.data.codes import CODES, as_written, stands_apart
from bayesfa.data.columns import declared_codes, read_numbers
from bayesfa.data.covariance import Covariance
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import name_of, portable
from bayesfa.data.lazy import is_lazy
from bayesfa.data.problems import Problem, listing, raise_problems
from bayesfa.data.table import Table
from bayesfa.errors import DataError


def prepare_new(data: Any, fitted: Table, *, missing_values: Any = None) -> Table:
    """Read new rows with the columns, missing codes and categories of a fitted table.

    Each row is judged on its own, so it is read the same alone or among others.

    Parameters
    ----------
    data : table, or one row
        Columns are matched by name, and others are ignored. An array or a list has no names and
        is matched by position. One row may be a Series, a dict or a 1-D array.
    fitted : Table
        The data of the fit.
    missing_values : list, optional
        Codes for gaps beside the fitted ones. An empty list says that all other values are real.

    Returns
    -------
    Table
        The rows under the fitted items. Wholly empty rows are in `rows` but not in `kept`.

    Raises
    ------
    DataError
        For an absent column, text, an infinity, a new category or a likely missing code.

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
    extra = declared_codes(missing_values)
    codes = fitted.missing_values if extra is None else [*(fitted.missing_values or ()), *extra]
    frame = _as_rows(data)
    names = [name_of(item) for item in fitted.items]
    positions, problems = _match_columns(frame, names, _has_labels(data))
    columns = [column for _, column in frame.items()]
    values = np.full((len(frame), len(names)), np.nan)
    for j, position in positions.items():
        if j in fitted.categories:
            numbers = code_as_fitted(columns[position], names[j], fitted.categories[j], codes)
        else:
            numbers = read_numbers(columns[position], names[j], codes)
        if isinstance(numbers, Problem):
            problems.append(numbers)
            continue
        values[:, j] = numbers
        if j not in fitted.categories and [] not in (codes, extra):
            problems += filter(None, [_check_codes(numbers, fitted, j)])
    raise_problems(problems)
    kept = np.flatnonzero(~np.isnan(values).all(axis=1))
    return Table(
        fitted.items, values[kept], portable(frame.index), kept, dict(fitted.categories), codes
    )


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
    given = [name_of(label) for label in portable(frame.columns)]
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
        layout.check_reading(frame, given)
    problems = layout.repeated_names([name for name in given if name in wanted])
    remedy = f"Add it, filled with NaN if it was not measured. The new rows have {listing(given)}."
    problems += [
        Problem(name, "Fitted columns that are absent", remedy)
        for name in names
        if name not in position
    ]
    return {j: position[name] for j, name in enumerate(names) if name in position}, problems


def _check_codes(values: np.ndarray, fitted: Table, j: int) -> Problem | None:
    """Look for customary codes that stand apart from the fitted values of item `j`."""
    suspects = np.unique(values[CODES[np.searchsorted(CODES[:-1], values)] == values])
    if len(suspects) == 0:
        return None
    if fitted.moments is None:
        known = sorted_values(fitted.require_rows("Scoring")[:, j])
    else:
        # Without the rows, normal quantiles stand in for them.
        mean = 0.0 if fitted.moments.mean is None else fitted.moments.mean[j]
        known = mean + np.sqrt(fitted.moments.covariance[j, j]) * ndtri(np.arange(1, 1000) / 1000)
    outside = suspects[(suspects < known[0]) | (suspects > known[-1])]
    found = [code for code in outside if stands_apart(code, 1, known, fitted.n_items)]
    if not found:
        return None
    return Problem(
        name_of(fitted.items[j]),
        "Likely missing codes",
        "Replace them with NaN, or declare them with missing_values=[...] in the fit. "
        "If they are real, fit with missing_values=[].",
        f"{as_written(found)} where the fitted values run from {known[0]:g} to {known[-1]:g}",
    )
