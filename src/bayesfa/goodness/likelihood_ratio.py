"""One group's likelihood-ratio statistic against a saturated model, for continuous items.

With groups or regressors, that model regresses every item on all regressors, so the statistic
takes in the mean structure, as lavaan's does. Where the rows do not determine it, these functions
raise LinAlgError.
"""

import numpy as np
from scipy.special import digamma

from bayesfa.classical.moments import GappedRows
from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.goodness.deviance import Deviance, as_of_all_rows
from bayesfa.goodness.observed import LEAST_ROWS, Joint
from bayesfa.goodness.slopes import baseline_first, design_matrix
from bayesfa.numerics.given_items import score_covariance
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.progress import watched

# Leaves the predictive p a Monte Carlo error of at most 0.004.
_NULL_DRAWS = 20_000
# The null mean is simulated until its error is below one of these shares, of the null SD and of the
# observed excess. Neither moves an index visibly. Fewer replicates cannot judge that error.
_OF_NULL_SD, _OF_EXCESS, _LEAST_REPLICATES = 0.1, 0.04, 10
# In log-likelihood, far below the statistic's own SD.
_EM_TOLERANCE = 1e-4
# Blocks of rows long enough for fast matrix products, at this many times the usual size.
_LONG_BLOCKS = 20


def of_covariance(
    draws: Draws, table: Table, observed: Joint, most: int, rng: np.random.Generator
) -> Deviance:
    """Return the statistic of a model whose means are free, and so are not among its moments."""
    n, p, values = table.n_obs, table.n_items, table.values
    if values is None or (draws.nu is None and np.isfinite(values).all()):
        within = (n - 1) * observed.corr * np.outer(observed.sd, observed.sd)
        return _complete(draws, table, n - 1, within, np.empty((0, p)), np.empty((0, 1)), 0, rng)
    basis = np.full((n, 1), n**-0.5)
    deviance = _from_rows(draws, table, basis, 1, most, rng, observed)
    n_free = p if draws.nu is None else p + 1
    return deviance._replace(
        effective=deviance.effective - n_free, n_moments=deviance.n_moments - p
    )


def of_all_moments(
    draws: Draws, table: Table, n_covariates: int, most: int, rng: np.random.Generator
) -> Deviance:
    """Return the statistic of the means, the slopes and the covariance."""
    n, p = table.n_obs, table.n_items
    if table.moments is not None:
        mean, within = table.moments.mean, (n - 1) * table.moments.covariance
        if mean is None:
            return _complete(
                draws, table, n - 1, within, np.empty((0, p)), np.empty((0, 1)), 0, rng
            )
        return _complete(draws, table, n, within, np.sqrt(n) * mean[None], np.sqrt([[n]]), 1, rng)
    values, design = table.require_rows("The likelihood of each row"), design_matrix(draws, n)
    basis, kept = baseline_first(design, table.weight, n_covariates)
    if n <= p + basis.shape[1]:
        raise np.linalg.LinAlgError("There are too few rows for a free covariance.")
    if draws.nu is not None or np.isnan(values).any():
        return _from_rows(draws, table, basis, kept, most, rng)
    weighted = basis.T * table.weight
    residuals = (values - basis @ (fitted := weighted @ values)) * np.sqrt(table.weight)[:, None]
    return _complete(draws, table, n, residuals.T @ residuals, fitted, weighted @ design, kept, rng)


def _mean_covariance(draws: Draws, sd: np.ndarray) -> np.ndarray:
    """Return the posterior mean of the implied covariance or scale matrix, in units of `sd`."""
    total = np.zeros((len(sd), len(sd)))
    for some in draws.pieces():
        _, columns, noise = some.low_rank()
        total += np.tensordot(columns, columns, ([0, 2], [0, 2])) + np.diag(noise.sum(axis=0))
    return total / len(draws) / np.outer(sd, sd)


def _expected(n: int, rank: int, p: int) -> float:
    """Return the statistic's mean for n complete normal rows and a design of this rank."""
    return float(-n * (digamma((n - rank - np.arange(p)) / 2) + np.log(2 / n)).sum())


