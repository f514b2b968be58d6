"""Very tall tables of ratings, read through their margins and their latent correlations."""

from functools import lru_cache

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf
from scipy.special import ndtri

from bayesfa.core.table import Table
from bayesfa.models.design_effects import standardised
from bayesfa.models.parts import Polychoric
from bayesfa.numerics.polychoric import effective_rows, latent_matrix
from bayesfa.numerics.rows import Rows, reduce_moments

# With more ratings than this, sampling a latent response for each takes over five minutes.
MANY_RATINGS = 250_000
# With fewer effective rows, in all or for each item, the correlations' errors are not normal.
_FEWEST_ROWS, _ROWS_PER_ITEM = 2000, 10
# Pairs of items assume that gaps are unrelated to the answers. With a larger share of them, a
# relation that is too weak to show could still matter.
_MOST_GAPS = 0.2
# Chance does not relate an item's gaps to another item by so many standard errors.
_RELATED = 5.0
# Stands for the infinite outer thresholds.
_FAR = 1e3


@lru_cache(maxsize=2)
def _correlations(table: Table) -> np.ndarray:
    return latent_matrix(table.require_rows("A polychoric matrix"), table.is_ordinal)


def _counts(table: Table) -> list[np.ndarray]:
    """Return the number of answers in each category, for each ordinal item."""
    values, categories = table.require_rows("Counting answers"), sorted(table.categories.items())
    return [np.sum(values[:, j] == np.c_[: len(labels)], axis=1) for j, labels in categories]


def _gaps_depend_on_answers(values: np.ndarray) -> bool:
    """Say whether the rows that lack an item differ enough to bias the correlations of the rest."""
    gaps = np.isnan(values)
    shares = gaps.mean(axis=0)
    if not (has_gaps := shares > 0).any():
        return False
    levels = standardised(values)
    answers = np.hstack([levels, standardised(np.where(gaps, np.nan, levels**2))])
    z = np.abs(gaps[:, has_gaps].T @ answers) / np.sqrt(gaps[:, has_gaps].sum(axis=0))[:, None]
    # Leaving those rows out moves a moment by z sqrt(share) of its standard errors.
    return bool(np.any(z.max(axis=1) > np.maximum(_RELATED, shares[has_gaps] ** -0.5)))


def polychoric_response(table: Table) -> Polychoric | None:
    """Return this response if the table needs it and suits it."""
    fewest = max(_FEWEST_ROWS, _ROWS_PER_ITEM * table.n_items)
    if table.n_obs * len(table.categories) <= MANY_RATINGS or table.n_obs < fewest:
        return None
    values = table.require_rows("An ordinal item")
    if table.regressors is not None or np.isnan(values).mean(axis=0).max() > _MOST_GAPS:
        return None
    if _gaps_depend_on_answers(values):
        return None
    rows = effective_rows(values, table.is_ordinal, _correlations(table))
    return Polychoric(row_worth=rows / table.n_obs) if rows >= fewest else None


def latent_rows(table: Table, response: Polychoric) -> Rows:
    """Return normal rows with the latent correlations."""
    n = round(response.row_worth * table.n_obs)
    return reduce_moments(n, _correlations(table), np.zeros(table.n_items))


def margins_logp(table: Table, cuts: pt.TensorVariable) -> pt.TensorVariable:
    """Return the log-likelihood of the counts of each item's answers."""
    at = np.arange(len(table.threshold_items))
    firsts = np.unique(table.threshold_items, return_index=True)[1]
    low = pt.concatenate([cuts, [-_FAR]])[np.insert(at, firsts, -1)]
    high = pt.concatenate([cuts, [_FAR]])[np.insert(at, [*firsts[1:], len(at)], -1)]
    return (np.concatenate(_counts(table)) * log_diff_normal_cdf(0, 1, high, low)).sum()


def draw_thresholds(table: Table, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return draws from the thresholds' posterior, which is known and apart from all else."""
    shares = [rng.dirichlet(counts + 1, size) for counts in _counts(table)]
    return ndtri(np.hstack([own.cumsum(axis=1)[:, :-1] for own in shares]))
