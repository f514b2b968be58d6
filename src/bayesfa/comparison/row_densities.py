"""The log-likelihood of any rows under any fit, by draw."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesfa.comparison.left_out import whole_units
from bayesfa.core.clusters import Clusters
from bayesfa.core.saved import groups_of, make_tree, settings_of
from bayesfa.core.table import Table
from bayesfa.core.views import has_levels
from bayesfa.fits.conditional import by_group, in_row_order
from bayesfa.fits.draws import Draws
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.sampling.convergence import array_stats
from bayesfa.scores.cluster_scores import CLUSTER_DRAWS, cluster_log_likelihood
from bayesfa.scores.ordinal_rows import DEFAULT_DRAWS, PROBES, OrdinalRows

# Draws times rows that are worth computing, and the fewest draws that large tables are left with.
_CONTINUOUS_VALUES, _CONTINUOUS_DRAWS = 200_000_000, 200
_ORDINAL_VALUES = 300_000
# Draws times cells of counts, each of which takes an integral of its own.
_COUNT_CELLS = 5_000_000
# The efficiency is a median over so many rows. Its floor keeps ArviZ's tail within the draws.
_EFFICIENCY_ROWS, _LEAST_EFFICIENCY = 16, 0.05


class Evaluated(NamedTuple):
    """Log-likelihoods by (draw, row), and the error that integrating the scores adds to an elpd."""

    values: np.ndarray
    integration_error: float


def thinned(fit: xr.DataTree, n_rows: int, max_draws: int | None) -> xr.DataTree:
    """Return the posterior alone, thinned to `max_draws` or to what suits so many rows."""
    settings, posterior = settings_of(fit), groups_of(fit)["posterior"]
    if max_draws is None and (counts := settings["data"].get("counts")):
        affordable = min(_ORDINAL_VALUES, _COUNT_CELLS // len(counts)) // n_rows
        max_draws = max(DEFAULT_DRAWS, affordable)
    elif max_draws is None and settings["data"]["categories"]:
        max_draws = max(DEFAULT_DRAWS, _ORDINAL_VALUES // n_rows)
    elif max_draws is None and has_levels(fit):
        max_draws = int(np.clip(_CONTINUOUS_VALUES // n_rows, _CONTINUOUS_DRAWS, CLUSTER_DRAWS))
    elif max_draws is None:
        max_draws = max(_CONTINUOUS_DRAWS, _CONTINUOUS_VALUES // n_rows)
    if max_draws < posterior.sizes["chain"] * posterior.sizes["draw"]:
        each = max(1, max_draws // posterior.sizes["chain"])
        posterior = posterior.isel(draw=spread_evenly(posterior.sizes["draw"], each))
    return make_tree({"posterior": posterior}, settings)


def evaluate(fit: xr.DataTree, table: Table) -> Evaluated:
    """Return the log-likelihood of rows in the fit's own columns, units, codes and groups.

    The rows of a two-level fit have none of their own, so a cluster's first row has that of all.
    """
    if has_levels(fit):
        logs, error = cluster_log_likelihood(fit, table)
        values = np.zeros((len(logs), table.n_obs))
        values[:, Clusters(table).first_rows] = logs
        return Evaluated(values, error)
    parts = [(at, _of_one_group(draws, rows)) for at, draws, rows in by_group(fit, table)]
    error = sum(part.integration_error for _, part in parts)
    return Evaluated(in_row_order([(at, part.values) for at, part in parts]), error)


def blocks(fit: xr.DataTree, table: Table, size: int) -> list[Any]:
    """Return the positions of about so many rows at a time, which `evaluate` can take apart."""
    parts = [slice(start, start + size) for start in range(0, table.n_obs, size)]
    if not has_levels(fit):
        return parts
    cluster = Clusters(table).of_row
    order = np.argsort(cluster, kind="stable")
    return [order[part] for part in whole_units(cluster[order], parts)]


def _of_one_group(draws: Draws, table: Table) -> Evaluated:
    values = table.require_rows("The log-likelihood")
    if not table.has_latent:
        return Evaluated(draws.row_log_likelihood(values), 0.0)
    rows, total = OrdinalRows.of(table, draws.thinned(PROBES).each()), len(draws)
    result, sums, squares = np.empty((total, len(values))), np.empty(total), np.empty(total)
    for d, draw in enumerate(draws.each()):
        result[d], error = rows.log_likelihood(draw)
        sums[d], squares[d] = error.sum(), error @ error
    # What the rules get wrong in every draw, what fails to average out, and the bias that noise
    # of variance v gives to a harmonic mean, which is v.
    error = abs(sums.mean()) + sums.std() / np.sqrt(total) + squares.mean()
    return Evaluated(result, float(error))


def relative_efficiency(log_likelihood: np.ndarray, fit: xr.DataTree) -> float:
    """Return the ESS per draw of a typical row's likelihood, from (draw, row) logs."""
    chains = groups_of(fit)["posterior"].sizes["chain"]
    scored = np.flatnonzero((log_likelihood[0] != 0) | (not has_levels(fit)))
    probes = log_likelihood[:, scored[spread_evenly(len(scored), _EFFICIENCY_ROWS)]]
    likelihood = np.exp(probes - probes.max(axis=0)).reshape(chains, -1, probes.shape[1])
    if likelihood.shape[1] < 4:
        return 1.0
    ess = array_stats.ess(likelihood, method="mean", chain_axis=0, draw_axis=1)
    return float(np.clip(np.median(ess) / len(probes), _LEAST_EFFICIENCY, 1.0))


def log_mean_exp(logs: np.ndarray) -> np.ndarray:
    """Return the log of the mean over the first axis."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).mean(axis=0))