def _complete(
    draws: Draws,
    table: Table,
    n: int,
    within: np.ndarray,
    fitted: np.ndarray,
    design: np.ndarray,
    kept: int,
    rng: np.random.Generator,
) -> Deviance:
    """Return the statistic from the residual cross-products, and its exact null law.

    `fitted` and `design` are the rows and their design on an orthonormal basis of the latter,
    whose first `kept` directions the baseline has too.
    """
    (rank, p), sd = fitted.shape, np.sqrt(np.diag(within) / n)
    corr, fitted = within / n / np.outer(sd, sd), fitted / sd
    log_det = 2 * np.log(np.diag(np.linalg.cholesky(corr))).sum()

    def misses(some: Draws) -> np.ndarray:
        if not rank:
            return np.empty((len(some), 0, p))
        return fitted - design @ some.coefficients() / sd

    def statistic(some: Draws) -> np.ndarray:
        _, columns, noise = some.low_rank()
        columns, noise, miss = columns / sd[:, None], noise / sd**2, misses(some)
        weighted, doubt = columns / noise[..., None], score_covariance(columns, noise)
        projected = miss @ weighted
        crossed = n * weighted.mT @ corr @ weighted + projected.mT @ projected
        trace = np.sum((n + np.sum(miss**2, axis=1)) / noise, 1) - np.sum(doubt * crossed, (1, 2))
        return trace + n * (np.log(noise).sum(axis=1) - np.linalg.slogdet(doubt)[1] - log_det - p)

    values = np.concatenate([statistic(some) for some in draws.pieces(p * (1 + rank))])
    mean, miss = _mean_covariance(draws, sd), misses(draws).mean(axis=0)
    trace = np.trace(np.linalg.solve(mean, n * corr + miss.T @ miss))
    at_mean = trace + n * (np.linalg.slogdet(mean)[1] - log_det - p)
    values = as_of_all_rows(values, at_mean, table)
    # Bartlett's decomposition.
    null = 2 * rng.gamma((p * (p - 1) / 2 + p * rank) / 2, size=_NULL_DRAWS)
    for j in range(p):
        square = rng.chisquare(n - rank - j, _NULL_DRAWS)
        null += square - n * np.log(square / n) - n
    expected = _expected(n, rank, p)
    baseline = n * (np.log1p(np.sum(fitted[kept:] ** 2, axis=0) / n).sum() - log_det)
    excess = baseline - (expected - p * _expected(n, kept, 1))
    effective = values.mean() - at_mean
    return Deviance(values, expected, effective, excess, *_counts(p, rank, kept), null=null)


def _counts(p: int, rank: int, kept: int) -> tuple[int, int]:
    return p * (p + 1) // 2 + p * rank, p * (p - 1) // 2 + p * (rank - kept)


