"""What the measures of misfit share: replicated tables, and the draws and rows of some items."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesfa.core.saved import table_of
from bayesfa.core.scheme import Scheme
from bayesfa.core.table import Moments, Table
from bayesfa.fits.conditional import straightened
from bayesfa.fits.draws import Draws
from bayesfa.fits.parameters import Parameters
from bayesfa.goodness.observed import Joint, Pairwise
from bayesfa.numerics.families import draw_counts
from bayesfa.numerics.pieces import chunks

# A pass over all pairs handles about this many implied correlations, and at least so many draws.
_BUDGET = 100_000_000
_LEAST_DRAWS = 50
# Fewer replicates cannot give a p as low as 0.05.
LEAST_REPLICATES = 20


def affordable(draws: Draws) -> Draws:
    """Thin the draws of a fit with so many items that a pass over all pairs would be slow."""
    return draws.thinned(max(_LEAST_DRAWS, 2 * _BUDGET // len(draws.items) ** 2))


def squared_residuals(observed: Joint | Pairwise, draws: Draws) -> np.ndarray:
    """Return each draw's sum of squared residual correlations."""
    squares = np.zeros(len(draws))
    for pairs in observed.pairs():
        for part in chunks(len(draws), 2 * len(pairs.observed) + len(draws.items)):
            residual = pairs.observed - pairs.implied(draws.take(part))
            squares[part] += np.vecdot(residual, residual)
    return squares


def replicate(table: Table, draw: Parameters, rng: np.random.Generator) -> np.ndarray:
    """Simulate a table with the same gaps and offsets. Any skewed items must be `straightened`."""
    n, (p, k) = table.n_obs, draw.loadings.shape
    values = rng.standard_normal((n, k)) @ draw.loadings.T
    values += rng.standard_normal((n, p)) * np.sqrt(draw.noise)
    if draw.nu is not None:
        values /= np.sqrt(rng.chisquare(draw.nu, (n, 1)) / draw.nu)
    values += draw.mean
    start = 0
    for item, labels in sorted(table.categories.items()):
        cuts = draw.thresholds[start : start + len(labels) - 1]
        passed = cuts[:, None] < values[:, item].copy()
        values[:, item], start = passed.sum(axis=0, dtype=np.int16), start + len(cuts)
    if table.counts:
        values[:, table.is_count] = draw_counts(
            (values + table.offset_of_cells)[:, table.is_count], rng
        )
    return values if table.values is None else np.where(np.isnan(table.values), np.nan, values)


def as_simple_sample(table: Table, values: np.ndarray) -> Table:
    """Return a table of replicated values, whose rows are independent and count alike."""
    return replace(table, values=values, scheme=Scheme(), power=None)


def on_seen_items(fit: xr.DataTree) -> tuple[Draws, Table]:
    """Return the draws and data of one group, without the items that it never saw.

    Skewed items come as their normal responses.
    """
    draws, table = straightened(Draws.of(fit, table := table_of(fit)), table)
    if table.values is None or not table.background.groups:
        return draws, table
    seen = np.flatnonzero(~np.isnan(table.values).all(axis=0))
    return on_items(draws, table, seen)


def on_items(draws: Draws, table: Table, items: np.ndarray) -> tuple[Draws, Table]:
    """Return the draws and data of some items, in their order."""
    if len(items) == table.n_items:
        return draws, table
    categories = {
        i: table.categories[j] for i, j in enumerate(items.tolist()) if j in table.categories
    }
    part = replace(table, items=table.items[items], categories=categories)
    counts = {i: table.counts[j] for i, j in enumerate(items.tolist()) if j in table.counts}
    part = replace(
        part, counts=counts, offset=None if table.offset is None else table.offset[:, items]
    )
    if table.moments is not None:
        mean, covariance = table.moments.mean, table.moments.covariance[np.ix_(items, items)]
        moments = Moments(table.n_obs, covariance, None if mean is None else mean[items])
        part = replace(part, moments=moments)
    elif table.values is not None:
        part = replace(part, values=table.values[:, items])
    return draws.margin(items, np.isin(table.threshold_items, items)), part
