"""The columns that borrow their loadings, during the sweep of the buffet between clusters.

The general sweep updates them one number at a time. Here they are traded with the buffet's own
columns and turned against them, and then taken out of the clusters' effects, so that those are a
buffet's rows again.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import betaln

from bayesfa.models import priors
from bayesfa.models.layout.level_terms import BORROWED, BORROWING
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.handovers import LEAST_SQUARES, Lender, hand_over
from bayesfa.sampling.kernels.turns import rotate_against_last
from bayesfa.sampling.kernels.types import State
from bayesfa.sampling.structured.listing import Listing

# As many as a pair of the buffet's own columns gets in that time.
_TURNS = 24
# About one in some hundreds is accepted, where the factor could sit in either column.
_HANDOVERS = 200
# A column in use is picked so many times as often as an empty one.
_PREFERENCE = 3.0


def _chances(weights: np.ndarray) -> np.ndarray:
    return np.where(weights.any(axis=0), _PREFERENCE, 1.0)


class Borrowing:
    """Reads and moves these columns, among the general sweep's values."""

    def __init__(self, listing: Listing) -> None:
        self.borrowed_at = listing.at[BORROWED]
        self.weights_at = listing.at[BORROWING + "raw_loadings"]
        self.variances_at = listing.at[BORROWING + "column_variance"]
        self.concentration_at = listing.at[BORROWING + "concentration"]
        prior = listing.structure.prior_of(BORROWED, priors.Normal)
        assert prior is not None
        self.mean, self.variance = prior.mean, np.square(prior.sd)[:, 0]

    def loadings(self, values: np.ndarray) -> np.ndarray:
        """Return their loadings."""
        return values[self.borrowed_at] @ values[self.weights_at]

    def _scores(
        self, rows: Rows, state: State, values: np.ndarray, rng: Generator
    ) -> list[np.ndarray]:
        """Draw by (column, row) the scores of the buffet's own columns, and of these."""
        loadings = np.hstack([state.loadings, self.loadings(values)])
        weighted = loadings.T / state.noise
        covariance = np.linalg.inv(np.eye(len(weighted)) + weighted @ loadings)
        errors = np.linalg.cholesky(covariance) @ rng.normal(size=(len(covariance), rows.n))
        return np.vsplit(covariance @ weighted @ rows.columns + errors, [state.loadings.shape[1]])

    def _lender(self, column: int, values: np.ndarray) -> Lender:
        weights, m = values[self.weights_at], len(self.weights_at)
        others = np.delete(weights, column, axis=1)
        # In the directions that these leave free, the borrowed loadings change no other column.
        free = np.eye(m) - others @ np.linalg.pinv(others)
        means = values[self.borrowed_at] - (values[self.borrowed_at] - self.mean) @ free
        shape, sizes = values[self.concentration_at].item() / m, np.arange(m + 1)
        log_odds = betaln(shape + sizes, 1 + m - sizes) - betaln(shape, 1 + m)
        # The move is tried more often on a column in use, and its acceptance has to undo that.
        total = _chances(others).sum()
        log_odds += np.log(_PREFERENCE * (total + 1) / (total + _PREFERENCE))
        prior = means, self.variance, free, np.linalg.pinv(means), log_odds
        return Lender(weights[:, column].copy(), *prior, values[self.variances_at[column]])

    def turn(self, rows: Rows, state: State, values: np.ndarray, rng: Generator) -> None:
        """Trade a random one of these columns with the buffet's own, and rotate it against them."""
        chances = _chances(values[self.weights_at])
        column = rng.choice(len(chances), p=chances / chances.sum())
        lender, loadings = self._lender(column, values), self.loadings(values)
        weights = lender.weights
        if weights.any() and weights @ lender.free @ weights < LEAST_SQUARES:
            return
        own, scores = self._scores(rows, state, values, rng)
        left = rows.columns - np.delete(loadings, column, axis=1) @ np.delete(
            scores, column, axis=0
        )
        scores = np.vstack([own, scores[column]])
        products = scores @ scores.T, left @ scores.T
        wider = state._replace(
            loadings=np.column_stack([state.loadings, loadings[:, column]]),
            mask=np.column_stack([state.mask, np.full(len(loadings), weights.any())]),
            ridge=np.column_stack([state.ridge, np.ones(len(loadings))]),
        )
        hand_over(*products, lender, _HANDOVERS, wider, rng)

        errors = rng.normal(size=self.borrowed_at.shape) * np.sqrt(self.variance)[:, None]
        borrowed = lender.means + errors @ lender.free
        if weights.any():
            direction = lender.free @ weights
            wider.ridge[:, -1] = precision = 1 / (self.variance * (direction @ weights))
            rotate_against_last(*products, precision * (lender.means @ weights), _TURNS, wider, rng)
            gaps = wider.loadings[:, -1] - borrowed @ weights
            borrowed += np.outer(gaps, direction / (direction @ weights))
        state.loadings[:], state.mask[:] = wider.loadings[:, :-1], wider.mask[:, :-1]
        values[self.borrowed_at], values[self.weights_at[:, column]] = borrowed, weights

    def without(self, rows: Rows, state: State, values: np.ndarray, rng: Generator) -> Rows:
        """Return the rows less a draw of these columns' part."""
        part = self.loadings(values) @ self._scores(rows, state, values, rng)[1]
        return rows._replace(columns=rows.columns - part)
