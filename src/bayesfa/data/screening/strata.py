"""Values that look stray only because one group, or one batch, differs from the others."""

import numpy as np
import pandas as pd

from bayesfa.data.screening import strays

# A part with fewer rows has no usual value.
_LEAST_ROWS = 5


def unexplained(
    odd: dict[int, list[float]], values: np.ndarray, parts: np.ndarray, p: int, heavy_tails: bool
) -> dict[int, list[float]]:
    """Return the columns of `odd` that keep their strays once each part has the same median.

    A code can fill most of a part too, so customary codes and constant parts are never excused.
    """
    frame, doubtful = pd.DataFrame(values).groupby(parts), []
    for j, cells in odd.items():
        held = np.isin(values[:, j], cells)
        seen = np.bincount(parts, ~np.isnan(values[:, j]))
        flagged = np.bincount(parts, held)
        is_usual = (seen >= _LEAST_ROWS) & (flagged >= seen / 4)
        varies = frame[j].nunique().reindex(range(len(seen))).to_numpy() > 1
        is_local = flagged[is_usual & varies].sum() > held.sum() / 2
        if is_local and not np.isin(cells, strays.CODES).all():
            doubtful.append(j)
    if not doubtful:
        return odd
    moved = values - frame.transform("median").to_numpy()
    ordered = {j: np.sort(moved[~np.isnan(moved[:, j]), j]) for j in doubtful}
    ranks = pd.DataFrame(moved).rank().to_numpy()
    left = strays.find_strays(moved, ranks, ordered, p, heavy_tails)[0]
    kept = {j: np.unique(values[np.isin(moved[:, j], x), j]).tolist() for j, x in left.items()}
    return {j: cells for j, cells in odd.items() if j not in doubtful} | kept
