"""One report as plain text, HTML, Markdown or LaTeX. Every label is escaped as text."""

import html
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

# Fits a notebook's cell, and three factors with their intervals.
_WIDTH = 110
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a line break, these two would be read as its options.
        "[": "{[}",
        "*": "{*}",
        # pdfLaTeX knows no Greek letters in text.
        "Δ": r"$\Delta$",
        "χ": r"$\chi$",
        "²": r"$^2$",
    }
)
# A notebook would typeset what lies between two dollar signs.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
# A longer table would run off the page.
_LONG_TABLE = 45
# A table with more columns needs smaller type to fit between the margins.
_WIDE_TABLE = 10


class Grid(NamedTuple):
    """A table whose cells are already text, and the notes that stay under it."""

    title: str
    cells: pd.DataFrame
    notes: Sequence[str] = ()

    def rows(self) -> list[list[str]]:
        """Return the header and the rows, each led by its label and on one line."""
        rows = [["", *self.cells.columns], *self.cells.itertuples(name=None)]
        return [[re.sub(r"[\r\n\t]+", " ", str(cell)) for cell in row] for row in rows]


# Paragraphs and tables, in order.
type Report = list[str | Grid]


def listed(labels: Sequence[Any], most: int = 8) -> str:
    """Join labels for a message, and count those beyond the first few."""
    rest = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(str, labels[:most])) + rest


def as_text(report: Report) -> str:
    """Lay a report out for a terminal. A wide table continues below itself."""
    parts = [
        textwrap.fill(part, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        if isinstance(part, str)
        else f"\n{part.title}\n{_text_table(part.rows())}\n{as_text([*part.notes])}\n"
        for part in report
    ]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)).strip()


def _text_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    panels: list[list[int]] = [[]]
    for j in range(1, len(widths)):
        if panels[-1] and widths[0] + sum(widths[c] + 2 for c in [*panels[-1], j]) > _WIDTH:
            panels.append([])
        panels[-1].append(j)
    return "\n\n".join(
        "\n".join(
            "  ".join([row[0].ljust(widths[0]), *(row[j].rjust(widths[j]) for j in panel)]).rstrip()
            for row in rows
        )
        for panel in panels
    )


def as_html(report: Report) -> str:
    """Return a report as a fragment of HTML."""
    parts = [
        f"<p>{html.escape(part)}</p>" if isinstance(part, str) else _html_table(part)
        for part in report
    ]
    return "\n".join([f'<div class="{_NO_MATHS}">', *parts, "</div>"])


def _html_table(grid: Grid) -> str:
    header, *rows = grid.rows()
    cells = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], header[1:])
    caption = f'<caption style="caption-side: top; text-align: left">{html.escape(grid.title)}'
    table = cells.to_html(border=0).replace("<thead>", f"{caption}</caption><thead>", 1)
    notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in grid.notes)
    return f'<div style="text-align: right; white-space: nowrap">{table}</div>{notes}'


def _markdown(text: str) -> str:
    # A bracket is markup only where a link's target follows it.
    return re.sub(r"[\\`*_<>|$~&^@]|\](?=[(\[])", r"\\\g<0>", text)


def as_markdown(report: Report) -> str:
    """Return a report as Markdown, with pipe tables."""
    parts = []
    for part in report:
        if isinstance(part, str):
            parts.append(_markdown(part))
            continue
        header, *rows = ([_markdown(cell.strip()) for cell in row] for row in part.rows())
        lines = [header, [":--", *["--:"] * (len(header) - 1)], *rows]
        parts.append(f"**{_markdown(part.title)}**")
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        parts.extend(map(_markdown, part.notes))
    return "\n\n".join(parts) + "\n"


def as_latex(report: Report) -> str:
    """Return a report as LaTeX that needs the packages booktabs and longtable."""
    parts = [
        part.translate(_LATEX) if isinstance(part, str) else _latex_table(part) for part in report
    ]
    return "\n\n".join(parts) + "\n"


def _latex_table(grid: Grid) -> str:
    def line(cells: list[str], n_labels: int) -> str:
        escaped = [cell.strip().translate(_LATEX) for cell in cells]
        numbers = [re.sub(r"-(?=\d)", "$-$", cell) for cell in escaped[n_labels:]]
        return " & ".join(escaped[:n_labels] + numbers) + r" \\"

    header, *rows = grid.rows()
    columns = "{l" + "r" * (len(header) - 1) + "}"
    caption = rf"\caption{{{grid.title.translate(_LATEX)}}}"
    head = [r"\toprule", line(header, len(header)), r"\midrule"]
    body = [*(line(row, 1) for row in rows), r"\bottomrule"]
    notes = [rf"\par{{\footnotesize\raggedright {n.translate(_LATEX)}\par}}" for n in grid.notes]
    if len(rows) > _LONG_TABLE:
        start = [r"\begin{longtable}" + columns, caption + r" \\", *head, r"\endfirsthead"]
        return "\n".join([*start, *head, r"\endhead", *body, r"\end{longtable}", *notes])
    start = [r"\begin{table}[htbp]", r"\centering", caption]
    if len(header) > _WIDE_TABLE:
        start.append(r"\footnotesize\setlength{\tabcolsep}{3pt}")
    table = [r"\begin{tabular}" + columns, *head, *body, r"\end{tabular}"]
    return "\n".join([*start, *table, *notes, r"\end{table}"])
