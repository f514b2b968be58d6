"""Rows with ordinal items given one draw, with the scores integrated out numerically.

A rule for the standard normal is Gauss-Laguerre in the radius, along evenly spread lines that
are turned at random. Its cost is linear in the number of factors, and for one factor it is
Gauss-Hermite. Each integral is the mean of two rules with other radii and turns, so half their
difference estimates its error. The turns depend on the draw alone and the size of the rules on
the row alone, so a row has the same result in any batch.
"""

import zlib
from collections.abc import Iterable, Mapping, Sized
from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import roots_genlaguerre

from bayesfa.core.draws import Conditional, Parameters
from bayesfa.numerics.low_rank import Gaps
from bayesfa.scores.ordinal_integral import UNBOUNDED, draw_rows, integrate_rows

# Draws that are integrated by default, and draws on which each row's rule is chosen.
DEFAULT_DRAWS, PROBES = 400, 12
# A row gets larger rules until the estimated error of its log-likelihood in a draw is below this.
TOLERANCE = 0.015
# The radii of the smaller rule, and the lines of each rule per factor.
_LEVELS = ((3, 1), (4, 2), (5, 4), (7, 8), (10, 16), (16, 32))
# Few factors make large rules cheap, so they start higher.
_FIRST_LEVEL = {1: 5, 2: 2, 3: 1}


