"""What the rows of each cluster say under one `ClusterLaw`.

Each cell is a normal site, as in `sites`. A row's sites have the precision P once its own scores
are integrated out. The sum A of those over a cluster gives the law of the cluster's effect.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesfa.core.clusters import Clusters
from bayesfa.core.table import Table
from bayesfa.fits.cluster_laws import ClusterLaw
from bayesfa.robust.sites import cavity, edge_slopes, matched

# Updates of the ordinal cells' sites: from nothing, and from those of the law before.
_FIRST_PASSES, _LATER_PASSES = 7, 2
# The noise of `law_of`: a share of the most that it could be, and of a cluster item's variance.
_OWN_SHARE, _TINY = 0.9, 1e-4


class ClusterRows:
    """A table's rows by cluster. Continuous rows with the same gaps are of one `kind`.

    `values` stand in for the table's own, in which an item of a cluster counts once.
    """

    def __init__(
        self, table: Table, is_of_cluster: np.ndarray, values: np.ndarray | None = None
    ) -> None:
        self.table, self.clusters, self.is_of_cluster = table, Clusters(table), is_of_cluster
        if values is None:
            values = self.clusters.once(table.require_rows("Two levels"), is_of_cluster)
        self.values, self.ordinal = values, np.flatnonzero(table.is_ordinal)
        self.is_measured = ~np.isnan(values) & ~table.is_ordinal
        self.kinds, self.kind = self.is_measured, np.arange(len(values))
        if not len(self.ordinal):
            packed = np.packbits(self.is_measured, axis=1)
            keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
            _, first, self.kind = np.unique(keys, return_index=True, return_inverse=True)
            self.kinds = self.is_measured[first]
        self.counts = self.by_kind(np.ones(len(values)))
        self._sites: np.ndarray | None = None

    def by_kind(self, amounts: np.ndarray) -> sparse.csr_array:
        """Return by (cluster, kind) the sums of an amount for each row."""
        shape = len(self.clusters), len(self.kinds)
        return sparse.csr_array((amounts, (self.clusters.of_row, self.kind)), shape)

    @cached_property
    def edges(self) -> np.ndarray:
        """By (2, row, ordinal item), the thresholds around each cell. -2 and -1 are infinite."""
        owners, codes = self.table.threshold_items, self.values[:, self.ordinal]
        first, stop = (np.searchsorted(owners, self.ordinal, side) for side in ("left", "right"))
        upper, is_gap = first + np.nan_to_num(codes).astype(int), np.isnan(codes)
        lower = np.where(is_gap | (upper == first), -2, upper - 1)
        return np.array([lower, np.where(is_gap | (upper == stop), -1, upper)])

    def given(self, law: ClusterLaw) -> "GivenClusters":
        """Condition on the rows. The sites of ordinal cells start from those of the last call."""
        precision = self.kinds / law.noise
        pull = np.where(self.is_measured, self.values - law.mean, 0.0) / law.noise
        if not len(at := self.ordinal):
            return GivenClusters(self, law, precision, pull)
        mean = np.broadcast_to(law.mean, pull.shape)[:, at]
        bounds = np.append(law.thresholds, [-np.inf, np.inf])[self.edges] - mean
        if self._sites is not None:
            precision[:, at], pull[:, at] = self._sites[0], self._sites[1] - self._sites[0] * mean
        for _ in range(_FIRST_PASSES if self._sites is None else _LATER_PASSES):
            given = GivenClusters(self, law, precision, pull)
            own = given.fitted, given.fitted_variance, precision, given.slopes
            centre, variance = cavity(*(values[:, at] for values in own))
            edges, curvature = edge_slopes(bounds - centre, np.sqrt(variance + law.noise[at]))
            precision[:, at], pull[:, at] = matched(centre, variance, -edges.sum(axis=0), curvature)
        self._sites = np.array([precision[:, at], pull[:, at] + precision[:, at] * mean])
        return GivenClusters(self, law, precision, pull, edges)

    def simulated(self, law: ClusterLaw, rng: np.random.Generator) -> "ClusterRows":
        """Return rows from a law, with these clusters and gaps."""
        n, effects = (
            len(self.values),
            rng.standard_normal((len(self.clusters), law.between.shape[1])),
        )
        values = law.mean + (effects @ law.between.T)[self.clusters.of_row]
        values += rng.standard_normal((n, law.within.shape[1])) @ law.within.T
        values += rng.standard_normal(values.shape) * np.sqrt(law.noise)
        for j in self.ordinal:
            cuts = law.thresholds[self.table.threshold_items == j]
            values[:, j] = np.searchsorted(cuts, values[:, j])
        values[np.isnan(self.values)] = np.nan
        again = copy(self)
        again.values, again._sites = values, None
        vars(again).pop("edges", None)
        return again


@dataclass(frozen=True, eq=False)
class GivenClusters:
    """The scores of rows and clusters, given sites with a `precision` by kind and a `pull` by row.

    `edge_slopes` are those of each ordinal cell's log probability in its two thresholds.
    """

    rows: ClusterRows
    law: ClusterLaw
    precision: np.ndarray
    pull: np.ndarray
    edge_slopes: np.ndarray | None = None

    def _by_row(self, of_kinds: np.ndarray) -> np.ndarray:
        is_aligned = len(of_kinds) == 1 or len(self.rows.ordinal)
        return of_kinds if is_aligned else of_kinds[self.rows.kind]

    def _summed(self, of_kinds: np.ndarray, counts: sparse.csr_array | None = None) -> np.ndarray:
        """Return by cluster the sums of a matrix for each kind."""
        counts = self.rows.counts if counts is None else counts
        return (counts @ of_kinds.reshape(len(of_kinds), -1)).reshape(-1, *of_kinds.shape[1:])

    @cached_property
    def _weighted(self) -> np.ndarray:
        return self.precision[:, None] * self.law.within.T

    @cached_property
    def row_doubt(self) -> np.ndarray:
        """By kind, the covariance of a row's z, given its cluster's effect."""
        return np.linalg.inv(np.eye(self.law.within.shape[1]) + self._weighted @ self.law.within)

    @cached_property
    def following(self) -> np.ndarray:
        """By (kind, column, item), how a row's z falls as its cluster's effect rises."""
        return self.row_doubt @ self._weighted

    @cached_property
    def row_precision(self) -> np.ndarray:
        """By kind, P."""
        matrices = -self._weighted.mT @ self.following
        np.einsum("kjj->kj", matrices)[...] += self.precision
        return matrices

    @cached_property
    def cluster_precision(self) -> np.ndarray:
        """By cluster, A."""
        return self._summed(self.row_precision)

    @cached_property
    def cluster_doubt(self) -> np.ndarray:
        """By cluster, the covariance of v."""
        between = self.law.between
        return np.linalg.inv(
            np.eye(between.shape[1]) + between.T @ self.cluster_precision @ between
        )

    @cached_property
    def effect_doubt(self) -> np.ndarray:
        """By cluster, the covariance of its effect on the items."""
        return self.law.between @ self.cluster_doubt @ self.law.between.T

    def row_scores(self, v: np.ndarray) -> np.ndarray:
        """Return the mean of each row's z, given each cluster's v."""
        effects = (v @ self.law.between.T)[self.rows.clusters.of_row]
        left = (self.pull - self._by_row(self.precision) * effects) @ self.law.within
        if len(self.row_doubt) == 1:
            return left @ self.row_doubt[0]
        return np.einsum("iab,ib->ia", self._by_row(self.row_doubt), left)

    @cached_property
    def v(self) -> np.ndarray:
        """The mean of each cluster's v."""
        between, clusters = self.law.between, self.rows.clusters
        alone = self.row_scores(np.zeros((len(clusters), between.shape[1])))
        slopes = self.pull - self._by_row(self.precision) * (alone @ self.law.within.T)
        return np.matvec(self.cluster_doubt, clusters.sums(slopes) @ between)

    @cached_property
    def effects(self) -> np.ndarray:
        """By (row, item), the mean effect of the row's cluster."""
        return (self.v @ self.law.between.T)[self.rows.clusters.of_row]

    @cached_property
    def z(self) -> np.ndarray:
        """The mean of each row's z."""
        return self.row_scores(self.v)

    @cached_property
    def fitted(self) -> np.ndarray:
        """By (row, item), the mean of what z and v add."""
        return self.effects + self.z @ self.law.within.T

    @cached_property
    def slopes(self) -> np.ndarray:
        """By (row, item), the slope of the log-likelihood in the cell's mean."""
        return self.pull - self._by_row(self.precision) * self.fitted

    def variance_of(self, on_z: np.ndarray, on_v: np.ndarray) -> np.ndarray:
        """Return by row the variances of some sums on_z @ z + on_v @ v."""
        through = self._by_row(on_v - on_z @ (self.following @ self.law.between))
        shared = np.vecdot(through @ self.cluster_doubt[self.rows.clusters.of_row], through)
        return self._by_row(np.vecdot(on_z @ self.row_doubt, on_z)) + shared

    @property
    def fitted_variance(self) -> np.ndarray:
        """The variance that goes with `fitted`."""
        return self.variance_of(self.law.within, self.law.between)

    def normal_log_likelihood(self) -> np.ndarray:
        """Return each cluster's log density, if all items are continuous."""
        left = self.pull * self.law.noise - self.effects * self.rows.is_measured
        sizes = self.rows.kinds @ np.log(2 * np.pi * self.law.noise)
        sizes -= np.linalg.slogdet(self.row_doubt)[1]
        rows = self.rows.clusters.sums(np.vecdot(left, self.slopes)) + self.rows.counts @ sizes
        return self.log_share() - rows / 2

    def log_share(self) -> np.ndarray:
        """Return the log of the prior over the posterior density, at each cluster's mean of v."""
        return (np.linalg.slogdet(self.cluster_doubt)[1] - np.vecdot(self.v, self.v)) / 2

    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Q and its expectation K, by (level, cluster, item, item).

        The slope of a cluster's log-likelihood in a level's covariance is (Q - K) / 2.
        """
        clusters, cells = self.rows.clusters, self.rows.counts.tocoo()
        totals, among = clusters.sums(self.slopes), self.cluster_precision
        squares = np.stack([clusters.sums(own[:, None] * self.slopes) for own in self.slopes.T], 1)
        each, lost = self.row_precision[cells.col], np.zeros_like(among)
        np.add.at(
            lost, cells.row, cells.data[:, None, None] * each @ self.effect_doubt[cells.row] @ each
        )
        found = np.array([squares, totals[:, :, None] * totals[:, None]])
        return found, among - np.array([lost, among @ self.effect_doubt @ among])

    def mean_information(self, design: np.ndarray) -> np.ndarray:
        """Return the information on the (regressor, item) coefficients of a design, flattened."""
        q, p = design.shape[1], self.pull.shape[1]
        sums = [self._summed(self.row_precision, self.rows.by_kind(x)) for x in design.T]
        crossed = np.stack(sums, axis=1).reshape(-1, q * p, p)
        of_kinds = np.zeros((len(self.precision), q, q))
        np.add.at(of_kinds, self.rows.kind, design[:, :, None] * design[:, None])
        alone = np.einsum("kab,kij->aibj", of_kinds, self.row_precision, optimize=True)
        lost = np.tensordot(crossed @ self.effect_doubt, crossed, ([0, 2], [0, 2]))
        return alone.reshape(q * p, q * p) - lost

    def moment_slopes(self, design: np.ndarray) -> np.ndarray:
        """Return by cluster the slopes of its log-likelihood, in the order of `flat_moments`."""
        (found, expected), clusters = self.products(), self.rows.clusters
        rows, columns = np.triu_indices(found.shape[-1])
        of_levels = (found - expected)[..., rows, columns] / (1 + (rows == columns))
        of_effects = [clusters.sums(x[:, None] * self.slopes) for x in design.T]
        of_cuts = np.zeros((len(clusters), len(self.law.thresholds) + 2))
        if self.edge_slopes is not None:
            np.add.at(of_cuts, (clusters.of_row[:, None], self.rows.edges), self.edge_slopes)
        return np.hstack([*of_levels, *of_effects, of_cuts[:, :-2]])


def flat_moments(covariances: np.ndarray, effects: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return by draw both levels' covariances, the coefficients and the thresholds as a vector."""
    halves = covariances[..., *np.triu_indices(covariances.shape[-1])]
    return np.hstack([own.reshape(len(covariances), -1) for own in (halves, effects, cuts)])


