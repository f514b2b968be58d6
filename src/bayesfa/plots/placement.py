"""Labels beside points, each where it covers no other label and no labelled point."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from bayesfa.plots.canvas import FONT, LITERAL, figure_of

# Turns away from the outward direction, and distances in points, both in order of preference.
_TURNS = np.radians([0, *(sign * turn for turn in range(20, 181, 20) for sign in (1, -1))])
_DISTANCES = np.array([4.0, 9, 15, 22, 30, 40, 52, 66, 82, 100])
# In points of detour: covering a line is bad, covering a label worse, and leaving the panel worst.
_CROSSING, _COVERING, _LEAVING = 30, 1e3, 1e5


def free_places(
    points: np.ndarray, outward: np.ndarray, halves: np.ndarray, box: np.ndarray, ink: np.ndarray
) -> np.ndarray:
    """Return a centre for each label in turn: near its point, and clear of everything else.

    `outward` holds the preferred angles, `halves` half the labels' widths and heights, `box` two
    corners of the panel, and `ink` places on lines that are better not covered. All are in points.
    """
    taken, extents = points, np.full(points.shape, 2.0)
    detour = (_DISTANCES[:, None] + 2 * np.abs(_TURNS)).ravel()
    for point, angle, half in zip(points, outward, halves, strict=True):
        direction = np.column_stack([np.cos(angle + _TURNS), np.sin(angle + _TURNS)])
        to_edge = 1 / np.abs(direction / half).max(axis=1, keepdims=True)
        centres = (point + direction * (to_edge + _DISTANCES[:, None, None])).reshape(-1, 2)
        hits = (np.abs(centres[:, None] - taken) < half + extents).all(axis=2).sum(axis=1)
        crossed = (np.abs(centres[:, None] - ink) < half).all(axis=2).any(axis=1)
        outside = ((centres - half < box[0]) | (centres + half > box[1])).any(axis=1)
        cost = detour + _CROSSING * crossed + _COVERING * hits + _LEAVING * outside
        taken, extents = np.vstack([taken, centres[cost.argmin()]]), np.vstack([extents, half])
    return taken[len(points) :]


def label_points(
    ax: Axes, points: np.ndarray, texts: Sequence[str], colours: Sequence[str], ink: np.ndarray
) -> None:
    """Label points, if possible away from `ink`. The rest of the figure must be complete.

    The labels stay above the legend, which is taken to lie along the bottom.
    """
    figure = figure_of(ax)
    figure.draw_without_rendering()
    labels = [
        ax.annotate(
            text,
            point,
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            color=colour,
            fontsize=FONT - 1,
            path_effects=[withStroke(linewidth=2, foreground="white")],
            in_layout=False,
            zorder=6,
            **LITERAL,
        )
        for point, text, colour in zip(points, texts, colours, strict=True)
    ]
    unit = 72 / figure.dpi
    halves = np.array([label.get_window_extent().size for label in labels]) * unit / 2 + 1.5
    at, outward = ax.transData.transform(points) * unit, np.arctan2(points[:, 1], points[:, 0])
    box, ink = ax.bbox.get_points() * unit, ax.transData.transform(ink) * unit
    if (legend := ax.get_legend()) is not None:
        box[0, 1] = legend.get_window_extent().y1 * unit
    centres = free_places(at, outward, halves, box, ink)
    for label, point, offset, half in zip(labels, points, centres - at, halves, strict=True):
        label.set_position(offset)
        edge = offset * (1 - 1 / np.abs(offset / half).max())
        if np.hypot(*edge) > 1.5 * _DISTANCES[0]:
            line = {"arrowstyle": "-", "color": "black", "lw": 0.4, "shrinkA": 0, "shrinkB": 1}
            ax.annotate(
                "", point, edge, textcoords="offset points", arrowprops=line, in_layout=False
            )