def _from_rows(
    draws: Draws,
    table: Table,
    basis: np.ndarray,
    kept: int,
    most: int,
    rng: np.random.Generator,
    saturated: Joint | None = None,
) -> Deviance:
    """Return the statistic for gaps and Student-t rows, whose null law is a scaled chi-square.

    A model with one mean for all rows passes the `saturated` model, which it has fitted already.
    """
    values, weight = table.require_rows("The likelihood of each row"), table.weight
    (n, p), rank, seen = values.shape, basis.shape[1], ~np.isnan(values)
    nu = None if draws.nu is None else float(draws.nu.mean())
    u = np.sqrt(n) * basis[:, 1:]

    def maximum(columns: np.ndarray, q: int) -> tuple[float, GappedRows, np.ndarray, np.ndarray]:
        """Fit the joint law of q regressors and the items, and take out the regressors' own."""
        joint, size = GappedRows(np.hstack([u[:, :q], columns]), nu, weight), q + columns.shape[1]
        mean, scale = joint.maximise(np.zeros(size), np.eye(size), tolerance=_EM_TOLERANCE)
        return (
            joint.log_likelihood(mean, scale) + n * q * (np.log(2 * np.pi) + 1) / 2,
            joint,
            mean,
            scale,
        )

    if saturated is None:
        if (nu is not None and rank > 1) or (seen.T.astype(float) @ seen).min() < LEAST_ROWS:
            raise np.linalg.LinAlgError("The rows do not determine a free regression.")
        centre, sd = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        best, joint, mean, scale = maximum((values - centre) / sd, rank - 1)
        implied = _mean_covariance(draws, sd)
    else:
        assert saturated.mean is not None
        centre, sd = saturated.mean, saturated.sd
        joint = GappedRows((values - centre) / sd, nu, weight)
        # With gaps, the observed covariance has the divisor n - 1.
        best = joint.log_likelihood(np.zeros(p), saturated.corr * (1 - 1 / n if nu is None else 1))
        scale = implied = _mean_covariance(draws, sd)
        mean = np.zeros(p)
    statistic = 2 * (best - weight @ seen @ np.log(sd) - _log_likelihood(draws, values, weight))

    standard, coefficients = (values - centre) / sd, _mean_coefficients(draws)
    rows = joint if rank == 1 else GappedRows(standard, nu, weight)
    if draws.regressors is None:
        at_mean = rows.log_likelihood((coefficients[0] - centre) / sd, implied)
    else:
        residuals = GappedRows((values - design_matrix(draws, n) @ coefficients) / sd, nu, weight)
        at_mean = residuals.log_likelihood(np.zeros(p), implied)
    statistic = as_of_all_rows(statistic, 2 * (best - at_mean), table)
    if kept > 1:
        baseline = sum(maximum(standard[:, [j]], kept - 1)[0] for j in range(p))
    else:
        baseline = rows.log_likelihood(*rows.maximise(np.zeros(p), np.eye(p), diagonal=True))

    hidden = np.zeros(2)
    if nu is None and not seen.all():
        misses = mean[rank - 1 :] - (design_matrix(draws, n) @ coefficients - centre) / sd
        free = scale if saturated is None else saturated.corr
        whole = _if_complete(free, implied, u - mean[: rank - 1], misses, weight, kept)
        hidden = np.maximum(whole - 2 * (best - np.array([at_mean, baseline])), 0)

    size, (n_moments, baseline_df) = len(scale), _counts(p, rank, kept)
    inflation = _null_mean(joint, scale, statistic.mean(), most, rng) / (size * (size + 3) / 2)
    # The draws vary in nu too, which is no one group's own.
    dof = n_moments + 1 if nu is not None and saturated is not None else n_moments
    return Deviance(
        statistic,
        inflation * dof,
        statistic.mean() - 2 * (best - at_mean),
        2 * (best - baseline) - inflation * baseline_df,
        n_moments,
        baseline_df,
        null=inflation * rng.chisquare(dof, _NULL_DRAWS),
        hidden=hidden[0],
        baseline_hidden=hidden[1],
    )


def _if_complete(
    joint: np.ndarray,
    implied: np.ndarray,
    u: np.ndarray,
    misses: np.ndarray,
    weight: np.ndarray,
    kept: int,
) -> np.ndarray:
    """Return the model's and the baseline's statistic for complete rows with the saturated moments.

    `joint` is the covariance of the centred regressors `u` and the items, and `misses` are by row
    the items' means less the model's. It is the correction of Zhang and Savalei (2023).
    """
    q, n = u.shape[1], weight.sum()
    slopes = np.linalg.solve(joint[:q, :q], joint[:q, q:])
    within, misses = joint[q:, q:] - joint[q:, :q] @ slopes, misses + u @ slopes
    log_det, second = np.linalg.slogdet(within)[1], within + misses.T * weight @ misses / n
    model = np.trace(np.linalg.solve(implied, second)) + np.linalg.slogdet(implied)[1] - len(within)
    baseline = np.log(np.diag(within) + np.sum(slopes[kept - 1 :] ** 2, axis=0)).sum()
    return n * (np.array([model, baseline]) - log_det)


def _mean_coefficients(draws: Draws) -> np.ndarray:
    sums = [some.coefficients().sum(axis=0) for some in draws.pieces()]
    return np.sum(sums, axis=0) / len(draws)


def _log_likelihood(draws: Draws, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return by draw that of all rows. Blocks of rows bound the memory, where all have one mean."""
    if draws.regressors is not None:
        return draws.row_log_likelihood(values) @ weight
    blocks = chunks(len(values), len(draws) // _LONG_BLOCKS)
    return np.sum(
        [draws.row_log_likelihood(values[part]) @ weight[part] for part in blocks], axis=0
    )


def _null_mean(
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
        best = again.log_likelihood(*again.maximise(origin, scale, tolerance=_EM_TOLERANCE))
        estimates.append(2 * (best - again.log_likelihood(origin, scale)) - control + known)
        mean, error = np.mean(estimates), np.std(estimates) / np.sqrt(count)
        enough = max(_OF_NULL_SD * np.sqrt(2 * known), _OF_EXCESS * abs(observed - mean))
        if count >= _LEAST_REPLICATES and error < enough:
            break
    return float(mean)
