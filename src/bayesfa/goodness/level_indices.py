"""The fit indices of a two-level model."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesfa.core.estimates import Entry
from bayesfa.core.levels import LEVELS
from bayesfa.core.table import Table
from bayesfa.goodness.deviance import Deviance
from bayesfa.goodness.excess import FROM_DEVIANCE, degrees_of_freedom, from_deviance
from bayesfa.goodness.inflation import FITTED, LEAST_SCALE, Inflation
from bayesfa.goodness.saturated_levels import LevelMoments
from bayesfa.models.traits import traits_of
from bayesfa.robust.cluster_sites import expected_slopes, flat_moments

_NULL_DRAWS = 20_000
# Clusters to simulate for each moment, and the most moments whose variance is measured.
_EACH, _MOST_MOMENTS = 20, 1500
_ORDINAL = "undefined for ordinal items at two levels; read the residuals, and use compare"


class _Continuous(NamedTuple):
    """What `from_deviance` needs to know of the rows."""

    table: Table
    is_latent: bool = False
    tests_means: bool = True


def _deviance(moments: LevelMoments, rng: np.random.Generator) -> Deviance:
    best, rows = moments.log_likelihood(moments.saturated), moments.rows
    draws = 2 * (
        best - np.array([rows.given(x).normal_log_likelihood().sum() for x in moments.each()])
    )
    # As in lavaan, the baseline's items follow no covariate. They keep what is adjusted for.
    is_kept = moments.is_free.copy()
    is_kept[1 : 1 + len(moments.levels.covariates)] = False
    baseline = 2 * (best - moments.log_likelihood(moments.maximum(is_kept, diagonal=True)))
    sizes = np.bincount(moments.levels.level_of)
    count = int(np.sum(sizes * (sizes + 1) // 2) + moments.is_free.sum())
    baseline_df = int(count - sizes.sum() - is_kept.sum())
    effective = draws.mean() - 2 * (best - moments.log_likelihood(moments.mean))
    null = rng.chisquare(count, _NULL_DRAWS)
    return Deviance(draws, count, effective, baseline - baseline_df, count, baseline_df, null)


def _scales(moments: LevelMoments, rng: np.random.Generator) -> tuple[float, float]:
    """Return how the clusters' own variance multiplies the deviance and the baseline's.

    These are the traces of `inflation`. The posterior's covariance projects on what is fitted.
    """
    law, design, rows = moments.law(moments.mean), moments.design, moments.rows
    has = moments.levels.component_at >= 0
    used = flat_moments((has[:, :, None] & has[:, None])[None], moments.is_free[None], has[:1, :0])[
        0
    ]
    draws = flat_moments(*moments.draws, np.zeros((len(moments.draws.covariances), 0)))[:, used]
    expected = expected_slopes(rows, law, design, 4000 + _EACH * used.sum(), rng)[:, used]
    unit, observed = (
        np.linalg.norm(expected, axis=0),
        rows.given(law).moment_slopes(design)[:, used],
    )
    observed = (observed - observed.mean(axis=0)) * np.sqrt(len(observed) / (len(observed) - 1))
    # Half of the simulated clusters are the yardstick for the other half, and for the real ones.
    first, second = (np.sqrt(2) * half / unit for half in np.array_split(expected, 2))
    root = np.linalg.cholesky(first.T @ first + 1e-10 * np.eye(len(unit)))
    variances, axes = np.linalg.eigh(np.cov(draws * unit @ root, rowvar=False))
    whitening = np.linalg.solve(root.T, axes)
    lengths = [np.sum((own @ whitening) ** 2, axis=0) for own in (observed / unit, second)]
    real, simulated = (np.array([own[variances < FITTED].sum(), own.sum()]) for own in lengths)
    scale, baseline = np.maximum(real / np.where(simulated > 0, simulated, np.inf), LEAST_SCALE)
    return float(scale if simulated[0] else 1.0), float(baseline)


def _tests(
    fit: xr.DataTree, moments: LevelMoments, robust: bool, rng: np.random.Generator
) -> dict[str, Entry]:
    if moments.table.categories:
        return dict.fromkeys(("ppp", *FROM_DEVIANCE), Entry(np.nan, _ORDINAL))
    deviance, levels = _deviance(moments, rng), moments.levels
    # Traits leave out the means, and an effect of each regressor on each component.
    count = (
        traits_of(fit).n_parameters + levels.n_items + len(levels.regressors) * len(levels.item_of)
    )
    ratio = max(deviance.baseline_excess, 1) / max(deviance.draws.mean() - deviance.expected, 1)
    inflation = Inflation(np.array([[1, 1], [1, max(ratio, 1)]]))
    if robust and deviance.n_moments > _MOST_MOMENTS:
        reason = (
            f"undefined: the rows are not normal, and over {_MOST_MOMENTS} moments are too many"
        )
        return dict.fromkeys(("ppp", *FROM_DEVIANCE), Entry(np.nan, f"{reason} to allow for that"))
    if robust:
        scale, baseline = _scales(moments, rng)
        inflation = Inflation(
            inflation.misfit * scale, scale, baseline, df=len(moments.rows.clusters) - 1
        )
    freedom = degrees_of_freedom(deviance, count)
    return from_deviance(deviance, freedom, inflation, [_Continuous(moments.table)])


def _sizes(moments: LevelMoments, level: int) -> dict[str, Entry]:
    """Return the sizes of a level's residual correlations. As in lavaan, the diagonal counts."""
    _, observed, implied = moments.correlations(level)
    p, residuals = len(moments.levels.items(level)), observed - implied
    if p < 2:
        return {}
    advice = "includes the posterior's spread; the usual cut-offs apply to srmr_of_mean"
    return {
        "srmr": Entry(np.sqrt(np.vecdot(residuals, residuals) * 2 / (p * (p + 1))), advice),
        "srmr_of_mean": Entry(
            float(np.linalg.norm(residuals.mean(0)) * np.sqrt(2 / (p * (p + 1))))
        ),
        "mean_abs_residual": Entry(np.abs(residuals).mean(axis=1)),
    }


def level_indices(
    fit: xr.DataTree, shown: int | None, robust: bool, rng: np.random.Generator
) -> dict[str, Entry]:
    """Return the rows of `fit_indices` for both levels, or the residuals' sizes at one."""
    moments = LevelMoments(fit)
    if shown is not None:
        whole = Entry(np.nan, "undefined for one level; the whole fit has it")
        return dict.fromkeys(("ppp", *FROM_DEVIANCE), whole) | _sizes(moments, shown)
    sizes = [_sizes(moments, level) for level in range(len(LEVELS))]
    return _tests(fit, moments, robust, rng) | {
        f"{name}[{level}]": own[name]
        for name in sizes[0] | sizes[1]
        for level, own in zip(LEVELS, sizes, strict=True)
        if own
    }
