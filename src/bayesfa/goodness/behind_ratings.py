"""The misfit of the responses behind ordinal items, from polychoric correlations.

It estimates the discrepancy that normal theory would find if those responses were seen, so that
RMSEA, CFI and TLI mean what they do for continuous items. Polychoric correlations are noisier
than Pearson's, and replicated tables show how much of the discrepancy is only that noise.

With groups or regressors it takes in the responses' means, SDs and slopes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfa.core.table import Table
from bayesfa.fits.conditional import net_rows
from bayesfa.fits.draws import Draws
from bayesfa.goodness.deviance import Deviance, Replicates, Scatter, as_of_all_rows
from bayesfa.goodness.margins import Margins, implied_margins, misses, observed_margins
from bayesfa.goodness.misfit import LEAST_REPLICATES, as_simple_sample, replicate
from bayesfa.goodness.observed import Pairwise, correlation_matrix
from bayesfa.goodness.slopes import baseline_first, design_matrix, orthonormal
from bayesfa.numerics.blas import one_blas_thread
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.numerics.progress import watched
from bayesfa.scores.ordinal_rows import PROBES, OrdinalRows

# Polychoric matrices need not be positive definite. Below this eigenvalue the discrepancy goes
# on as a parabola, which changes it only where a model overstates some variance twofold.
_KNEE = 0.5
# Each draw takes an eigendecomposition. So many values in all, but enough for an interval.
_BUDGET, _LEAST_DRAWS = 2_000_000, 100
# Given regressors, a correlation takes an integral for each row. So many for all the replicates.
_ROW_PAIRS = 1_000_000
# The effective number of parameters is found from at most so many draws and rows.
_COUNTING_DRAWS, _COUNTING_ROWS = 200, 1000


def discrepancy(observed: np.ndarray, implied: np.ndarray) -> np.ndarray:
    """Return sum(v - 1 - log v) over the eigenvalues v of implied^-1 observed, for each draw."""
    whiten = np.linalg.inv(np.linalg.cholesky(implied))
    values = np.linalg.eigvalsh(whiten @ observed @ whiten.mT)
    below = np.minimum(values / _KNEE - 1, 0)
    return (values - 1 - np.log(np.maximum(values, _KNEE)) - below + below**2 / 2).sum(axis=-1)


class _Latent(NamedTuple):
    """The responses' correlations, and their margins if those count. A model's are by draw."""

    corr: np.ndarray
    margins: Margins | None

    def mean(self) -> "_Latent":
        """Return a model's mean as one draw."""
        corr = self.corr.mean(axis=0, keepdims=True)
        if self.margins is None:
            return _Latent(corr, None)
        return _Latent(corr, Margins(*(own.mean(axis=0, keepdims=True) for own in self.margins)))


def _implied(draws: Draws, table: Table, axes: np.ndarray | None) -> _Latent:
    return _Latent(draws.implied(), None if axes is None else implied_margins(draws, table, axes))


def _estimated(table: Table, draws: Draws, axes: np.ndarray | None) -> _Latent:
    values, net = (own.require_rows("A replicate") for own in (table, net_rows(table)))
    regressors = None if table.regressors is None else axes
    corr = correlation_matrix(Pairwise(net, table.is_ordinal, draws, regressors, table.weight))
    return _Latent(corr, None if axes is None else observed_margins(values, table, axes))


def _statistics(observed: _Latent, implied: _Latent, table: Table) -> np.ndarray:
    """Return by draw n - 1 times the discrepancy of the correlations alone, and of all moments."""
    alone = discrepancy(observed.corr, implied.corr)
    if observed.margins is None or implied.margins is None:
        return (table.n_obs - 1) * np.array([alone, alone])
    coefficients, ratio, uneven = misses(observed.margins, implied.margins, table)
    covariance = implied.corr * ratio[:, :, None] * ratio[:, None, :]
    precision = np.linalg.inv(covariance)
    whole = discrepancy(observed.corr, covariance)
    whole += np.sum(coefficients @ precision * coefficients, axis=(1, 2))
    whole += np.vecdot(np.diagonal(precision, 0, 1, 2), uneven)
    return (table.n_obs - 1) * np.array([alone, whole])


