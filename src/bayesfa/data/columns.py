"""One column of any dtype as floats, with its gaps and its declared missing codes."""

import datetime
import numbers
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from bayesfa.data.problems import Problem, listing

_GAP_WORDS = {"", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_WORDS = dict.fromkeys(_GAP_WORDS, np.nan) | {"true": 1.0, "false": 0.0}
# The typographic minus and dash, and the full-width minus and point.
_SIGNS = str.maketrans("\u2212\u2013\uff0d\uff0e", "---.")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)")
_WITH_COMMA = re.compile(r"[+\-\u2212]?[\d.,'\s]*,\d+(\.\d+)?([eE][+-]?\d+)?")
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([ T].*)?|\d{4}-\d\d|\d{1,2}:\d\d(:\d\d)?")
_WITH_UNIT = re.compile(r"[^\w\s]?\s?[+-]?\d[\d.,'\s]*[^\d\s]{0,4}")
# Stars of significance, and the dash that stands for an empty cell.
_MARKS = re.compile(r"(?<=\d)\s*[*\u2217\u2020]+\s*$|^\s*[-\u2013\u2014]+\s*$")
_NOT_AN_ITEM = "Drop it, or move it to the row labels with set_index."
_IN_ORDER = (
    "If it holds ordered answers, type them from lowest to highest, which is seldom the "
    "alphabetical order: column.astype(pandas.CategoricalDtype([lowest, ..., highest], "
    "ordered=True)). Then name the column in ordinal=[...]."
)
_FROM_LABELS = (
    "If these are a file's value labels, read their numbers: pandas.read_spss(path, "
    "convert_categoricals=False), and likewise with read_stata."
)
# A column with a larger share of text holds words, not numbers with a few marks among them.
_MOSTLY_TEXT = 0.8
# More kinds of text than this are not codes for a gap.
_MAX_CODES = 5
# Sums of squares overflow beyond this.
_LARGEST = 1e150


def plain(value: Any) -> Any:
    """Return a label or a code as a value that JSON keeps."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real | Decimal) and np.isfinite(float(value)):
        number = float(value)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if isinstance(value, tuple):
        # NumPy's scalars print their type inside a tuple.
        return str(tuple(x.item() if isinstance(x, np.generic) else x for x in value))
    return str(value)


def label_key(label: Any) -> float | str:
    """Return what makes labels the same: 2, 2.0 and "2" are, and a word in either Unicode form."""
    label = label if isinstance(label, bytes) else plain(label)
    number = number_in(label)
    if number is not None and np.isfinite(number):
        return number
    return unicodedata.normalize("NFC", str(label).strip())


def number_in(cell: Any) -> float | None:
    """Return the number that a cell holds, NaN for a gap, and None for anything else."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        text = cell.strip().strip("\"'").lower().translate(_SIGNS)
        return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text)
    if isinstance(cell, numbers.Real | Decimal | np.bool_):
        return float(cell)
    return None


def unmarked(cell: Any) -> Any:
    """Return a printed cell without its stars, and a dash as an empty cell."""
    return _MARKS.sub("", cell) if isinstance(cell, str) else cell


def is_declared(cell: Any, codes: list[Any] | None) -> bool:
    """Whether a cell is one of the declared codes, as text or as a number."""
    return bool(codes) and label_key(cell) in map(label_key, codes or ())


def is_ordered(column: pd.Series) -> bool:
    """Whether the column is a categorical with a declared order."""
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def read_numbers(column: pd.Series, name: str, codes: list[Any] | None) -> np.ndarray | Problem:
    """Return a new array of the column's numbers, with NaN for gaps and declared codes."""
    kind = column.dtype.kind
    if kind == "m":
        return Problem(name, "Durations", "Convert them with .dt.total_seconds(), or drop them.")
    if kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return Problem(name, "Dates", _NOT_AN_ITEM)
    if kind == "c":
        return Problem(name, "Complex numbers", "Use their real part or their modulus.")
    if kind not in "biuf":
        values = _read_cells(column, name, codes)
        if isinstance(values, Problem):
            return values
    elif isinstance(column.dtype, np.dtype):
        values = column.to_numpy().astype(float)
    else:
        values = np.array(column.to_numpy(dtype=float, na_value=np.nan))
    for code in map(number_in, codes or ()):
        if code is not None:
            # A code such as -99.99 is another number once it has been stored in single precision.
            with np.errstate(over="ignore"):
                values[(values == code) | (values == float(np.float32(code)))] = np.nan
    too_large = np.abs(values) > _LARGEST
    if too_large.any():
        row = too_large.argmax()
        return Problem(
            name,
            "Infinite or overflowing values",
            "Correct them, or replace them with NaN if they are gaps.",
            f"{values[row]:g} in row {column.index[row]}",
        )
    return values


