"""Group labels and covariates as numbers, by rules that new rows follow too."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.table import Background
from bayesfa.data import misread
from bayesfa.data.columns import distinct_cells, is_declared, number_in, plain, read_numbers
from bayesfa.data.labels import name_of, names_of, portable
from bayesfa.data.problems import Problem, as_typed, listing, raise_problems
from bayesfa.data.screening.strays import CODES, stands_apart

FILL_OR_DROP = "Every row needs its group and covariates. Fill them in, or drop these rows."
# With fewer rows for each category than this, a column names the rows more than it sorts them.
_ROWS_PER_LEVEL = 3
# Groups may be numbered 1 to 9, so only longer codes are suspected among their labels.
_SHORT_LABELS = range(10)


def learn(column: pd.Series, role: str, codes: list[Any] | None) -> dict[str, Any] | Problem:
    """Return the rule by which a column is coded. Empty `codes` say that all values are real."""
    name = name_of(column.name)
    if isinstance(found := distinct_cells(column, name), Problem):
        return found
    positions, cells = found
    if declared := [k for k, cell in enumerate(cells if codes else ()) if is_declared(cell, codes)]:
        remedy = f"{FILL_OR_DROP} If they are real there, name the column in allow=[...]."
        rows = _rows(column, np.isin(positions, declared))
        return Problem(name, "Declared missing codes", remedy, rows)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if role == "group" or is_categorical or _holds_words(column, cells):
        levels = _levels(column, name, role)
        if isinstance(levels, Problem):
            return levels
        numbers = np.array([x for x in levels if not isinstance(x, str)], dtype=float)
        suspects = [x for x in _strays(numbers) if x not in _SHORT_LABELS]
    else:
        levels, values = None, _numbers(column, name)
        if isinstance(values, Problem):
            return values
        if np.ptp(values) <= 1e-14 * abs(values[0]):
            return Problem(name, "Constant columns", "Leave it out.", f"always {values[0]:g}")
        suspects = _strays(values)
    if suspects and codes != []:
        remedy = f"{FILL_OR_DROP} If they are real, name the column in allow=[...]."
        return Problem(name, "Likely missing codes", remedy, listing(list(map(as_typed, suspects))))
    return {"column": name, "role": role, "levels": levels}


def apply(
    background: Background, columns: Mapping[str, pd.Series]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return each row's group and regressors, from the columns by name."""
    rules = list(background.coding)
    if background.groups:
        rules.append({"column": background.group_column, "levels": background.groups})
    coded = [_coded(columns[rule["column"]], rule["column"], rule["levels"]) for rule in rules]
    raise_problems([found for found in coded if isinstance(found, Problem)])
    arrays = [found for found in coded if not isinstance(found, Problem)]
    group = arrays.pop() if background.groups else None
    blocks = [
        values if rule["levels"] is None else np.eye(len(rule["levels"]))[values, 1:]
        for rule, values in zip(background.coding, arrays, strict=True)
    ]
    return group, np.column_stack(blocks) if blocks else None


def columns_in(frame: pd.DataFrame, background: Background) -> dict[str, pd.Series]:
    """Return by name the columns, or levels of the index, that hold the group and regressors."""
    wanted = [background.group_column] * bool(background.groups)
    wanted += [rule["column"] for rule in background.coding]
    names = names_of(portable(frame.columns))
    found = {
        name_of(level): frame.index.get_level_values(level).to_series(index=frame.index)
        for level in frame.index.names
        if level is not None and name_of(level) in wanted
    }
    found |= {name: frame.iloc[:, names.index(name)] for name in wanted if name in names}
    remedy = f"Pass a DataFrame with a column of this name. The new rows have {listing(names)}."
    fault = "The group or covariates of the fit, which new rows need too"
    absent = [Problem(name, fault, remedy) for name in wanted if name not in found]
    raise_problems(absent + misread.repeated_names([name for name in names if name in wanted]))
    return found


