"""Signs that a table is not rows of observations: a misread file, a matrix, long format."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, combinations, product
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.data.columns import distinct_cells, number_in, unmarked
from bayesfa.data.labels import names_of, portable
from bayesfa.data.problems import Problem, listing

MIN_ROWS = 5
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "vertical bars", ",": "commas"}
_NOT_ROWS = (
    "This looks like a correlation or covariance matrix, not rows. Pass bayesfa.Covariance(matrix, "
    "n_obs) with the number of rows behind it. It also reads columns or rows of means and SDs."
)
# The top of a table is enough to show how it was read.
_HEAD = 100
# No export has more lines of header, and no paper more columns beside its matrix.
_MAX_EXTRA = 6
# A corner of this size shows that a table is symmetric or triangular.
_CORNER = 10
# Nearly all the entries of a printed matrix are fractions, unlike counts and ratings.
_MOSTLY_FRACTIONS = 0.8
# A long table has two keys and the answers, perhaps a timing, and some columns that describe keys.
_LONG_COLUMNS, _LONG_VALUES = 30, 2
# Only so many rows are searched for keys, so that a tall table costs no more.
_LONG_ROWS = 20_000
# Columns are keys if their combinations repeat this many times less often than by chance.
_CHANCE_REPEATS = 12
# A third key, such as the wave, is looked for among this many columns; more have too many triples.
_FEW_COLUMNS = 8


def check_file(frame: pd.DataFrame, names: list[str]) -> None:
    """Refuse a table that was split at the wrong separator, or has a title for its header."""
    if names:
        _check_separator(frame, names)
    unnamed = [j for j, name in enumerate(names) if name.startswith("Unnamed: ")]
    with_text = [j for j in unnamed if frame.dtypes.iloc[j].kind == "O"]
    # Under a title of one cell, pandas moves all columns but the last into the index.
    is_indexed = 0 < len(names) < frame.index.nlevels and not any(frame.index.names)
    if is_indexed or len(with_text) >= max(2, len(names) / 2):
        raise DataError(
            f"The header reads {listing(names, 3)}: a title or a note above the table seems to "
            "have been taken for the header. Skip it with skiprows= when reading the file."
        )


def check_named(frame: pd.DataFrame, wanted: Iterable[Any]) -> None:
    """Look for a misread file, if that may be why the table lacks a `wanted` column."""
    names = names_of(portable(frame.columns))
    if not set(names_of(wanted)) <= set(names):
        check_file(frame, names)


def check_reading(frame: pd.DataFrame, names: list[str]) -> None:
    """Refuse a table that shows the wrong separator, the wrong header or the wrong shape."""
    check_file(frame, names)
    if len(names) == 1 and frame.index.nlevels == 2:
        raise DataError(
            "The table is in long format, with one row per answer. Give each item a column: "
            "table.squeeze().unstack(), if the last level of the index names the items."
        )
    if len(names) < 2:
        raise DataError(
            f"A factor model needs at least 2 columns, and the table has {len(names)}"
            + (f": {names[0][:80]!r}." if names else ".")
            + " Pass one row per observation and one column per item."
        )
    if _header_is_a_row(frame, names):
        raise DataError(
            f"The column names {listing(names, 4)} look like a row of data. If the file has no "
            "header, read it with header=None. If they are names, use table.add_prefix('item ')."
        )
    # With one more cell in each row than in the header, pandas takes the first for the index.
    is_shifted = frame.index.name is None and frame.index.dtype.kind in "fi"
    if is_shifted and frame.iloc[:, -1].isna().all() and not frame.index.is_monotonic_increasing:
        raise DataError(
            f"The last column, {names[-1]!r}, is empty, and the row labels look like values. If "
            "each line ends in a separator, every column has its neighbour's name: read the file "
            "with index_col=False. Otherwise drop the column."
        )
    _check_not_printed(frame)
    check_header_rows(frame)
    _check_not_long(frame)


def check_header_rows(frame: pd.DataFrame) -> None:
    """Refuse a survey export whose first rows hold the questions' wording or other labels."""
    head = frame.head(_HEAD).select_dtypes(exclude=["number", "bool"]).iloc[:, :_HEAD]
    cells = head.to_numpy(dtype=object)
    is_text = np.vectorize(lambda x: isinstance(x, str) and number_in(x) is None, "?")(cells)
    numeric = is_text.sum(axis=0) <= len(head) / 2
    count = 0
    for k, row in enumerate(cells[:_MAX_EXTRA]):
        # Wording differs between columns and never returns, unlike a word for "no answer".
        wording = set(row[numeric & is_text[k]]) - set(cells[k + 1 :][is_text[k + 1 :]])
        is_full = is_text[k, numeric].sum() > max(numeric.sum(), frame.shape[1] / 2) / 2
        if '{"ImportId"' in str(row[:1]) or (count == k and is_full and len(wording) > 1):
            count = k + 1
    if count:
        raise DataError(
            f"The table starts with {count} extra header row{'s' * (count > 1)}, as survey exports "
            f"do ({str(cells[0, numeric.argmax()])[:40]!r}). Use table.iloc[{count}:], or read the "
            f"file with skiprows={list(range(1, count + 1))}. Then keep only the items' columns."
        )


