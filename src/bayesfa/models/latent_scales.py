"""Which latent responses of ordinal items have one origin or one unit, which no row can tell."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesfa.models.structure import FIXED, Cuts, Fill, Structure


class FreeUnits(NamedTuple):
    """The sets of responses that can be multiplied by any number, with the entries that they use.

    `of` gives by (group, item) the set, or -1. `powers` holds by variable the (entry, set) powers
    of that number which leave the law of the rows as it is.
    """

    of: np.ndarray
    powers: dict[str, sparse.csr_array]

    @property
    def size(self) -> int:
        """Number of sets."""
        return int(self.of.max()) + 1


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _components(uses: sparse.csr_array) -> np.ndarray:
    """Return a label for each row, which rows share if a chain of columns joins them."""
    graph = sparse.block_array([[None, uses], [uses.T, None]])
    return connected_components(graph, directed=False)[1][: uses.shape[0]]


def joined(keys: list[list[int]]) -> list[list[int]]:
    """Return the positions of some lists, in sets that common numbers of 0 or more join."""
    pairs = np.array([(i, key) for i, own in enumerate(keys) for key in own if key >= 0], int)
    rows, columns = pairs.reshape(-1, 2).T
    labels = _components(_ones(rows, columns, (len(keys), columns.max(initial=0) + 1)))
    sets: dict[int, list[int]] = {}
    for i, label in enumerate(labels.tolist()):
        sets.setdefault(label, []).append(i)
    return list(sets.values())


def sharing_thresholds(structure: Structure) -> list[list[Cuts]]:
    """Return the cuts in sets that no threshold joins to another."""
    cuts = structure.cuts
    return [[cuts[i] for i in own] for own in joined([own.members for own in cuts])] if cuts else []


def free_origins(structure: Structure) -> list[list[Cuts]]:
    """Return those of the sets that can be shifted together with their responses."""
    sets = sharing_thresholds(structure)
    return [own for own in sets if all(FIXED not in cuts.members for cuts in own)]


def _cell_powers(structure: Structure, matrix: str, fill: Fill) -> sparse.csr_array:
    """Return by (cell, response) the power of the response's unit that a fill's cell has."""
    (n, p), (group, *index) = structure.shapes["noise"], structure.index(matrix, fill)
    items = {"loadings": index[:1], "noise": index * 2, "effects": index[1:]}.get(matrix, [])
    if matrix == "thresholds":
        items = [structure.threshold_items[index[0]]]
    elif matrix == "pairs":
        is_covariance = structure.covariances["pairs"][*index]
        items = [np.where(is_covariance, np.take(structure.paired, at), p) for at in index]
    powers = sparse.csr_array((len(group), n * p))
    for item in items:
        powers += _ones(np.flatnonzero(item < p), (group * p + item)[item < p], powers.shape)
    return powers


def free_units(structure: Structure) -> FreeUnits:
    """Return the units that neither a fixed cell nor a tie to another kind of cell has set."""
    n, p = structure.shapes["noise"]
    if not structure.cuts:
        return FreeUnits(np.full((n, p), -1), {})
    fills = [(matrix, fill) for matrix, own in structure.fills.items() for fill in own]
    ends = np.cumsum([1, *(variable.size for variable in structure.variables.values())])
    starts = dict(zip(structure.variables, ends, strict=False))

    def entries(place: int) -> np.ndarray:
        """Return each cell's first or second entry among those of all variables, or else 0."""
        each = []
        for _, fill in fills:
            if place < len(fill.factors):
                each.append(starts[fill.factors[place].variable] + fill.factors[place].at)
            else:
                each.append(np.zeros_like(fill.cells))
        return np.concatenate(each)

    cells = sparse.vstack([_cell_powers(structure, *own) for own in fills], format="csr")
    first, second = entries(0), entries(1)
    # A covariance follows each of its two responses, and so does not join them.
    joins = np.flatnonzero((first > 0) & (np.diff(cells.indptr) == 1))
    label = _components(cells.T @ _ones(joins, first[joins], (len(first), ends[-1])))
    cells = cells @ _ones(np.arange(n * p), label, (n * p, label.max() + 1))
    used, home = np.unique(first, return_index=True)
    powers = _ones(used[used > 0], home[used > 0], (ends[-1], len(first))) @ cells
    is_free = abs(cells - powers[first] - powers[second]).sum(axis=0) == 0
    is_free[label[~np.isin(np.arange(n * p) % p, structure.threshold_items)]] = False
    number, powers = np.where(is_free, np.cumsum(is_free) - 1, -1), powers[:, is_free]
    by_variable = {
        name: powers[starts[name] :][: v.size] for name, v in structure.variables.items()
    }
    return FreeUnits(
        number[label].reshape(n, p), {x: own for x, own in by_variable.items() if own.nnz}
    )
