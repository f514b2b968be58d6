"""Finding the table's columns that the names in a model's text stand for."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import Covariance
from bayesfa.data.annotated import column_names, is_annotated
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import names_of, portable
from bayesfa.data.lazy import is_lazy, lazy_labels
from bayesfa.data.misread import check_named
from bayesfa.data.problems import listing
from bayesfa.models.syntax.formulas import EQUATIONS, Line, Statement, plain


def _columns(data: Any, wanted: Iterable[str]) -> list[str]:
    if isinstance(data, Mapping):
        data = next((each for each in data.values() if isinstance(each, Covariance)), data)
    if isinstance(data, Covariance | Table):
        return names_of(data.items)
    if is_annotated(data):
        return column_names(data)
    if is_lazy(data):
        return names_of(lazy_labels(data))
    check_named(frame := as_frame(data), wanted)
    return names_of(portable(frame.columns))


def has_rows(data: Any) -> bool:
    """Say whether the rows are in memory, and not only their moments."""
    each = data.values() if isinstance(data, Mapping) else [data]
    return not is_lazy(data) and not any(isinstance(own, Covariance) for own in each)


def _as_r_reads(name: str) -> str:
    """R turns the spaces and signs in a file's column names into dots."""
    return re.sub(r"\W", ".", " ".join(plain(name).split()))


def _column(name: str, line: Line, columns: list[str]) -> str:
    """Return the column that a name stands for, where none is called exactly that."""
    alike = [column for column in columns if _as_r_reads(column) == _as_r_reads(name)]
    if len(alike) == 1:
        return alike[0]
    lowered = {column.lower(): column for column in columns}
    close = alike or [
        lowered[c] for c in difflib.get_close_matches(name.lower()[:100], lowered, 3, 0.75)
    ]
    if ":" in name and all(word.strip() in columns for word in name.split(":")):
        advice = "For an interaction, add the product as a column of the table."
    elif all(word in columns for word in re.split(r"[\s,]+", name)):
        advice = "Put a + between the names."
    elif close:
        advice = f"Did you mean {listing(close)}?"
    else:
        advice = f"The columns are {listing(columns, 30)}."
    raise line.error(f"{name[:100]!r} is neither a factor nor a column. {advice}", DataError)


def on_columns(statements: list[Statement], factors: list[str], data: Any) -> list[Statement]:
    """Return the statements with each column under the name that it has in the table."""
    names = [s.right for s in statements if s.operator in ("=~", "~") and s.right != "1"]
    columns, matched = _columns(data, [name for name in names if name not in factors]), []
    known = {name: name for name in (*factors, *columns)}

    def column(name: str, line: Line) -> str:
        if name not in known:
            known[name] = _column(name, line, columns)
        return known[name]

    for s in statements:
        if s.operator in EQUATIONS:
            matched.append(s)
            continue
        left, is_name = (
            column(s.left, s.line),
            s.operator != "|" and (s.operator, s.right) != ("~", "1"),
        )
        matched.append(s._replace(left=left, right=column(s.right, s.line) if is_name else s.right))
    return matched