def distinct_cells(column: pd.Series, name: str) -> tuple[np.ndarray, np.ndarray] | Problem:
    """Return each cell's position among the distinct values, or -1 for a gap, and those values."""
    try:
        return pd.factorize(column.to_numpy(dtype=object))
    except TypeError:
        if not any(isinstance(cell, StataMissingValue) for cell in column):
            remedy = "Give each value its own column."
            return Problem(name, "Lists or other containers in cells", remedy)
        remedy = "Read them as gaps: pandas.read_stata(path, convert_missing=False)."
        return Problem(name, "Stata's missing values (., .a, .b, ...) as objects", remedy)


def _read_cells(column: pd.Series, name: str, codes: list[Any] | None) -> np.ndarray | Problem:
    """Read text, objects or categories, looking at each distinct value once."""
    if isinstance(found := distinct_cells(column, name), Problem):
        return found
    positions, distinct = found
    parsed = [number_in(cell) for cell in distinct]
    unread = [
        k for k, cell in enumerate(distinct) if parsed[k] is None and not is_declared(cell, codes)
    ]
    if unread:
        rows = np.flatnonzero(np.isin(positions, unread))
        stray = rows[0] if len(rows) < _MOSTLY_TEXT * np.count_nonzero(positions >= 0) else None
        return _text_problem(column, name, list(distinct[unread]), stray)
    # A gap has position -1, the NaN at the end.
    return np.array([*parsed, np.nan], dtype=float)[positions]


def _text_problem(column: pd.Series, name: str, cells: list[Any], stray: int | None) -> Problem:
    """Say why cells are not numbers. `stray` is the first such row, if others do hold numbers."""
    texts = [str(cell).strip() for cell in cells[:200]]
    example = repr(texts[0][:40])
    if is_ordered(column):
        remedy = "Name the column in ordinal=[...], or replace the categories with scores."
        return Problem(name, "Ordered categories that are not numbers", remedy, example)
    if isinstance(cells[0], datetime.date | datetime.time) or all(map(_DATE.fullmatch, texts)):
        return Problem(name, "Dates", _NOT_AN_ITEM, example)
    if all(map(_WITH_COMMA.fullmatch, texts)):
        remedy = (
            "Read the file with decimal=',' if these are decimal commas, "
            "or with thousands=',' if they group thousands."
        )
        return Problem(name, "Numbers with commas", remedy, example)
    if all(map(_WITH_UNIT.fullmatch, texts)):
        remedy = (
            "Remove units, percent and currency signs and thousands separators, and write a "
            "negative number with a leading minus, not as (1.5) or 1.5-. Or drop the column."
        )
        return Problem(name, "Numbers mixed with symbols", remedy, example)
    if isinstance(column.dtype, pd.CategoricalDtype):
        remedy = f"{_FROM_LABELS} {_IN_ORDER} If it is no item, drop it."
        return Problem(name, "Text in categories without an order", remedy, example)
    if stray is None:
        return Problem(name, "Text", f"{_NOT_AN_ITEM} {_IN_ORDER}", example)
    codes = sorted(set(texts)) if len(texts) <= _MAX_CODES else []
    remedy = (
        "If it is an extra header row, or a line of notes or totals, skip it when reading the "
        "file. Otherwise correct it."
    )
    if name in texts:
        codes, remedy = [], "The header is repeated among the rows: drop those rows."
    detail = f"{listing([text[:40] for text in texts], 3)}; first in row {column.index[stray]}"
    return Problem(name, "Text among numbers", remedy, detail, codes)
