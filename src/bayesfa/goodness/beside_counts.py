"""The residuals of a fit with counts, from tables that are simulated from its draws.

No free estimate of the log rates' correlations is at hand. So each count is replaced by what it
says alone of its log rate, given its offset. Poisson's noise lowers the correlations of those
guesses, and it lowers those of the simulated tables alike.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfa.core.estimates import Entry
from bayesfa.core.table import Table
from bayesfa.data.rough import rough_values
from bayesfa.fits.conditional import least_squares
from bayesfa.fits.draws import Draws
from bayesfa.goodness.misfit import LEAST_REPLICATES, replicate
from bayesfa.goodness.observed import Pairwise, correlation_matrix
from bayesfa.goodness.slopes import design_matrix, orthonormal
from bayesfa.numerics.progress import watched

METHOD = "Pearson's, of the counts' estimated log rates"
# So many simulated correlations in all.
_BUDGET = 20_000_000
# Beyond this, the fewest replicates would take gigabytes.
_MOST_ITEMS = 3000


class Simulated(NamedTuple):
    """The pairs of items that have a correlation, the data's, and by draw a simulated table's.

    `real` and `replicated` are by draw the squared distances from that table: of the data, and of
    a second table from the same draw.
    """

    left: np.ndarray
    right: np.ndarray
    observed: np.ndarray
    implied: np.ndarray
    real: np.ndarray
    replicated: np.ndarray


def simulated(draws: Draws, table: Table, most: int, rng: np.random.Generator) -> Simulated:
    """Return the correlations of one group's rows, net of any regressors, and of replicates."""
    p, n = table.n_items, table.n_obs
    if p > _MOST_ITEMS:
        raise ValueError(
            f"The residuals of counts come from simulated tables, which is done for up to "
            f"{_MOST_ITEMS} items, and this fit has {p}. Check a model of fewer items, or use loo."
        )
    some = draws.thinned(min(most, max(LEAST_REPLICATES, 2 * _BUDGET // p**2)))
    axes, sd = orthonormal(design_matrix(draws, n), table.weight), np.nanstd(rough_values(table), 0)
    tests_means = bool(table.background.groups) or draws.regressors is not None

    def measured(rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the correlations, and any means and slopes that count, in like units."""
        values = rough_values(rows)
        means = (axes.T * table.weight) @ np.nan_to_num(values) / np.where(sd > 0, sd, 1)
        if draws.regressors is not None:
            values = values - axes[:, 1:] @ least_squares(axes[:, 1:], values, table.weight)
        corr = correlation_matrix(Pairwise(values, np.zeros(p, bool), draws, weight=table.weight))
        return corr, means.ravel() / np.sqrt(n) * tests_means

    corr, means = measured(table)
    left, right = np.nonzero(np.triu(~np.isnan(corr), 1))
    observed = np.r_[corr[left, right], means]
    implied, distances = np.empty((len(some), len(left))), np.empty((2, len(some)))
    for d, draw in zip(watched(range(len(some))), some.each(), strict=True):
        both = (measured(replace(table, values=replicate(table, draw, rng))) for _ in range(2))
        # A rare count can be all zeros in a replicate, and then correlates with nothing.
        first, second = (np.r_[np.nan_to_num(c[left, right]), m] for c, m in both)
        implied[d] = first[: len(left)]
        distances[:, d] = n * np.sum((np.array([observed, second]) - first) ** 2, axis=1)
    return Simulated(left, right, observed[: len(left)], implied, *distances)


def indices(each: list[Simulated], table: Table) -> dict[str, Entry]:
    """Return the predictive p of some groups together, and the size of their residuals."""
    least = min(len(own.real) for own in each)
    worse = np.sum([(own.replicated - own.real)[:least] for own in each], axis=0) >= 0
    ppp = Entry(float(worse.mean()), f"from the residuals of {least} replicates")
    if table.scheme.cluster is not None or table.scheme.period is not None:
        ppp = Entry(np.nan, "undefined for counts in rows that depend on each other")
    misses = np.concatenate([own.observed - own.implied.mean(axis=0) for own in each])
    entries = {"ppp": ppp, "srmr_of_mean": Entry(np.nan, "undefined: no two items share rows")}
    entries["mean_abs_residual"] = entries["srmr_of_mean"]
    if len(misses):
        note = f"correlations are {METHOD}, against the mean of simulated tables"
        entries["srmr_of_mean"] = Entry(float(np.sqrt(np.mean(misses**2))), note)
        entries["mean_abs_residual"] = Entry(float(np.abs(misses).mean()), note)
    return entries
