"""The integral over the scores of one row with ordinal items.

Divide each item by its noise SD. A cell then says that a_j' z + e lies between two bounds, for a
standard normal e. The bounds of a continuous cell coincide, and those of a gap are NaN. The
integrand N(z) prod_j P(cell j | z) is log-concave, so Newton's method finds its one mode, and
the nodes of a rule for the standard normal are placed by the curvature there.
"""

import math

import numpy as np
from scipy.special import ndtr

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper

# Stands for the infinite bound of an outer category.
UNBOUNDED = 1e6
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_REACH, _STEPS = 31.0, 64.0
_FAR = 30.0
_METROPOLIS_STEPS, _PROPOSAL_DF = 40, 4.0


def _tail_table() -> np.ndarray:
    """Return the cubic Taylor coefficients of the normal upper tail on a grid."""
    x = np.arange(-_REACH * _STEPS, _REACH * _STEPS + 1) / _STEPS
    density = np.exp(-0.5 * x**2 - _LOG_ROOT_2PI)
    return np.column_stack([ndtr(-x), -density, x * density / 2, (1 - x**2) * density / 6])


_TAIL = _tail_table()


@kernel
def upper_tail(x: float) -> float:
    """Return P(e > x), several times faster than erfc and to six digits within 8 SDs."""
    x = min(max(x, -_REACH), _REACH)
    at = np.uint64((x + _REACH) * _STEPS + 0.5)
    step = x + _REACH - at / _STEPS
    return _TAIL[at, 0] + step * (_TAIL[at, 1] + step * (_TAIL[at, 2] + step * _TAIL[at, 3]))


@kernel
def _cell(low: float, high: float) -> tuple[float, float]:
    """Return (q, s) such that q exp(s) is the probability, or density, of e between the bounds."""
    # Mirrored into the upper tail, where small probabilities keep their digits.
    near, far = max(low, -high), max(high, -low)
    if low == high:
        return 1.0, -0.5 * low * low - _LOG_ROOT_2PI
    if near > _FAR:
        return 1.0 / near, -0.5 * near * near - _LOG_ROOT_2PI
    return max(upper_tail(near) - upper_tail(far), 1e-200), 0.0


@kernel
def _slope_and_curvature(low: float, high: float) -> tuple[float, float]:
    """Return the first, and minus the second, derivative of a cell's log probability in a' z."""
    if low == high or low > _FAR:
        return low, 1.0
    if high < -_FAR:
        return high, 1.0
    mass = _cell(low, high)[0]
    at_low = math.exp(-0.5 * low * low - _LOG_ROOT_2PI) / mass if low > -_REACH else 0.0
    at_high = math.exp(-0.5 * high * high - _LOG_ROOT_2PI) / mass if high < _REACH else 0.0
    slope = at_low - at_high
    return slope, min(max(slope * slope - low * at_low + high * at_high, 0.0), 1.0)


@kernel
def _log_integrand(low: np.ndarray, high: np.ndarray, z: np.ndarray, eta: np.ndarray) -> float:
    """Return the log of exp(-z'z / 2) prod_j P(cell j | z), given eta_j = a_j' z."""
    product, total = 1.0, 0.0
    for a in range(len(z)):
        total -= 0.5 * z[a] ** 2
    for j in range(len(low)):
        if not math.isnan(low[j]):
            factor, exponent = _cell(low[j] - eta[j], high[j] - eta[j])
            product, total = product * factor, total + exponent
            if product < 1e-100:
                product, total = 1.0, total + math.log(product)
    return total + math.log(product)


@kernel
def _apply(slopes: np.ndarray, z: np.ndarray, eta: np.ndarray) -> None:
    for j in range(len(slopes)):
        total = 0.0
        for a in range(len(z)):
            total += slopes[j, a] * z[a]
        eta[j] = total


