"""The columns that borrow their loadings, during the sweep of the buffet between clusters.

The general sweep updates them one number at a time. Here they are turned against the buffet's own
columns, and then taken out of the clusters' effects, so that those are a buffet's rows again.
"""

import numpy as np
from numpy.random import Generator

from bayesfa.models import priors
from bayesfa.models.layout.level_terms import BORROWED, BORROWING
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.turns import rotate_against_last
from bayesfa.sampling.kernels.types import State
from bayesfa.sampling.structured.listing import Listing

# As many as a pair of the buffet's own columns gets in that time.
_TURNS = 24
# A column whose weights lie so near the span of the others' cannot change alone.
_LEAST_SQUARES = 1e-10


class Borrowing:
    """Reads and moves these columns, among the general sweep's values."""

    def __init__(self, listing: Listing) -> None:
        self.borrowed_at, self.weights_at = (
            listing.at[BORROWED],
            listing.at[BORROWING + "raw_loadings"],
        )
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

    def turn(self, rows: Rows, state: State, values: np.ndarray, rng: Generator) -> None:
        """Rotate the buffet's own columns against a random one of those in use."""
        weights, borrowed = values[self.weights_at], values[self.borrowed_at]
        if not len(used := np.flatnonzero(weights.any(axis=0))):
            return
        column = rng.choice(used)
        # The borrowed loadings may move in this direction without changing another column.
        others = np.delete(weights, column, axis=1)
        direction = weights[:, column] - others @ np.linalg.lstsq(others, weights[:, column])[0]
        if (squares := direction @ direction) < _LEAST_SQUARES:
            return
        old, precision = borrowed @ weights[:, column], 1 / (self.variance * squares)
        pulls = precision * (old - (borrowed - self.mean) @ direction)

        own, scores = self._scores(rows, state, values, rng)
        left = rows.columns - borrowed @ others @ np.delete(scores, column, axis=0)
        scores = np.vstack([own, scores[column]])
        wider = state._replace(
            loadings=np.column_stack([state.loadings, old]),
            mask=np.column_stack([state.mask, np.ones(len(old), bool)]),
            ridge=np.column_stack([state.ridge, precision]),
        )
        rotate_against_last(scores @ scores.T, left @ scores.T, pulls, _TURNS, wider, rng)
        state.loadings[:], state.mask[:] = wider.loadings[:, :-1], wider.mask[:, :-1]
        values[self.borrowed_at] += np.outer(wider.loadings[:, -1] - old, direction / squares)

    def without(self, rows: Rows, state: State, values: np.ndarray, rng: Generator) -> Rows:
        """Return the rows less a draw of these columns' part."""
        part = self.loadings(values) @ self._scores(rows, state, values, rng)[1]
        return rows._replace(columns=rows.columns - part)