def _latent_deviance(
    observed: _Latent,
    draws: Draws,
    table: Table,
    axes: np.ndarray | None,
    most: int,
    rng: np.random.Generator,
) -> Deviance:
    """Return the deviance, with the counts and the baseline of the correlations alone."""
    corr, p = observed.corr, table.n_items
    if np.isnan(corr).any():
        raise np.linalg.LinAlgError("Some pair of items has no correlation.")
    some, null, squares = draws.thinned(most), [], []
    simple_axes = axes
    if axes is not None:
        basis = orthonormal(design_matrix(draws, table.n_obs), np.ones(table.n_obs))
        simple_axes = np.sqrt(table.n_obs) * basis[:, 1:]
    for d, draw in zip(watched(range(len(some))), some.each(), strict=True):
        simple = as_simple_sample(table, replicate(table, draw, rng))
        truth = _implied(some.take(slice(d, d + 1)), simple, simple_axes)
        again = _estimated(simple, some, simple_axes)
        again = again._replace(corr=np.where(np.isnan(again.corr), truth.corr[0], again.corr))
        null.append(_statistics(again, truth, table)[:, 0])
        squares.append([np.sum((own - truth.corr) ** 2) for own in (corr, again.corr)])
    (expected_alone, expected), variance = np.mean(null, axis=0), np.var(null, axis=0)[1]

    implied = _implied(draws.thinned(max(_LEAST_DRAWS, _BUDGET // p**2)), table, axes)
    alone, values = _statistics(observed, implied, table)
    # Independence adds a term that is linear in the correlations, and so free of their noise.
    trace = np.sum(np.linalg.inv(implied.corr) * corr, axis=(1, 2))
    gain = (table.n_obs - 1) * (p - np.linalg.slogdet(implied.corr)[1] - trace)
    baseline = np.mean(alone - expected_alone + gain)
    # The posterior's spread counts parameters in units of the noise. The p variances are given.
    pairs = p * (p - 1) // 2
    at_mean = _statistics(observed, implied.mean(), table)[1, 0]
    values = as_of_all_rows(values, at_mean, table)
    spread = values.mean() - at_mean
    return Deviance(
        values,
        expected,
        p + spread * pairs / expected,
        baseline,
        pairs + p,
        pairs,
        replicates=Replicates(*np.transpose(squares)),
        noise=Scatter(variance, pairs, expected - spread),
    )


def of_latent_correlations(
    draws: Draws, table: Table, observed: Pairwise, most: int, rng: np.random.Generator
) -> Deviance:
    """Return the deviance of a model whose thresholds are free. Raises LinAlgError without one."""
    moments = _Latent(correlation_matrix(observed), None)
    return _latent_deviance(moments, draws, table, None, most, rng)


def of_latent_moments(
    draws: Draws, table: Table, n_covariates: int, most: int, rng: np.random.Generator
) -> Deviance:
    """Return the deviance of thresholds, slopes and correlations. Raises LinAlgError without one.

    Its `replicates` are left to a measure that sees the means.
    """
    n, p, values = table.n_obs, table.n_items, table.require_rows("A polychoric correlation")
    basis, kept = baseline_first(design_matrix(draws, n), table.weight, n_covariates)
    if n <= p + basis.shape[1] or (~np.isnan(values)).sum(axis=0).min() <= basis.shape[1]:
        raise np.linalg.LinAlgError("There are too few rows for a free regression.")
    axes = np.sqrt(n) * basis[:, 1:]
    if axes.shape[1]:
        most = min(most, max(LEAST_REPLICATES, _ROW_PAIRS // (n * p * (p + 1) // 2)))
    # The probit regressions are many and small, and threads would only wait for each other.
    with one_blas_thread():
        observed = _estimated(table, draws, axes)
        deviance = _latent_deviance(observed, draws, table, axes, most, rng)
    assert observed.margins is not None and deviance.noise is not None

    # The baseline lacks the covariates' slopes, each of which chance would make worth about 1.
    slopes = observed.margins.slopes[kept - 1 :] / observed.margins.sd
    explained = (n - 1) * np.log1p(np.sum(slopes**2, axis=0)).sum() - slopes.size
    n_ordinal = len(table.categories)
    n_locations = len(table.threshold_items) + p - n_ordinal + p * axes.shape[1]
    n_moments = deviance.n_moments + n_locations
    return deviance._replace(
        effective=_effective_parameters(draws, table) + n_ordinal,
        baseline_excess=deviance.baseline_excess + explained,
        n_moments=n_moments,
        baseline_df=deviance.baseline_df + slopes.size,
        replicates=None,
        noise=deviance.noise._replace(n_estimates=n_moments - n_ordinal),
    )


def _effective_parameters(draws: Draws, table: Table) -> float:
    """Return the sum over the rows of the posterior variance of their log-likelihood, as WAIC does.

    The discrepancy's own spread cannot count them, as thresholds and correlations differ in noise.
    """
    at, some = (
        spread_evenly(table.n_obs, min(table.n_obs, _COUNTING_ROWS)),
        draws.thinned(_COUNTING_DRAWS),
    )
    if some.regressors is not None:
        some = replace(some, regressors=some.regressors[at])
    values = table.require_rows("The log-likelihood")[at]
    if table.categories:
        rows = OrdinalRows(values, table.categories, some.thinned(PROBES).each())
        logs = np.array([rows.log_likelihood(draw)[0] for draw in some.each()])
    else:
        logs = some.row_log_likelihood(values)
    return float(table.n_counted * np.mean(table.weight[at] * logs.var(axis=0)))
