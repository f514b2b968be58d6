"""The mean and covariance of a table under no model, with or without gaps."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import gammaln

from bayesfa.core.errors import ConvergenceWarning, DataError
from bayesfa.core.table import Moments, Table
from bayesfa.models.design_effects import standardised
from bayesfa.numerics.rounding import balanced_counts

# With extrapolation, EM that is going to settle does so in far fewer cycles.
_MAX_CYCLES = 500
# A standardised item with less variance of its own is determined by the others.
_SINGULAR = 1e-8
# Patterns are handled in stacks of about this many numbers.
_STACK = 2_000_000
# Two rows always lie on a line, so a correlation needs one more.
_LEAST_ROWS = 3
# Rounding to a quarter of a row adds about 1% to a variance. Tall tables afford fewer copies.
_COPIES, _MOST_COPIED = 4, 20_000
_REMEDY = "Drop the items with the most gaps, or fit a Bayesian model, which takes any gaps."


class _UnsettledError(np.linalg.LinAlgError):
    """EM did not converge."""


def saturated_moments(table: Table, *, strict: bool = False) -> Moments:
    """Return the sample mean and covariance, by full-information maximum likelihood with gaps.

    Parameters
    ----------
    table : Table
        Checked data. Ordinal items count by their codes, and rows by their sampling weights.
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
    if not np.isnan(values).any():
        mean = table.weight @ values / n
        deviations = (values - mean) * np.sqrt(table.weight)[:, None]
        return Moments(n, deviations.T @ deviations / (n - 1), mean)
    if n <= p:
        raise DataError(f"{n} rows with gaps do not determine a covariance of {p} items. {_REMEDY}")
    check_pairs(table)
    centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    rows = GappedRows((values - centre) / scale, weight=table.weight)
    try:
        mean, covariance = rows.maximise(np.zeros(p), np.eye(p), strict=strict)
    except _UnsettledError:
        raise
    except np.linalg.LinAlgError as error:
        raise DataError(
            "The full-information covariance is singular: too few rows are observed on some set of "
            f"items, or an item is determined by others. {_REMEDY}"
        ) from error
    return Moments(n, covariance * np.outer(scale, scale) * n / (n - 1), centre + scale * mean)


