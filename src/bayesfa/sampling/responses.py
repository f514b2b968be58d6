"""Turning what was observed into complete normal rows, which the sweeps work from.

A response draws what the sweeps take as given (missing cells, row weights, latent responses),
and on the way updates the parameters that would mix slowly with those held fixed.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from bayesfa.models.spec import Spec
from bayesfa.numerics.low_rank import Gaps, log_density, row_distances
from bayesfa.numerics.rows import Rows, as_rows, compress, compress_anew, weighted
from bayesfa.sampling.kernels.gaps import (
    draw_row_scores,
    fill_gaps,
    subtract_means,
    update_observed_mean,
)
from bayesfa.sampling.kernels.latent import Categories, update_latent
from bayesfa.sampling.kernels.linked import update_links
from bayesfa.sampling.kernels.scores import regress
from bayesfa.sampling.kernels.skews_together import move_together, slow_directions
from bayesfa.sampling.kernels.student import weigh_rows
from bayesfa.sampling.kernels.types import Prior, State
from bayesfa.sampling.links import effort_of, links_of
from bayesfa.sampling.state import whitened

# Up to this share of gaps, the imputed latent responses do not hold the scores back.
_FEW_GAPS = 0.1
# A proposal on the far side of the mode mixes faster. It needs a nearly normal target, and so this
# many rows outside an item's largest category.
_RECOIL, _NEARLY_NORMAL = -0.6, 300
# Microseconds that Python adds to an update of the latent responses.
_CALL = 150.0
# One update of ratings leaves the thresholds nearly independent of the last, which is more than a
# draw needs. So it serves a draw for each so many microseconds that it takes, up to so many.
_DEAR_RATINGS, _MOST_DRAWS = 750.0, 3
# The same holds for the weights of Student-t rows, beside which the rest of a draw costs less.
_DEAR_WEIGHTS = 250.0


class StepCost(NamedTuple):
    """Rough microseconds of a response's update, and how many sweeps it may last.

    Unless `lasting` is given, it is made anew for every draw, or if it is dear, for every so many
    `draws`. The sweeps between move all but the response's own parameters.
    """

    time: float
    lasting: int = 0
    draws: int = 1

    def spread(self, dear: float = _DEAR_RATINGS) -> "StepCost":
        """Let the update serve a draw for each so many microseconds that it takes."""
        return self._replace(draws=int(np.clip(self.time / dear, 1, _MOST_DRAWS)))


class Completion(Protocol):
    """See the module's description."""

    cost: StepCost

    def complete(self, state: Any, prior: Any, rng: Generator) -> Any:
        """Return complete rows."""


def _time_per_row(spec: Spec) -> float:
    p, k = spec.table.n_items, spec.k
    return 0.05 * k + p * (0.004 + 0.001 * k + 0.00005 * min(spec.table.n_obs, p))


def standardised_rows(spec: Spec) -> Rows:
    """Return every row on its own, with guesses at the responses of counts and skewed items."""
    values = (spec.rough_values - spec.centre) / spec.scale
    return as_rows(values, spec.design_matrix)


def normal_scores(spec: Spec) -> tuple[Rows, np.ndarray]:
    """Return rows with each category at its middle normal quantile, and the thresholds between."""
    rows, thresholds = standardised_rows(spec), [np.empty(0)]
    for j, labels in sorted(spec.table.categories.items()):
        seen = ~np.isnan(rows.columns[j])
        codes = rows.columns[j, seen].astype(int)
        # Half a count more, since leaving rows out can empty a category.
        shares = np.bincount(codes, minlength=len(labels)) + 0.5
        shares /= shares.sum()
        rows.columns[j, seen] = ndtri(shares.cumsum() - shares / 2)[codes]
        thresholds.append(ndtri(shares.cumsum()[:-1]))
    return rows, np.concatenate(thresholds)


def residuals_of(rows: Rows, state: State) -> np.ndarray:
    """Return the rows minus their means."""
    means = state.mean.mT @ rows.design
    return np.subtract(rows.columns, means, out=means)


