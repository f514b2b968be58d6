"""The codes that a user declares to mean a gap, for all columns or column by column."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data.columns import plain
from bayesfa.data.labels import find_items, name_of, names_of
from bayesfa.data.problems import Problem


@dataclass(frozen=True)
class MissingCodes:
    """The argument `missing_values`: codes `common` to all columns, and each column's `own`.

    `beside` names the columns that are read with the items, such as the group.
    """

    common: list[Any] | None = None
    own: dict[str, list[Any]] = field(default_factory=dict)
    beside: Sequence[str] = ()

    @classmethod
    def of_table(cls, table: Table) -> "MissingCodes":
        """Return the codes that a table was read with."""
        own = {
            name_of(table.items[key] if isinstance(key, int) else key): codes
            for key, codes in table.column_codes.items()
        }
        return cls(table.missing_values, own)

    def kept_in(self, table: Table) -> Table:
        """Return the table with these codes. An item's go by position, as it can be renamed."""
        positions = {name: j for j, name in enumerate(names_of(table.items))}
        own = {positions.get(name, name): codes for name, codes in self.own.items()}
        return replace(table, missing_values=self.common, column_codes=own)

    def of(self, name: str) -> list[Any] | None:
        """Return a column's codes. None declares nothing, and [] that all its values are real."""
        return _joined(self.common, self.own.get(name))

    def adding(self, other: "MissingCodes") -> "MissingCodes":
        """Return the codes of both."""
        own = {
            name: _joined(self.own.get(name), other.own.get(name)) or []
            for name in self.own | other.own
        }
        return replace(self, common=_joined(self.common, other.common), own=own)

    def advise(self, problems: Sequence[Problem], items: Sequence[str]) -> list[Problem]:
        """Give the problems that suspect codes one argument that declares those, and keeps these.

        It is a list only if every column has the same codes, since 8 can be a code in one item
        and an answer in the next.
        """
        suspected = {problem.column: list(problem.codes) for problem in problems if problem.codes}
        if not suspected:
            return list(problems)
        wider = self.adding(MissingCodes(own=suspected))
        each = {name: wider.of(name) for name in [*items, *self.beside, *self.own]}
        first = next(iter(each.values()))
        argument: Any = {name: codes for name, codes in each.items() if codes is not None}
        if all(codes == first for codes in each.values()):
            argument = first
        advice = f"If they mean a gap, declare them with missing_values={argument}."
        return [replace(p, remedy=f"{advice} {p.remedy}") if p.codes else p for p in problems]


def declared_codes(missing_values: Any, columns: Iterable[Any]) -> MissingCodes:
    """Check the argument `missing_values`, in which a dict may name any of `columns`."""
    if isinstance(missing_values, MissingCodes):
        return missing_values
    if missing_values is None:
        return MissingCodes()
    names = names_of(columns)
    # A column of a codebook, with the table's columns for its index, is no list.
    if isinstance(missing_values, pd.Series) and missing_values.index.dtype.kind == "O":
        is_codebook = not set(names).isdisjoint(names_of(missing_values.index))
    else:
        is_codebook = isinstance(missing_values, Mapping)
    if not is_codebook:
        return MissingCodes(_as_list(missing_values))
    entries = list(missing_values.items())
    find_items(np.array(names), [column for column, _ in entries], "missing_values")
    own: dict[str, list[Any]] = {}
    for column, codes in entries:
        # A codebook's blank cell declares nothing, unlike an empty list.
        if not (pd.api.types.is_scalar(codes) and pd.isna(codes)):
            own[name_of(column)] = [*own.get(name_of(column), ()), *_as_list(codes)]
    return MissingCodes(own=own)


def _as_list(given: Any) -> list[Any]:
    codes = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    codes = [code for code in codes if code is not None and code is not pd.NA]
    for code in codes:
        if not isinstance(code, str | numbers.Real | Decimal):
            raise DataError(f"missing_values must hold numbers or strings, got {code!r}.")
    return [plain(code) for code in codes if not pd.isna(code)]


def _joined(first: list[Any] | None, second: list[Any] | None) -> list[Any] | None:
    if first is None and second is None:
        return None
    return list(dict.fromkeys([*(first or ()), *(second or ())]))
