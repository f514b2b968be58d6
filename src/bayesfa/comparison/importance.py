"""Leave-one-out by ArviZ's Pareto-smoothed importance sampling, a chunk of rows at a time."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from bayesfa.comparison import scaling
from bayesfa.comparison.estimate import Estimate, good_k
from bayesfa.comparison.jobs import Jobs
from bayesfa.comparison.likelihood import evaluate, log_mean_exp, relative_efficiency, thinned
from bayesfa.results.scores_parameters import count_draws
from bayesfa.tree import OBSERVED, settings_of, table_of

MIN_DRAWS = 40
# Above this many rows, one whose log weights all lie within `_FLAT` is not smoothed: no draw has
# as much as e times the weight of another, so there is no tail to fit.
TALL, _FLAT = 10_000, 1.0
_CHUNK_VALUES, _ORDINAL_ROWS, _SHIFTED_DRAWS = 4_000_000, 650, 1000


class _Chunk(NamedTuple):
    elpd: np.ndarray
    lppd: np.ndarray
    pareto_k: np.ndarray
    # Each draw's share in the Monte Carlo error of the sum over the rows with a good k.
    influence: np.ndarray
    integration_error: float


def smooth(log_ratios: np.ndarray, r_eff: float, *, tall: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return log weights of mean 1 by (draw, row), and each row's Pareto k."""
    rough = np.ptp(log_ratios, axis=0) > (_FLAT if tall else 1e-9)
    log_weights, pareto_k = log_ratios.copy(), np.full(len(rough), np.nan)
    if rough.any():
        # ArviZ takes log-likelihoods, which are minus the log ratios.
        smoothed, shape = array_stats.psislw(-log_ratios.T[rough], r_eff=r_eff)
        log_weights[:, rough] = smoothed.T
        # The fit fails where one draw has nearly all of the weight.
        pareto_k[rough] = np.where(np.isnan(shape), np.inf, shape)
    return log_weights - log_mean_exp(log_weights), pareto_k


def _chunk(
    fit: xr.DataTree,
    values: np.ndarray,
    stored: np.ndarray | None,
    leak: tuple[np.ndarray, np.ndarray] | None,
    tall: bool,
) -> _Chunk:
    within, error = evaluate(fit, values) if stored is None else (stored, 0.0)
    held_out, log_ratios = within, -within
    if leak is not None:
        shifts, gradients = leak
        held_out = scaling.shifted_log_likelihood(fit, values, shifts)
        log_ratios = gradients @ shifts.T - held_out
    r_eff = relative_efficiency(within, fit["posterior"].sizes["chain"])
    log_weights, pareto_k = smooth(log_ratios, r_eff, tall=tall)
    elpd = log_mean_exp(log_weights + held_out)
    terms = np.exp(log_weights + held_out - elpd) - np.exp(log_weights)
    influence = terms @ ~(pareto_k > good_k(len(within))) / len(within) / np.sqrt(r_eff)
    return _Chunk(elpd, log_mean_exp(within), pareto_k, influence, error)


def importance_loo(fit: xr.DataTree, max_draws: int | None, jobs: Jobs) -> Estimate:
    """Return PSIS-LOO, whatever its Pareto k. The whole log-likelihood is never built."""
    table = table_of(fit)
    values, n = table.require_rows("Cross-validation"), table.n_obs
    draws = thinned(fit, n, max_draws)
    if max_draws is None and scaling.leaks(fit):
        draws = thinned(draws, n, _SHIFTED_DRAWS)
    total = count_draws(draws)
    if total < MIN_DRAWS:
        raise ValueError(
            f"LOO needs at least {MIN_DRAWS} draws, and has {total}. Sample with more draws."
        )
    stored = shifts = gradients = None
    if "log_likelihood" in fit.children and total == count_draws(fit):
        stored = fit["log_likelihood"][OBSERVED].transpose("chain", "draw", "obs").to_numpy()
        stored = stored.reshape(total, n)
    size = _ORDINAL_ROWS if table.categories else max(1, _CHUNK_VALUES // total)
    parts = [slice(start, start + size) for start in range(0, n, size)]
    if scaling.leaks(fit):
        robust = settings_of(fit)["options"]["likelihood"] == "student_t"
        shifts = scaling.variance_shifts(values, robust=robust)
        calls = [(draws, values[part]) for part in parts]
        gradients = sum(jobs.run("Column scales", scaling.noise_gradients, calls))

    chunks: list[_Chunk] = jobs.run(
        "PSIS-LOO",
        _chunk,
        [
            (
                draws,
                values[part],
                None if stored is None else stored[:, part],
                None if shifts is None else (shifts[part], gradients),
                n > TALL,
            )
            for part in parts
        ],
    )
    return Estimate(
        elpd=np.concatenate([chunk.elpd for chunk in chunks]),
        lppd=np.concatenate([chunk.lppd for chunk in chunks]),
        pareto_k=np.concatenate([chunk.pareto_k for chunk in chunks]),
        n_draws=total,
        method="psis",
        mcse=float(np.linalg.norm(sum(chunk.influence for chunk in chunks))),
        integration_error=sum(chunk.integration_error for chunk in chunks),
    )
