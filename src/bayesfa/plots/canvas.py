"""Colours, figures and legends, the same in every plot. No global setting is changed."""

from collections.abc import Sequence
from typing import Any, cast

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend

# Okabe and Ito's colours. A series also gets its own marker, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX<>"
BLUE, RED = COLOURS[:2]
GREY, PALE = "#666666", "#DDDDDD"
FONT = 9.0
MINUS = "\N{MINUS SIGN}"
# Left and right margins in inches, by which fonts are sized before the layout.
_SIDES = (0.6, 0.1)
# Names come from the data, so neither mathtext nor TeX may read them.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_figure(width: float, height: float, sides: tuple[float, float] = _SIDES) -> Figure:
    """Return an empty figure of this size in inches, which `pyplot.show` will show."""
    figure = pyplot.figure(figsize=(width, height), layout="none")
    figure.subplots_adjust(sides[0] / width, 0.3 / height, 1 - sides[1] / width, 1 - 0.3 / height)
    figure.set_layout_engine("constrained", w_pad=0.07, h_pad=0.06)
    return figure


def panel(
    ax: Axes | None, width: float, height: float, sides: tuple[float, float] = _SIDES
) -> Axes:
    """Return the user's axes, or those of a new figure of this size."""
    if ax is None:
        return new_figure(width, height, sides).add_subplot()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, also for axes in a subfigure."""
    return cast("Figure", ax.get_figure(root=True))


def size_in_points(ax: Axes) -> tuple[float, float]:
    """Return the width and height that the axes have now."""
    unit = 72 / figure_of(ax).dpi
    return ax.bbox.width * unit, ax.bbox.height * unit


def dress(ax: Axes, xlabel: str = "", ylabel: str = "") -> None:
    """Name the axes, and remove the frame's top and right."""
    ax.set_xlabel(xlabel, fontsize=FONT, **LITERAL)
    ax.set_ylabel(ylabel, fontsize=FONT, **LITERAL)
    ax.tick_params(labelsize=FONT)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)


def legend(
    owner: Axes | Figure,
    entries: Sequence[tuple[Any, str]],
    loc: Any,
    *,
    anchor: tuple[float, float] | None = None,
    columns: int = 1,
    title: str = "",
) -> Legend:
    """Add a legend of pairs of artist and name."""
    handles, names = zip(*entries, strict=True)
    box = owner.legend(
        handles, names, loc=loc, bbox_to_anchor=anchor, ncols=columns, fontsize=FONT, frameon=False
    )
    box.set_title(title, FontProperties(size=FONT))
    for text in [*box.get_texts(), box.get_title()]:
        text.set(**LITERAL)
    return box


def legend_above(ax: Axes, entries: Sequence[tuple[Any, str]], columns: int = 3) -> None:
    """Add a legend where it can cover no data."""
    legend(ax, entries, "lower center", anchor=(0.5, 1), columns=columns)
