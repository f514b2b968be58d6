"""Leave-one-out by Pareto-smoothed importance sampling, a chunk of rows at a time."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesfa.comparison import scaling
from bayesfa.comparison.jobs import MIN_DRAWS, Effort
from bayesfa.comparison.left_out import LeftOut, unit_sums, whole_units
from bayesfa.comparison.pointwise import Estimate
from bayesfa.comparison.prior_shifts import prior_slopes, prior_steps
from bayesfa.comparison.row_densities import evaluate, log_mean_exp, relative_efficiency, thinned
from bayesfa.comparison.smoothing import TALL, weigh
from bayesfa.core.saved import OBSERVED, stacked, table_of
from bayesfa.core.table import Table
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import chunks

# A job holds 32 MB of log-likelihoods, or ordinal rows enough to outweigh its set-up.
_CHUNK_VALUES, _ORDINAL_ROWS = 4_000_000, 1300
# Rows with their own noise cost a factorisation each, so they get fewer draws.
_SHIFTED_DRAWS = 1000
# With more rows than this for each scaled item, a row's part in the priors is worth under 0.02.
_ROWS_PER_ITEM = 400


class _Chunk(NamedTuple):
    elpd: np.ndarray
    lppd: np.ndarray
    pareto_k: np.ndarray
    influence: np.ndarray
    integration_error: float


class _Members(NamedTuple):
    """The rows of some whole units, sorted by `unit`, which counts from 0."""

    rows: Table
    unit: np.ndarray
    weight: np.ndarray


def _chunk(
    fit: xr.DataTree,
    members: _Members,
    stored: np.ndarray | None,
    noise_shifts: np.ndarray | None,
    steps: np.ndarray,
    slopes: np.ndarray,
    tall: bool,
) -> _Chunk:
    """Weigh some units. `slopes @ steps.T` is how the log posterior changes with the scaling."""
    rows, unit, weight = members
    within, error = evaluate(fit, rows) if stored is None else (stored, 0.0)
    held_out = within
    if noise_shifts is not None:
        held_out = scaling.shifted_log_likelihood(fit, rows, noise_shifts[unit])
    r_eff, (total, n) = relative_efficiency(within, fit), within.shape
    (elpd, lppd, pareto_k), influence = np.empty((3, n)), np.zeros(total)
    for part in whole_units(unit, chunks(n, total)):
        logs = np.ascontiguousarray(held_out[:, part].T)
        lppd[part] = log_mean_exp(logs.T if held_out is within else within[:, part])
        first, last = unit[part][[0, -1]]
        own = unit[part] - first
        powered = logs if rows.power is None else rows.power[part, None] * logs
        log_ratios = steps[first : last + 1] @ slopes.T - unit_sums(powered, own)
        elpd[part], pareto_k[part], share = weigh(
            log_ratios, logs, r_eff, tall=tall, unit=own, weight=weight[part]
        )
        influence += share
    return _Chunk(elpd, lppd, pareto_k, influence, error)


def importance_loo(fit: xr.DataTree, effort: Effort) -> Estimate:
    """Return PSIS-LOO, whatever its Pareto k. The whole log-likelihood is never built."""
    table = table_of(fit)
    n = len(table.require_rows("Cross-validation"))
    draws, leaks = thinned(fit, n, effort.max_draws), scaling.leaks(fit)
    if effort.max_draws is None and leaks:
        draws = thinned(draws, n, _SHIFTED_DRAWS)
    total = len(stacked(draws, "uniqueness"))
    if total < MIN_DRAWS:
        raise ValueError(
            f"LOO needs at least {MIN_DRAWS} draws, and has {total}. Sample with more draws."
        )
    spec, units, stored = Spec.from_fit(fit), LeftOut.of(table), None
    is_stored = "log_likelihood" in fit.children and not table.scheme.arrays()
    if is_stored and total == len(stacked(fit, "uniqueness")):
        logs = fit["log_likelihood"][OBSERVED].transpose("chain", "draw", "obs")
        stored = logs.to_numpy().reshape(total, n)
    # Each unit's rows must lie together.
    order = slice(None) if units.are_rows else np.argsort(units.of_row, kind="stable")
    table = replace(table, power=spec.power).take(order)
    unit, weight, count = units.of_row[order], units.weight[order], len(units.labels)

    size = _ORDINAL_ROWS if table.has_latent else max(1, _CHUNK_VALUES // total)
    if size < n:
        # An even number of equal jobs leaves no core idle at the end.
        size = math.ceil(n / (2 * math.ceil(n / size / 2)))
    parts = list(whole_units(unit, (slice(start, start + size) for start in range(0, n, size))))
    steps, slopes = np.empty((count, 0)), np.empty((total, 0))
    # The refits of two levels keep the scales of the whole table.
    if leaks or (not spec.levels and n < _ROWS_PER_ITEM * np.sum(scaling.is_rescaled(table))):
        # To first order, a unit moves the scales by the sum of what its rows do.
        shifts, moves = (unit_sums(by_row[order], unit) for by_row in scaling.row_shifts(spec))
        steps, slopes = prior_steps(shifts, moves), prior_slopes(draws, spec, scaled_noise=leaks)
    if leaks:
        each = effort.run(
            "Scales", scaling.noise_gradients, [(draws, table.take(at)) for at in parts]
        )
        steps, slopes = np.hstack([steps, shifts]), np.hstack([slopes, sum(each)])

    def call(at: slice) -> tuple:
        own = slice(unit[at][0], unit[at][-1] + 1)
        members = _Members(table.take(at), unit[at] - own.start, weight[at])
        noise = shifts[own] if leaks else None
        logs = None if stored is None else stored[:, at]
        return draws, members, logs, noise, steps[own], slopes, count > TALL

    done: list[_Chunk] = effort.run("PSIS-LOO", _chunk, [call(at) for at in parts])
    elpd, lppd, pareto_k = np.empty((3, n))
    elpd[order] = np.concatenate([chunk.elpd for chunk in done])
    lppd[order] = np.concatenate([chunk.lppd for chunk in done])
    pareto_k[order] = np.concatenate([chunk.pareto_k for chunk in done])
    return Estimate(
        elpd=elpd,
        lppd=lppd,
        pareto_k=units.with_lone_answers(pareto_k, spec.table, spec.structure.cuts),
        n_draws=total,
        method="psis",
        mcse=float(np.linalg.norm(sum(chunk.influence for chunk in done))),
        integration_error=sum(chunk.integration_error for chunk in done),
    )
