"""One group's likelihood-ratio statistic against free means, slopes and covariances.

The saturated model regresses every item on all regressors, so the statistic takes in the mean
structure, as lavaan's does. The groups' statistics add up.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from bayesfa.classical.moments import GappedRows
from bayesfa.core.conditional import RowDraws
from bayesfa.core.table import Table
from bayesfa.goodness.deviance import EM_TOLERANCE, NULL_DRAWS, mean_covariance, null_mean
from bayesfa.numerics.given_items import score_covariance

# Two items need so many rows in common to have a covariance.
_LEAST_ROWS = 3


class Share(NamedTuple):
    """A group's part of the statistic.

    Attributes
    ----------
    draws, at_mean, baseline_excess
        As in `Deviance`.
    null
        Draws of the statistic at the true parameters, whose mean is `expected`.
    n_moments, baseline_df
        Parameters of the saturated model, and how many of them the baseline lacks.
    """

    draws: np.ndarray
    at_mean: float
    null: np.ndarray
    expected: float
    baseline_excess: float
    n_moments: int
    baseline_df: int


def share_of(
    draws: RowDraws, table: Table, n_covariates: int, most: int, rng: np.random.Generator
) -> Share:
    """Return the statistic of continuous items. Raises LinAlgError if it is not determined."""
    if table.moments is not None:
        n, mean, p = table.n_obs, table.moments.mean, table.n_items
        basis = np.zeros((0, 1)) if mean is None else np.sqrt([[n]])
        fitted = basis @ (np.zeros((1, p)) if mean is None else mean[None])
        within = (n - 1) * table.moments.covariance
        return _complete(draws, n - (mean is None), within, fitted, basis, len(basis), rng)
    values = table.require_rows("The likelihood of each row")
    design = np.column_stack([np.ones(table.n_obs), draws.centred.values])
    # The baseline keeps the means and the adjustments, so those come first.
    kept = [0, *range(1 + n_covariates, design.shape[1])]
    first = orthonormal(design[:, kept])
    basis = orthonormal(np.hstack([first, design]))
    if table.n_obs <= table.n_items + basis.shape[1]:
        raise np.linalg.LinAlgError("There are too few rows for a free covariance.")
    if draws.nu is not None or np.isnan(values).any():
        return _from_rows(draws, values, basis, first.shape[1], most, rng)
    residuals = values - basis @ (fitted := basis.T @ values)
    within = residuals.T @ residuals
    return _complete(draws, len(values), within, fitted, basis.T @ design, first.shape[1], rng)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the columns, in their order and without any that repeat."""
    before = np.empty((len(columns), 0))
    for column in columns.T:
        left = column - before @ (before.T @ column)
        if np.linalg.norm(left) > 1e-8 * np.linalg.norm(column):
            before = np.column_stack([before, left / np.linalg.norm(left)])
    return before


def _expected(n: int, rank: int, p: int) -> float:
    """Return the statistic's mean for n complete normal rows and a design of this rank."""
    return float(-n * (digamma((n - rank - np.arange(p)) / 2) + np.log(2 / n)).sum())


