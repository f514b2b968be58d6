"""A two-level structure as one of groups, in which each item is the sum of its components.

The rows less their cluster's mean have the covariance W. The mean of n rows, times sqrt(n), has
W + n B. So complete rows are a model with one group for each size of cluster, and one more.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesfa.core.levels import Levels
from bayesfa.models.structure import Fill, Structure

# The multiples of W and B in the rows less their cluster's effect, and in those effects.
APART = np.eye(2)


class _Folder:
    """Moves fills into groups whose covariances are these (group, level) `multiples` of W and B."""

    def __init__(self, structure: Structure, levels: Levels, multiples: np.ndarray) -> None:
        self.structure, self.levels, self.multiples = structure, levels, multiples
        self.item_of, self.level_of = np.array(levels.item_of), np.array(levels.level_of)
        self.paired = sorted(set(self.item_of[structure.paired].tolist()))
        self.seen = multiples @ (levels.component_at >= 0) > 0
        n, p, (_, _, k) = len(multiples), levels.n_items, structure.shapes["loadings"]
        _, q, columns = structure.shapes["effects"]
        self.shapes = {name: (n, *shape[1:]) for name, shape in structure.shapes.items()} | {
            "loadings": (n, p, k),
            "noise": (n, p),
            "pairs": (n, len(self.paired), len(self.paired)),
            "effects": (n, q, columns - len(self.item_of) + p),
        }

    def _moved(
        self, matrix: str, index: list[np.ndarray]
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Return the cells' new index, their levels, and what multiplies them in each group."""
        ratio, row = self.levels.ratio, index[0]
        if matrix in ("loadings", "noise", "pairs"):
            components = [np.take(self.structure.paired, at) for at in index if matrix == "pairs"]
            first, last = components or (row, row)
            level, items = self.level_of[first], [self.item_of[first], self.item_of[last]]
            multiples = self.multiples[:, level]
            if matrix == "loadings":
                return [items[0], index[1]], level, (multiples > 0) * ratio[row]
            gains = multiples * ratio[first] * ratio[last]
            if matrix == "pairs":
                return list(np.searchsorted(self.paired, items)), level, gains * (first != last)
            # An item that a group does not see still needs a variance.
            return items[:1], level, np.where(self.seen[:, items[0]], gains, 1.0)
        if matrix == "effects":
            n_factors = self.shapes["effects"][2] - self.levels.n_items
            column = np.append(self.item_of, self.levels.n_items + np.arange(n_factors))[index[1]]
            level = np.append(self.level_of, np.zeros(n_factors, int))[index[1]]
            return [row, column], level, np.append(ratio, np.ones(n_factors))[index[1]]
        gains = np.ones((1, len(row)))
        if matrix in ("variance", "links"):
            multiples = self.multiples[:, np.take(self.levels.factor_level, row)]
            grows = matrix == "variance" or self.structure.covariances["links"][*index]
            gains = np.where(grows & (multiples > 0), multiples, 1.0)
        return index, np.zeros(len(row), int), gains

    def fills(self, matrix: str) -> Iterator[Fill]:
        """Yield a matrix's fills, one level at a time, since both may meet in a cell."""
        shape = self.shapes[matrix]
        if matrix == "pairs":
            diagonal = np.flatnonzero(np.broadcast_to(np.eye(shape[1]), shape))
            yield Fill(diagonal, np.ones(len(diagonal)), ())
        for fill in self.structure.fills[matrix]:
            index, levels, gains = self._moved(matrix, [*self.structure.index(matrix, fill)[1:]])
            weights = np.broadcast_to(gains * fill.weights, (shape[0], len(levels)))
            for level in np.unique(levels):
                group, at = np.nonzero(weights * (levels == level))
                cells = np.ravel_multi_index([group, *(axis[at] for axis in index)], shape)
                used = tuple(own._replace(at=own.at[at]) for own in fill.factors)
                if len(cells):
                    yield Fill(cells, weights[group, at], used)


def fold(structure: Structure, levels: Levels, multiples: np.ndarray = APART) -> Structure:
    """Return the structure of groups whose covariances are these multiples of W and B.

    All groups have the same effects on the items, and on the factors of the levels that they hold.
    """
    folder, groups = _Folder(structure, levels, multiples), list(range(len(multiples)))
    return replace(
        structure,
        shapes=folder.shapes,
        fills={matrix: list(folder.fills(matrix)) for matrix in structure.fills},
        paired=folder.paired,
        frames=[groups],
        seen=folder.seen,
        cuts=[cuts._replace(groups=groups) for cuts in structure.cuts],
        view_of=np.zeros(levels.n_items, np.int64),
        # Only covariances add up over the levels, so a two-level model has no other pairs.
        covariances=structure.covariances | {"pairs": ~np.eye(len(folder.paired), dtype=bool)},
    )
