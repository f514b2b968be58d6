"""The fit of a model with groups or regressors: of each group, and of all together."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtr

from bayesfa.core.conditional import (
    RowDraws,
    draws_given,
    net_values,
    seen_only,
    without_regressors,
)
from bayesfa.core.draws import Parameters
from bayesfa.core.saved import table_of
from bayesfa.core.table import Table
from bayesfa.core.views import each_group
from bayesfa.goodness.deviance import Deviance
from bayesfa.goodness.misfit import affordable, replicate, squared_residuals
from bayesfa.goodness.observed import Pairwise, observe
from bayesfa.goodness.regression import Share, orthonormal, share_of
from bayesfa.goodness.sizes import Sizes, residual_sizes
from bayesfa.goodness.slopes import net_of_regressors
from bayesfa.models.saved_parts import design_of


class Group(NamedTuple):
    """One group's draws given its regressors, and its rows, on the items that it saw."""

    draws: RowDraws
    table: Table

    @classmethod
    def each(cls, fit: xr.DataTree) -> list["Group"]:
        """Return the groups of a fit, or its one."""
        tables = [(view, table_of(view)) for view in each_group(fit)]
        return [cls(*seen_only(draws_given(view, table), table)) for view, table in tables]  # type: ignore[arg-type]

    def sizes(self) -> tuple[Sizes, str]:
        """Return the size of the residuals, and the kind of the observed correlations."""
        draws, table, slopes = net_of_regressors(affordable(self.draws), self.table)
        observed = observe(table, draws)
        return residual_sizes(observed, draws, table, slopes), observed.method

    def discrepancies(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """Return by draw how much worse replicated rows fit than the real ones.

        The measure adds the squared residuals of the correlations and of the means, each scaled
        to a variance of about 1.
        """
        given, table = affordable(self.draws).thinned(most), self.table
        draws, net = without_regressors(given, table)
        values, n = table.require_rows("Replicating the rows"), table.n_obs
        basis = orthonormal(np.column_stack([np.ones(n), self.draws.centred.values]))
        observed = Pairwise(net.require_rows("Replicating the rows"), table.is_ordinal, draws)
        excess = -n * squared_residuals(observed, draws)
        for d, draw in enumerate(given.each()):
            again = replicate(table, draw, rng)
            adjusted = Pairwise(net_values(replace(table, values=again)), table.is_ordinal, draws)
            excess[d] += n * squared_residuals(adjusted, draws.take(slice(d, d + 1)))[0]
            expected, spread = _expected_answers(draw, table)
            for sign, rows in ((1, again), (-1, values)):
                excess[d] += sign * np.sum(
                    (basis.T @ np.nan_to_num((rows - expected) / spread)) ** 2
                )
        return excess


def _expected_answers(draw: Parameters, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's expected value or code, and each item's SD about it."""
    sd = np.sqrt(np.sum(draw.loadings**2, axis=1) + draw.noise)
    mean = np.broadcast_to(draw.mean, (table.n_obs, table.n_items))
    expected, spread, start = mean.copy(), sd.copy(), 0
    for j, labels in sorted(table.categories.items()):
        cuts = draw.thresholds[start : start + len(labels) - 1]
        above, start = ndtr((mean[:, [j]] - cuts) / sd[j]), start + len(cuts)
        expected[:, j] = above.sum(axis=1)
        squares = above @ (2 * np.arange(len(cuts)) + 1)
        spread[j] = np.sqrt(max(np.mean(squares - expected[:, j] ** 2), 1 / table.n_obs))
    return expected, spread


def shares_of(
    fit: xr.DataTree, groups: list[Group], most: int, rng: np.random.Generator
) -> list[Share] | None:
    """Return each group's likelihood-ratio statistic, if all have a saturated model."""
    if table_of(fit).categories:
        return None
    n_covariates = design_of(fit).n_covariates
    try:
        return [share_of(*group, n_covariates, most, rng) for group in groups]
    except np.linalg.LinAlgError:
        return None


def added_up(shares: list[Share]) -> tuple[Deviance, int, int]:
    """Return the statistic of these groups, its number of moments and the baseline's df."""
    total = Share._make(sum(parts) for parts in zip(*shares, strict=True))
    ppp = 1 - np.searchsorted(np.sort(total.null), total.draws).mean() / len(total.null)
    deviance = Deviance(total.draws, total.at_mean, total.expected, total.baseline_excess, 0, ppp)
    return deviance, total.n_moments, total.baseline_df