@cache
def _radial_rules(k: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return signed radii and log weights for the length of a normal vector, by (rule, node)."""
    radii, log_weights = np.zeros((2, 2 * size + 2)), np.full((2, 2 * size + 2), -np.inf)
    for rule, nodes in enumerate((size, size + 1)):
        half_squares, weights = roots_genlaguerre(nodes, k / 2 - 1)
        radii[rule, : 2 * nodes] = np.outer([1, -1], np.sqrt(2 * half_squares)).ravel()
        log_weights[rule, : 2 * nodes] = np.tile(np.log(weights / weights.sum() / 2), 2)
    return radii, log_weights


@cache
def _spread_lines(k: int, count: int) -> np.ndarray:
    """Return unit vectors whose lines repel each other, so that they cover the sphere evenly."""
    if k == 2:
        angles = np.pi * np.arange(count) / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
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


def _directions(k: int, per_factor: int, rng: np.random.Generator) -> np.ndarray:
    """Return evenly spread lines, turned at random for each rule, by (rule, line, factor)."""
    if k == 1:
        return np.ones((2, 1, 1))
    turns, triangles = np.linalg.qr(rng.standard_normal((2, k, k)))
    turns *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
    return _spread_lines(k, k * per_factor) @ turns


def _slopes(draw: Parameters) -> np.ndarray:
    """Return the loadings in units of the noise SD, with an empty column if there is none."""
    slopes = draw.loadings / np.sqrt(draw.noise)[:, None]
    return slopes if slopes.shape[1] else np.zeros((len(slopes), 1))


class OrdinalRows:
    """Rows with ordinal items coded 0, 1, ..., perhaps beside continuous ones, and NaN for gaps.

    Parameters
    ----------
    values : ndarray of shape (row, item)
    categories : mapping
        The categories of each ordinal item, by its position.
    probes : iterable of Parameters
        A few draws, on which the size of each row's rules is chosen.
    """

    def __init__(
        self, values: np.ndarray, categories: Mapping[int, Sized], probes: Iterable[Parameters]
    ) -> None:
        self.gaps, probes = Gaps.of(values.T), list(probes)
        self.gap_rows = np.repeat(np.arange(len(values)), np.diff(self.gaps.starts))
        sizes = np.array([len(categories.get(j, "")) for j in range(values.shape[1])])
        self._ordinal = sizes > 0
        self._is_cut = np.arange(1, sizes.max()) < sizes[:, None]
        # People who gave the same answers share one integral.
        keys = np.where(np.isnan(values), np.inf, values)
        keys = (
            keys if probes[0].mean.ndim == 1 else np.hstack([keys, probes[0].mean, probes[-1].mean])
        )
        _, first, self._pattern = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self._values, self._first = values[first], first
        self._seen = ~np.isnan(self._values)
        self._codes = np.where(self._seen & self._ordinal, self._values, 0).astype(int)
        gap_number = np.cumsum(~self._seen).reshape(self._seen.shape) - 1
        self._gap = gap_number[self._pattern[self.gap_rows], self.gaps.items]
        self._levels = self._choose_levels(probes)

    def cuts(self, draw: Parameters) -> np.ndarray:
        """Return the thresholds by (item, cut), with infinity beyond an item's last."""
        cuts = np.full(self._is_cut.shape, np.inf)
        cuts[self._is_cut] = draw.thresholds
        return cuts

    def _bounds(self, draw: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each cell's lower and upper bound, and each gap's cuts, in noise SDs."""
        sd, items = np.sqrt(draw.noise), np.arange(len(draw.noise))
        cuts = np.minimum(self.cuts(draw) / sd[:, None], UNBOUNDED)
        outer = np.full((len(sd), 1), UNBOUNDED)
        edges, between = np.hstack([-outer, cuts, outer]), self._seen & self._ordinal
        mean = draw.mean if draw.mean.ndim == 1 else draw.mean[self._first]
        shift = np.broadcast_to(mean / sd, self._values.shape)
        low, high = (
            np.where(between, edges[items, self._codes + c], self._values / sd) - shift
            for c in (0, 1)
        )
        return low, high, cuts[np.nonzero(~self._seen)[1]] - shift[~self._seen, None]

    def _integrate(self, draw: Parameters, levels: np.ndarray) -> list[np.ndarray]:
        """Return the results of `integrate_rows`, with zeros for the patterns of level -1."""
        (low, high, cuts), slopes = self._bounds(draw), _slopes(draw)
        n, k = len(low), slopes.shape[1]
        gap_levels = levels[np.nonzero(~self._seen)[0]]
        results = [np.zeros(shape) for shape in ((n, 2), (n, k), (n, k, k))]
        above = np.zeros((len(gap_levels), cuts.shape[1]))
        seed = zlib.crc32(np.ascontiguousarray(draw.thresholds).tobytes())
        for level in np.unique(levels[levels >= 0]):
            size, lines = _LEVELS[level]
            directions = _directions(k, lines, np.random.default_rng([seed, level]))
            radii, log_weights = _radial_rules(k, size)
            rows, log_weights = levels == level, log_weights - np.log(directions.shape[1])
            *by_row, above[gap_levels == level] = integrate_rows(
                low[rows],
                high[rows],
                slopes,
                directions,
                radii,
                log_weights,
                cuts[gap_levels == level],
            )
            for result, part in zip(results, by_row, strict=True):
                result[rows] = part
        return [*results, above]

    def _choose_levels(self, probes: list[Parameters]) -> np.ndarray:
        first = _FIRST_LEVEL.get(max(draw.loadings.shape[1] for draw in probes), 0)
        levels = np.full(len(self._values), first)
        for level in range(first, len(_LEVELS) - 1):
            pending = np.where(levels == level, level, -1)
            errors = [np.diff(self._integrate(draw, pending)[0])[:, 0] / 2 for draw in probes]
            levels += np.sqrt(np.mean(np.square(errors), axis=0)) > TOLERANCE
            if levels.max() == level:
                break
        return levels

    def log_likelihood(self, draw: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log-likelihood, and a signed estimate of its error."""
        first, second = self._integrate(draw, self._levels)[0].T
        jacobian = (self._seen & ~self._ordinal) @ np.log(draw.noise) / 2
        value = np.logaddexp(first, second) - np.log(2) - jacobian
        return value[self._pattern], (second - first)[self._pattern] / 2

    def condition(self, draw: Parameters) -> Conditional:
        """Return the moments of the scores and the gaps, and the gaps' category probabilities."""
        _, mean, covariance, above = self._integrate(draw, self._levels)
        k, items = draw.loadings.shape[1], self.gaps.items
        mean, covariance = mean[self._pattern, :k], covariance[self._pattern, :k, :k]
        loadings = draw.loadings[items]
        common = np.einsum("ga,gab,gb->g", loadings, covariance[self.gap_rows], loadings)
        above = np.where(self._is_cut[items], above[self._gap], 0.0)
        return Conditional(
            draw.origin + mean @ draw.readout.T,
            np.sum(draw.readout @ covariance * draw.readout, axis=-1),
            draw.mean_of(self.gap_rows, items) + np.sum(loadings * mean[self.gap_rows], axis=1),
            draw.noise[items] + common,
            np.maximum(-np.diff(above, axis=1, prepend=1.0, append=0.0), 0.0),
        )

    def draw(self, draw: Parameters, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return one draw of each row's z, and its weight of 1."""
        low, high, _ = self._bounds(draw)
        z = draw_rows(low[self._pattern], high[self._pattern], _slopes(draw), rng)
        return z[:, : draw.loadings.shape[1]], np.ones(len(z))
