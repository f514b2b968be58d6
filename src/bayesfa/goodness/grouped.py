"""One group's draws beside its rows. A fit without groups is one group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import ndtr

from bayesfa.core.saved import table_of
from bayesfa.core.table import Table
from bayesfa.core.views import each_group
from bayesfa.fits.conditional import net_rows
from bayesfa.fits.draws import Draws
from bayesfa.fits.parameters import Parameters
from bayesfa.goodness.behind_ratings import of_latent_correlations, of_latent_moments
from bayesfa.goodness.deviance import Deviance, Replicates
from bayesfa.goodness.likelihood_ratio import of_all_moments, of_covariance
from bayesfa.goodness.misfit import (
    affordable,
    as_simple_sample,
    on_seen_items,
    replicate,
    squared_residuals,
)
from bayesfa.goodness.observed import Joint, Pairwise, correlation_matrix, observe
from bayesfa.goodness.sizes import Sizes, residual_sizes
from bayesfa.goodness.slopes import Slopes, design_matrix, net_of_regressors, orthonormal
from bayesfa.models.saved_parts import design_of
from bayesfa.numerics.progress import watched


@dataclass(frozen=True, eq=False)
class Group:
    """One group's draws given its regressors, and its rows, on the items that it saw.

    `is_latent` says whether the fit has ordinal items, even if this group saw none of them.
    """

    draws: Draws
    table: Table
    n_covariates: int
    is_latent: bool
    ties_means: bool = False

    @classmethod
    def each(cls, fit: xr.DataTree) -> list["Group"]:
        """Return the groups of a fit, or its one."""
        design, is_latent = design_of(fit), bool(table_of(fit).categories)
        each = map(on_seen_items, each_group(fit))
        return [cls(*own, design.n_covariates, is_latent, design.ties_means) for own in each]

    @property
    def tests_means(self) -> bool:
        """Whether means and thresholds count, which in most models fit exactly."""
        differ = bool(self.table.background.groups) or self.draws.regressors is not None
        return differ or self.ties_means

    @cached_property
    def _net(self) -> tuple[Draws, Table, Slopes]:
        return net_of_regressors(affordable(self.draws), self.table)

    @cached_property
    def observed(self) -> Joint | Pairwise:
        """The correlations under no factor model, net of any regressors."""
        _, table, _ = self._net
        return observe(table, self.draws.averaged(table.is_ordinal))

    def covariance(self, items: np.ndarray) -> np.ndarray:
        """Return the observed one of some items. A latent response has the variance 1."""
        sd = self.observed.sd[items]
        return correlation_matrix(self.observed)[np.ix_(items, items)] * np.outer(sd, sd)

    def sizes(self) -> Sizes:
        """Return the size of the residuals."""
        return residual_sizes(self.observed, *self._net, self.ties_means)

    def deviance(self, most: int, rng: np.random.Generator) -> Deviance:
        """Return the deviance. Raises LinAlgError if the rows determine no saturated model."""
        draws, table = self.draws, self.table
        if self.tests_means and self.is_latent:
            deviance = of_latent_moments(draws, table, self.n_covariates, most, rng)
            return deviance._replace(replicates=self.replicates(most, rng))
        if self.tests_means:
            return of_all_moments(draws, table, self.n_covariates, most, rng)
        if table.n_obs <= table.n_items:
            raise np.linalg.LinAlgError("There are too few rows for a free covariance.")
        if isinstance(self.observed, Joint):
            return of_covariance(draws, table, self.observed, most, rng)
        if self.is_latent:
            return of_latent_correlations(draws, table, self.observed, most, rng)
        raise np.linalg.LinAlgError("The rows do not determine a free covariance.")

    def replicates(self, most: int, rng: np.random.Generator) -> Replicates:
        """Return by draw how badly the real rows fit, and replicated ones.

        The measure adds the squared residuals of the correlations, and of any means and shares of
        categories that count, each scaled to a variance of about 1.
        """
        given, table, n = self.draws.thinned(most), self.table, self.table.n_obs
        draws = given.averaged(table.is_ordinal)

        def correlations(rows: Table) -> Pairwise:
            net = net_rows(rows).require_rows("Replicating the rows")
            return Pairwise(net, table.is_ordinal, draws, weight=rows.weight)

        # The data and their replicates must go through the same estimator.
        observed = self.observed if table.values is None else correlations(table)
        real, replicated = n * squared_residuals(observed, draws), np.zeros(len(given))
        design = design_matrix(given, n)
        weighted = orthonormal(design, table.weight).T * table.weight
        simple = orthonormal(design, np.ones(n)).T
        for d, draw in zip(watched(range(len(given))), given.each(), strict=True):
            again = as_simple_sample(table, replicate(table, draw, rng))
            replicated[d] = (
                n * squared_residuals(correlations(again), draws.take(slice(d, d + 1)))[0]
            )
            if self.tests_means and table.values is not None:
                expected, spread, shares = _expected_answers(draw, table)
                for total, basis, rows in ((replicated, simple, again), (real, weighted, table)):
                    missed = basis @ np.nan_to_num((rows.values - expected) / spread)
                    total[d] += np.sum(missed**2) + _missed_categories(rows, shares)
        return Replicates(real, replicated)


def _missed_categories(table: Table, shares: dict[int, np.ndarray]) -> float:
    """Return Pearson's statistic of the items' categories, given their (row, category) shares."""
    values, total = table.require_rows("Replicating the rows"), 0.0
    for j, own in shares.items():
        seen = ~np.isnan(values[:, j])
        expected = table.weight[seen] @ own[seen]
        observed = np.bincount(values[seen, j].astype(int), table.weight[seen], len(expected))
        # A category that is hardly expected would rule the sum.
        total += np.sum((observed - expected) ** 2 / np.maximum(expected, 1))
    return total


def _expected_answers(
    draw: Parameters, table: Table
) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """Return each cell's expected value or code, and each item's SD about it.

    Last come the shares of the categories, for the items whose mean does not tell them.
    """
    sd = np.sqrt(np.sum(draw.loadings**2, axis=1) + draw.noise)
    mean = np.broadcast_to(draw.mean, (table.n_obs, table.n_items))
    expected, spread, shares, start = mean.copy(), sd.copy(), {}, 0
    for j, labels in sorted(table.categories.items()):
        cuts = draw.thresholds[start : start + len(labels) - 1]
        above, start = ndtr((mean[:, [j]] - cuts) / sd[j]), start + len(cuts)
        expected[:, j] = above.sum(axis=1)
        squares = above @ (2 * np.arange(len(cuts)) + 1)
        spread[j] = np.sqrt(max(np.mean(squares - expected[:, j] ** 2), 1 / table.n_obs))
        if len(cuts) > 1:
            shares[j] = -np.diff(above, prepend=1, append=0)
    return expected, spread, shares
