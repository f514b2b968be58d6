"""The linear map that gives draws the sandwich covariance, and the test of whether they need it.

The posterior has the covariance inv(A), with A = H + Q: the information H that the model expects of
the rows, and the prior's curvature Q. If the rows' scores have the variance J and not H, its mean
varies by inv(A) J inv(A). With the prior's share kept, the target is inv(A) (J + Q) inv(A).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesfa.numerics.pieces import chunks

# The shares of tables from the model itself in which all items together, and any one, are flagged.
_ALARMS_OF_ALL, _ALARMS_OF_ONE = 0.05, 0.02
# Where misfit changes the curvature more than so many times, the posterior is far from normal.
_MOST_BEND = 2.5


class Spread(NamedTuple):
    """Scores by (unit, coordinate), whose cross-products are H and J.

    Attributes
    ----------
    expected, observed
        Of rows simulated from the model, and of the real rows or clusters.
    prior
        The diagonal of Q.
    """

    expected: np.ndarray
    observed: np.ndarray
    prior: np.ndarray

    def along(self, directions: np.ndarray) -> "Spread":
        """Return the same for some (coordinate, direction) combinations."""
        prior = self.prior @ directions**2
        prior = np.where(prior > 0, prior, 1.0)
        return Spread(self.expected @ directions, self.observed @ directions, prior)


def _pieces(blocks: np.ndarray, scores: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a few blocks at a time, since a copy of a wide table's scores takes gigabytes."""
    return (blocks[part] for part in chunks(len(blocks), blocks.shape[1] * len(scores)))


