"""From whatever the user has to a checked `Table`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.table import Moments, Table
from bayesfa.data import misread
from bayesfa.data.categories import check_discrete, code_numbers, code_ordered
from bayesfa.data.columns import is_ordered, number_in, read_numbers
from bayesfa.data.covariance import Covariance
from bayesfa.data.frames import as_frame
from bayesfa.data.kinds import Kinds, count_problem, is_auto, likely_counts, likely_skewed
from bayesfa.data.labels import chosen_items, find_items, name_of, portable
from bayesfa.data.lazy import is_lazy, lazy_labels, reduce_lazy
from bayesfa.data.missing import MissingCodes, declared_codes
from bayesfa.data.problems import Problem, raise_problems
from bayesfa.data.screening import screen, sorted_values
from bayesfa.data.screening.summary_rows import check_forms, check_summary_rows

# Ratings with more steps than this are served well by a normal likelihood.
_AUTO_CATEGORIES = 7
_NOUNS = {"ordinal": "Ordinal items", "counts": "Counts", "skewed": "Skewed items"}


def prepare(
    data: Any,
    *,
    items: Iterable[Any] | None = None,
    ordinal: bool | str | Iterable[Any] = False,
    counts: bool | str | Iterable[Any] = False,
    skewed: bool | str | Iterable[Any] = False,
    exposed: bool = False,
    missing_values: Any = None,
    allow: Any = (),
    heavy_tails: bool = False,
    strata: Sequence[np.ndarray] = (),
) -> Table:
    """Check data and put them in the form that every model is built from.

    Parameters
    ----------
    data : table or Covariance
        One row per observation and one column per item: a pandas, Polars or Dask DataFrame,
        a NumPy, masked or Dask array, a 2-D DataArray or a list of rows. It is not changed.
        A Dask table is reduced to its means and covariance. A `Table` is returned as it is.
    items : list of column names, optional
        Take only these columns, in the table's own order. The others are not checked.
    ordinal : bool, "auto" or list of column names
        The items that are ordered categories: none by default, all if True. "auto" takes ordered
        categoricals, booleans and whole numbers with at most 7 values, if the rows are in memory.
    counts, skewed : bool, "auto" or list of column names
        The items of these kinds. They are only marked here: `with_constants` measures them.
    exposed : bool
        Whether the counts have an offset, so that "auto" is to expect some.
    missing_values : list or dict, optional
        Numbers or strings that mean a gap: a list for every column, or ``{column: codes}``.
        A likely code that is not declared is refused; an empty list says that all values are real.
    allow : list of column names
        Columns to exempt from the checks for IDs, dates, codes, order, copies and totals.
    heavy_tails : bool
        Whether the model expects outliers. Only values that look like codes are then refused.
    strata : list of arrays of int
        Ways to divide the rows, such as by group. Values that are usual in one part are real.

    Returns
    -------
    Table
        The numbers in their own units, with NaN for gaps, and their labels.

    Raises
    ------
    DataError
        If the data would give a wrong answer. It lists each column at fault, with the remedy.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> from bayesfa.data import prepare
    >>> scores = bfa.datasets.holzinger_swineford()
    >>> scores.loc[0, "x1"] = -99
    >>> table = prepare(scores, missing_values=[-99])
    >>> table.n_obs, table.n_items, float(table.values[0, 0])
    (301, 9, nan)
    """
    if isinstance(data, Table):
        return data
    items = None if items is None else [items] if isinstance(items, str) else list(items)
    options = {"ordinal": ordinal, "counts": counts, "skewed": skewed}
    if not isinstance(data, Covariance) and not is_lazy(data):
        frame = as_frame(data)
        misread.check_named(frame, () if items is None else items)
        labels = portable(frame.columns)
        taken, codes = _taken(labels, items), declared_codes(missing_values, labels)
        kinds = Kinds.of(labels, taken, options)
        allowed = chosen_items(labels, allow, "allow")[taken]
        frame = frame if taken.all() else frame.iloc[:, taken]
        return _from_frame(frame, kinds, exposed, codes, allowed, heavy_tails, strata)
    for name, option in options.items():
        is_given = bool(option) if isinstance(option, bool | None) else np.size(np.array(option))
        if is_given and not is_auto(option):
            raise DataError(
                f"{_NOUNS[name]} need the rows in memory, and a Covariance or a Dask table gives "
                "only their covariance. Pass the rows (table.compute() for Dask), or leave out "
                f"{name}=."
            )
    if not isinstance(data, Covariance):
        labels = lazy_labels(data)
        taken, codes = _taken(labels, items), declared_codes(missing_values, labels)
        return reduce_lazy(data, taken, codes, chosen_items(labels, allow, "allow")[taken])
    taken, codes = _taken(data.items, items), declared_codes(missing_values, data.items)
    means = None if data.means is None else data.means[taken]
    moments = Moments(data.n_obs, data.matrix[np.ix_(taken, taken)], means)
    return codes.kept_in(Table(data.items[taken], moments=moments))


def _taken(labels: np.ndarray, items: Any) -> np.ndarray:
    """Return the mask of the named columns. A name that repeats takes all its columns."""
    if items is None:
        return np.ones(len(labels), dtype=bool)
    names = np.array([name_of(label) for label in labels])
    return np.isin(names, names[find_items(labels, items, "The model")])


def _is_monotone(labels: list[Any]) -> bool:
    steps = np.diff(np.array([number_in(label) for label in labels], dtype=float))
    return bool(np.all(steps > 0) or np.all(steps < 0))


def _from_frame(
    frame: pd.DataFrame,
    kinds: Kinds,
    exposed: bool,
    codes: MissingCodes,
    allowed: np.ndarray,
    heavy_tails: bool,
    strata: Sequence[np.ndarray],
) -> Table:
    items = portable(frame.columns)
    names = [name_of(item) for item in items]
    misread.check_reading(frame, names)
    problems = misread.repeated_names(names)
    is_ordinal, is_count, is_skewed, auto = kinds

    # Columns are contiguous while they are checked.
    values = np.empty(frame.shape, order="F")
    categories: dict[int, list[Any]] = {}
    readable = np.ones(len(names), dtype=bool)
    labels: dict[int, list[Any]] = {}
    for j, (_, column) in enumerate(frame.items()):
        numbers = read_numbers(column, names[j], codes.of(names[j]))
        is_named = is_count[j] or is_skewed[j]
        if (is_ordinal[j] or ("ordinal" in auto and not is_named)) and is_ordered(column):
            is_ordinal[j] = True
            values[:, j], categories[j] = code_ordered(column, codes.of(names[j]))
            # Numbers in their own order are screened as numbers, where a code stands apart.
            if isinstance(numbers, Problem) or not _is_monotone(categories[j]):
                labels[int(readable[:j].sum())] = categories[j]
                continue
        if isinstance(numbers, Problem):
            problems.append(numbers)
            readable[j] = False
        else:
            values[:, j] = numbers

    numeric = values if readable.all() else values[:, readable]
    kept = np.flatnonzero(~np.isnan(numeric).all(axis=1))
    misread.check_not_a_matrix(numeric)
    misread.check_row_count(len(kept) if readable.all() else len(frame))
    if len(kept) < len(frame):
        numeric = np.asfortranarray(numeric[kept])
    positions = np.flatnonzero(readable)
    ordered = [sorted_values(column) for column in numeric.T]
    if readable.all():
        check_summary_rows(numeric, kept, frame.index)
    if "counts" in auto:
        is_count[readable] |= likely_counts(ordered, kinds.is_open[readable], exposed)
    if "skewed" in auto:
        is_skewed[readable] |= likely_skewed(ordered, kinds.is_open[readable])
    problems += screen(
        numeric,
        ordered,
        frame.columns[positions],
        allowed[readable],
        codes,
        heavy_tails,
        labels,
        frame.index[kept],
        [parts[kept] for parts in strata],
        counts=set(np.flatnonzero(is_count[readable]).tolist()),
        skewed=set(np.flatnonzero(is_skewed[readable]).tolist()),
    )
    faulty = {problem.column for problem in problems}
    is_open = kinds.is_open
    for j, column in zip(positions.tolist(), ordered, strict=True):
        if is_count[j] and names[j] not in faulty:
            problems += filter(None, [count_problem(column, names[j])])
        if "ordinal" in auto and is_open[j] and not np.any(column % 1):
            is_ordinal[j] |= np.count_nonzero(np.diff(column)) < _AUTO_CATEGORIES
        if is_ordinal[j] and not (allowed[j] or j in categories or names[j] in faulty):
            problems += filter(None, [check_discrete(column, names[j])])
    raise_problems(codes.advise(problems, names))
    check_forms(numeric, frame.columns)

    for j in np.flatnonzero(is_ordinal).tolist():
        if j in categories:
            numeric[:, j] = code_ordered(frame.iloc[:, j], codes.of(names[j]))[0][kept]
        else:
            numeric[:, j], categories[j] = code_numbers(numeric[:, j])
    table = Table(
        items,
        values=np.ascontiguousarray(numeric),
        rows=portable(frame.index),
        kept=kept,
        categories=dict(sorted(categories.items())),
        counts=dict.fromkeys(np.flatnonzero(is_count).tolist(), ()),
        skewed=dict.fromkeys(np.flatnonzero(is_skewed).tolist(), ()),
    )
    return codes.kept_in(table)
