"""Whether the items can identify the factors that were asked for, and on which anchors."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from bayesfa.core.errors import DataError
from bayesfa.core.options import whole_number
from bayesfa.core.table import Table
from bayesfa.data import find_items
from bayesfa.numerics.rows import Rows


def most_factors(p: int) -> int:
    """Return the largest k with (p - k)^2 >= p + k, where correlations outnumber parameters."""
    return max(k for k in range(p) if (p - k) ** 2 >= p + k)


def check_count(table: Table, n_factors: Any, *, shared_noise: bool) -> int:
    """Return the number of factors, if the table can identify so many."""
    k, p = whole_number(n_factors, "n_factors", 0), table.n_items
    limit = p - 1 if shared_noise else most_factors(p)
    if k > limit:
        raise DataError(
            f"{p} items identify at most {limit} factors, and n_factors is {k}. "
            "Ask for fewer factors or add items."
        )
    if k > table.n_obs - 2:
        raise DataError(
            f"{table.n_obs} rows identify at most {table.n_obs - 2} factors, and n_factors is "
            f"{k}. Ask for fewer factors or add rows."
        )
    return k


def item_list(names: Sequence[Hashable], owner: str) -> list[Hashable]:
    """Return the items that `owner` names."""
    if isinstance(names, str | Mapping) or not np.iterable(names):
        raise TypeError(f"{owner} must be a list of items, not {names!r}.")
    return list(names)


def item_positions(table: Table, names: Sequence[Hashable], owner: str) -> list[int]:
    """Return the positions of the items that `owner` names."""
    positions = find_items(table.items, item_list(names, owner), owner)
    if len(set(positions)) < len(positions):
        raise DataError(f"{owner} names an item twice: {list(names)}. Name each one once.")
    return positions


def centred(rows: Rows) -> np.ndarray:
    """Return the columns without their regression on the design, and with zeros in the gaps."""
    fitted = np.nan_to_num(rows.columns) @ np.linalg.pinv(rows.design) @ rows.design
    return np.nan_to_num(rows.columns - fitted)


def principal_axes(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return rough principal axes and eigenvalues, with gaps at the mean: for starts only."""
    columns = centred(rows)
    axes, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return axes, singular**2 * len(columns) / np.sum(singular**2)


def beyond_noise(eigenvalues: np.ndarray, p: int, n: int) -> int:
    """Count the eigenvalues above the Marchenko-Pastur edge, where those of pure noise end."""
    return int(np.sum(eigenvalues > (1 + np.sqrt(p / n)) ** 2))


def choose_anchors(rows: Rows, k: int) -> list[int]:
    """Pick k items that measure different things, by pivoted QR of rough loadings."""
    axes, eigenvalues = principal_axes(rows)
    order = linalg.qr((axes[:, :k] * np.sqrt(eigenvalues[:k])).T, mode="r", pivoting=True)[1]
    return order[:k].tolist()


def check_pattern(main: np.ndarray, names: list[str], *, correlated: bool) -> None:
    """Refuse a pattern whose parameters the covariance does not determine.

    The derivative of the covariance at a random point has full rank just when the model is
    locally identified almost everywhere.
    """
    for name, size in zip(names, main.sum(axis=0), strict=True):
        if size < 2:
            raise DataError(
                f"The pattern is not identified: {name!r} has {size} item(s), so it cannot be "
                "told from unique variance. Give it at least 3 items, or 2 if it correlates with "
                "another factor."
            )
    # Further items with the same factors add nothing, and would make this quadratic in p.
    kinds, counts = np.unique(main, axis=0, return_counts=True)
    main = np.repeat(kinds, np.minimum(counts, 2 * kinds.sum(axis=1) + 1), axis=0)
    (p, k), rng = main.shape, np.random.default_rng(0)
    loadings = main * rng.uniform(0.3, 1.0, main.shape)
    corr = np.corrcoef(rng.normal(size=(k, k + 3))).reshape(k, k) if correlated else np.eye(k)
    directions: list[tuple[np.ndarray, np.ndarray, tuple[int, ...]]] = [
        (np.eye(p)[j], loadings @ corr[c], (c,)) for j, c in np.argwhere(main)
    ]
    if correlated:
        directions += [(loadings[:, a], loadings[:, b], (a, b)) for a in range(k) for b in range(a)]
    # The uniquenesses take up the diagonal, so only the entries below it count.
    below, above = np.tril_indices(p, -1)
    jacobian = np.array([u[below] * v[above] + v[below] * u[above] for u, v, _ in directions])
    values, vectors = np.linalg.eigh(jacobian @ jacobian.T)
    slack = np.abs(vectors[:, values < 1e-11 * values[-1]]).sum(axis=1) > 1e-5
    if slack.any():
        loose = sorted({c for index in np.flatnonzero(slack) for c in directions[index][2]})
        raise DataError(
            f"The pattern is not identified: the loadings of {[names[c] for c in loose]} can "
            "change without changing the implied covariance. Give each of these factors at least "
            "3 items, some of which load on no other factor"
            + (", or set correlated=False for a bifactor pattern." if correlated else ".")
        )
