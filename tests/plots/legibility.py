"""Find what a reader would see wrong in a figure's text."""

from itertools import combinations
from unittest import mock

from matplotlib.text import Text


def drawn_texts(figure):
    """The texts that drawing the figure really shows, each with its box in pixels."""
    seen, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            seen[text] = Text.get_window_extent(text, renderer)

    with mock.patch.object(Text, "draw", record):
        figure.draw_without_rendering()
    return seen


def faults(figure):
    """The texts that leave the figure, cover each other or are too small to read."""
    boxes, page = drawn_texts(figure), figure.bbox.padded(1)
    found = [
        f"cut off: {text.get_text()!r}"
        for text, box in boxes.items()
        if not (page.contains(*box.min) and page.contains(*box.max))
    ]
    found += [f"tiny: {text.get_text()!r}" for text in boxes if text.get_fontsize() < 5]
    tight = [(text.get_text(), *box.padded(-0.5).extents.tolist()) for text, box in boxes.items()]
    return found + [
        f"overlap: {a[0]!r} and {b[0]!r}"
        for a, b in combinations(tight, 2)
        if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
    ]