def regressor_names(coding: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the name of each regressor, such as ``age`` and ``sex[male]``."""
    return [
        rule["column"] + suffix
        for rule in coding
        for suffix in ([f"[{level}]" for level in rule["levels"][1:]] if rule["levels"] else [""])
    ]


def positions_in(levels: Sequence[Any], column: pd.Series) -> np.ndarray:
    """Return each cell's position among the levels, or -1. 2, 2.0 and "2" are the same label."""
    positions, cells = pd.factorize(column.to_numpy(dtype=object))
    known = {_key(level): k for k, level in enumerate(levels)}
    return np.array([*(known.get(_key(cell), -1) for cell in cells), -1])[positions]


def is_same(given: pd.Series, own: pd.Series, is_group: bool) -> bool:
    """Whether new rows that hold the table's `own` column could not be misread as `given`.

    Other words for the same categories are harmless: the old ones are refused as unknown.
    """
    pairs = {(_key(a), _key(b)) for a, b in zip(given, own, strict=True)}
    new, old = {a for a, _ in pairs}, {b for _, b in pairs}
    has_levels = is_group or all(isinstance(key, str) for key in new)
    is_renamed = has_levels and len(new) == len(old) == len(pairs) and new.isdisjoint(old)
    return is_renamed or all(a == b for a, b in pairs)


def likely_codes(values: np.ndarray, known: np.ndarray) -> list[float]:
    """Return the customary codes among `values` that stand apart from the sorted `known` ones."""
    suspects = np.unique(values[np.isin(values, CODES)])
    outside = suspects[(suspects < known[0]) | (suspects > known[-1])]
    return [code for code in outside.tolist() if stands_apart(code, known)]


def _strays(values: np.ndarray) -> list[float]:
    """Return the customary codes at the ends of a column that stand apart from its other values."""
    if len(values) == 0:
        return []
    middle = np.sort(values)[(len(values) - 1) // 2]
    is_plain = ~np.isin(values, CODES) | (values == middle)
    rest = values[(values >= values[is_plain].min()) & (values <= values[is_plain].max())]
    return likely_codes(values, np.sort(rest)) if np.ptp(rest) > 0 else []


def _key(label: Any) -> float | str:
    number = number_in(label)
    return str(plain(label)).strip() if number is None or not np.isfinite(number) else number


def _rows(column: pd.Series, chosen: np.ndarray) -> str:
    count = int(chosen.sum())
    return f"{count} row{'s' * (count > 1)}: {listing(column.index[chosen].tolist(), 3)}"


def _gaps(column: pd.Series, name: str, is_gap: np.ndarray) -> Problem:
    remedy = f"{FILL_OR_DROP} A gap among categories can also be given a label of its own."
    return Problem(name, "Gaps", remedy, _rows(column, is_gap))


def _is_blank(column: pd.Series) -> np.ndarray:
    return (column.isna() | column.astype(str).str.strip().eq("")).to_numpy(dtype=bool)


def _holds_words(column: pd.Series, cells: np.ndarray) -> bool:
    """Whether a column holds categories, and not numbers that were badly typed, or dates."""
    texts = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    numbers = [number_in(text.replace(",", ".").strip("%$ ")) for text in texts]
    words = sum(number is None for number in numbers)
    return column.dtype.kind in "OSU" and words > 0 and words >= len(cells) / 2


def _numbers(column: pd.Series, name: str) -> np.ndarray | Problem:
    values = read_numbers(column, name, None)
    if isinstance(values, Problem):
        remedy = "Turn them into numbers. If they are categories, use .astype('category')."
        return Problem(name, values.fault, remedy, values.detail)
    return _gaps(column, name, np.isnan(values)) if np.isnan(values).any() else values


def _levels(column: pd.Series, name: str, role: str) -> list[Any] | Problem:
    """Return the labels in use: in the order of a categorical's categories, or else sorted."""
    if (is_gap := _is_blank(column)).any():
        return _gaps(column, name, is_gap)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = [plain(x) for x in column.cat.remove_unused_categories().cat.categories]
    else:
        levels = [plain(cell) for cell in pd.unique(column.to_numpy(dtype=object))]
        levels.sort(key=lambda level: (isinstance(_key(level), str), _key(level)))
    alike = defaultdict(list)
    for level in levels:
        key = _key(level)
        alike["".join(key.casefold().split()) if isinstance(key, str) else key].append(level)
    if twins := [labels for labels in alike.values() if len(labels) > 1]:
        change = {label: labels[0] for labels in twins for label in labels[1:]}
        remedy = (
            f"If they mean the same, use table[{name!r}].astype(object).replace({change}). "
            "Otherwise give them labels that differ by more."
        )
        return Problem(name, "Labels that differ only by case or spaces", remedy, listing(twins[0]))
    if len(levels) < 2:
        return Problem(name, "Only one value", f"Leave it out of {role}=.", listing(levels))
    if role != "group" and len(column) < _ROWS_PER_LEVEL * len(levels):
        remedy = "Merge its categories, or turn it into numbers."
        return Problem(name, "Too many categories", remedy, f"{len(levels)} in {len(column)} rows")
    # Labels of one type make an array that can be saved.
    is_text = any(isinstance(level, str | bool) for level in levels)
    is_mixed = is_text and len({type(level) for level in levels}) > 1
    return [str(level) for level in levels] if is_mixed else levels


def _coded(column: pd.Series, name: str, levels: Sequence[Any] | None) -> np.ndarray | Problem:
    if levels is None:
        return _numbers(column, name)
    if isinstance(found := distinct_cells(column, name), Problem):
        return found
    if (is_gap := _is_blank(column)).any():
        return _gaps(column, name, is_gap)
    positions = positions_in(levels, column)
    if (positions < 0).any():
        unknown = [plain(cell) for cell in pd.unique(column[positions < 0].to_numpy(dtype=object))]
        remedy = "The fit says nothing of them. Correct them, or drop these rows."
        detail = f"{listing(unknown)}; fitted: {listing(list(levels))}"
        return Problem(name, "Labels that the fitted rows did not have", remedy, detail)
    return positions