def _check_not_long(frame: pd.DataFrame) -> None:
    """Refuse a table with one row per answer: keys name the row, and few columns vary."""
    if frame.shape[1] > _LONG_COLUMNS or not frame.columns.is_unique:
        return
    source, frame, n = "table", frame.head(_LONG_ROWS), min(len(frame), _LONG_ROWS)
    if not frame.index.is_unique and not {"index", *frame.index.names} & set(frame.columns):
        source, frame = "table.reset_index()", frame.reset_index()
    levels, codes = {}, {}
    for label, column in sorted(frame.items(), key=lambda item: item[1].dtype.kind != "O"):
        if not isinstance(found := distinct_cells(column, ""), Problem):
            codes[label], levels[label] = found[0] + 1, len(found[1])

    def distinct(*labels: Any) -> int:
        shape = [levels[label] + 1 for label in labels]
        return len(pd.unique(np.ravel_multi_index([codes[label] for label in labels], shape)))

    candidates = [label for label in codes if 1 < levels[label] <= n / 2]
    sizes = (2, 3) if len(codes) <= _FEW_COLUMNS else (2,)
    for keys in chain(*(combinations(candidates, size) for size in sizes)):
        *others, row = sorted(keys, key=levels.__getitem__)
        cells = math.prod(levels[key] for key in keys)
        allowed = (n + cells * math.expm1(-n / cells)) / _CHANCE_REPEATS - 1
        if levels[others[-1]] < 3 or allowed < max(n - cells, 0):
            continue
        if (repeats := n - distinct(*keys)) > allowed:
            continue
        varying = [c for c in codes if all(distinct(k, c) > distinct(k) for k in keys)]
        if 0 < len(varying := [c for c in varying if c not in keys]) <= _LONG_VALUES:
            item = max(others, key=lambda key: (frame[key].dtype.kind == "O", levels[key]))
            index = [row, *(key for key in others if key != item)] if others[1:] else row
            source += f".drop_duplicates({list(keys)})" * bool(repeats)
            raise DataError(
                f"The table is in long format, with one row for each {listing(keys)}. "
                + f"{repeats} rows repeat such a combination; check them first. " * bool(repeats)
                + f"Give each item a column: {source}.pivot(index={index!r}, columns={item!r}, "
                f"values={min(varying, key=levels.__getitem__)!r})."
            )


def _check_not_printed(frame: pd.DataFrame) -> None:
    """Refuse a paper's table, in which a matrix stands beside names, means and SDs."""
    size = min(_CORNER, max(3, min(frame.shape) - 1))
    if abs(len(frame) - frame.shape[1]) > _MAX_EXTRA or min(frame.shape) < size:
        return
    corner = frame.iloc[: size + _MAX_EXTRA, : size + _MAX_EXTRA].astype(object)
    values = corner.map(lambda cell: number_in(unmarked(cell))).to_numpy(float, na_value=np.nan)
    above = np.triu_indices(size, 1)
    for i, j in product(*(range(length - size + 1) for length in values.shape)):
        block = values[i : i + size, j : j + size]
        sides = np.array([block[above], block.T[above]])
        other, full = sorted(np.nan_to_num(sides), key=np.count_nonzero)
        # In a small block only fractions between 0 and 1 in size rule out chance.
        is_telling = size >= MIN_ROWS or (abs(full).max() < 1 and sides.all())
        is_graded = is_telling and np.mean(full % 1 != 0) > _MOSTLY_FRACTIONS
        if is_graded and (not other.any() or np.allclose(other, full)):
            raise DataError(_NOT_ROWS)


