"""The scores and gaps of continuous rows given one draw, in closed form.

With A and h as in `bayesfa.numerics.low_rank`, z is N(A^-1 h, A^-1 / w). The weight w is 1 for a
normal row. For a Student-t row of m cells at squared distance d, it is
Gamma((nu + m) / 2, (nu + d) / 2).
"""

import numpy as np

from bayesfa.fits.parameters import Conditional, Parameters
from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import solve_lower, solve_upper
from bayesfa.numerics.low_rank import Gaps, project, row_cholesky, score_precision


@kernel
def variance_along(lower: np.ndarray, direction: np.ndarray, work: np.ndarray) -> float:
    """Return v' A^-1 v, given the Cholesky factor of A."""
    for a in range(len(work)):
        work[a] = direction[a]
    solve_lower(lower, work, len(work))
    total = 0.0
    for a in range(len(work)):
        total += work[a] ** 2
    return total


@kernel
def _solve_rows(
    projection: np.ndarray,
    gap_starts: np.ndarray,
    gap_items: np.ndarray,
    precision: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    readout: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return A^-1 h, and the variances at w = 1 of the scores and gaps, for rows with gaps."""
    n, k = projection.shape
    centre, lower, work = projection.copy(), np.empty((k, k)), np.empty(k)
    variance, gap_variance = np.empty((n, len(readout))), np.empty(len(gap_items))
    for i in range(n):
        missing = gap_items[gap_starts[i] : gap_starts[i + 1]]
        row_cholesky(precision, loadings, noise, missing, lower)
        solve_lower(lower, centre[i], k)
        solve_upper(lower, centre[i], k)
        for a in range(len(readout)):
            variance[i, a] = variance_along(lower, readout[a], work)
        for gap in range(gap_starts[i], gap_starts[i + 1]):
            j = gap_items[gap]
            gap_variance[gap] = noise[j] + variance_along(lower, loadings[j], work)
    return centre, variance, gap_variance


@kernel
def _deviations(
    normals: np.ndarray,
    gap_starts: np.ndarray,
    gap_items: np.ndarray,
    precision: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Turn each row's standard normals into a draw from N(0, A^-1)."""
    result, lower = normals.copy(), np.empty(precision.shape)
    for i in range(len(result)):
        missing = gap_items[gap_starts[i] : gap_starts[i + 1]]
        row_cholesky(precision, loadings, noise, missing, lower)
        solve_upper(lower, result[i], len(lower))
    return result


def _precision(draw: Parameters) -> np.ndarray:
    return score_precision(draw.loadings, draw.noise, np.eye(draw.loadings.shape[1]))


class ContinuousRows:
    """Rows of a normal or Student-t model, with NaN for gaps."""

    def __init__(self, values: np.ndarray) -> None:
        self.columns = np.array(values.T, dtype=float, order="C")
        self.gaps = Gaps.of(self.columns)
        lacking = np.diff(self.gaps.starts)
        self.cells = len(self.columns) - lacking
        self.gap_rows = np.repeat(np.arange(len(values)), lacking)
        self._incomplete = np.flatnonzero(lacking)
        self._starts = np.append(self.gaps.starts[self._incomplete], len(self.gap_rows))

    def _solve(self, draw: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean of z, the variances at w = 1 of scores and gaps, and the distances."""
        columns = draw.responses(self.columns.T).T
        residuals = np.ascontiguousarray(columns - np.atleast_2d(draw.mean).T)
        squares, projection = project(residuals, draw.loadings, draw.noise)
        precision, projection = _precision(draw), projection.T
        covariance = np.linalg.inv(precision + np.tril(precision, -1).T)
        centre = projection @ covariance
        complete = np.sum(draw.readout @ covariance * draw.readout, axis=1)
        variance = np.tile(complete, (len(self.cells), 1))
        centre[self._incomplete], variance[self._incomplete], gap_variance = _solve_rows(
            np.ascontiguousarray(projection[self._incomplete]),
            self._starts,
            self.gaps.items,
            precision,
            draw.loadings,
            draw.noise,
            draw.readout,
        )
        return centre, variance, gap_variance, squares - np.einsum("ik,ik->i", centre, projection)

    def condition(self, draw: Parameters) -> Conditional:
        """Return the moments of the scores and the gaps."""
        centre, variance, gap_variance, distance = self._solve(draw)
        if draw.nu is not None:
            inverse_weight = (draw.nu + distance) / (draw.nu + self.cells - 2)
            variance = variance * inverse_weight[:, None]
            gap_variance = gap_variance * inverse_weight[self.gap_rows]
        items = self.gaps.items
        common = np.einsum("gk,gk->g", draw.loadings[items], centre[self.gap_rows])
        return Conditional(
            draw.origin + centre @ draw.readout.T,
            variance,
            draw.mean_of(self.gap_rows, items) + common,
            gap_variance,
            np.empty((len(items), 0)),
        )

    def weight_law(self, draw: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return the shape and the rate of each Student-t row's weight."""
        return (draw.nu + self.cells) / 2, (draw.nu + self._solve(draw)[3]) / 2

    def draw(self, draw: Parameters, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return one joint draw of each row's z and weight."""
        centre, weight = self._solve(draw)[0], np.ones(len(self.cells))
        if draw.nu is not None:
            shape, rate = self.weight_law(draw)
            weight = rng.gamma(shape, 1 / rate)
        normals = rng.standard_normal(centre.shape)
        deviations = _deviations(normals, *self.gaps, _precision(draw), draw.loadings, draw.noise)
        return centre + deviations / np.sqrt(weight)[:, None], weight
