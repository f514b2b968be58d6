"""The thresholds of ordinal items."""

from collections.abc import Hashable
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri

from bayesfa.core.errors import DataError
from bayesfa.models import priors
from bayesfa.models.layout.sheet import Sheet
from bayesfa.models.parts import Linked, Polychoric, Probit
from bayesfa.models.priors import Entries
from bayesfa.models.structure import FIXED, Cuts

# A normal tail has lost most of its digits beyond so many SDs.
_MOST_SDS = 4.0


def positions_of(sheet: Sheet, item: int) -> range:
    """Return where an item's thresholds lie among those of all items."""
    return range(*np.searchsorted(sheet.table.threshold_items, [item, item + 1]))


def searched_thresholds(sheet: Sheet) -> np.ndarray:
    """Return for each item whether a search lets its thresholds depart.

    The one threshold of a binary item could only depart as its intercept does.
    """
    design, items = sheet.parts.design, sheet.table.threshold_items
    is_on = design.searches and "thresholds" in design.difference_priors
    searched = is_on & (np.bincount(items, minlength=sheet.p) > 1)
    searched[items[[row for row, _ in sheet.settled("thresholds")]]] = False
    return searched


def _increasing(sheet: Sheet, entry: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return entries that put every item's thresholds in order, or refuse ties that cannot be.

    Each lies between the nearest fixed thresholds, by the longest chains below it and above it.
    """
    items, size, is_free = sheet.table.threshold_items, entry.max() + 1, entry != FIXED
    sd = max(1.0, np.abs(fixed).max() / _MOST_SDS)
    node = np.where(is_free, entry, size + np.arange(entry.size).reshape(entry.shape))
    later = 1 + np.flatnonzero(np.diff(items) == 0)
    lower, upper = node[:, later - 1].ravel(), node[:, later].ravel()
    low, high = (np.append(np.full(size, end), ndtr(fixed / sd)) for end in (0.0, 1.0))
    below, above = np.ones((2, len(low)))
    for _ in range(size + 1):
        before = np.concatenate([low, high, below, above])
        np.maximum.at(low, upper, np.where(upper < size, low[lower], 0))
        np.minimum.at(high, lower, np.where(lower < size, high[upper], 1))
        np.maximum.at(below, upper, np.where(lower < size, below[lower] + 1, 1))
        np.maximum.at(above, lower, np.where(upper < size, above[upper] + 1, 1))
        if np.array_equal(before, np.concatenate([low, high, below, above])):
            break
    values = sd * ndtri(low + (high - low) * below / (below + above))
    if (crossed := np.diff(values[node])[:, later - 1] <= 0).any():
        raise DataError(
            f"The thresholds of {str(sheet.items[items[later[crossed.any(axis=0)][0]]])!r} must "
            "increase, and their fixed values and labels do not let them. Check those lines."
        )
    return values[:size]


def _cells(sheet: Sheet) -> tuple[np.ndarray, np.ndarray, list[str], np.ndarray]:
    """Return each cell's entry and fixed value, and each entry's label and run of sorted ones."""
    sharing, names = sheet.sharing, sheet.coords["threshold"]
    copies = sharing.copies(sharing.own("thresholds") & sharing.seen)
    tied = {(tie.group, tie.row): tie for tie in sheet.tied("thresholds")}
    entry, fixed = np.full(sheet.shapes["thresholds"], FIXED), np.zeros(sheet.shapes["thresholds"])
    number: dict[Hashable, int] = {}
    labels, runs = [], []
    for run, (item, g) in enumerate(product(sorted(sheet.table.categories), sharing.groups)):
        copy = copies.of[g, item]
        for at in positions_of(sheet, item):
            if (tie := tied.get((g, at))) and not tie.names:
                fixed[g, at] = tie.weight
                continue
            if (key := tie.names[0] if tie else (copy, at)) not in number:
                number[key] = len(number)
                labels.append(str(key) if tie else names[at] + sharing.suffix(copies.group[copy]))
                runs.append(run)
            entry[g, at] = number[key]
    return entry, fixed, labels, np.unique(runs, return_inverse=True)[1]


def add_thresholds(sheet: Sheet) -> None:
    """Add the thresholds. Groups share them from the level "thresholds" on, unless ties differ."""
    response, items = sheet.parts.response, sheet.table.threshold_items
    if not isinstance(response, Probit | Linked | Polychoric) or not len(items):
        return
    entry, fixed, labels, runs = _cells(sheet)
    for item in sorted(sheet.table.categories):
        alike: dict[tuple[int, ...], list[int]] = {}
        for g in sheet.sharing.groups:
            alike.setdefault(tuple(entry[g, positions_of(sheet, item)].tolist()), []).append(g)
        sheet.cuts += [Cuts(item, groups, list(members)) for members, groups in alike.items()]
    start = _increasing(sheet, entry, fixed) if sheet.tied("thresholds") else None
    is_plain = start is None and len(labels) == len(items)
    dim = "threshold" if is_plain else sheet.dim("threshold_term", labels)
    prior = priors.SortedNormal(runs, response.threshold_sd, start)
    variable, index = (
        sheet.add("raw_thresholds", (dim,), prior).variable,
        np.nonzero(entry != FIXED),
    )
    sheet.fill("thresholds", index, Entries(variable, entry[index]))
    sheet.fill("thresholds", np.nonzero(fixed), weights=fixed[fixed != 0])
