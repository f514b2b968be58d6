"""A row's density given the others, from draws of the posteriors without it and with it."""

import numpy as np
import xarray as xr
from scipy.optimize import brentq
from scipy.special import log_expit, softmax

from bayesfa.comparison import scaling
from bayesfa.comparison.prior_shifts import prior_slopes, prior_steps
from bayesfa.comparison.row_densities import evaluate, log_mean_exp, thinned
from bayesfa.models.spec import Spec

# If a row's part in the priors has a larger SD than this in logs, its first order is not enough.
_SMALL_SHIFT = 0.5


def bridge(without: np.ndarray, within: np.ndarray) -> tuple[float, float]:
    """Return log p(row | other rows) and its variance, by Meng and Wong's optimal bridge.

    The arguments are the row's log-likelihood in draws from the posterior without it and with
    it. The answer c solves mean(expit(without - c)) = mean(expit(c - within)).
    """

    def imbalance(c: float) -> float:
        return float(log_mean_exp(log_expit(without - c)) - log_mean_exp(log_expit(c - within)))

    both = np.concatenate([without, within])
    c = brentq(imbalance, both.min() - 1, both.max() + 1)
    sides = (log_expit(without - c), log_expit(c - within))
    variance = sum(np.exp(side - log_mean_exp(side)).var() / len(side) for side in sides)
    # Where the two samples do not meet, the answer may lie anywhere between them.
    return c, variance + max(within.min() - without.max(), 0) ** 2 / 4


def fitted_ends(fit: xr.DataTree, spec: Spec, rows: list[int], least: int) -> dict[int, np.ndarray]:
    """Return by row the `within` of its bridge, if `least` of the fit's own draws can give that.

    A refit's priors are scaled without the row, so the fit's draws are resampled to those priors.
    """
    if not rows or spec.power is not None or spec.levels or scaling.leaks(fit):
        return {}
    fit = thinned(fit, len(rows), None)
    if (total := fit["posterior"].sizes["chain"] * fit["posterior"].sizes["draw"]) < least:
        return {}
    steps = prior_steps(*(by_row[rows] for by_row in scaling.row_shifts(spec)))
    shifts = steps @ prior_slopes(fit, spec, scaled_noise=False).T
    logs = evaluate(fit, spec.table.take(np.array(rows))).values.T
    shares = (np.arange(total) + 0.5) / total
    return {
        row: own[np.searchsorted(softmax(shift).cumsum(), shares)]
        for row, own, shift in zip(rows, logs, shifts, strict=True)
        if shift.std() < _SMALL_SHIFT
    }
