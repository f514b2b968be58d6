"""What is known of each row beside its items: its group, its regressors and its collection."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.errors import DataError
from bayesfa.core.table import Background, Moments, Table
from bayesfa.data import coding, misread
from bayesfa.data.annotated import annotated_frame, column_names, is_annotated
from bayesfa.data.collection import check_scheme, read_scheme, time_index
from bayesfa.data.collinear import check_distinct, group_marks
from bayesfa.data.covariance import Covariance
from bayesfa.data.frames import as_frame, library_of
from bayesfa.data.intake import prepare
from bayesfa.data.kinds import is_auto
from bayesfa.data.labels import find_items, name_of, names_of, portable
from bayesfa.data.lazy import is_lazy
from bayesfa.data.missing import declared_codes
from bayesfa.data.problems import Problem, listing, raise_problems
from bayesfa.data.screening.covariates import mistyped

# Columns with more values than this do not divide the rows into kinds.
_MAX_STRATA = 100


def prepare_with_background(
    data: Any,
    *,
    group: Any = None,
    covariates: Any = None,
    adjust_for: Any = None,
    collected: Mapping[str, Any] | None = None,
    **intake: Any,
) -> Table:
    """Check data as `prepare` does, with the columns that are not items set apart and coded.

    `collected` has the builders' `cluster`, `strata`, `weights` and `time`.
    """
    named = {"group": [] if group is None else [group]}
    named |= {"covariates": entries_of(covariates), "adjust_for": entries_of(adjust_for)}
    collected = collected or {}
    design = {key: c for key, c in collected.items() if c is not None and c is not False}
    if is_annotated(data):
        data = with_obs(data, [*chain(*named.values()), *design.values()], intake)
    is_series = collected.get("time") is None and not design.keys() & {"cluster", "strata"}
    index = time_index(data) if is_series else None
    cells = list(data.values()) if isinstance(data, Mapping) else []
    has_moments = any(isinstance(cell, Covariance) for cell in cells)
    lacks_rows = has_moments or isinstance(data, Covariance | Table) or is_lazy(data)
    if design and lacks_rows:
        raise DataError(
            f"{next(iter(design))}= needs the rows in memory (table.compute() for Dask). A "
            "covariance matrix does not show how they were collected."
        )
    if has_moments:
        if named["covariates"] or named["adjust_for"] or not isinstance(group, str | None):
            raise DataError(
                "The keys of a dict of Covariances are its groups, and it has no rows to which "
                "group=, covariates= or adjust_for= could apply. Leave them out, or pass the rows."
            )
        return _from_covariances(data, group or "group", intake)
    if not any(named.values()) and not design and index is None:
        return prepare(data, **intake)
    if lacks_rows:
        raise DataError(
            "Groups and covariates need the rows in memory (table.compute() for Dask). For groups "
            "without their rows, pass a dict from each group's label to its Covariance."
        )
    frame, has_index = as_frame(data), isinstance(data, pd.DataFrame | xr.DataArray)
    misread.check_file(frame, names_of(portable(frame.columns)))
    given = {
        role: [column_of(frame, entry, role, k, has_index) for k, entry in enumerate(entries)]
        for role, entries in named.items()
    }
    design = {key: column_of(frame, entry, key, 0, has_index) for key, entry in design.items()}
    columns = [column for some in given.values() for column in some]
    names = names_of(column.name for column in columns)
    # A time may be a covariate too, and the strata may be the groups.
    beside = names + [n for n in names_of(c.name for c in design.values()) if n not in names]
    _check_roles(beside, intake)
    allowed = _as_list(intake.get("allow"))
    intake["allow"] = [a for a in allowed if name_of(a) not in beside] or intake.get(
        "allow"
    ) is True
    codes = declared_codes(intake.get("missing_values"), [*portable(frame.columns), *beside])
    intake["missing_values"] = replace(codes, beside=names)
    is_item = ~np.isin(names_of(portable(frame.columns)), beside)
    parts = [pd.factorize(column.astype(str), use_na_sentinel=False) for column in columns]
    strata = [positions for positions, kinds in parts if len(kinds) <= _MAX_STRATA]
    table = prepare(frame.iloc[:, is_item], strata=strata, **intake)

    trusted = beside if intake["allow"] is True else names_of(allowed)
    design |= {} if index is None else {"time": index}
    design = {key: column.iloc[table.kept] for key, column in design.items()}
    table = replace(table, scheme=read_scheme(design, codes, trusted))
    rows = {name: column.iloc[table.kept] for name, column in zip(names, columns, strict=True)}
    roles = [role for role, some in given.items() for _ in some]
    learned = [
        coding.learn(rows[name], role, [] if name in trusted else codes.of(name))
        for name, role in zip(names, roles, strict=True)
    ]
    raise_problems([found for found in learned if isinstance(found, Problem)])
    rules = [rule for rule in learned if not isinstance(rule, Problem)]
    background = Background(coding=tuple(rule for rule in rules if rule["role"] != "group"))
    if group is not None:
        background = background._replace(groups=rules[0]["levels"], group_column=names[0])
    positions, regressors = coding.apply(background, rows)
    table = replace(table, group=positions, regressors=regressors, background=background)
    check_distinct(table)
    _check_types(table, rows, trusted)
    check_scheme(table)
    return table


def with_obs(data: Any, entries: list[Any], intake: Mapping[str, Any]) -> pd.DataFrame:
    """Return the variables of an AnnData or MuData, and the columns of `obs` that are named.

    From here on they are columns like those of any table.
    """
    entries = [e[0] if isinstance(e, list) and len(e) == 1 else e for e in entries]
    if named := [entry for entry in entries if isinstance(entry, str)]:
        # The columns of obs come first, since the message lists only a few.
        known = [*column_names(data), data.obs_names.name]
        find_items(np.array([name for name in known if name is not None]), named, "The model")
    # A Series is checked against the column of its name, which new rows will be read from.
    beside = [e.name if isinstance(e, pd.Series) else e for e in entries]
    beside = [name for name in beside if isinstance(name, str | int)]
    if intake.get("items") is None:
        return annotated_frame(data, beside)
    # The other options may name variables that the model leaves out.
    return annotated_frame(data, beside, chain(*map(_as_list, intake.values())))


def _as_list(option: Any) -> list[Any]:
    """Return the columns that an option names, if it is not a switch."""
    if option is None or isinstance(option, bool | np.bool_):
        return []
    return [option] if isinstance(option, str) or not np.iterable(option) else list(option)


def entries_of(given: Any) -> list[Any]:
    """Return `covariates` or `adjust_for` as a list of names and columns."""
    if isinstance(given, Mapping):
        raise DataError("Give covariates as a list of names or Series, or as a DataFrame.")
    if isinstance(given, pd.Index):
        return given.tolist()
    if len(getattr(given, "shape", ())) == 2:
        return [c for _, c in given.items()] if isinstance(given, pd.DataFrame) else _split(given)
    return [given] if hasattr(given, "shape") else _as_list(given)


def _split(table: Any) -> list[Any]:
    """Return the columns of an array or a Polars table, which are matched by position."""
    return table.get_columns() if library_of(table) == "polars" else list(np.asarray(table).T)


def column_of(frame: pd.DataFrame, entry: Any, role: str, k: int, has_index: bool) -> pd.Series:
    """Return a named column with the table's index, from a name, a Series or values in order."""
    labels = portable(frame.columns)
    if not getattr(entry, "shape", ()):
        if isinstance(entry, list):
            return _listed(frame, entry, role, has_index)
        if name_of(entry) not in names_of(labels) and entry in frame.index.names:
            return frame.index.get_level_values(entry).to_series(index=frame.index)
        position = find_items(labels, [entry], role)[0]
        raise_problems(misread.repeated_names([n for n in names_of(labels) if n == name_of(entry)]))
        return frame.iloc[:, position].rename(name_of(entry))
    if len(entry.shape) != 1:
        raise DataError(f"{role} must be one column, not a table of shape {entry.shape}.")
    name = getattr(entry, "name", None)
    name = name_of(name) if name not in (None, "") else "group" if role == "group" else None
    name = name or f"{role.removesuffix('s')}_{k + 1}"
    if isinstance(entry, pd.MultiIndex):
        entry = entry.to_flat_index()
    if library_of(entry) == "polars":
        entry = as_frame(entry.to_frame()).iloc[:, 0].array
    if isinstance(entry, pd.Series):
        column = _matched(entry.rename(name), frame.index, has_index)
    elif len(entry) == len(frame):
        column = pd.Series(entry, frame.index, name=name)
    else:
        raise DataError(f"{role} has {len(entry)} values, and the table has {len(frame)} rows.")
    if name in names_of(labels):
        own = frame.iloc[:, names_of(labels).index(name)]
        if not coding.is_same(column, own, role == "group"):
            raise DataError(
                f"The Series in {role}= is called {name!r}, but differs from the table's column of "
                "that name, so new rows could be misread. Put it in the table, or give it another "
                f"name with .rename(...) and drop {name!r} unless it is an item."
            )
    return column


