"""The mean and covariance of a table under no model, with or without gaps."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesfa.data.table import Moments, Table
from bayesfa.errors import ConvergenceWarning, DataError

_MAX_CYCLES = 500
_SINGULAR = 1e-8
# Patterns are handled in stacks of about this many numbers.
_STACK = 2_000_000


class _UnsettledError(np.linalg.LinAlgError):
    """EM did not converge."""


def saturated_moments(table: Table, *, strict: bool = False) -> Moments:
    """Return the sample mean and covariance, by full-information maximum likelihood with gaps.

    Parameters
    ----------
    table : Table
        Checked data. Ordinal items count by their codes.
    strict : bool
        Raise `numpy.linalg.LinAlgError` in place of a warning if EM does not converge.

    Returns
    -------
    Moments
        The covariance has the divisor ``n_obs - 1``. With gaps it is the EM estimate times
        ``n_obs / (n_obs - 1)``, so that the two cases agree as the gaps vanish.

    Raises
    ------
    DataError
        If the gaps leave the covariance undetermined.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> from bayesfa.classical.moments import saturated_moments
    >>> from bayesfa.data import prepare
    >>> saturated_moments(prepare(bfa.datasets.holzinger_swineford())).mean[:3].round(2)
    array([4.94, 6.09, 2.25])
    """
    if table.moments is not None:
        return table.moments
    values = table.require_rows("A covariance")
    n, p = values.shape
    seen = ~np.isnan(values)
    if seen.all():
        return Moments(n, np.cov(values, rowvar=False), values.mean(axis=0))
    remedy = "Drop the items with the most gaps, or fit a Bayesian model, which takes any gaps."
    if n <= p:
        raise DataError(f"{n} rows with gaps do not determine a covariance of {p} items. {remedy}")
    together = seen.T.astype(float) @ seen
    if together.min() < 3:
        i, j = divmod(int(together.argmin()), p)
        raise DataError(
            f"Items {str(table.items[i])!r} and {str(table.items[j])!r} are observed together in "
            f"{together.min():.0f} rows, which does not determine their correlation. {remedy}"
        )
    centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    try:
        mean, covariance = saturate(group_rows((values - centre) / scale), strict=strict)
    except _UnsettledError:
        raise
    except np.linalg.LinAlgError as error:
        raise DataError(
            "The full-information covariance is singular: too few rows are observed on some set of "
            f"items, or an item is determined by others. {remedy}"
        ) from error
    return Moments(n, covariance * np.outer(scale, scale) * n / (n - 1), centre + scale * mean)


@dataclass(frozen=True)
class _Stack:
    """Rows with the same number of gaps, zero-filled, and the patterns that they follow."""

    rows: np.ndarray
    patterns: np.ndarray
    pattern_of: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class Grouped:
    """The count, sum and cross-products of the complete rows, and stacks of the others."""

    complete: int
    total: np.ndarray
    products: np.ndarray
    stacks: list[_Stack]


def group_rows(values: np.ndarray) -> Grouped:
    """Arrange standardised rows by their gaps, for `em_step`."""
    gaps = np.isnan(values)
    sizes = gaps.sum(axis=1)
    stacks = []
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        for part in np.array_split(rows, min(len(rows), 1 + len(rows) * size**2 // _STACK)):
            where = np.nonzero(gaps[part])[1].reshape(len(part), size)
            patterns, which, counts = np.unique(
                where, axis=0, return_inverse=True, return_counts=True
            )
            stacks.append(_Stack(np.nan_to_num(values[part]), patterns, which.ravel(), counts))
    whole = values[sizes == 0]
    return Grouped(len(whole), whole.sum(axis=0), whole.T @ whole, stacks)


def em_step(data: Grouped, state: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the next state and the log-likelihood of this one, up to a constant.

    A state is the mean stacked on the covariance. With precision P, the gaps m of a row have
    conditional covariance C = P_mm^-1 and deviations -C P_mo d_o; filled in so, d'Pd is the
    observed cells' quadratic form, and log|S_oo| = log|S| + log|P_mm|.
    """
    mean, covariance = state[0], state[1:]
    p = len(mean)
    root = np.linalg.cholesky(covariance)
    if np.diag(root).min() ** 2 < _SINGULAR:
        raise np.linalg.LinAlgError("singular covariance")
    precision = linalg.cho_solve((root, True), np.eye(p))
    n = data.complete
    total = data.total - n * mean
    products = data.products - np.outer(data.total, mean) - np.outer(mean, total)
    conditional, log_det = np.zeros(p * p), 0.0
    for stack in data.stacks:
        row, column = stack.patterns[:, :, None], stack.patterns[:, None, :]
        block = precision[row, column]
        inverse = np.linalg.inv(block)
        log_det += stack.counts @ np.linalg.slogdet(block)[1]
        weighted = inverse * stack.counts[:, None, None]
        conditional += np.bincount((row * p + column).ravel(), weighted.ravel(), p * p)
        cells = np.arange(len(stack.rows))[:, None], stack.patterns[stack.pattern_of]
        deviations = stack.rows - mean
        deviations[cells] = 0.0
        pull = (deviations @ precision)[cells]
        deviations[cells] = -np.einsum("rij,rj->ri", inverse[stack.pattern_of], pull)
        n += len(deviations)
        total += deviations.sum(axis=0)
        products += deviations.T @ deviations
    log_det += 2 * n * np.log(np.diag(root)).sum()
    shift = total / n
    updated = (products + conditional.reshape(p, p)) / n - np.outer(shift, shift)
    log_likelihood = -0.5 * (log_det + np.sum(precision * products))
    return np.vstack([mean + shift, (updated + updated.T) / 2]), float(log_likelihood)


def saturate(
    data: Grouped, tolerance: float = 1e-7, *, strict: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return EM's mean and covariance, extrapolating pairs of steps (SQUAREM) where it helps."""
    p = len(data.total)
    state = np.vstack([np.zeros(p), np.eye(p)])
    for _ in range(_MAX_CYCLES):
        first, _ = em_step(data, state)
        change = first - state
        if np.abs(change).max() < tolerance:
            return first[0], first[1:]
        second, reached = em_step(data, first)
        bend = second - first - change
        length = np.linalg.norm(change) / max(np.linalg.norm(bend), 1e-300)
        start, state = state, second
        for step in (length, np.sqrt(length)) if length > 1 else ():
            try:
                leap, value = em_step(data, start + 2 * step * change + step**2 * bend)
            except np.linalg.LinAlgError:
                continue
            if value >= reached:
                state = leap
                break
    message = "The full-information covariance did not converge. Drop the items with the most gaps."
    if strict:
        raise _UnsettledError(message)
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return state[0], state[1:]
