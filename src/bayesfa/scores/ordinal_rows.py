"""Rows with ordinal items or counts given one draw, with the scores integrated out numerically.

A rule for the standard normal is Gauss-Laguerre in the radius, along evenly spread lines that
are turned at random. Its cost is linear in the number of factors, and for one factor it is
Gauss-Hermite. Each integral is the mean of two rules with other radii and turns, so half their
difference estimates its error. The turns depend on the draw alone and the size of the rules on
the row alone, so a row has the same result in any batch.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import roots_genlaguerre

from bayesfa.core.table import Table
from bayesfa.fits.parameters import Conditional, Parameters
from bayesfa.numerics.families import LARGEST_LOG_RATE, count_log_mass
from bayesfa.numerics.low_rank import Gaps
from bayesfa.numerics.pieces import chunks
from bayesfa.scores import cell_terms
from bayesfa.scores import ordinal_integral as integral
from bayesfa.scores.count_cells import RULES

# Draws that are integrated by default, and draws on which each row's rule is chosen.
DEFAULT_DRAWS, PROBES = 400, 12
# A row gets larger rules until the estimated error of its log-likelihood in a draw is below this.
TOLERANCE = 0.015
# The radii of the smaller rule, and the lines of each rule per factor.
_LEVELS = ((2, 1), (3, 2), (5, 4), (7, 8), (10, 16), (16, 32))
# Few factors make large rules cheap, so they start higher.
_FIRST_LEVEL = {1: 5, 2: 2, 3: 1}
# A draw of the scores is so many Metropolis steps from a Student-t around the mode.
_STEPS, _PROPOSAL_DF = 40, 4.0
# Stands for the infinite bound of an outer category.
_FAR = 1e6


def _spread_lines(k: int, count: int) -> np.ndarray:
    """Return unit vectors whose lines repel each other, so that they cover the sphere evenly."""
    if k <= 2:
        angles = np.pi * np.arange(count if k == 2 else 1) / count
        return np.column_stack([np.cos(angles), np.sin(angles)])[:, :k]
    # The more lines there are, the higher the degree that they can integrate.
    reach = max(1.0, 0.5 * count ** (2 / (k - 1)))

    def energy(flat: np.ndarray) -> tuple[float, np.ndarray]:
        lengths = np.linalg.norm(flat.reshape(count, k), axis=1, keepdims=True)
        lines = flat.reshape(count, k) / lengths
        cosines = lines @ lines.T
        terms = np.exp(reach * (cosines**2 - 1))
        force = 4 * reach * (terms * cosines) @ lines
        tangent = force - lines * np.sum(force * lines, axis=1, keepdims=True)
        return terms.sum(), (tangent / lengths).ravel()

    frames = np.linalg.qr(np.random.default_rng(0).standard_normal((count // k, k, k))).Q
    best = minimize(energy, frames.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 100})
    lines = best.x.reshape(count, k)
    return lines / np.linalg.norm(lines, axis=1, keepdims=True)


@cache
def _rules(k: int, level: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return two rules' (factor, node) points, and by (node, rule) weights over the density."""
    (size, per_factor), nodes, weights = _LEVELS[level], [], []
    lines = _spread_lines(k, k * per_factor).T
    for rule in range(2):
        half_squares, shares = roots_genlaguerre(size + rule, k / 2 - 1)
        nodes.append(np.kron(np.hstack([lines, -lines]), np.sqrt(2 * half_squares)))
        shares = np.tile(shares * np.exp(half_squares) / shares.sum(), 2 * lines.shape[1])
        weights.append(np.outer(shares / (2 * lines.shape[1]), np.eye(2)[rule]))
    return nodes, np.vstack(weights)


