"""From draws to the columns that every table has: mean, sd, lower and upper."""

from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesfa.core.formats import as_html

COLUMNS = ["mean", "sd", "lower", "upper"]
UNITS = ("standardised", "data")


def check_fraction(value: float, name: str, *, zero: bool = False) -> float:
    """Return a number that lies below 1 and above 0, or with `zero` at 0."""
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not number or not (0 < value < 1 or (zero and value == 0)):
        lowest = "at least 0" if zero else "above 0"
        raise ValueError(f"{name} must be a number {lowest} and below 1, got {value!r}.")
    return float(value)


def in_data_units(units: str) -> bool:
    """Check the `units` option, and say whether it asks for the data's own."""
    if units not in (*UNITS, "standardized"):
        raise ValueError(f"units must be one of {UNITS}, got {units!r}.")
    return units == "data"


def moments_and_limits(draws: np.ndarray, ci_prob: float) -> np.ndarray:
    """Return the `COLUMNS` of each quantity of a (draw, ...) array, with equal-tailed limits."""
    n = len(draws)
    # One sort of contiguous rows is several times faster than np.quantile's partitions.
    values = np.array(draws.reshape(n, draws[0].size).T, dtype=float, order="C")
    values.sort(axis=1)
    at = (n - 1) * (1 + np.array([-ci_prob, ci_prob])) / 2
    below, above = values[:, np.floor(at).astype(int)], values[:, np.ceil(at).astype(int)]
    limits = below + (at % 1) * (above - below)
    return np.column_stack([values.mean(axis=1), values.std(axis=1, ddof=min(1, n - 1)), limits])


def describe(draws: np.ndarray, index: pd.Index, ci_prob: float) -> pd.DataFrame:
    """Return the table of a (draw, ...) array."""
    return pd.DataFrame(moments_and_limits(draws, ci_prob), index, COLUMNS)


def crossed(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """Return all pairs of labels. Unlike `from_product`, it keeps their order in `unstack`."""
    codes = np.indices((len(outer), len(inner))).reshape(2, -1)
    return pd.MultiIndex([outer, inner], list(codes), names=[outer.name, inner.name])


class Entry(NamedTuple):
    """A row of a table: a quantity's draws or its one value, and a remark."""

    value: np.ndarray | float
    note: str = ""


class NotedFrame(pd.DataFrame):
    """A DataFrame that prints ``attrs["notes"]``, one or more remarks by row, below itself."""

    @property
    def _constructor(self) -> type["NotedFrame"]:
        return NotedFrame

    def _footnotes(self) -> list[str]:
        rows: dict[str, list[str]] = {}
        for label, note in self.attrs.get("notes", {}).items():
            if label in self.index.tolist():
                name = " ".join(map(str, label)) if isinstance(label, tuple) else str(label)
                for remark in [note] if isinstance(note, str) else note:
                    rows.setdefault(remark, []).append(name)
        return [f"{', '.join(names)}: {note}" for note, names in rows.items()]

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self._footnotes()])

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and table + as_html([*self._footnotes()])


def with_notes(entries: list[Entry], index: pd.Index, ci_prob: float) -> pd.DataFrame:
    """Return the table of these rows. A single value has no SD and no interval."""
    rows = [
        moments_and_limits(value, ci_prob)[0]
        if isinstance(value, np.ndarray)
        else np.array([value, np.nan, np.nan, np.nan])
        for value, _ in entries
    ]
    table = NotedFrame(rows, index, COLUMNS)
    table.attrs["notes"] = {at: note for at, (_, note) in zip(index, entries, strict=True) if note}
    return table