def _listed(frame: pd.DataFrame, values: list[Any], role: str, has_index: bool) -> pd.Series:
    """Read a list as one value for each row, or as the name of one column."""
    if len(values) == 1:
        return column_of(frame, values[0], role, 0, has_index)
    if all(name_of(value) in names_of(portable(frame.columns)) for value in values[:9]) and (
        len(values) != len(frame)
    ):
        raise DataError(
            f"{role} takes one column, not {listing(values)}. To cross several, join them: "
            f"{role}=table[{values}].astype(str).agg(', '.join, axis=1), and drop them from the "
            "table."
        )
    return column_of(frame, pd.Series(values, dtype=object).to_numpy(), role, 0, has_index)


def _matched(column: pd.Series, index: pd.Index, has_index: bool) -> pd.Series:
    """Return the Series in the order of the table's rows."""
    if column.index.equals(index):
        return column
    if not has_index:
        cause = "the table has no row labels"
    elif not column.index.is_unique:
        cause = "its row labels repeat"
    elif not index.isin(column.index).all():
        cause = f"it lacks the rows {listing(index[~index.isin(column.index)].tolist(), 3)}"
    else:
        return column.reindex(index)
    raise DataError(
        f"{column.name!r} cannot be matched to the rows by its index, because {cause}. Give both "
        "the same index. If they are already in the same order, pass its .to_numpy()."
    )


