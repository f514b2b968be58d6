"""Group labels and covariates as numbers, by rules that new rows follow too."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.table import Background
from bayesfa.data import misread
from bayesfa.data.columns import (
    distinct_cells,
    is_declared,
    label_key,
    number_in,
    plain,
    read_numbers,
)
from bayesfa.data.labels import name_of, names_of, portable
from bayesfa.data.problems import Problem, as_typed, listing, raise_problems
from bayesfa.data.screening.covariates import MAX_LEVELS, ROWS_PER_LEVEL
from bayesfa.data.screening.identifiers import is_named_id
from bayesfa.data.screening.strays import CODES, stands_apart

FILL_OR_DROP = "Every row needs its group and covariates. Fill them in, or drop these rows."
# Groups may be numbered 1 to 9, so only longer codes are suspected among their labels.
_SHORT_LABELS = range(10)


def learn(column: pd.Series, role: str, codes: list[Any] | None) -> dict[str, Any] | Problem:
    """Return the rule by which a column is coded. Empty `codes` say that all values are real."""
    name = name_of(column.name)
    if isinstance(found := distinct_cells(column, name), Problem):
        return found
    positions, cells = found
    if declared := [k for k, cell in enumerate(cells if codes else ()) if is_declared(cell, codes)]:
        remedy = (
            f"{FILL_OR_DROP} If they are real there, name the column in allow=[...], or give "
            "missing_values as a dict from the other columns to their codes."
        )
        rows = rows_of(column, np.isin(positions, declared))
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
        if codes != [] and is_named_id(values, name):
            remedy = (
                "An ID has no slope, so leave it out. If it is an amount, name it in allow=[...]."
            )
            return Problem(name, "IDs or row numbers", remedy)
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
    coded = [_coded(columns[rule["column"]], rule) for rule in rules]
    raise_problems([found for found in coded if isinstance(found, Problem)])
    arrays = [found for found in coded if not isinstance(found, Problem)]
    group = arrays.pop() if background.groups else None
    blocks = [
        values if rule["levels"] is None else np.eye(len(rule["levels"]))[values, 1:]
        for rule, values in zip(background.coding, arrays, strict=True)
    ]
    return group, np.column_stack(blocks) if blocks else None


def needed_columns(background: Background) -> list[Any]:
    """Return the names of the columns that hold the group and the regressors."""
    group = [background.group_column] * bool(background.groups)
    return group + [rule["column"] for rule in background.coding]


def holds_batches(rule: Mapping[str, Any]) -> bool:
    """Whether a column's labels only shift the items, so that new rows may bring another."""
    return rule.get("role") == "adjust_for" and bool(rule["levels"])


def columns_in(frame: pd.DataFrame, background: Background) -> dict[str, pd.Series]:
    """Return by name the columns that hold the group and regressors."""
    fault = "The group or covariates of the fit, which new rows need too"
    return named_columns(frame, needed_columns(background), fault)


def named_columns(frame: pd.DataFrame, wanted: list[Any], fault: str) -> dict[str, pd.Series]:
    """Return these columns of new rows, or levels of their index. `fault` heads those absent."""
    names = names_of(portable(frame.columns))
    indexed = {name_of(level): level for level in frame.index.names if level is not None}
    found = {}
    for name in wanted:
        if name_of(name) in names:
            found[name] = frame.iloc[:, names.index(name_of(name))]
        elif name_of(name) in indexed:
            labels = frame.index.get_level_values(indexed[name_of(name)])
            found[name] = labels.to_series(index=frame.index)
    remedy = f"Pass a DataFrame with a column of this name. The new rows have {listing(names)}."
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
    # The very same text goes first, since a saved fit may hold both Unicode forms of a word.
    known: dict[Any, int] = {label_key(level): k for k, level in enumerate(levels)}
    exact = {level: k for k, level in enumerate(levels) if isinstance(level, str)}
    found = [exact.get(str(cell), known.get(label_key(cell), -1)) for cell in cells]
    return np.array([*found, -1])[positions]


def position_of(levels: Sequence[Any], label: Any) -> int:
    """Return one label's position among the levels, or -1."""
    if not isinstance(label, Hashable):
        return -1
    return int(positions_in(levels, pd.Series([label]))[0])


