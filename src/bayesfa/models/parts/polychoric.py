"""Very tall tables of ratings, read through their margins and their latent correlations."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf
from scipy.special import ndtri

from bayesfa.core.saved import OBSERVED
from bayesfa.core.table import Table
from bayesfa.models import distributions, likelihoods
from bayesfa.models.parts.part import Arrays, Traits, declare
from bayesfa.models.parts.response import Ordinal
from bayesfa.numerics.polychoric import effective_rows, latent_matrix
from bayesfa.numerics.rows import Rows, reduce_moments

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# With more ratings than this, sampling a latent response for each takes over five minutes.
MANY_RATINGS = 250_000
# With fewer effective rows, in all or for each item, the correlations' errors are not normal.
_FEWEST_ROWS, _ROWS_PER_ITEM = 2000, 10
# Pairs of items assume that gaps are unrelated to the answers, which matters with more than this.
_MOST_GAPS = 0.2
# Stands for the infinite outer thresholds.
_FAR = 1e3


@lru_cache(maxsize=2)
def _correlations(table: Table) -> np.ndarray:
    return latent_matrix(table.require_rows("A polychoric matrix"), table.is_ordinal)


def _counts(table: Table) -> list[np.ndarray]:
    """Return the number of answers in each category, for each ordinal item."""
    values, categories = table.require_rows("Counting answers"), sorted(table.categories.items())
    return [np.sum(values[:, j] == np.c_[: len(labels)], axis=1) for j, labels in categories]


@dataclass(frozen=True)
class Polychoric(Ordinal):
    """The latent correlations, as if from so many normal rows for each real one, and the margins.

    The thresholds are on the standardised scale. Their standard normal prior makes the shares of
    an item's categories uniform, and so Dirichlet in the posterior.
    """

    threshold_sd: float = 1.0
    row_worth: float = 1.0

    @classmethod
    def in_place_of(cls, spec: "Spec") -> Any:
        """Return this part if the table needs it and suits it, or else the model's own."""
        table, fewest = spec.table, max(_FEWEST_ROWS, _ROWS_PER_ITEM * spec.table.n_items)
        if table.n_obs * len(table.categories) <= MANY_RATINGS or table.n_obs < fewest:
            return spec.response
        values = table.require_rows("An ordinal item")
        if table.regressors is not None or np.isnan(values).mean(axis=0).max() > _MOST_GAPS:
            return spec.response
        rows = effective_rows(values, table.is_ordinal, _correlations(table))
        return cls(row_worth=rows / table.n_obs) if rows >= fewest else spec.response

    def rows(self, spec: "Spec") -> Rows:
        """Return normal rows with the latent correlations."""
        n, means = round(self.row_worth * spec.table.n_obs), np.zeros(spec.table.n_items)
        return reduce_moments(n, _correlations(spec.table), means)

    def build(self, spec: "Spec", *moments: Any) -> pt.TensorVariable:
        """Add the likelihood, given the standardised mean, loadings and noise."""
        cuts = declare(
            spec, "raw_thresholds", distributions.thresholds, spec.owners, self.threshold_sd
        )
        total = likelihoods.reduced_logp(self.rows(spec), moments[0][None], *moments[1:])
        counts, at = _counts(spec.table), np.arange(len(spec.owners))
        firsts = np.unique(spec.owners, return_index=True)[1]
        low = pt.concatenate([cuts, [-_FAR]])[np.insert(at, firsts, -1)]
        high = pt.concatenate([cuts, [_FAR]])[np.insert(at, [*firsts[1:], len(at)], -1)]
        margins = np.concatenate(counts) * log_diff_normal_cdf(0, 1, high, low)
        return pm.Potential(OBSERVED, total + margins.sum())

    def exact_draws(self, spec: "Spec", size: int, rng: np.random.Generator) -> Arrays:
        shares = [rng.dirichlet(counts + 1, size) for counts in _counts(spec.table)]
        return {"raw_thresholds": ndtri(np.hstack([s.cumsum(axis=1)[:, :-1] for s in shares]))}

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        super().derive(spec, free, np.ones_like(sd), derived)

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        remark = f"fitted to polychoric correlations, with a row counted as {self.row_worth:.2g}"
        return traits._replace(remarks=(*traits.remarks, remark))