class NormalRows:
    """Normal rows, with or without gaps. By default they are the model's own."""

    def __init__(self, spec: Spec, rows: Rows | None = None) -> None:
        self.rows = rows = spec.rows if rows is None else rows
        self.gaps, missing = Gaps.of(rows.columns), np.isnan(rows.columns).sum(axis=1, dtype=float)
        self.cells, self.cost = rows.n - missing, StepCost(0.0)
        if missing.any():
            # A few imputed cells hold the chain back so little that they can last several draws.
            time = 50 + rows.columns.shape[1] * 2 * _time_per_row(spec)
            self.cost = StepCost(time, max(int(0.2 * rows.n / missing.max()), 1))

    def scores(self, rows: Rows, state: State, prior: Prior, rng: Generator) -> np.ndarray:
        """Draw the scores, and then the items' parameters given them and the observed cells.

        Given imputed cells, an item that is 90% empty would move a tenth of the way each sweep.
        """
        residuals = subtract_means(rows, state.mean)
        scores, ff = draw_row_scores(residuals, rows.n, self.gaps, state, rng)
        update_observed_mean(residuals, rows.design, scores, state, prior, rng)
        regress(residuals, scores, ff, self.cells, state, prior, rng)
        return scores

    def complete(
        self, state: State, prior: Prior, rng: Generator, rows: Rows | None = None
    ) -> Rows:
        """Complete this response's rows, or others that have the same gaps."""
        rows = self.rows if rows is None else rows
        if not len(self.gaps.items):
            return compress(rows)
        scores = self.scores(rows, state, prior, rng)
        return compress_anew(rows._replace(columns=fill_gaps(rows, self.gaps, scores, state, rng)))

    def distances(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's squared Mahalanobis distance and log determinant."""
        return row_distances(
            residuals_of(self.rows, state), self.gaps, whitened(state), state.noise
        )

    def log_likelihood(self, states: State) -> np.ndarray:
        """Return the log-likelihood of the observed cells in `recorded` states, plus a constant."""
        distance, log_det = self.distances(states)
        # Rows of zeros exist only if complete rows do, and those come first.
        zeros = self.rows.n - distance.shape[1]
        return -0.5 * (distance.sum(axis=1) + log_det.sum(axis=1) + zeros * log_det[:, 0])


class WeightedRows:
    """Student-t rows, as normal rows whose precisions have gamma weights."""

    def __init__(self, spec: Spec) -> None:
        self.normal = NormalRows(spec, standardised_rows(spec))
        self.cells = spec.table.n_items - np.diff(self.normal.gaps.starts)
        self.tally = np.bincount(self.cells)
        time = 100 + spec.table.n_obs * _time_per_row(spec) / 3 + self.normal.cost.time
        self.cost = StepCost(time).spread(_DEAR_WEIGHTS)

    def log_likelihood(self, states: State) -> np.ndarray:
        """Return the log-likelihood of the observed cells in `recorded` states."""
        each = zip(*self.normal.distances(states), 2 + states.excess_nu[:, 0], strict=True)
        return np.array([log_density(d, log_det, self.cells, nu).sum() for d, log_det, nu in each])

    def complete(self, state: State, prior: Prior, rng: Generator) -> Rows:
        """Return complete, weighted rows."""
        rows, gaps = self.normal.rows, self.normal.gaps
        roots = weigh_rows(rows, gaps, (self.cells, self.tally), state, prior, rng)
        if len(gaps.items):
            return self.normal.complete(state, prior, rng, weighted(rows, roots))
        return compress_anew(rows, roots)


class LatentRows:
    """Probit items, counts and skewed items among normal ones.

    The latent responses, with all gaps filled, are part of the chain's state. `latent` gives their
    first values by (item, row).
    """

    def __init__(self, spec: Spec, latent: np.ndarray | None = None) -> None:
        rows, self.ordinal, self.owners = (
            standardised_rows(spec),
            spec.table.is_ordinal,
            spec.table.threshold_items,
        )
        self.missing = np.isnan(rows.columns)
        self.seen = Categories.of(rows.columns, self.owners, _RECOIL, _NEARLY_NORMAL)
        per_cell = 0.03 + 0.003 * min(spec.k, 8)
        time = len(spec.table.categories) * (6 + rows.n * per_cell)
        self.passes = int(np.clip(2 * _CALL / time, 1, 4)) if time else 0
        self.links = links_of(spec) if spec.table.has_links else None
        time = self.passes * time + (self.links.time if self.links else 0.0)
        self.cost, self.normal = StepCost(_CALL + time), None
        if self.missing[~self.ordinal].any() or self.missing.mean() > _FEW_GAPS:
            self.normal = NormalRows(spec, rows)
            self.cost = StepCost(self.cost.time + self.normal.cost.time)
        if not self.links:
            self.cost = self.cost.spread()
        self.rough, self.directions = None, np.empty((0, 2, 0))
        if latent is None:
            rows, self.rough = normal_scores(spec)
        self.latent = rows._replace(
            columns=np.nan_to_num(rows.columns if latent is None else latent)
        )

    def complete(self, state: State, prior: Prior, rng: Generator) -> Rows:
        """Return complete rows of latent responses."""
        if self.rough is not None:
            # The margins give a start that is close enough for Newton steps, however many rows.
            sd = np.sqrt(np.sum(whitened(state) ** 2, axis=1) + state.noise)
            self.latent.columns[self.ordinal] *= sd[self.ordinal, None]
            state.thresholds[:], self.rough = self.rough * sd[self.owners], None
        if self.normal:
            self.latent.columns[self.missing] = np.nan
            scores = self.normal.scores(self.latent, state, prior, rng)
            self.latent.columns[:] = fill_gaps(self.latent, self.normal.gaps, scores, state, rng)
        if self.passes:
            update_latent(self.seen, self.latent, state, prior, self.passes, rng)
        if self.links and len(self.directions):
            move_together(self.links.skews, self.directions, self.latent, state, rng)
        if self.links:
            update_links(*self.links, self.latent, state, prior, rng)
        # With few rows for each item, compressing them costs more than it saves the sweeps.
        is_short = self.links and self.latent.n < 2 * len(self.latent.columns)
        return self.latent if is_short else compress_anew(self.latent)

    def adapt(self, state: State) -> None:
        """Aim the moves of counts and transformations at what is slow. It is a part of tuning."""
        if not self.links:
            return
        counts, skews = self.links
        uniqueness = state.noise / (state.noise + np.sum(whitened(state) ** 2, axis=1))
        counts.effort[:] = effort_of(counts, uniqueness[counts.items])
        if len(skews.items):
            self.directions = slow_directions(skews, state, uniqueness[skews.items])

    def by_row(self, state: State) -> np.ndarray:
        """Return the standardised (row, item) responses as the PyMC model has them."""
        return self.latent.columns.T
