"""`InvarianceTable`: a ladder of models as a DataFrame that prints and exports like a paper's."""

from numbers import Real
from pathlib import Path
from typing import IO, Any

import pandas as pd

from bayesfa.core.estimates import NotedFrame
from bayesfa.core.formats import Grid, Report, as_html, as_latex, as_markdown, as_text

# Each measure's heading and decimals.
_MEASURES = {
    "chi_square": ("χ²", 1),
    "df": ("df", 1),
    "cfi": ("CFI", 3),
    "rmsea": ("RMSEA", 3),
    "srmr": ("SRMR", 3),
    "srmr_within": ("SRMR within", 3),
    "srmr_between": ("SRMR between", 3),
    "elpd": ("elpd", 1),
}
COLUMNS: dict[Any, tuple[str, int]] = {
    prefix + name: (sign + heading, decimals)
    for name, (heading, decimals) in _MEASURES.items()
    for prefix, sign in (("", ""), ("delta_", "Δ"))
} | {"delta_elpd_se": ("SE", 1)}
# Not every terminal has Greek letters.
_ASCII = str.maketrans({"Δ": "d.", "χ": "chi", "²": "2"})
_KEY = "Δ is the change from the model before, and SE the standard error of Δelpd."

type Target = str | Path | IO[str] | None


def _cell(value: Any, column: Any) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, Real):
        return str(value)
    if column not in COLUMNS:
        return f"{value:g}"
    text = f"{value:z.{COLUMNS[column][1]}f}"
    return text.removesuffix(".0") if column in ("df", "delta_df") else text


def _written(text: str, buf: Target) -> str | None:
    if buf is None:
        return text
    if isinstance(buf, str | Path):
        Path(buf).write_text(text, encoding="utf-8")
    else:
        buf.write(text)
    return None


class InvarianceTable(NotedFrame):
    """The result of `invariance_table`: a DataFrame whose exports are rounded and have its notes.

    So are those of a selection of its rows or columns. Columns without any value are left out.
    For the options of pandas' own exports, use ``pandas.DataFrame(table)``.
    """

    @property
    def _constructor(self) -> type["InvarianceTable"]:
        return InvarianceTable

    def _report(self, *, is_ascii: bool = False) -> Report:
        shown, signs = self.dropna(axis=1, how="all"), _ASCII if is_ascii else {}
        cells = pd.DataFrame(
            [list(map(_cell, row, shown.columns)) for row in shown.to_numpy(object)],
            list(map(str, shown.index)),
            [COLUMNS[c][0].translate(signs) if c in COLUMNS else str(c) for c in shown.columns],
        )
        key = _KEY if "delta_elpd_se" in shown else _KEY.partition(",")[0] + "."
        has_changes = any(str(column).startswith("delta_") for column in shown.columns)
        notes = [key.translate(signs)] if has_changes else []
        return [Grid("Measurement invariance", cells, notes + self._footnotes())]

    def to_text(self, buf: Target = None) -> str | None:
        """Return the table as plain text, or write it to the path or open file `buf`."""
        return _written(as_text(self._report(is_ascii=True)), buf)

    def to_html(self, buf: Target = None) -> str | None:  # type: ignore[override]
        """Return the table as HTML, or write it to `buf`."""
        return _written(as_html(self._report()), buf)

    def to_markdown(self, buf: Target = None) -> str | None:  # type: ignore[override]
        """Return the table as Markdown, or write it to `buf`."""
        return _written(as_markdown(self._report()), buf)

    def to_latex(self, buf: Target = None) -> str | None:  # type: ignore[override]
        """Return the table as LaTeX for booktabs, or write it to `buf`."""
        return _written(as_latex(self._report()), buf)

    def __repr__(self) -> str:
        return as_text(self._report(is_ascii=True))

    def _repr_html_(self) -> str:
        return as_html(self._report())
