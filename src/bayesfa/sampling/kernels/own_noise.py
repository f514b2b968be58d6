"""The extra move that a user's prior on the noise needs.

The row-wise update moves the loadings at a fixed total variance, and so moves the noise too. A
narrow or bounded prior refuses nearly all of that. Given the scores, the two move separately.
"""

from numpy.random import Generator

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.scores import update_given_scores, update_mean
from bayesfa.sampling.kernels.types import Prior, State


@kernel
def move_apart(rows: Rows, state: State, prior: Prior, rng: Generator) -> None:
    """Update the loadings and then the noise, given a draw of the scores."""
    update_given_scores(update_mean(rows, state, prior, rng), rows.n, state, prior, rng)
