"""The likelihood-ratio statistic of each draw against a free covariance, and its null law."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, digamma

from bayesfa.classical.moments import GappedRows
from bayesfa.core.draws import Draws
from bayesfa.core.table import Table
from bayesfa.goodness.observed import Joint
from bayesfa.numerics.given_items import score_covariance
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.progress import watched

# Leaves the predictive p a Monte Carlo error of at most 0.004.
NULL_DRAWS = 20_000
# The null mean is simulated until its error is below one of these shares, of the null SD and of the
# observed excess. Neither moves an index visibly. Fewer replicates cannot judge that error.
_OF_NULL_SD, _OF_EXCESS, _LEAST_REPLICATES = 0.1, 0.04, 10
# In log-likelihood, far below the statistic's own SD.
EM_TOLERANCE = 1e-4
# Blocks of rows long enough for fast matrix products, at this many times the usual size.
_LONG_BLOCKS = 20


class Deviance(NamedTuple):
    """Twice the log-likelihood ratio to the saturated model.

    Attributes
    ----------
    draws, at_mean
        The statistic of each draw, and of the posterior mean of the implied moments.
    expected
        Its mean at the true parameters, which tends to the number of moments as n grows.
    baseline_excess
        The independence model's statistic, less its mean when the items are independent.
    n_other
        Parameters apart from the covariance that `draws` vary in: the means, and nu.
    ppp
        Probability that replicated data give a larger statistic.
    """

    draws: np.ndarray
    at_mean: float
    expected: float
    baseline_excess: float
    n_other: int
    ppp: float


def mean_covariance(draws: Draws, sd: np.ndarray) -> np.ndarray:
    """Return the posterior mean of the implied covariance or scale matrix, in units of `sd`."""
    total = np.zeros((len(sd), len(sd)))
    for some in draws.pieces():
        _, columns, noise = some.low_rank()
        total += np.tensordot(columns, columns, ([0, 2], [0, 2])) + np.diag(noise.sum(axis=0))
    return total / len(draws) / np.outer(sd, sd)


def _expected_deviance(dof: int, p: int) -> float:
    """Return the mean of tr W - m log|W / m| - m p, for W ~ Wishart(m = dof, I)."""
    return float(-dof * (digamma((dof - np.arange(p)) / 2) + np.log(2 / dof)).sum())


def wishart_deviance(
    observed: Joint, n_obs: int, draws: Draws, rng: np.random.Generator
) -> Deviance:
    """Return (n - 1) (log|Sigma| - log|S| + tr(Sigma^-1 S) - p), for complete normal rows.

    Its null law is free of Sigma, and Bartlett's decomposition draws from it exactly.
    """
    corr, p, dof = observed.corr, len(observed.sd), n_obs - 1
    log_det = 2 * np.log(np.diag(np.linalg.cholesky(corr))).sum()

    def statistic(some: Draws) -> np.ndarray:
        _, columns, noise = some.low_rank()
        columns, noise = columns / observed.sd[:, None], noise / observed.sd**2
        weighted, doubt = columns / noise[..., None], score_covariance(columns, noise)
        trace = (1 / noise).sum(axis=1) - (doubt * (weighted.mT @ corr @ weighted)).sum(axis=(1, 2))
        return dof * (np.log(noise).sum(axis=1) - np.linalg.slogdet(doubt)[1] - log_det + trace - p)

    values = np.concatenate([statistic(some) for some in draws.pieces(p)])
    null = rng.chisquare(p * (p - 1) / 2, NULL_DRAWS)
    for j in range(p):
        square = rng.chisquare(dof - j, NULL_DRAWS)
        null += square - dof * np.log(square / dof) - dof
    ppp = 1 - np.searchsorted(np.sort(null), values).mean() / NULL_DRAWS

    mean = mean_covariance(draws, observed.sd)
    at_mean = np.linalg.slogdet(mean)[1] - log_det + np.trace(np.linalg.solve(mean, corr)) - p
    expected = _expected_deviance(dof, p)
    excess = -dof * log_det - (expected - p * _expected_deviance(dof, 1))
    return Deviance(values, dof * at_mean, expected, excess, 0, float(ppp))


def row_deviance(
    draws: Draws, table: Table, observed: Joint, most: int, rng: np.random.Generator
) -> Deviance:
    """Return the statistic from the rows' own densities, for gaps and Student-t rows.

    The null law is a multiple of chi-square, with its mean found from at most `most` replicates.
    Raises LinAlgError if the rows do not determine the saturated model.
    """
    values = table.require_rows("The likelihood of each row")
    assert draws.item_mean is not None
    p, nu = table.n_items, None if draws.nu is None else float(draws.nu.mean())
    rows, origin = GappedRows((values - observed.mean) / observed.sd, nu), np.zeros(p)
    # With gaps, the observed covariance has the divisor n - 1.
    best = rows.log_likelihood(origin, observed.corr * (1 - 1 / len(values) if nu is None else 1))
    jacobian = (~np.isnan(values)).sum(axis=0) @ np.log(observed.sd)
    fitted = sum(
        draws.row_log_likelihood(values[part]).sum(axis=-1)
        for part in chunks(len(values), len(draws) // _LONG_BLOCKS)
    )
    statistic = 2 * (best - jacobian - fitted)
    mean = (draws.item_mean.mean(axis=0) - observed.mean) / observed.sd
    scale = mean_covariance(draws, observed.sd)
    baseline = rows.log_likelihood(*rows.maximise(origin, observed.corr, diagonal=True))

    n_moments, n_other = p * (p + 3) // 2, p + (nu is not None)
    inflation = null_mean(rows, scale, statistic.mean(), most, rng) / n_moments
    dof = n_moments + (nu is not None)
    return Deviance(
        statistic,
        2 * (best - rows.log_likelihood(mean, scale)),
        inflation * dof,
        2 * (best - baseline) - inflation * p * (p - 1) / 2,
        n_other,
        float(chdtrc(dof, np.maximum(statistic, 0) / inflation).mean()),
    )


def null_mean(
    rows: GappedRows, scale: np.ndarray, observed: float, most: int, rng: np.random.Generator
) -> float:
    """Return the statistic's mean over replicates with the same gaps and tails.

    The same replicate as complete normal rows is a control variate, with a known mean. The
    simulation ends once its error is small beside the null SD or the observed excess.
    """
    (n, p), root, origin = rows.values.shape, np.linalg.cholesky(scale), np.zeros(len(scale))
    known = -n * (digamma((n - 1 - np.arange(p)) / 2) + np.log(2 / n)).sum()
    estimates = []
    for count in watched(range(1, most + 1)):
        noise = rng.standard_normal((n, p))
        covariance = np.atleast_2d(np.cov(noise.T, ddof=0))
        control = (noise**2).sum() - n * (np.linalg.slogdet(covariance)[1] + p)
        values = np.where(np.isnan(rows.values), np.nan, noise @ root.T)
        if rows.nu is not None:
            values /= np.sqrt(rng.chisquare(rows.nu, (n, 1)) / rows.nu)
        again = GappedRows(values, rows.nu)
        best = again.log_likelihood(*again.maximise(origin, scale, tolerance=EM_TOLERANCE))
        estimates.append(2 * (best - again.log_likelihood(origin, scale)) - control + known)
        mean, error = np.mean(estimates), np.std(estimates) / np.sqrt(count)
        enough = max(_OF_NULL_SD * np.sqrt(2 * known), _OF_EXCESS * abs(observed - mean))
        if count >= _LEAST_REPLICATES and error < enough:
            break
    return float(mean)
