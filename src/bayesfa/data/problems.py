"""What is wrong with a table, gathered into one error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError


@dataclass(frozen=True)
class Problem:
    """A fault of one column. Columns with the same fault and remedy are listed together.

    `codes` are the column's values that may mean a gap.
    """

    column: str
    fault: str
    remedy: str
    detail: str = ""
    codes: Sequence[Any] = ()


def listing(values: Sequence[Any], limit: int = 8) -> str:
    """Return the first few values, quoted, and the number left out."""
    shown = ", ".join(repr(value) for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit} more"


def as_typed(number: float) -> float:
    """Return a number as the user would type it, without the noise of single precision."""
    if number % 1 == 0 and abs(number) < 2**53:
        return int(number)
    short = float(f"{number:.7g}")
    return short if abs(short) < 1e38 and float(np.float32(short)) == number else float(number)


def raise_problems(problems: Sequence[Problem]) -> None:
    """Raise one `DataError` that names every column with a problem, if there is any."""
    if not problems:
        return
    groups: dict[tuple[str, str], list[str]] = {}
    for problem in problems:
        detail = f" ({problem.detail})" if problem.detail else ""
        groups.setdefault((problem.fault, problem.remedy), []).append(f"{problem.column!r}{detail}")
    count = len({problem.column for problem in problems})
    lines = [f"{count} column{'s' * (count > 1)} cannot be used as given."]
    for (fault, remedy), columns in groups.items():
        lines += [f"- {fault}: {', '.join(columns)}.", f"  {remedy}"]
    raise DataError("\n".join(lines))