def _check_roles(names: list[str], intake: Mapping[str, Any]) -> None:
    """Refuse a column that is given two roles."""
    taken = names_of(_as_list(intake.get("items")))
    for option in map(intake.get, ("ordinal", "counts", "skewed")):
        taken += [] if is_auto(option) else names_of(_as_list(option))
    if twice := [name for name in dict.fromkeys(names) if names.count(name) + (name in taken) > 1]:
        raise DataError(
            f"{listing(twice)} cannot have two roles. Name a column once: as an item, as the "
            "group, in covariates= or adjust_for=, or as a part of the design."
        )


def _check_types(table: Table, columns: Mapping[str, pd.Series], trusted: list[str]) -> None:
    """Refuse numbers that may be categories, and categories that may be numbers."""
    if table.regressors is None:
        return
    rules = table.background.coding
    problems: list[Problem] = []
    owner = np.array([rule["column"] for rule in rules for _ in coding.regressor_names([rule])])
    for rule in (rule for rule in rules if rule["column"] not in trusted):
        is_own = owner == rule["column"]
        if rule["levels"] is None:
            column = table.regressors[:, is_own.argmax()]
        else:
            column = coding.positions_in(rule["levels"], columns[rule["column"]])
        others = np.column_stack([group_marks(table), table.regressors[:, ~is_own]])
        problems += filter(None, [mistyped(rule, column, table.require_rows("Covariates"), others)])
    raise_problems(problems)


def _from_covariances(given: Mapping[Any, Any], column: str, intake: dict[str, Any]) -> Table:
    """Return the table of groups that are known by their moments."""
    if odd := [label for label, value in given.items() if not isinstance(value, Covariance)]:
        raise DataError(f"Every group in the dict must be a Covariance, and {listing(odd)} is not.")
    keys = pd.Series(list(given), name=column, dtype=object)
    rule = coding.learn(keys, "group", [])
    if isinstance(rule, Problem):
        raise DataError(f"The dict's keys: {rule.fault.lower()} ({rule.detail}). {rule.remedy}")
    background = Background(rule["levels"], column)
    order = np.argsort(coding.positions_in(rule["levels"], keys))
    tables = {keys[g]: prepare(given[keys[g]], **intake) for g in order}
    first = next(iter(tables.values()))
    items, moments = first.items, []
    for label, table in tables.items():
        if odd := sorted(set(names_of(items)) ^ set(names_of(table.items))):
            raise DataError(
                f"The group {label!r} and the first one do not have the same items: "
                f"{listing(odd)}. Select the common ones with Covariance(..., items=[...])."
            )
        own, at = table.moments, find_items(table.items, items, "The first group")
        assert own is not None
        mean = None if own.mean is None else own.mean[at]
        moments.append(Moments(own.n_obs, own.covariance[np.ix_(at, at)], mean))
    without = [label for label, own in zip(tables, moments, strict=True) if own.mean is None]
    if 0 < len(without) < len(moments):
        raise DataError(f"Give means= for all groups or for none. {listing(without)} has none.")
    return replace(first, moments=_pooled(moments), group_moments=moments, background=background)


def _pooled(moments: list[Moments]) -> Moments:
    """Return the moments of all rows together. Without means, those within the groups."""
    sizes = np.array([own.n_obs for own in moments])
    n = int(sizes.sum())
    within = np.tensordot(sizes - 1, np.array([own.covariance for own in moments]), axes=1)
    if moments[0].mean is None:
        return Moments(n, within / (n - len(sizes)))
    means = np.array([own.mean for own in moments])
    apart = means - sizes @ means / n
    return Moments(n, (within + apart.T * sizes @ apart) / (n - 1), sizes @ means / n)