def weighted_positions(
    values: np.ndarray, weight: np.ndarray | None, copies: int = _COPIES
) -> np.ndarray:
    """Return positions that repeat each row by its weight, for estimators that take no weights.

    A row of weight 1 occurs up to `copies` times. Without weights, every row occurs once.
    """
    if weight is None or np.allclose(weight, 1):
        return np.arange(len(values))
    copies = max(min(copies, _MOST_COPIED // len(values)), 1)
    counts = balanced_counts(copies * weight, standardised(values))
    return np.repeat(np.arange(len(values)), counts.astype(int))


def check_pairs(table: Table) -> None:
    """Refuse a table in which two items are too seldom observed together to have a correlation."""
    seen = ~np.isnan(table.require_rows("A correlation"))
    together = seen.T.astype(float) @ seen
    if together.min() < _LEAST_ROWS:
        i, j = divmod(int(together.argmin()), table.n_items)
        raise DataError(
            f"Items {str(table.items[i])!r} and {str(table.items[j])!r} are observed together in "
            f"{together.min():.0f} rows, which does not determine their correlation. {_REMEDY}"
        )


class _Stack(NamedTuple):
    """Rows with the same number of gaps. `which` of the `patterns` lists a row's gaps."""

    at: np.ndarray
    rows: np.ndarray
    weight: np.ndarray
    patterns: np.ndarray
    which: np.ndarray

    def block(self, precision: np.ndarray) -> np.ndarray:
        """Return each pattern's part of a matrix."""
        return precision[self.patterns[:, :, None], self.patterns[:, None, :]]

    def filled(
        self, mean: np.ndarray, precision: np.ndarray, doubt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected deviations and the squared distances, given the blocks' inverses."""
        gaps = np.arange(len(self.rows))[:, None], self.patterns[self.which]
        deviations = self.rows - mean
        deviations[gaps] = 0.0
        pull = deviations @ precision
        deviations[gaps] = -np.einsum("rij,rj->ri", doubt[self.which], pull[gaps])
        return deviations, np.einsum("ri,ri->r", pull, deviations)


class GappedRows:
    """Standardised rows with gaps, for EM. They are normal, or Student-t with a given `nu`.

    A row counts `weight` times. The weights average 1.
    """

    def __init__(
        self, values: np.ndarray, nu: float | None = None, weight: np.ndarray | None = None
    ) -> None:
        weight = np.ones(len(values)) if weight is None else weight
        self.values, self.nu, self._stacks = values, nu, []
        gaps = np.isnan(values)
        sizes = gaps.sum(axis=1)
        # Complete normal rows all weigh the same, so their sums stand in for them.
        is_summed = (sizes == 0) & (nu is None)
        whole, own = values[is_summed], weight[is_summed]
        self._sums = own.sum(), own @ whole, (whole.T * own) @ whole
        for size in np.unique(sizes[~is_summed]):
            rows = np.flatnonzero(sizes == size)
            for part in np.array_split(rows, min(len(rows), 1 + len(rows) * size**2 // _STACK)):
                where = np.nonzero(gaps[part])[1].reshape(len(part), size)
                found = np.unique(where, axis=0, return_inverse=True)
                self._stacks.append(_Stack(part, np.nan_to_num(values[part]), weight[part], *found))
        half = (values.shape[1] - sizes) / 2
        self._constant = -np.log(2 * np.pi) * (weight @ half)
        if nu is not None:
            self._constant += weight @ (
                gammaln(nu / 2 + half) - gammaln(nu / 2) - half * np.log(nu / 2)
            )

    def step(self, state: np.ndarray) -> tuple[np.ndarray, float]:
        """Return EM's next state, and the log-likelihood of this one.

        A state is the mean stacked on the covariance or scale matrix S. With P = S^-1, the gaps m
        of a row have conditional covariance C = P_mm^-1 and deviations -C P_mo d_o; filled in so,
        d'Pd is the observed cells' quadratic form, and log|S_oo| = log|S| + log|P_mm|.
        """
        mean, root, p = state[0], np.linalg.cholesky(state[1:]), state.shape[1]
        if np.diag(root).min() ** 2 < _SINGULAR:
            raise np.linalg.LinAlgError("singular covariance")
        precision = linalg.cho_solve((root, True), np.eye(p))
        weight, sums, squares = self._sums
        total = sums - weight * mean
        products = squares - np.outer(sums, mean) - np.outer(mean, total)
        deviance = 2 * len(self.values) * np.log(np.diag(root)).sum() + np.sum(precision * products)
        for stack in self._stacks:
            left, right = stack.patterns[:, :, None], stack.patterns[:, None, :]
            block, counts = stack.block(precision), np.bincount(stack.which, stack.weight)
            inverse = np.linalg.inv(block)
            doubt = (inverse * counts[:, None, None]).ravel()
            products += np.bincount((left * p + right).ravel(), doubt, p * p).reshape(p, p)
            (deviations, distance), weights = stack.filled(mean, precision, inverse), stack.weight
            if self.nu is not None:
                shape = self.nu + p - stack.patterns.shape[1]
                weights = weights * shape / (self.nu + distance)
                distance = shape * np.log1p(distance / self.nu)
            deviance += counts @ np.linalg.slogdet(block)[1] + stack.weight @ distance
            weight, total = weight + weights.sum(), total + weights @ deviations
            products += (deviations.T * weights) @ deviations
        # Dividing by the weights' sum, not by n, has the same fixed point and is faster.
        shift = total / weight
        updated = (products + products.T) / (2 * weight) - np.outer(shift, shift)
        return np.vstack([mean + shift, updated]), float(self._constant - deviance / 2)

    def deviations(self, scale: np.ndarray) -> np.ndarray:
        """Return rows of mean 0 as EM multiplies them: gaps filled in, heavy tails pulled in."""
        result, precision, p = self.values.copy(), np.linalg.inv(scale), len(scale)
        for stack in self._stacks:
            doubt = np.linalg.inv(stack.block(precision))
            filled, distance = stack.filled(np.zeros(p), precision, doubt)
            if self.nu is not None:
                shape = self.nu + p - stack.patterns.shape[1]
                filled *= np.sqrt(shape / (self.nu + distance))[:, None]
            result[stack.at] = filled
        return result

    def log_likelihood(self, mean: np.ndarray, scale: np.ndarray) -> float:
        """Return the log density of all the observed cells."""
        return self.step(np.vstack([mean, scale]))[1]

    def maximise(
        self,
        mean: np.ndarray,
        scale: np.ndarray,
        *,
        diagonal: bool = False,
        tolerance: float = 1e-7,
        strict: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best mean and matrix, extrapolating pairs of steps (SQUAREM) where it helps.

        Raises LinAlgError if the rows do not determine them, or if `strict` and EM does not settle.
        """
        mask = np.vstack([np.ones(len(mean)), np.eye(len(mean))]) if diagonal else 1.0
        state = mask * np.vstack([mean, scale])
        for _ in range(_MAX_CYCLES):
            first = mask * self.step(state)[0]
            change = first - state
            if np.abs(change).max() < tolerance:
                return first[0], first[1:]
            second, reached = self.step(first)
            start, state = state, mask * second
            bend = state - first - change
            length = np.linalg.norm(change) / max(np.linalg.norm(bend), 1e-300)
            for stride in (length, np.sqrt(length)) if length > 1 else ():
                with suppress(np.linalg.LinAlgError):
                    leap, value = self.step(start + 2 * stride * change + stride**2 * bend)
                    if value >= reached:
                        state = mask * leap
                        break
        message = "The full-information covariance did not converge. Drop the items with most gaps."
        if strict:
            raise _UnsettledError(message)
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return state[0], state[1:]
