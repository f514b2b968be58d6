"""Codes that show only across the items of a scale, being too rare in any one of them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

# A rating scale has at most this many steps, as from 0 to 10.
STEPS = 11
# A measurement's end lies apart if this share of the range is empty beside it.
_GAP = 0.2
# A row is filled by a value that makes up this share of its answers, and at least this many.
_FILLED, _LEAST_CELLS = 0.9, 5
# Outside the rows that it fills, a code holds less than this share of the cells.
_SCATTERED = 0.07
# A value is an answer in a column of which it holds this much more than of the usual one.
_MORE_COMMON = 0.18
# A code that holds more of its columns than this would show in any other column that had it.
_RARE = 0.04


def in_whole_rows(
    values: np.ndarray, ordered: dict[int, np.ndarray]
) -> Iterator[tuple[int, float]]:
    """Yield columns and their end values, where those fill whole rows and little else."""
    ends = defaultdict(list)
    for j, column in ordered.items():
        levels = column[np.append(True, column[1:] > column[:-1])]
        # Each end of a binary item is an answer.
        for end, inner in ((0, 1), (-1, -2)) if len(levels) > 2 else ():
            # So is the floor of a measurement, which several of them can reach together.
            is_apart = abs(levels[end] - levels[inner]) > _GAP * (levels[-1] - levels[0])
            if len(levels) <= STEPS + 1 or is_apart:
                ends[end, levels[end]].append(j)
    for (_, value), members in ends.items():
        if len(members) < _LEAST_CELLS:
            continue
        usual = np.array([np.mean(ordered[j] == value) for j in members])
        columns = np.array(members)[usual <= np.median(usual) + _MORE_COMMON]
        held, seen = values[:, columns] == value, ~np.isnan(values[:, columns])
        share = held.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
        whole = (share >= _FILLED) & (held.sum(axis=1) >= _LEAST_CELLS)
        # Real extremes fill part of a row more often than all of it.
        is_sudden = whole.sum() >= 3 + 2 * np.sum(share[~whole] >= 0.5)
        if is_sudden and held[~whole].sum() < _SCATTERED * seen[~whole].sum():
            yield from ((j, value) for j in columns[held[whole].any(axis=0)].tolist())


def on_the_same_scale(
    found: dict[int, list[float]], ordered: dict[int, np.ndarray]
) -> dict[int, list[float]]:
    """Add the items that hold a rare code of several others, and share their scale.

    Otherwise a remedy would declare the code for a part of the scale, and leave it in the rest.
    """
    shares = defaultdict(list)
    for j, cells in found.items():
        if 0 < len(rest := np.setdiff1d(ordered[j], cells)) <= STEPS:
            for code in cells:
                shares[code, rest[0], rest[-1]].append(np.mean(ordered[j] == code))
    wider = dict(found)
    for (code, low, high), known in shares.items():
        if len(known) < 2 or np.median(known) > _RARE:
            continue
        for j, column in ordered.items():
            rest = column[~np.isin(column, [code, *found.get(j, [])])]
            is_rare = 0 < np.mean(column == code) <= max(known)
            if is_rare and len(rest) and low <= rest[0] and rest[-1] <= high:
                wider[j] = np.union1d(wider.get(j, []), [code]).tolist()
    return wider