def _gram(scores: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    stacks = (_stacked(scores, some) for some in _pieces(blocks, scores))
    return np.concatenate([stacked.mT @ stacked for stacked in stacks])


def _stacked(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return (row, coordinate) values by (block, row, member), for (block, member) positions."""
    if blocks.size == blocks.shape[1] == values.shape[1]:
        return values[None]
    return np.ascontiguousarray(values[:, blocks].transpose(1, 0, 2))


def _diagonal(values: np.ndarray) -> np.ndarray:
    return values[..., None] * np.eye(values.shape[-1])


def blocks_of(owners: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (block, member) coordinates of the owners that have equally many, but not of -1."""
    order = np.flatnonzero(owners >= 0)
    order = order[np.argsort(owners[order], kind="stable")]
    sizes = np.bincount(owners[order])[owners[order]]
    for size in np.unique(sizes):
        yield order[sizes == size].reshape(-1, size)


def _precision(spread: Spread, blocks: np.ndarray) -> np.ndarray:
    """Return each block of A."""
    # The inverse of an estimated information is too large, by about this share.
    excess = min(blocks.shape[1] / len(spread.expected), 0.5)
    return _gram(spread.expected, blocks) / (1 - excess) + _diagonal(spread.prior[blocks])


def newton_step(spread: Spread, slope: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return inv(A) times a slope, taking the coordinates of each owner on their own."""
    step = np.zeros(len(slope))
    for blocks in blocks_of(owners - owners.min()) if slope.any() else ():
        step[blocks] = np.linalg.solve(_precision(spread, blocks), slope[blocks, None])[..., 0]
    return step


class BlockMap:
    """The map of each owner's coordinates on their own. Of all such maps it moves draws least.

    With one owner, `bend` turns the expected information into the observed.
    """

    def __init__(self, spread: Spread, owners: np.ndarray, bend: np.ndarray | None = None) -> None:
        self.maps = []
        for blocks in blocks_of(owners):
            root = np.linalg.cholesky(_precision(spread, blocks))
            back = np.linalg.inv(root)
            if bend is not None:
                # Where only the prior holds the draws, as along a rotation, no bend applies.
                of_rows = back - back @ _diagonal(spread.prior[blocks]) @ back.mT @ back
                values, vectors = np.linalg.eigh(of_rows @ bend @ of_rows.mT)
                ratios = np.sqrt(np.clip(1 + values, 1 / _MOST_BEND, _MOST_BEND))[:, None]
                root, back = root @ vectors * ratios, (vectors / ratios).mT @ back
            target = _gram(spread.observed, blocks) + _diagonal(spread.prior[blocks])
            values, vectors = np.linalg.eigh(back @ target @ back.mT)
            stretch = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT
            self.maps.append((blocks, root @ stretch @ back))

    def __call__(self, deviations: np.ndarray) -> np.ndarray:
        """Return new (draw, coordinate) deviations from the centre."""
        if len(self.maps) == 1 and self.maps[0][0].shape == (1, deviations.shape[1]):
            return deviations @ self.maps[0][1][0]
        result = deviations.copy()
        for blocks, matrices in self.maps:
            result[:, blocks] = (_stacked(deviations, blocks) @ matrices).transpose(1, 0, 2)
        return result


def shared_directions(owners: np.ndarray, joint: np.ndarray) -> np.ndarray:
    """Return the `joint` directions of the items, and then the coordinates that no item owns."""
    common = np.flatnonzero(owners < 0)
    alone = np.zeros((len(owners), len(common)))
    alone[common, np.arange(len(common))] = 1
    return np.hstack([joint, alone])


class ItemMap:
    """A `BlockMap` of the items, and one map of what moves many items at once.

    Its cost is linear in the items, and it needs fewer rows or clusters than one map of everything.
    """

    def __init__(self, spread: Spread, owners: np.ndarray, joint: np.ndarray) -> None:
        self.directions = shared_directions(owners, joint)
        root = np.sqrt(np.vecdot(spread.expected.T, spread.expected.T) + spread.prior)
        self.readout = (np.linalg.pinv(self.directions * root[:, None]) * root).T
        self.shared = BlockMap(spread.along(self.directions), np.zeros(self.readout.shape[1], int))
        self.own = BlockMap(spread, owners)

    def __call__(self, deviations: np.ndarray) -> np.ndarray:
        """Return new (draw, coordinate) deviations from the centre."""
        amounts = deviations @ self.readout
        own = self.own(deviations - amounts @ self.directions.T)
        return own + self.shared(amounts) @ self.directions.T


def departs(
    spread: Spread, slope: np.ndarray, owners: np.ndarray, directions: np.ndarray, n_rows: int
) -> bool:
    """Say whether independent rows, whose scores sum to `slope`, vary more than the model's do.

    A row's length is the sum of its squared whitened scores, within each item and in all of them.
    The rows' mean lengths are compared with those of the simulated rows, allowing for the fitting
    along some `directions`.
    """
    lengths, excesses = [], []
    for blocks in (some for own in blocks_of(owners) for some in _pieces(own, spread.expected)):
        simulated = _stacked(spread.expected, blocks)
        inverse = np.linalg.inv(simulated.mT @ simulated + _diagonal(spread.prior[blocks]))
        leverage = np.vecdot(simulated @ inverse, simulated)
        # Like a real row, a simulated one must not take part in its own yardstick.
        lengths.append(leverage / (1 - np.minimum(leverage, 0.5)))
        observed = np.sum(inverse * _gram(spread.observed, blocks), axis=(1, 2))
        excesses.append(observed * (1 - 1 / n_rows) - lengths[-1].sum(axis=1))
    length, excess = np.vstack(lengths), np.concatenate(excesses)

    # Fitting takes from the real rows whatever of their length follows the scores.
    total, all_excess = length.sum(axis=0), excess.sum()
    if directions.shape[1] < len(total) / 4:
        scores = spread.expected @ directions
        gram = scores.T @ scores + np.diag(spread.prior @ directions**2)
        follows = np.linalg.solve(gram, scores.T @ (total - total.mean()))
        total = total - scores @ follows
        all_excess += (
            scores.sum(axis=0) - slope @ directions * np.sqrt(len(total) / n_rows)
        ) @ follows
    n_units = min(n_rows, len(spread.observed))
    of_all = _chance(total[None], n_units, _ALARMS_OF_ALL)
    of_one = _chance(length, n_units, _ALARMS_OF_ONE / len(length))
    return bool(all_excess > of_all[0] or (excess > of_one).any())


def _chance(lengths: np.ndarray, n_rows: int, share: float) -> np.ndarray:
    """Return by how much so many rows exceed the sums of (test, row) lengths in a share of tables.

    It is the Cornish-Fisher quantile, as these lengths are very skewed.
    """
    n_simulated, z = lengths.shape[1], -ndtri(share)
    centred = lengths - lengths.mean(axis=1, keepdims=True)
    variance = np.mean(centred**2, axis=1) + 1e-300
    skew_term = (z**2 - 1) / 6 * np.mean(centred**2 * centred, axis=1) / variance / n_rows
    return n_simulated * (z * np.sqrt(variance * (1 / n_rows + 1 / n_simulated)) + skew_term)