def is_same(given: pd.Series, own: pd.Series, is_group: bool) -> bool:
    """Whether new rows that hold the table's `own` column could not be misread as `given`.

    Other words for the same categories are harmless: the old ones are refused as unknown.
    """
    pairs = {(label_key(a), label_key(b)) for a, b in zip(given, own, strict=True)}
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


def rows_of(column: pd.Series, chosen: np.ndarray) -> str:
    """Count and list the chosen rows of a column."""
    count = int(chosen.sum())
    return f"{count} row{'s' * (count > 1)}: {listing(column.index[chosen].tolist(), 3)}"


def _gaps(column: pd.Series, name: str, is_gap: np.ndarray) -> Problem:
    remedy = f"{FILL_OR_DROP} A gap among categories can also be given a label of its own."
    return Problem(name, "Gaps", remedy, rows_of(column, is_gap))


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
    count = column.nunique()
    # A group's size is checked later, when its level of invariance is known.
    if count > MAX_LEVELS or (role != "group" and len(column) < ROWS_PER_LEVEL * count):
        return _too_many(name, role, f"{count} in {len(column)} rows")
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = [_label(x) for x in column.cat.remove_unused_categories().cat.categories]
    else:
        levels = [_label(cell) for cell in pd.unique(column.to_numpy(dtype=object))]
        levels.sort(key=lambda level: (isinstance(label_key(level), str), label_key(level)))
    levels = list(dict.fromkeys(levels))
    if twins := twins_among(column, name, levels):
        return twins
    if len(levels) < 2:
        return Problem(name, "Only one value", f"Leave it out of {role}=.", listing(levels))
    # Labels of one type make an array that can be saved.
    is_text = any(isinstance(level, str | bool) for level in levels)
    is_mixed = is_text and len({type(level) for level in levels}) > 1
    return [str(level) for level in levels] if is_mixed else levels


def _label(cell: Any) -> Any:
    """Return a label as it is saved. Unicode's two ways to write an accent look the same."""
    label = plain(cell)
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def _too_many(name: str, role: str, detail: str) -> Problem:
    amount = "belongs in covariates=" if role == "group" else "should be turned into numbers"
    remedy = (
        f"If it is an ID, leave it out of {role}=. A measurement, such as age, {amount}. "
        "Otherwise merge its categories."
    )
    return Problem(name, "Too many categories", remedy, detail)


def twins_among(column: pd.Series, name: str, levels: list[Any]) -> Problem | None:
    """Refuse labels that may be one word typed in several ways, and suggest the most usual way."""
    alike = defaultdict(list)
    for level in levels:
        if isinstance(key := label_key(level), str):
            letters = "".join(unicodedata.normalize("NFKC", key).casefold().split())
            key = "".join(c for c in letters if unicodedata.category(c) != "Cf")
        alike[key].append(level)
    twins = [labels for labels in alike.values() if len(labels) > 1]
    if not twins:
        return None
    typed = Counter(column.tolist())
    usual: dict[Any, Any] = {}
    counts = Counter(map(_label, typed.elements()))
    for labels in twins:
        # Among equally usual spellings, the shortest has the fewest stray spaces.
        best = max(labels, key=lambda label: (counts[label], -len(str(label))))
        usual |= {label: best for label in labels if label != best}
    change = {cell: usual[_label(cell)] for cell in typed if _label(cell) in usual}
    remedy = (
        f"If they mean the same, use table[{name!r}].astype(object).replace({change}). "
        "Otherwise give them labels that differ by more."
    )
    return Problem(name, "Labels that differ only by case or spaces", remedy, listing(twins[0]))


def _coded(column: pd.Series, rule: Mapping[str, Any]) -> np.ndarray | Problem:
    name, levels = rule["column"], rule["levels"]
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
        if holds_batches(rule):
            remedy += (
                " If one is a new batch, factor_scores and impute can estimate its effect: pass "
                f"new_batch={{{name!r}: {unknown[0]!r}}}."
            )
        fitted = list(levels)[: len(levels) - len(rule.get("new", ()))]
        detail = f"{listing(unknown)}; fitted: {listing(fitted)}"
        return Problem(name, "Labels that the fitted rows did not have", remedy, detail)
    return positions
