"""Reading the columns that say how the rows were collected: clusters, strata, weights and time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.scheme import INDEX, Scheme, Units
from bayesfa.core.table import Table
from bayesfa.data import coding
from bayesfa.data.collinear import check_distinct
from bayesfa.data.columns import (
    distinct_cells,
    is_declared,
    is_ordered,
    label_key,
    number_in,
    plain,
    read_numbers,
)
from bayesfa.data.labels import name_of, names_of, portable
from bayesfa.data.missing import MissingCodes
from bayesfa.data.problems import Problem, listing, raise_problems

KEYWORDS = ("cluster", "strata", "weights", "time")
# With fewer, a variance between them is too rough even for a t-like allowance.
LEAST_CLUSTERS, LEAST_PER_GROUP, LEAST_PERIODS = 10, 5, 20
_FILL_OR_DROP = "Every row needs a value here. Fill them in, or drop these rows."


def time_index(data: Any) -> pd.Series | None:
    """Return the times in a table's row labels, if there are enough of them to make a series."""
    index = data.index if isinstance(data, pd.DataFrame) else None
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) or index.nunique() < LEAST_PERIODS:
        return None
    if index.hasnans:
        raise DataError(
            f"The row labels are times, and {index.isna().sum()} of them are missing. Fill them in "
            "or drop these rows, or pass time=False if the rows are not a series."
        )
    return index.to_series(name=INDEX)


def read_scheme(
    columns: Mapping[str, pd.Series], codes: MissingCodes, trusted: list[str]
) -> Scheme:
    """Return the scheme that these columns describe. They are given by keyword."""
    if "strata" in columns and "time" in columns and "cluster" not in columns:
        raise DataError(
            "strata= divides independent rows or clusters, and time= says that the rows form one "
            "series. If each unit has a series of its own, name the units in cluster=."
        )
    readers = {"cluster": _labels, "strata": _labels, "weights": _weights, "time": _periods}
    read = {}
    for keyword, column in columns.items():
        name = name_of(column.name)
        # An ID or a time may well equal a code that is meant for the answers.
        own = codes.of(name) if keyword == "weights" else codes.own.get(name)
        problem = _gaps(column, name, own, is_trusted=name in trusted)
        read[keyword] = problem or readers[keyword](column, name)
    raise_problems([found for found in read.values() if isinstance(found, Problem)])
    arrays: dict[str, Any] = dict.fromkeys(KEYWORDS) | read
    return Scheme(
        arrays["cluster"],
        arrays["strata"],
        arrays["weights"],
        None if "cluster" in columns else arrays["time"],
        columns={keyword: name_of(column.name) for keyword, column in columns.items()},
    )


def _gaps(
    column: pd.Series, name: str, codes: list[Any] | None, *, is_trusted: bool
) -> Problem | None:
    """Refuse gaps, and negative numbers, which mostly stand for them."""
    if isinstance(found := distinct_cells(column, name), Problem):
        return found
    positions, cells = found
    numbers = np.array([0.0 if (x := number_in(cell)) is None else x for cell in cells])
    is_gap = np.isnan(numbers) | np.array([is_declared(cell, codes) for cell in cells], bool)
    if (empty := np.append(is_gap, True)[positions]).any():
        return Problem(name, "Gaps", _FILL_OR_DROP, coding.rows_of(column, empty))
    if (negative := (numbers < 0)[positions]).any() and not is_trusted:
        remedy = (
            f"{_FILL_OR_DROP} If they are real labels or times, name the column in allow=[...]."
        )
        return Problem(name, "Negative values", remedy, coding.rows_of(column, negative))
    return None


def _labels(column: pd.Series, name: str) -> np.ndarray | Problem:
    """Return each row's label, with 2, 2.0 and "2" as one."""
    positions, cells = pd.factorize(column.to_numpy(dtype=object))
    first: dict[Any, Any] = {}
    labels = [first.setdefault(_identity(cell), plain(cell)) for cell in cells]
    words = [label for label in first.values() if isinstance(label_key(label), str)]
    return coding.twins_among(column, name, words) or portable(labels)[positions]


def _identity(cell: Any) -> Any:
    """Return what makes IDs the same. Long ones differ in digits that a float would lose."""
    key = label_key(cell)
    return str(cell).strip() if isinstance(key, float) and abs(key) >= 2**53 else key


def _weights(column: pd.Series, name: str) -> np.ndarray | Problem:
    values = read_numbers(column, name, None)
    if isinstance(values, Problem):
        return Problem(name, values.fault, "Weights must be numbers.", values.detail)
    if (values < 0).any():
        rows = coding.rows_of(column, values < 0)
        return Problem(name, "Negative values", "A weight cannot be below zero.", rows)
    if not values.any():
        return Problem(name, "Weights that are all zero", "Leave out weights=.")
    return values / values.max()


