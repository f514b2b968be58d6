"""Names of items and factors, broken into lines and given room. None is ever shortened."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from bayesfa.plots.canvas import FONT, LITERAL, size_in_points

# Matplotlib's line height, in font sizes.
_LEADING = 1.15
# A line may end at a space, after a mark that joins the words of a name, or after a character of
# a script that has no spaces.
_BREAKS = re.compile(r"(\s+)|(?<=\w[_/.-])(?=[^\W\d_])|(?<=[\u3000-\u9fff])")


@dataclass(frozen=True)
class Names:
    """Labels as they are drawn, with their font size in points."""

    texts: list[str]
    size: float = FONT

    @classmethod
    def wrapped(
        cls, labels: Iterable[Any], characters: int, size: float = FONT, indent: int = 0
    ) -> Self:
        """Break each label into lines of at most so many characters, but never inside a word."""
        wrapper = textwrap.TextWrapper(characters, "", " " * indent, break_long_words=False)
        wrapper.wordsep_re = _BREAKS
        return cls([wrapper.fill(str(label)) for label in labels], size)

    @classmethod
    def for_rows(cls, labels: Iterable[Any]) -> Self:
        """Set the labels of an axis of items: the more of them, the smaller and the wider."""
        labels = list(labels)
        size = float(np.interp(len(labels), [30, 100], [FONT, 6]))
        return cls.wrapped(labels, 42 if len(labels) <= 30 else 80, size)

    @property
    def lines(self) -> int:
        """The most lines of a label."""
        return max(text.count("\n") for text in self.texts) + 1

    @property
    def width(self) -> float:
        """The widest line, in inches."""
        font = FontProperties(size=self.size)
        measure = text_to_path.get_text_width_height_descent
        lines = {line for text in self.texts for line in text.split("\n")}
        return max(measure(line, font, ismath=False)[0] for line in lines) / 72

    @property
    def pitch(self) -> float:
        """The height of a row that holds any label, in inches."""
        gap = np.interp(len(self.texts), [10, 60], [8, 0]) + 1.5 * self.lines * (self.lines > 1)
        return float(self.lines * self.size * _LEADING + gap) / 72

    @property
    def height(self) -> float:
        """The height of all rows, in inches."""
        return self.pitch * len(self.texts)

    def label_rows(self, ax: Axes) -> None:
        """Put the labels at y = 0, 1, ... from the top, smaller if the axes are short of room."""
        count = len(self.texts)
        room = size_in_points(ax)[1] / count / self.lines / _LEADING
        room *= 0.88 if self.lines > 1 else 1  # Leave a gap between names of several lines.
        ax.set_yticks(range(count), self.texts, **LITERAL)
        ax.tick_params(axis="y", length=0, labelsize=min(self.size, room))
        ax.set_ylim(count - 0.5, -0.5)

    def label_columns(self, ax: Axes) -> None:
        """Put the labels at x = 0, 1, ..., upright if they do not fit side by side."""
        count = len(self.texts)
        room = size_in_points(ax)[0] / count
        upright = self.width * 72 > 0.9 * room
        size = min(self.size, room / self.lines / _LEADING) if upright else self.size
        ax.set_xticks(range(count), self.texts, **LITERAL)
        ax.tick_params(axis="x", length=0, labelsize=size, labelrotation=90 * upright)
        ax.set_xlim(-0.5, count - 0.5)
