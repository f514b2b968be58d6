"""Leaving a row out of the column scales, and so of the likelihood of a standardised PPCA.

That model's noise variances are sigma^2 s_j^2, where s_j is measured on the data. So the held-out
row has widened its own noise, which flatters the model by about one elpd for each column. Without
row i, the log noise variances shift by a vector d_i. The row is scored with that shift, and the
other rows' log-likelihood changes by g' d_i, to first order in 1 / n, where g is its gradient.
"""

import math

import numpy as np
import xarray as xr

from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.fits.parameters import Parameters
from bayesfa.models.spec import ROBUST_SHARE, Spec, centre_and_scale
from bayesfa.models.traits import traits_of
from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.low_rank import log_density
from bayesfa.scores.continuous_rows import variance_along

# A column that one row alone makes vary has no scale without it. That row will be refitted.
_LEAST_SHARE = 1e-8


def leaks(fit: xr.DataTree) -> bool:
    """Whether the column scales are part of the likelihood. Elsewhere they only set a prior."""
    return traits_of(fit).equal_noise == "standardised"


def is_rescaled(table: Table) -> np.ndarray:
    """Whether a refit measures each item's scale anew. Counts and skewed items keep theirs."""
    return ~(table.is_ordinal | table.is_count | table.is_skewed)


def _sd_shifts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the variances, and by (row, item) their ratios and the centres' moves without it."""
    count, deviations = np.sum(~np.isnan(values), axis=0), values - np.nanmean(values, axis=0)
    squares = np.nansum(deviations**2, axis=0)
    share = 1 - count / (count - 1) * deviations**2 / squares
    ratios = np.maximum(share, _LEAST_SHARE) * (count - 1) / np.maximum(count - 2, 1)
    moves = np.nan_to_num(-deviations / (count - 1))
    return squares / (count - 1), np.nan_to_num(ratios, nan=1.0), moves


def _robust_shifts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Leave out one value from each side of the quantiles, as only its side matters to them."""

    def measure(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return centre_and_scale(Table(items, cells), common=False, robust=True)

    items = np.arange(values.shape[1])
    (centre, scale), ratios, moves = measure(values), np.ones(values.shape), np.zeros(values.shape)
    distance = np.abs(values - centre)
    far = distance > np.nanquantile(distance, ROBUST_SHARE, axis=0)
    for side in (values > centre, values <= centre):
        for members in (side & far, side & ~far):
            without = values.copy()
            without[members.argmax(axis=0), items] = np.nan
            other_centre, other_scale = measure(without)
            ratios = np.where(members, (other_scale / scale) ** 2, ratios)
            moves = np.where(members, other_centre - centre, moves)
    return scale**2, ratios, moves


def row_shifts(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Return by (row, item) the changes without that row: of log s^2, and of the centre over s."""
    measure = _robust_shifts if spec.has_heavy_tails else _sd_shifts
    variances, ratios, moves = measure(spec.table.require_rows("Cross-validation"))
    if not spec.noise.standardize:
        ratios[:] = (ratios @ variances / variances.sum())[:, None]
    scaled = is_rescaled(spec.table)
    return scaled * np.log(ratios), scaled * moves / spec.scale


@kernel
def _shifted_rows(
    residuals: np.ndarray,
    loadings: np.ndarray,
    precisions: np.ndarray,
    nu: float,
    power: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distances and log|A| of rows with their own noise precisions, 0 at the gaps.

    Also the gradient in the log noise variances of their log-likelihood, each times its `power`.
    """
    (n, p), k = residuals.shape, loadings.shape[1]
    distance, log_det, gradient = np.zeros(n), np.empty(n), np.zeros(p)
    lower, centre, work = np.empty((k, k)), np.empty(k), np.empty(k)
    for i in range(n):
        cells = 0
        for a in range(k):
            centre[a] = 0.0
            for b in range(a + 1):
                lower[a, b] = 1.0 if a == b else 0.0
        for j in range(p):
            cells += precisions[i, j] > 0
            distance[i] += precisions[i, j] * residuals[i, j] ** 2
            for a in range(k):
                weight = precisions[i, j] * loadings[j, a]
                centre[a] += weight * residuals[i, j]
                for b in range(a + 1):
                    lower[a, b] += weight * loadings[j, b]
        log_det[i] = cholesky(lower, k)
        solve_lower(lower, centre, k)
        for a in range(k):
            distance[i] -= centre[a] ** 2
        if power[i] > 0:
            solve_upper(lower, centre, k)
            weight = 1.0 if math.isinf(nu) else (nu + cells) / (nu + distance[i])
            for j in range(p):
                error = residuals[i, j]
                for a in range(k):
                    error -= loadings[j, a] * centre[a]
                squares = weight * error**2 + variance_along(lower, loadings[j], work)
                gradient[j] += (
                    0.5 * power[i] * (precisions[i, j] * squares - (precisions[i, j] > 0))
                )
    return distance, log_det, gradient


def _solve(
    draw: Parameters, filled: np.ndarray, factors: np.ndarray, power: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nu = np.inf if draw.nu is None else draw.nu
    residuals, precisions = map(np.ascontiguousarray, (filled - draw.mean, factors / draw.noise))
    return _shifted_rows(residuals, draw.loadings, precisions, nu, power)


def noise_gradients(fit: xr.DataTree, table: Table) -> np.ndarray:
    """Return g by (draw, item)."""
    values, draws = table.require_rows("Cross-validation"), Draws.of(fit, table)
    filled, seen = np.nan_to_num(values), 1.0 - np.isnan(values)
    power = np.ones(len(values)) if table.power is None else np.array(table.power, dtype=float)
    return np.array([_solve(draw, filled, seen, power)[2] for draw in draws.each()])


def shifted_log_likelihood(fit: xr.DataTree, table: Table, shifts: np.ndarray) -> np.ndarray:
    """Return by (draw, row) the log density of rows whose log noise variances are shifted."""
    values = table.require_rows("Cross-validation")
    filled, seen = np.nan_to_num(values), 1.0 - np.isnan(values)
    cells, factors = seen.sum(axis=1).astype(int), seen * np.exp(-shifts)
    total_shift, result = np.sum(seen * shifts, axis=1), []
    for draw in Draws.of(fit, table).each():
        distance, log_det, _ = _solve(draw, filled, factors, np.zeros(len(values)))
        log_det += seen @ np.log(draw.noise) + total_shift
        result.append(log_density(distance, log_det, cells, draw.nu))
    return np.array(result)
