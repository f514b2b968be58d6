"""A model's text as a table like lavaan's, with one cell of some matrix in each row."""

from typing import Any, NamedTuple

from bayesfa.models.syntax.column_names import on_columns
from bayesfa.models.syntax.formulas import Line, Statement, parse
from bayesfa.models.syntax.resolution import resolve


class Cell(NamedTuple):
    """A parameter that the text names. It holds in every group.

    ============  ====================  ======================
    `matrix`      `row`                 `column`
    ============  ====================  ======================
    loadings      a column              a factor
    paths         a factor              a factor that moves it
    effects       a factor or a column  a column that moves it
    intercepts    a factor or a column  "1"
    links         a factor              a factor or a column
    residuals     a column              a column
    ============  ====================  ======================

    A cell is fixed at its `value`, tied to those that have the same `label`, or else free.
    `measures` says that it was written with =~, and `labelled` that it had any label of its own.
    """

    line: Line
    matrix: str
    row: str
    column: str
    value: float | None
    label: str | None
    measures: bool
    labelled: bool

    @property
    def is_constrained(self) -> bool:
        """Whether the cell is fixed or tied."""
        return self.value is not None or self.label is not None

    @property
    def is_variance(self) -> bool:
        """Whether the cell is on the diagonal of a covariance matrix."""
        return self.matrix in ("links", "residuals") and self.row == self.column


class ParameterTable(NamedTuple):
    """The factors in the order in which the text defines them, and its cells."""

    factors: list[str]
    cells: list[Cell]

    def of(self, *matrices: str) -> list[Cell]:
        """Return the cells of these matrices."""
        return [cell for cell in self.cells if cell.matrix in matrices]

    @property
    def measurements(self) -> list[Cell]:
        """The loadings of items and of factors."""
        return [cell for cell in self.cells if cell.measures]

    @property
    def items(self) -> set[str]:
        """The columns that a factor measures."""
        return {cell.row for cell in self.of("loadings") if cell.measures}


def _place(statement: Statement, factors: set[str]) -> tuple[str, str, str]:
    """Return the matrix, the row and the column of a statement."""
    left, operator, right = statement.left, statement.operator, statement.right
    if operator == "~~":
        if left in factors:
            return "links", left, right
        return ("links", right, left) if right in factors else ("residuals", left, right)
    effect, cause = (right, left) if operator == "=~" else (left, right)
    if cause in factors:
        return "paths" if effect in factors else "loadings", effect, cause
    return "intercepts" if cause == "1" else "effects", effect, cause


def tabulate_text(text: str, data: Any) -> ParameterTable:
    """Return the table of a text whose other names are the columns of `data`."""
    statements = parse(text)
    factors = list(dict.fromkeys(s.left for s in statements if s.operator == "=~"))
    if not factors:
        raise ValueError("The model has no factor. Write one as f =~ x1 + x2 + x3.")
    cells, latent = [], set(factors)
    for s in resolve(on_columns(statements, factors, data)):
        label = s.labels[0] if s.labels else None
        cells.append(
            Cell(s.line, *_place(s, latent), s.value, label, s.operator == "=~", s.labelled)
        )
    return ParameterTable(factors, cells)