@kernel
def find_mode(
    low: np.ndarray, high: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Return the mode, its curvature's Cholesky factor and log determinant, and the height."""
    p, k = slopes.shape
    mode, trial, step, eta = np.zeros(k), np.empty(k), np.empty(k), np.zeros(p)
    lower, height, log_det = np.empty((k, k)), _log_integrand(low, high, mode, eta), 0.0
    for _ in range(100):
        for a in range(k):
            step[a] = -mode[a]
            for b in range(a + 1):
                lower[a, b] = 1.0 if a == b else 0.0
        for j in range(p):
            if not math.isnan(low[j]):
                slope, curvature = _slope_and_curvature(low[j] - eta[j], high[j] - eta[j])
                for a in range(k):
                    step[a] += slope * slopes[j, a]
                    for b in range(a + 1):
                        lower[a, b] += curvature * slopes[j, a] * slopes[j, b]
        log_det = cholesky(lower, k)
        solve_lower(lower, step, k)
        decrement = 0.0
        for a in range(k):
            decrement += step[a] ** 2
        if decrement < 1e-5:
            break
        solve_upper(lower, step, k)
        before = height
        for halvings in range(30):
            for a in range(k):
                trial[a] = mode[a] + step[a] * 0.5**halvings
            _apply(slopes, trial, eta)
            height = _log_integrand(low, high, trial, eta)
            if height >= before:
                break
        mode, trial = trial, mode
    return mode, lower, log_det, height


@kernel
def integrate_rows(
    low: np.ndarray,
    high: np.ndarray,
    slopes: np.ndarray,
    directions: np.ndarray,
    radii: np.ndarray,
    log_weights: np.ndarray,
    cuts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Integrate each row by two rules, whose nodes are ``radii[rule, r] * directions[rule, d]``.

    Returns the log integral by (row, rule), and from both rules together the mean and the
    covariance of z, and by (gap, cut) the probability of exceeding each of the gap's `cuts`.
    """
    (n, p), k = low.shape, slopes.shape[1]
    log_integral, mean, covariance = np.empty((n, 2)), np.zeros((n, k)), np.zeros((n, k, k))
    above, first_gap = np.zeros((np.isnan(low).sum(), cuts.shape[1])), 0
    ray, z, centre, along, eta = np.empty(k), np.empty(k), np.empty(p), np.empty(p), np.empty(p)
    for i in range(n):
        row_low, row_high = low[i], high[i]
        mode, lower, log_det, height = find_mode(row_low, row_high, slopes)
        missing, total = np.flatnonzero(np.isnan(row_low)), 0.0
        _apply(slopes, mode, centre)
        for rule in range(2):
            mass = 0.0
            for d in range(directions.shape[1]):
                for a in range(k):
                    ray[a] = directions[rule, d, a]
                solve_upper(lower, ray, k)
                _apply(slopes, ray, along)
                first, second = 0.0, 0.0
                for r in range(radii.shape[1]):
                    if log_weights[rule, r] == -np.inf:
                        continue
                    radius = radii[rule, r]
                    for a in range(k):
                        z[a] = mode[a] + radius * ray[a]
                    for j in range(p):
                        eta[j] = centre[j] + radius * along[j]
                    log_ratio = _log_integrand(row_low, row_high, z, eta) - height
                    weight = math.exp(log_weights[rule, r] + log_ratio + 0.5 * radius**2)
                    mass, first = mass + weight, first + weight * radius
                    second += weight * radius**2
                    for gap in range(len(missing)):
                        for c in range(cuts.shape[1]):
                            excess = cuts[first_gap + gap, c] - eta[missing[gap]]
                            above[first_gap + gap, c] += weight * upper_tail(excess)
                for a in range(k):
                    mean[i, a] += first * ray[a]
                    for b in range(k):
                        covariance[i, a, b] += second * ray[a] * ray[b]
            log_integral[i, rule] = math.log(mass) + height - 0.5 * log_det
            total += mass
        for a in range(k):
            for b in range(k):
                covariance[i, a, b] = (
                    covariance[i, a, b] - mean[i, a] * mean[i, b] / total
                ) / total
        for a in range(k):
            mean[i, a] = mode[a] + mean[i, a] / total
        for gap in range(first_gap, first_gap + len(missing)):
            for c in range(cuts.shape[1]):
                above[gap, c] /= total
        first_gap += len(missing)
    return log_integral, mean, covariance, above


@kernel
def draw_rows(
    low: np.ndarray, high: np.ndarray, slopes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row's z by Metropolis steps, from a heavy-tailed proposal around its mode."""
    (n, p), k = low.shape, slopes.shape[1]
    result, z, eta = np.empty((n, k)), np.empty(k), np.empty(p)
    for i in range(n):
        mode, lower, _, _ = find_mode(low[i], high[i], slopes)
        current = -np.inf
        for _ in range(_METROPOLIS_STEPS):
            stretch, squares = math.sqrt(_PROPOSAL_DF / rng.chisquare(_PROPOSAL_DF)), 0.0
            for a in range(k):
                z[a] = stretch * rng.standard_normal()
                squares += z[a] ** 2
            solve_upper(lower, z, k)
            for a in range(k):
                z[a] += mode[a]
            _apply(slopes, z, eta)
            log_proposal = -0.5 * (_PROPOSAL_DF + k) * math.log1p(squares / _PROPOSAL_DF)
            proposed = _log_integrand(low[i], high[i], z, eta) - log_proposal
            if math.log(rng.random()) < proposed - current:
                current = proposed
                for a in range(k):
                    result[i, a] = z[a]
    return result
