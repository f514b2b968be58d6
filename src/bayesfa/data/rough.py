"""What each count or skewed item says on its own of its normal response."""

from dataclasses import replace

import numpy as np
from scipy import special, stats

from bayesfa.core.table import Table
from bayesfa.numerics.families import log_rate_mode, log_rate_nodes
from bayesfa.numerics.pieces import chunks

_NODES, _STEPS, _SETTLED = 7, 25, 0.01
# A weak normal prior on the log SD of a log rate, for counts that hardly vary beyond Poisson's.
_USUAL_LOG_SD, _LOG_SD_PRECISION = -0.3, 1.0
# The floor of an item without ties. The logarithm then holds down to a 500th of the scale.
_LEAST_FLOOR = 0.002


def _log_rate_moments(counts: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return by item the mean and SD of normal log rates, near their maximum likelihood.

    The logarithms of the counts themselves vary too much if those are small, and too little if
    most are zero.
    """
    seen, logs = ~np.isnan(counts), np.log(counts + 0.5) - offset
    counts, n = np.nan_to_num(counts), seen.sum(axis=0)
    mean = np.nanmean(logs, axis=0)
    log_sd = np.log(np.maximum(np.nanstd(logs, axis=0), 1e-3))
    for _ in range(_STEPS):
        sd = np.exp(log_sd)
        nodes, weights = log_rate_nodes(counts, offset + mean, sd**2, _NODES)
        z, weights = (nodes - offset - mean) / sd, special.softmax(weights, axis=0) * seen
        # Each row's slopes in mean / sd and log sd. Their products stand for the curvature.
        slopes = np.stack([np.sum(weights * f, axis=0).T for f in (z, z**2 - 1)], axis=1)
        pull = slopes.sum(axis=2)
        pull[:, 1] += _LOG_SD_PRECISION * (_USUAL_LOG_SD - log_sd)
        curvature = slopes @ slopes.mT + np.eye(2) * (_LOG_SD_PRECISION + 0.01 * n[:, None, None])
        step = np.linalg.solve(curvature, pull[..., None])[..., 0]
        step /= np.maximum(2 * np.abs(step).max(axis=1, keepdims=True), 1)
        mean, log_sd = mean + sd * step[:, 0], log_sd + step[:, 1]
        if np.abs(step).max() < _SETTLED:
            break
    return np.column_stack([mean, np.exp(log_sd)])


def _skew_constants(column: np.ndarray) -> tuple[float, ...]:
    """Return the centre, scale and floor under which the response has about unit variance."""
    values = column[~np.isnan(column)]
    low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
    levels, ties = np.unique(values, return_counts=True)
    mode = levels[ties.argmax()]
    distances = np.sort(np.abs(values[values != mode] - mode))
    # Tied values stand for a stretch of the line, taken to be as wide as their neighbours'.
    stretch = distances[min(ties.max() // 4, len(distances) // 2)] if ties.max() > 1 else 0.0
    scale = max((high - low) / (2 * special.ndtri(0.75)), stretch)
    return float(centre), float(scale), float(max(stretch / scale, _LEAST_FLOOR))


def with_constants(table: Table) -> Table:
    """Return the table with the constants of its counts and skewed items measured."""
    values, at = table.require_rows("A count or a skewed item"), np.flatnonzero(table.is_count)
    counts: dict[int, tuple[float, ...]] = {}
    for part in chunks(len(at), _NODES * len(values)):
        moments = _log_rate_moments(values[:, at[part]], table.offset_of_cells[:, at[part]])
        counts |= dict(zip(at[part].tolist(), map(tuple, moments.tolist()), strict=True))
    skewed = {j: _skew_constants(values[:, j]) for j in table.skewed}
    return replace(table, counts=counts, skewed=skewed)


def rough_values(table: Table) -> np.ndarray:
    """Return the values, with a guess at the response in place of each count or skewed value."""
    values = table.require_rows("This step")
    if not table.has_links:
        return values
    values, is_count, is_skewed = values.copy(), table.is_count, table.is_skewed
    if table.counts:
        (mean, sd), offset = table.count_constants, table.offset_of_cells[:, is_count]
        values[:, is_count] = log_rate_mode(values[:, is_count], offset + mean, sd**2)[0] - offset
    if table.skewed:
        centre, scale, _ = table.skew_constants
        ranks = stats.rankdata(values[:, is_skewed], axis=0, nan_policy="omit")
        shares = (ranks - 0.5) / np.sum(~np.isnan(ranks), axis=0)
        values[:, is_skewed] = centre + scale * special.ndtri(shares)
    return values