def _check_separator(frame: pd.DataFrame, names: list[str]) -> None:
    cells = frame.iloc[:20, 0].dropna()
    if cells.dtype.kind != "O" and len(names) > 1:
        return
    lines = [str(cell) for cell in cells]
    for mark, word in _SEPARATORS.items():
        in_cells = sum(line.count(mark) >= 2 for line in lines) > len(lines) / 2
        # With decimal commas, the rows are split at those and only the header stays whole.
        in_header = len(names) == 1 and mark != "," and mark in names[0]
        if in_header or (in_cells and (len(names) == 1 or mark in names[0])):
            hint = ", and decimal=',' if it has decimal commas" if mark != "," else ""
            raise DataError(
                f"Column {names[0][:60]!r} is full of {word}: the file was split at the wrong "
                f"separator. Read it with sep={mark!r}{hint}."
            )
    if len(names) == 1 and sum(len(line.split()) > 2 for line in lines) > len(lines) / 2:
        raise DataError(
            f"The only column, {names[0][:60]!r}, holds values divided by spaces: the file was "
            "split at the wrong separator. Read it with sep=r'\\s+'."
        )


def _header_is_a_row(frame: pd.DataFrame, names: list[str]) -> bool:
    """Whether the names are numbers that could be values of their columns, in no order."""
    if not all(isinstance(label, str) for label in frame.columns) or len(frame) < MIN_ROWS:
        return False
    known, numbers = set(names), []
    for name in names:
        # pandas turns a repeated 4 into 4.1, and an empty cell into "Unnamed: 3".
        stem = re.sub(r"\.\d+$", "", name)
        number = number_in("" if name.startswith("Unnamed: ") else stem if stem in known else name)
        if number is None:
            return False
        numbers.append(number)
    given = np.flatnonzero(~np.isnan(numbers))
    header = np.array(numbers)[given]
    steps = np.diff(header)
    if len(header) < 3 or np.all(steps > 0) or np.all(steps < 0):
        return False
    if np.all(np.diff(np.sort(header)) == 1):
        return False
    fits = []
    for j, number in zip(given[:50], header, strict=False):
        column = frame.iloc[:, j].dropna()
        if column.dtype.kind in "iuf" and len(column):
            is_whole = number % 1 == 0 or bool((column % 1).any())
            fits.append(is_whole and column.min() <= number <= column.max())
    return len(fits) >= 3 and bool(np.mean(fits) >= 0.75)


def repeated_names(names: list[str]) -> list[Problem]:
    """Return a problem for each name that several columns have."""
    return [
        Problem(name, "Repeated names", "Give each column its own name.", f"{count} times")
        for name, count in Counter(names).items()
        if count > 1
    ]


def check_not_a_matrix(values: np.ndarray) -> None:
    """Refuse a covariance or correlation matrix, or its triangle, given as rows."""
    size = len(values)
    # The first column may hold row numbers.
    if size < 2 or values.shape[1] not in (size, size + 1):
        return
    matrix = values[:, -size:]
    above = np.triu_indices(size, 1)
    upper, lower = matrix[above], matrix.T[above]
    diagonal = np.diag(matrix)
    is_triangle = any(not np.nan_to_num(side).any() for side in (upper, lower))
    is_symmetric = np.allclose(upper, lower, rtol=1e-3, atol=0, equal_nan=True)
    is_unit = np.all(diagonal == 1) and np.all(np.abs(np.nan_to_num(upper)) < 1) and size > 3
    if is_unit or (not np.any(diagonal <= 0) and (is_triangle or is_symmetric)):
        raise DataError(_NOT_ROWS)


def check_row_count(count: int) -> None:
    """Refuse a table with too few rows to show any correlation."""
    if count < MIN_ROWS:
        raise DataError(
            f"Too few rows: {count} with values, and at least {MIN_ROWS} are needed. Each row must "
            "be one observation; transpose the table if its rows are the items."
        )