def law_of(
    mean: np.ndarray, covariances: np.ndarray, cuts: np.ndarray, is_of_cluster: np.ndarray
) -> ClusterLaw:
    """Return a law with these covariances within and between clusters."""
    noise, variance = np.empty(len(is_of_cluster)), np.einsum("ljj->lj", covariances)
    # The more of the variance is noise, the smoother are the sites of ordinal cells.
    at = np.flatnonzero(~is_of_cluster)
    sd = np.sqrt(variance[0, at])
    least = np.linalg.eigvalsh(covariances[0][np.ix_(at, at)] / np.outer(sd, sd))[0]
    noise[at], noise[is_of_cluster] = _OWN_SHARE * least * sd**2, _TINY * variance[1, is_of_cluster]
    left = covariances - [np.diag(noise * ~is_of_cluster), np.diag(noise * is_of_cluster)]
    left[0, is_of_cluster] = left[0, :, is_of_cluster] = 0
    sds = np.sqrt(np.where(variance > 0, variance, 1.0))[..., None]
    within, between = sds * [symmetric_root(corr) for corr in left / sds / sds.mT]
    return ClusterLaw(mean, within, between, noise, cuts)


def symmetric_root(matrix: np.ndarray) -> np.ndarray:
    """Return the square root of a matrix, with 0 for any negative eigenvalue."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


def expected_slopes(
    rows: ClusterRows, law: ClusterLaw, design: np.ndarray, wanted: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `moment_slopes` of so many simulated clusters, whose cross-product is one table's."""
    count = -(-wanted // len(rows.clusters))
    each = [rows.simulated(law, rng).given(law).moment_slopes(design) for _ in range(count)]
    return np.vstack(each) / np.sqrt(count)
