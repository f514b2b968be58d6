"""Turning what was observed into complete normal rows, which the sweeps work from.

Each kind of response has one method, ``complete(state, rng)``. It draws what the sweeps take as
given (missing cells, row weights, latent responses), and on the way updates the parameters that
would mix slowly with those held fixed.
"""

from typing import Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from bayesfa.models import priors
from bayesfa.models.density import Gaps, log_density, row_distances
from bayesfa.models.spec import Spec
from bayesfa.models.statistics import Rows, as_rows, compress
from bayesfa.sampling.kernels import gaps as gap_kernels
from bayesfa.sampling.kernels.ordinal import update_ordinal_items
from bayesfa.sampling.kernels.scores import regress
from bayesfa.sampling.state import State


class Response(Protocol):
    """See the module's description."""

    def complete(self, state: State, rng: Generator) -> Rows:
        """Return complete rows."""


def standardised_rows(spec: Spec) -> Rows:
    """Return every row on its own."""
    return as_rows((spec.table.require_rows("This likelihood") - spec.centre) / spec.scale)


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


class Normal:
    """Normal rows, with or without gaps."""

    def __init__(self, spec: Spec, rows: Rows) -> None:
        self.rows, self.gaps = rows, Gaps.of(rows.columns)
        self.floor, self.shared_noise = spec.noise_floor, spec.model == "ppca"
        self.cells = rows.n - np.isnan(rows.columns).sum(axis=1, dtype=float)

    def scores(self, rows: Rows, state: State, rng: Generator) -> np.ndarray:
        """Draw the scores, and then the items' parameters given them and the observed cells.

        Given imputed cells, an item that is 90% empty would move a tenth of the way each sweep.
        """
        s = state
        scores, ff = gap_kernels.draw_row_scores(
            *rows, *self.gaps, s.mean, s.loadings, s.noise, s.base, rng
        )
        residuals = gap_kernels.update_observed_mean(
            rows.columns, rows.intercept, scores, s.mean, s.mean_variance, s.loadings, s.noise, rng
        )
        prior = (s.mask, s.precision, s.ridge, self.floor, self.shared_noise)
        regress(residuals, scores, ff, self.cells, s.loadings, s.noise, *prior, rng)
        return scores

    def filled(self, rows: Rows, scores: np.ndarray, state: State, rng: Generator) -> Rows:
        """Draw the missing cells given the scores."""
        columns = gap_kernels.fill_gaps(
            *rows[:2], *self.gaps, scores, state.mean, state.loadings, state.noise, rng
        )
        return compress(rows._replace(columns=columns))

    def complete_rows(self, rows: Rows, state: State, rng: Generator) -> Rows:
        """Complete rows that have the same gaps as those of this response."""
        if not len(self.gaps.items):
            return compress(rows)
        return self.filled(rows, self.scores(rows, state, rng), state, rng)

    def complete(self, state: State, rng: Generator) -> Rows:
        """Return complete rows."""
        return self.complete_rows(self.rows, state, rng)

    def distances(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's squared Mahalanobis distance and log determinant."""
        return row_distances(*self.rows[:2], *self.gaps, state.mean, state.whitened(), state.noise)

    def log_likelihood(self, state: State) -> float:
        """Return the log-likelihood of the observed cells, up to a constant."""
        distance, log_det = self.distances(state)
        # Rows of zeros exist only if complete rows do, and those come first.
        zeros = self.rows.n - len(distance)
        return float(-0.5 * (distance.sum() + log_det.sum() + zeros * log_det[0]))


class StudentT:
    """Student-t rows, as normal rows whose precisions have gamma weights."""

    def __init__(self, spec: Spec) -> None:
        self.normal = Normal(spec, standardised_rows(spec))
        self.cells = spec.table.n_items - np.diff(self.normal.gaps.starts)
        self.n_noises = 1 if spec.model == "ppca" else spec.table.n_items

    def log_likelihood(self, state: State) -> float:
        """Return the log-likelihood of the observed cells."""
        return float(log_density(*self.normal.distances(state), self.cells, state.nu).sum())

    def _update_tails(self, state: State, distance: np.ndarray, rng: Generator) -> np.ndarray:
        """Update nu and the overall scale without the weights, which would pin both.

        Returns the distances at the new scale.
        """
        squares = np.sum(
            (state.loadings @ state.precision + state.ridge * state.loadings) * state.loadings
        )
        noise = state.noise[: self.n_noises]
        power = state.mask.sum() / 2 + self.n_noises - self.cells.sum() / 2
        rate = squares / 2 + priors.NOISE_RATE * noise.sum()
        floor = self.normal.floor * np.sum(1 / noise)

        def log_target(point: np.ndarray) -> float:
            excess, w = np.exp(point)
            total = log_density(distance / w, 0.0, self.cells, 2 + excess).sum()
            total += priors.NU_SHAPE * point[0] - priors.NU_RATE * excess
            return float(total + power * point[1] - rate * w - floor / w)

        point = np.array([np.log(state.nu - 2), 0.0])
        current = log_target(point)
        for axis in (0, 1, 0):
            # The width of the target is not known in advance, so the step size is random.
            step = np.exp(rng.uniform(-1.0, 2.5)) * (3.0, 0.3)[axis] / np.sqrt(len(distance))
            proposal = point + np.eye(2)[axis] * min(step, 2.0) * rng.standard_normal()
            if (new := log_target(proposal)) - current > -rng.standard_exponential():
                point, current = proposal, new
        excess, w = np.exp(point)
        state.nu = 2 + excess
        state.loadings *= np.sqrt(w)
        state.noise *= w
        return distance / w

    def complete(self, state: State, rng: Generator) -> Rows:
        """Return complete, weighted rows."""
        distance = self._update_tails(state, self.normal.distances(state)[0], rng)
        roots = np.sqrt(2 * rng.standard_gamma((state.nu + self.cells) / 2) / (state.nu + distance))
        rows = Rows(self.normal.rows.columns * roots, roots, len(roots))
        return self.normal.complete_rows(rows, state, rng)


class Ordinal:
    """Probit items among normal ones. The latent responses are part of the chain's state."""

    def __init__(self, spec: Spec, scores: np.ndarray | None = None) -> None:
        self.normal = Normal(spec, standardised_rows(spec))
        self.ordinal, self.owners = spec.table.is_ordinal, spec.owners
        self.starts = np.searchsorted(self.owners, np.arange(spec.table.n_items + 1))
        columns = np.where(self.ordinal[:, None], self.normal.rows.columns, np.nan)
        self.codes = np.nan_to_num(columns, nan=-1).astype(np.int64)
        # Until the first latent responses are drawn, these scores stand in for them.
        self.first_scores = scores
        self.rough = normal_scores(spec)[0] if scores is None else None

    def _shift(self, scores: np.ndarray, state: State, rng: Generator) -> None:
        """Move all scores together, with the thresholds and means that make up for it."""
        rows, n = self.normal.rows, scores.shape[1]
        above = state.loadings[self.owners] / priors.THRESHOLD_SD
        below = state.loadings[~self.ordinal] / priors.MEAN_SD
        precision = n * state.base + above.T @ above + below.T @ below
        pull = below.T @ state.mean[~self.ordinal] / priors.MEAN_SD
        pull -= state.base @ scores.sum(axis=1) + above.T @ state.thresholds / priors.THRESHOLD_SD
        pull += np.linalg.cholesky(precision) @ rng.standard_normal(len(scores))
        shift = np.linalg.solve(precision, pull)
        moved = state.loadings @ shift
        scores += shift[:, None]
        state.thresholds += moved[self.owners]
        state.mean -= moved * ~self.ordinal
        rows.columns[:] += (moved * self.ordinal)[:, None]

    def _stretch(self, state: State, rng: Generator) -> None:
        """Draw the unit of each latent response, which only the prior determines."""
        pulled = state.loadings @ state.precision + state.ridge * state.loadings
        rate = np.sum(pulled * state.loadings, axis=1) / 2 + priors.NOISE_RATE * state.noise
        cuts = (state.thresholds / priors.THRESHOLD_SD) ** 2 / 2
        rate += np.bincount(self.owners, cuts, minlength=len(rate))
        w = rng.standard_gamma((state.mask.sum(axis=1) + np.diff(self.starts)) / 2 + 1) / rate
        log_ratio = self.normal.floor / state.noise * (1 - 1 / w)
        w[~self.ordinal | (log_ratio < -rng.standard_exponential(len(w)))] = 1.0
        state.noise *= w
        state.loadings *= np.sqrt(w)[:, None]
        state.thresholds *= np.sqrt(w)[self.owners]
        self.normal.rows.columns[:] *= np.sqrt(w)[:, None]

    def complete(self, state: State, rng: Generator) -> Rows:
        """Return complete rows of latent responses."""
        s, rows = state, self.normal.rows
        if self.rough is not None:
            sd = np.sqrt(np.sum(s.whitened() ** 2, axis=1) + s.noise)
            rows.columns[self.ordinal] = (self.rough.columns * sd[:, None])[self.ordinal]
            self.rough = None
        scores = (
            self.normal.scores(rows, s, rng) if self.first_scores is None else self.first_scores
        )
        self.first_scores = None
        update_ordinal_items(
            self.codes,
            self.starts,
            s.thresholds,
            rows.columns,
            scores,
            s.loadings,
            s.noise,
            s.mask,
            s.precision,
            s.ridge,
            rng,
        )
        self._shift(scores, s, rng)
        self._stretch(s, rng)
        return self.normal.filled(rows, scores, s, rng)


def response_of(spec: Spec) -> Response:
    """Return a new response for one chain."""
    if spec.table.categories:
        return Ordinal(spec)
    return StudentT(spec) if spec.options.likelihood == "student_t" else Normal(spec, spec.rows)