def _rate_moments(
    centre: np.ndarray,
    along: np.ndarray,
    sd: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    """Return by gap the mean and mean square of exp(centre + along @ node + sd e).

    A small rule misses the tail of an exponential. So the nodes give only the ratio to the moments
    under a standard normal node, which are known.
    """
    normal, moments = weights.mean(axis=1) * np.exp(-0.5 * np.sum(nodes**2, axis=0)), []
    eta, variance = along @ nodes, np.sum(along**2, axis=1) + sd**2
    for power in (1, 2):
        terms = np.exp(power * (eta - eta.max(axis=1, keepdims=True)))
        logs = np.minimum(centre + power * variance / 2, LARGEST_LOG_RATE)
        moments.append(np.exp(power * logs) * np.vecdot(shares, terms) / (terms @ normal))
    return np.array(moments)


class OrdinalRows:
    """Rows with ordinal items coded 0, 1, ... or counts, beside any others, and NaN for gaps.

    Parameters
    ----------
    values : ndarray of shape (row, item)
    categories : mapping
        The categories of each ordinal item, by its position.
    probes : iterable of Parameters
        A few draws, on which the size of each row's rules is chosen.
    is_count, offset : ndarray, optional
        The mask of the counts, and the log exposure of each cell.
    """

    def __init__(
        self,
        values: np.ndarray,
        categories: Mapping[int, Sized],
        probes: Iterable[Parameters],
        is_count: np.ndarray | None = None,
        offset: np.ndarray | None = None,
    ) -> None:
        self.gaps, probes = Gaps.of(values.T), list(probes)
        self.gap_rows = np.repeat(np.arange(len(values)), np.diff(self.gaps.starts))
        sizes = np.array([len(categories.get(j, "")) for j in range(values.shape[1])])
        self._is_count = np.zeros(len(sizes), bool) if is_count is None else is_count
        self._is_category = np.arange(max(sizes.max(), 1)) < sizes[:, None]
        # People with the same answers and means share one integral.
        means = [np.broadcast_to(draw.mean, values.shape) for draw in (probes[0], probes[-1])]
        keys = np.hstack([np.nan_to_num(values, nan=np.inf), *means[: 2 * probes[0].mean.ndim - 2]])
        keys = keys if offset is None else np.hstack([keys, offset])
        _, self._first, self._pattern = np.unique(keys, True, True, axis=0)
        self._values, self._offset = (
            values[self._first],
            0.0 if offset is None else offset[self._first],
        )
        self._missing, values = np.isnan(self._values), np.nan_to_num(self._values)
        codes = cell_terms.FIRST_CATEGORY + sizes.cumsum() - sizes + values
        others = np.where(self._is_count, cell_terms.COUNT, cell_terms.CONTINUOUS)
        kinds = np.where(self._missing, cell_terms.GAP, np.where(sizes, codes, others))
        self._kinds, self._counts = (
            kinds.astype(np.uint32, "C"),
            np.ascontiguousarray(values * self._is_count),
        )
        # The part of a count's log probability that no rate changes.
        self._constant = np.sum(count_log_mass(self._counts, 0.0) + 1, axis=1)
        self._continuous = self._kinds == cell_terms.CONTINUOUS
        first = _FIRST_LEVEL.get(max(draw.loadings.shape[1] for draw in probes), 0)
        self._levels = np.full(len(values), first)
        for level in range(first, len(_LEVELS) - 1):
            errors = [self._log_integrals(draw, level)[1] for draw in probes]
            self._levels += np.sqrt(np.mean(np.square(errors), axis=0)) > TOLERANCE
            if self._levels.max() == level:
                break

    @classmethod
    def of(cls, table: Table, probes: Iterable[Parameters]) -> "OrdinalRows":
        """Return the rows of a table."""
        values = table.require_rows("Integrating out the scores")
        return cls(values, table.categories, probes, table.is_count, table.offset)

    def cuts(self, draw: Parameters) -> np.ndarray:
        """Return the thresholds by (item, cut), with infinity beyond an item's last."""
        cuts = np.full(self._is_category[:, 1:].shape, np.inf)
        cuts[self._is_category[:, 1:]] = draw.thresholds
        return cuts

    def _cells(self, draw: Parameters) -> cell_terms.Answers:
        """Put a draw into units of the noise SD. Without factors it gets an empty one."""
        sd, outer = np.sqrt(draw.noise)[:, None], np.full((len(draw.noise), 1), _FAR)
        edges = np.hstack([-outer, np.minimum(self.cuts(draw) / sd, _FAR), outer])
        bounds = np.array([edges[:, :-1][self._is_category], edges[:, 1:][self._is_category]])
        bounds = np.hstack([[[-_FAR, 0.0, -_FAR], [_FAR, 0.0, _FAR]], bounds])
        mean = draw.mean if draw.mean.ndim == 1 else draw.mean[self._first]
        measured = np.where(self._continuous, draw.responses(self._values), 0.0)
        offsets = np.ascontiguousarray((mean + self._offset - measured) / sd.T)
        slopes = np.ascontiguousarray(draw.loadings / sd if draw.loadings.size else 0 * sd)
        splines = cell_terms.tabulate(bounds[1] - bounds[0])
        return cell_terms.Answers(
            self._kinds, offsets, slopes, bounds, splines, self._counts, sd.ravel(), RULES
        )

    def _placed(
        self, draw: Parameters, cells: cell_terms.Answers, lowest: int = 0
    ) -> Iterator[tuple]:
        """Yield some patterns, the nodes and weights of their rules, and their `place_nodes`."""
        seed = zlib.crc32((draw.thresholds if draw.thresholds.size else draw.noise).copy())
        k, rng = cells.slopes.shape[1], np.random.default_rng(seed)
        turns, triangles = np.linalg.qr(rng.standard_normal((2, k, k)))
        turns *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
        for level in np.unique(self._levels[self._levels >= lowest]):
            (points, weights), rows = _rules(k, level), np.flatnonzero(self._levels == level)
            nodes = np.hstack(list(map(np.matmul, turns, points)))
            for at in chunks(len(rows), len(weights)):
                yield rows[at], nodes, weights, *integral.place_nodes(cells, rows[at], nodes[None])

    def _log_integrals(self, draw: Parameters, lowest: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return each pattern's log integral and its error, or zeros below the `lowest` level."""
        logs = np.zeros((len(self._first), 2))
        for rows, _, weights, ratios, scale, *_ in self._placed(draw, self._cells(draw), lowest):
            logs[rows] = np.log(ratios @ weights) + scale[:, None]
        return np.logaddexp(*logs.T) - np.log(2), (logs[:, 1] - logs[:, 0]) / 2

    def log_likelihood(self, draw: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log-likelihood, and a signed estimate of its error."""
        value, error = self._log_integrals(draw)
        value -= self._continuous @ np.log(draw.noise) / 2
        value += self._constant + draw.log_jacobian(self._values)
        return value[self._pattern], error[self._pattern]

    def condition(self, draw: Parameters) -> Conditional:
        """Return the moments of the scores and the gaps, and the gaps' category probabilities."""
        cells, cuts = self._cells(draw), self.cuts(draw) / np.sqrt(draw.noise)[:, None]
        n, k, items = len(self._first), cells.slopes.shape[1], self.gaps.items
        mean, covariance, above = np.empty((n, k)), np.empty((n, k, k)), np.empty((n, *cuts.shape))
        rates = np.zeros((2, *self._missing.shape))
        for rows, nodes, weights, ratios, _, modes, axes in self._placed(draw, cells):
            terms, both = np.vstack([np.ones(len(weights)), nodes]), weights.sum(axis=1)
            sums = ratios @ (terms[:, None] * terms * both).reshape(-1, len(both)).T
            sums = sums.reshape(-1, k + 1, k + 1)
            mean[rows], covariance[rows] = integral.score_moments(sums, modes, axes)
            r, j = np.nonzero(self._missing[rows])
            if not len(r):
                continue
            shares = ratios[r] * both / sums[r, 0, :1]
            at_mode = cells.offsets[rows[r], j] + np.vecdot(cells.slopes[j], modes[r])
            along = np.einsum("ga,gab->gb", cells.slopes[j], axes[r])
            eta = along @ nodes
            above[rows[r], j] = integral.exceeding(cuts[j] - at_mode[:, None], eta, shares)
            at, sd = self._is_count[j], cells.sd[j]
            law = (sd * at_mode)[at], (sd[:, None] * along)[at], sd[at]
            rates[:, rows[r[at]], j[at]] = _rate_moments(*law, nodes, weights, shares[at])
        k, loadings = draw.loadings.shape[1], draw.loadings[items]
        mean, covariance = mean[self._pattern, :k], covariance[self._pattern, :k, :k]
        common = np.einsum("ga,gab,gb->g", loadings, covariance[self.gap_rows], loadings)
        above = above[self._pattern[self.gap_rows], items] * self._is_category[items, 1:]
        latent = draw.mean_of(self.gap_rows, items) + np.sum(loadings * mean[self.gap_rows], axis=1)
        (rate, square), is_count = (
            rates[:, self._pattern[self.gap_rows], items],
            self._is_count[items],
        )
        return Conditional(
            draw.origin + mean @ draw.readout.T,
            np.tensordot(covariance, draw.readout.T[:, None] * draw.readout.T),
            np.where(is_count, rate, latent),
            np.where(is_count, rate + np.maximum(square - rate**2, 0), draw.noise[items] + common),
            np.maximum(-np.diff(above, axis=1, prepend=1.0, append=0.0), 0.0),
        )

    def draw(self, draw: Parameters, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return one draw of each row's z, and its weight of 1."""
        cells, pieces = self._cells(draw), []
        k = cells.slopes.shape[1]
        for part in chunks(len(self._pattern), k * _STEPS):
            rows = self._pattern[part]
            nodes, each = rng.standard_normal((len(rows), k, _STEPS)), np.arange(len(rows))
            nodes *= np.sqrt(_PROPOSAL_DF / rng.chisquare(_PROPOSAL_DF, (len(rows), 1, _STEPS)))
            ratios, _, modes, axes = integral.place_nodes(cells, rows, nodes)
            ratios *= (1 + np.sum(nodes**2, axis=1) / _PROPOSAL_DF) ** ((_PROPOSAL_DF + k) / 2)
            now = np.zeros(len(rows), int)
            for step in range(1, _STEPS):
                now[rng.random(len(rows)) * ratios[each, now] < ratios[:, step]] = step
            pieces.append(modes + (axes @ nodes[each, :, now, None])[..., 0])
        return np.vstack(pieces)[:, : draw.loadings.shape[1]], np.ones(len(self._pattern))