def _periods(column: pd.Series, name: str) -> np.ndarray | Problem:
    """Return the rank of each row's time. Only their order matters."""
    times: Any = column
    if is_ordered(column):
        times = column.cat.codes
    elif column.dtype.kind not in "Mm" and not isinstance(column.dtype, pd.PeriodDtype):
        times = read_numbers(column, name, None)
    if isinstance(times, Problem):
        # Only this form of a date leaves no doubt of which number is the day.
        times = pd.to_datetime(column.astype(str), format="ISO8601", errors="coerce", utc=True)
        if times.isna().any():
            remedy = "Convert them with pandas.to_datetime(..., format=...), or number them."
            detail = listing(column[times.isna().to_numpy()].tolist(), 3)
            return Problem(name, "Times whose order is not clear", remedy, detail)
    periods = pd.factorize(times, sort=True)[0]
    if periods.max() + 1 < LEAST_PERIODS:
        remedy = (
            f"A series needs {LEAST_PERIODS} different times. If the same people answered at each, "
            "name the people in cluster=, and leave out time=."
        )
        return Problem(name, "Too few times", remedy, str(periods.max() + 1))
    return periods


def check_scheme(table: Table) -> None:
    """Refuse clusters, strata and weights that cannot measure how much the results vary."""
    scheme, groups = table.scheme, table.background.groups
    if scheme.is_simple:
        return
    rows = pd.DataFrame({"group": table.group_of_rows, "weight": table.weight})
    rows["unit"] = np.arange(table.n_obs) if scheme.cluster is None else scheme.cluster
    rows = rows.assign(stratum=scheme.stratum)[rows["weight"] > 0]
    kind, name = "rows", scheme.columns.get("weights")
    if scheme.cluster is not None:
        kind, name = "clusters", scheme.columns["cluster"]
    if scheme.stratum is not None:
        _check_strata(rows, kind, scheme.columns)

    def count(own: pd.DataFrame) -> tuple[int, float]:
        sizes = own.groupby("unit")["weight"].sum()
        return len(sizes), sizes.sum() ** 2 / (sizes**2).sum() if len(sizes) else 0.0

    parts = [("the table", rows, LEAST_CLUSTERS)]
    for g, label in enumerate(groups):
        parts.append((f"the group {label!r}", rows[rows["group"] == g], LEAST_PER_GROUP))
    for where, own, least in parts if name else ():
        number, effective = count(own)
        if number >= least and effective >= least / 2:
            continue
        uneven = f", so uneven that they count as {effective:.1f}" * (number >= least)
        if scheme.weight is not None and (uneven or scheme.cluster is None):
            remedy = f"Check the weights in {scheme.columns['weights']!r}, or trim the largest."
        elif own is not rows:
            remedy = "Merge such groups, or leave out cluster= to speak only of these clusters."
        else:
            remedy = "To speak only of these clusters, name them in adjust_for= or group= instead."
        raise DataError(
            f"Too few {kind}: by {name!r}, {where} has {number}{uneven}, and needs {least} to show "
            f"how much they vary. {remedy}"
        )
    if scheme.cluster is not None:
        _check_covariates(table)


def _check_covariates(table: Table) -> None:
    """Refuse a covariate that sets only a few clusters apart, as a group of those would be."""
    rules, units = table.background.coding, Units(table.scheme, table.group_of_rows, table.weight)
    names = coding.regressor_names([rule for rule in rules if rule["role"] == "covariates"])
    for d, name in enumerate(names):
        assert table.regressors is not None
        if (count := units.behind(table.regressors[:, d])) < LEAST_PER_GROUP / 2:
            raise DataError(
                f"Too few clusters: the slope on {name!r} rests on about {count:.1f} of those in "
                f"{table.scheme.columns['cluster']!r}, so it cannot be told from their own "
                "differences. Leave it out, merge its categories, or move it to adjust_for=."
            )


def without_weightless(table: Table) -> Table:
    """Return the table as it would be without its rows of weight 0, but with a record of them."""
    if table.scheme.weight is None or (counts := table.scheme.weight > 0).all():
        return table
    stays = ~np.isin(np.arange(len(table.rows)), table.kept[~counts])
    rest = table.take(np.flatnonzero(counts))
    scheme = replace(rest.scheme, n_weightless=int(np.sum(~counts)))
    rest = replace(rest, rows=table.rows[stays], kept=(stays.cumsum() - 1)[table.kept[counts]])
    check_distinct(rest)
    if (is_lost := ~(pd.DataFrame(rest.values).std().to_numpy() > 0)).any():
        raise DataError(
            f"{listing(names_of(table.items[is_lost]))} vary only in rows of weight 0. Drop them."
        )
    return replace(rest, scheme=scheme)


def _check_strata(rows: pd.DataFrame, kind: str, names: Mapping[str, str]) -> None:
    spans = rows.groupby("unit")["stratum"].nunique()
    if (spans > 1).any():
        both = [names["strata"], names["cluster"]]
        raise DataError(
            f"The clusters {listing(spans.index[spans > 1].tolist(), 3)} of {both[1]!r} lie in "
            f"several strata of {both[0]!r}. If each stratum numbers its clusters anew, join the "
            f"two: table[{both[1]!r}] = table[{both}].astype(str).agg('-'.join, axis=1)."
        )
    sizes = rows.groupby("stratum")["unit"].nunique()
    if (sizes < 2).any():
        raise DataError(
            f"The strata {listing(sizes.index[sizes < 2].tolist())} of {names['strata']!r} have "
            f"only one {kind[:-1]} with answers, which cannot show how much the {kind} vary. Merge "
            "each with a similar stratum, or leave out strata=, which errs on the wide side."
        )
