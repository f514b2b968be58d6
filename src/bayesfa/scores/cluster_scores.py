"""The scores of rows and clusters under a two-level fit, and the likelihood of each cluster."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.clusters import Clusters
from bayesfa.core.errors import DataError
from bayesfa.core.levels import BETWEEN, WITHIN
from bayesfa.core.options import whole_number
from bayesfa.core.saved import settings_of
from bayesfa.core.table import Table
from bayesfa.data.variation import Variation
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.fits.cluster_laws import ClusterDraws
from bayesfa.fits.parameters import Parameters
from bayesfa.robust.cluster_sites import ClusterRows, GivenClusters
from bayesfa.scores.conditioning import Mixture, draws_asked
from bayesfa.scores.ordinal_rows import DEFAULT_DRAWS, PROBES, OrdinalRows

# The draws to average over by default, where all items are continuous.
CLUSTER_DRAWS = 1000


def _require_one_value(table: Table, is_of_cluster: np.ndarray) -> None:
    variation = Variation(table.require_rows("Two levels")[:, is_of_cluster], Clusters(table))
    for j in np.flatnonzero(~variation.is_constant_within):
        raise DataError(
            f"'{table.items[is_of_cluster][j]}' has one value for each fitted cluster, and here it "
            f"varies within {variation.varying(int(j))}. Correct those rows."
        )


def level_scores(
    fit: xr.DataTree,
    views: list[AlignedFit],
    table: Table,
    draws: bool | int,
    max_draws: int | None,
    rng: np.random.Generator,
) -> list[xr.Dataset]:
    """Return the result of `factor_scores` at each level. Between clusters, those are its rows."""
    if not table.n_obs:
        raise DataError("factor_scores needs a row with values, and all of these are empty.")
    laws, of_factor = ClusterDraws(fit, table), settings_of(fit)["rotation"]["factor_level"]
    _require_one_value(table, laws.levels.is_of_cluster)
    rows, k = ClusterRows(table, laws.levels.is_of_cluster), views[WITHIN].k
    each = [
        np.flatnonzero(np.equal(of_factor, level))[: view.k] for level, view in enumerate(views)
    ]
    factors, clusters = np.concatenate(each), rows.clusters
    usual = DEFAULT_DRAWS if table.categories else CLUSTER_DRAWS
    most = min(whole_number(usual if max_draws is None else max_draws, "max_draws", 1), len(laws))
    size = draws_asked(draws, most, len(laws), table.n_obs, len(factors))

    def read(given: GivenClusters, z: np.ndarray, v: np.ndarray) -> np.ndarray:
        return given.law.origin + np.hstack([z, v[clusters.of_row]]) @ given.law.readout.T

    scores = Mixture()
    for given in map(rows.given, laws.each(most, factors)):
        on_z, on_v = np.hsplit(given.law.readout, [given.z.shape[1]])
        scores.add(read(given, given.z, given.v), given.variance_of(on_z, on_v))
    dims: Any = ("obs", "factor")
    result = xr.Dataset({"score": (dims, scores.mean), "score_sd": (dims, scores.sd)})
    if size:
        givens = map(rows.given, laws.each(size, factors))
        sampled = [read(given, *_drawn(given, rng)) for given in givens]
        result["score_draws"] = ("draw", *dims), np.array(sampled)
    names = [view.factors.to_numpy(dtype=str) for view in views]
    # A row without a value was not modelled, and has no scores.
    within = result.isel(factor=slice(k)).assign_coords(obs=table.kept, factor=names[WITHIN])
    between = result.isel(factor=slice(k, None), obs=clusters.first_rows)
    return [
        within.reindex(obs=np.arange(len(table.rows))).assign_coords(obs=table.rows),
        between.assign_coords(obs=clusters.labels, factor=names[BETWEEN]),
    ]


def _drawn(given: GivenClusters, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return one joint draw of every z and v."""
    v = given.v + np.matvec(np.linalg.cholesky(given.cluster_doubt), rng.normal(size=given.v.shape))
    roots = np.linalg.cholesky(given.row_doubt)[given.rows.kind]
    return given.row_scores(v) + np.matvec(roots, rng.normal(size=given.z.shape)), v


def _rows_given(given: GivenClusters, v: np.ndarray) -> Parameters:
    """Return the law of the rows, given each cluster's v."""
    law = given.law
    mean = law.mean + (v @ law.between.T)[given.rows.clusters.of_row]
    return Parameters(mean, law.within, law.noise, np.zeros((0, 0)), None, law.thresholds)


def cluster_log_likelihood(fit: xr.DataTree, table: Table) -> tuple[np.ndarray, float]:
    """Return the log-likelihood by (draw, cluster), and the error that integration adds to a sum.

    At any v, it is that of the rows given v, times the prior over the posterior density of v. With
    ordinal items that posterior is only near a normal one, which the middle draw corrects for.
    """
    laws = ClusterDraws(fit, table)
    rows = ClusterRows(table, laws.levels.is_of_cluster)
    if not table.categories:
        return np.array([rows.given(law).normal_log_likelihood() for law in laws.each()]), 0.0
    probes = [rows.given(law) for law in laws.each(PROBES)]
    laws_of_rows = (_rows_given(given, given.v) for given in probes)
    exact = OrdinalRows.of(replace(table, values=rows.values), laws_of_rows)
    logs, errors = np.empty((len(laws), len(rows.clusters))), np.empty(len(laws))
    for d, given in enumerate(map(rows.given, laws.each())):
        of_rows, error = exact.log_likelihood(_rows_given(given, given.v))
        logs[d], errors[d] = rows.clusters.sums(of_rows) + given.log_share(), error.sum()
    beyond = _beyond_normal(probes[len(probes) // 2], exact)
    error = abs(errors.mean()) + errors.std() / np.sqrt(len(errors)) + abs(beyond.sum())
    return logs + beyond, float(error)


def _beyond_normal(given: GivenClusters, exact: OrdinalRows) -> np.ndarray:
    """Return by cluster the log of the true integral over the normal one, by three-point rules."""

    def log_density(v: np.ndarray) -> np.ndarray:
        of_rows = exact.log_likelihood(_rows_given(given, v))[0]
        return given.rows.clusters.sums(of_rows) - np.vecdot(v, v) / 2

    at_mean, total = log_density(given.v), np.zeros(len(given.v))
    for step in np.sqrt(3) * np.moveaxis(np.linalg.cholesky(given.cluster_doubt), 2, 0):
        ends = np.exp([log_density(given.v + sign * step) - at_mean + 1.5 for sign in (1, -1)])
        total += np.log((4 + ends.sum(axis=0)) / 6)
    return total
