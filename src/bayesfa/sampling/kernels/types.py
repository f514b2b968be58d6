"""What the kernels are given: a chain's state, and the priors as data."""

import math
from typing import NamedTuple

import numpy as np

from bayesfa.models.own_priors import TABLE_REACH
from bayesfa.numerics.compiling import leaf


class State(NamedTuple):
    """The arrays that the kernels update. From `mean` to `thresholds` they are views of `values`.

    `mean` is (design column, item), and `base` is Phi^-1. `mask` marks the free loadings. Those of
    item j have a normal prior whose precision is ``precision[view_of[j]] / loading_variance[j]``
    plus ``diag(ridge[j])``. `column_variance` is by (view, factor).
    """

    values: np.ndarray
    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    base: np.ndarray
    column_variance: np.ndarray
    loading_variance: np.ndarray
    concentration: np.ndarray
    excess_nu: np.ndarray
    thresholds: np.ndarray
    mask: np.ndarray
    view_of: np.ndarray
    precision: np.ndarray
    ridge: np.ndarray


class Lift(NamedTuple):
    """What `valleys` adds to the log prior of the noise.

    It is a function of the position, ``weights @ log(noise)``, and runs through the `heights` at
    even steps from `low` to `high`. `noise` is the state's own array. No `weights` mean no lift.
    """

    weights: np.ndarray
    low: float
    high: float
    heights: np.ndarray
    noise: np.ndarray = np.empty(0)


class NoisePrior(NamedTuple):
    """The default family's parameters, or a `table` from `own_priors.tabulate` in their place."""

    power: float
    rate: float
    floor: float
    table: np.ndarray
    lift: Lift = Lift(np.empty(0), 0.0, 0.0, np.empty(0))


class Prior(NamedTuple):
    """The parts' fields of the same names, and what follows from them.

    `main` marks the loadings that follow their column's variance, and `pull` is the loadings'
    prior mean times its precision. `pairs` are the items that a buffet tries as a column.
    """

    noise: NoisePrior
    shared_noise: bool
    mean_centre: np.ndarray
    mean_variance: np.ndarray
    main: np.ndarray
    pull: np.ndarray
    pairs: np.ndarray
    correlated: bool
    lkj_eta: float
    loading_prior: tuple[float, float]
    heavy_tails: bool
    tail_prior: tuple[float, float]
    column_prior: tuple[float, float]
    concentration: tuple[float, float]
    nu_prior: tuple[float, float]
    threshold_sd: float


@leaf
def log_lift(lift: Lift, shift: float) -> float:
    """Return the lift at so much from the state's position. It is level beyond its ends."""
    (weights, low, high, heights, noise), last = lift, len(lift.heights) - 1
    for j in range(len(weights)):
        if weights[j] != 0.0:
            shift += weights[j] * math.log(noise[j])
    place = last * min(max((shift - low) / (high - low), 0.0), 1.0)
    below = min(int(place), last - 1)
    return heights[below] + (place - below) * (heights[below + 1] - heights[below])


@leaf
def noise_log_prior(prior: NoisePrior, j: int, noise: float) -> float:
    """Return the log prior of item j's noise variance, with any lift given the other items'."""
    total, lift = unlifted_log_prior(prior, j, noise), prior.lift
    if len(lift.weights) and lift.weights[j] != 0.0 and total > -math.inf:
        total += log_lift(lift, lift.weights[j] * math.log(noise / lift.noise[j]))
    return total


@leaf
def unlifted_log_prior(prior: NoisePrior, j: int, noise: float) -> float:
    """Return the log prior of item j's noise variance, up to a constant."""
    if not noise > 0.0:
        return -math.inf
    if len(prior.table) == 0:
        shape = 0.0 if prior.power == 1.0 else (prior.power - 1.0) * math.log(noise)
        return shape - prior.rate * noise - prior.floor / noise
    row = prior.table[j % len(prior.table)]
    steps = len(row) - 3
    position = math.log((noise - row[0]) / (row[1] - noise if row[1] < math.inf else 1.0))
    position = (position / TABLE_REACH + 1.0) * 0.5 * steps
    if not 1.0 <= position < steps - 1.0:
        return -math.inf
    # The cubic through the four nearest values.
    at, t = int(position) + 2, position - int(position)
    outer = (t + 1.0) * row[at + 2] - (t - 2.0) * row[at - 1]
    middle = (t - 1.0) * row[at] - t * row[at + 1]
    return t * (t - 1.0) * outer / 6.0 + 0.5 * (t + 1.0) * (t - 2.0) * middle


@leaf
def keep(values: np.ndarray, record: np.ndarray, done: int, sweeps: int) -> None:
    """Copy the state into its row of the record, if so many sweeps end a draw."""
    if done % sweeps == 0:
        for i in range(record.shape[1]):
            record[done // sweeps - 1, i] = values[i]