def _complete(
    draws: RowDraws,
    n: int,
    within: np.ndarray,
    fitted: np.ndarray,
    design: np.ndarray,
    kept: int,
    rng: np.random.Generator,
) -> Share:
    """Return the statistic from the residual cross-products, and its exact null law.

    `fitted` and `design` are the rows and their design on an orthonormal basis of the latter,
    whose first `kept` directions the baseline has too.
    """
    (rank, p), sd = fitted.shape, np.sqrt(np.diag(within) / n)
    corr, fitted = within / n / np.outer(sd, sd), fitted / sd
    log_det = 2 * np.log(np.diag(np.linalg.cholesky(corr))).sum()

    def misses(some: RowDraws) -> np.ndarray:
        means = np.concatenate([some.low_rank().mean[:, None], some.effects], axis=1)
        return fitted - design @ means / sd

    def statistic(some: RowDraws) -> np.ndarray:
        _, columns, noise = some.low_rank()
        columns, noise, miss = columns / sd[:, None], noise / sd**2, misses(some)
        weighted, doubt = columns / noise[..., None], score_covariance(columns, noise)
        projected = miss @ weighted
        crossed = n * weighted.mT @ corr @ weighted + projected.mT @ projected
        trace = np.sum((n + np.sum(miss**2, axis=1)) / noise, 1) - np.sum(doubt * crossed, (1, 2))
        return trace + n * (np.log(noise).sum(axis=1) - np.linalg.slogdet(doubt)[1] - log_det - p)

    values = np.concatenate([statistic(some) for some in draws.pieces(p * (1 + rank))])  # type: ignore[arg-type]
    mean, miss = mean_covariance(draws, sd), misses(draws).mean(axis=0)
    trace = np.trace(np.linalg.solve(mean, n * corr + miss.T @ miss))
    at_mean = trace + n * (np.linalg.slogdet(mean)[1] - log_det - p)
    # Bartlett's decomposition.
    null = 2 * rng.gamma((p * (p - 1) / 2 + p * rank) / 2, size=NULL_DRAWS)
    for j in range(p):
        square = rng.chisquare(n - rank - j, NULL_DRAWS)
        null += square - n * np.log(square / n) - n
    expected = _expected(n, rank, p)
    baseline = n * (np.log1p(np.sum(fitted[kept:] ** 2, axis=0) / n).sum() - log_det)
    excess = baseline - (expected - p * _expected(n, kept, 1))
    return Share(values, at_mean, null, expected, excess, *_counts(p, rank, kept))


def _counts(p: int, rank: int, kept: int) -> tuple[int, int]:
    return p * (p + 1) // 2 + p * rank, p * (p - 1) // 2 + p * (rank - kept)


def _from_rows(
    draws: RowDraws,
    values: np.ndarray,
    basis: np.ndarray,
    kept: int,
    most: int,
    rng: np.random.Generator,
) -> Share:
    """Return the statistic for gaps and Student-t rows, whose null law is a scaled chi-square."""
    (n, p), rank, seen = values.shape, basis.shape[1], ~np.isnan(values)
    nu = None if draws.nu is None else float(draws.nu.mean())
    if (nu is not None and rank > 1) or (seen.T.astype(float) @ seen).min() < _LEAST_ROWS:
        raise np.linalg.LinAlgError("The rows do not determine a free regression.")
    centre, sd = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    standard, u = (values - centre) / sd, np.sqrt(n) * basis[:, 1:]

    def maximum(
        columns: np.ndarray, regressors: np.ndarray
    ) -> tuple[float, GappedRows, np.ndarray]:
        """Fit the joint law of complete regressors and items, and take out the regressors' own."""
        joint = GappedRows(np.hstack([regressors, columns]), nu)
        size, q = joint.values.shape[1], regressors.shape[1]
        mean, scale = joint.maximise(np.zeros(size), np.eye(size), tolerance=EM_TOLERANCE)
        return (
            joint.log_likelihood(mean, scale) + n * q * (np.log(2 * np.pi) + 1) / 2,
            joint,
            scale,
        )

    best, joint, scale = maximum(standard, u)
    statistic = 2 * (best - seen.sum(axis=0) @ np.log(sd) - draws.row_log_likelihood(values).sum(1))
    mean = draws.low_rank().mean.mean(axis=0) + draws.centred.values @ draws.effects.mean(axis=0)
    at_mean = GappedRows((values - mean) / sd, nu).log_likelihood(
        np.zeros(p), mean_covariance(draws, sd)
    )
    if kept > 1:
        baseline = sum(maximum(standard[:, [j]], u[:, : kept - 1])[0] for j in range(p))
    else:
        rows = GappedRows(standard, nu)
        baseline = rows.log_likelihood(*rows.maximise(np.zeros(p), np.eye(p), diagonal=True))
    size, (n_moments, baseline_df) = len(scale), _counts(p, rank, kept)
    inflation = null_mean(joint, scale, statistic.mean(), most, rng) / (size * (size + 3) / 2)
    null = inflation * rng.chisquare(n_moments, NULL_DRAWS)
    excess = 2 * (best - baseline) - inflation * baseline_df
    at_mean = 2 * (best - at_mean)
    return Share(statistic, at_mean, null, inflation * n_moments, excess, n_moments, baseline_df)
