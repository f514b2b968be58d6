"""Free covariances at both levels, by maximum likelihood, which a two-level fit is set against."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesfa.core.levels import BETWEEN, WITHIN
from bayesfa.core.saved import table_of
from bayesfa.fits.cluster_laws import ClusterDraws, ClusterLaw
from bayesfa.models.layout.level_terms import can_have_effect
from bayesfa.models.saved_parts import design_of
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.robust.cluster_sites import ClusterRows, law_of, symmetric_root

# Enough for the second decimal of an interval.
_DRAWS = 1000
# A search ends when no covariance moves by this, in the model's SDs, or after so many steps.
_SETTLED, _ORDINAL_SETTLED, _MOST_STEPS = 2e-5, 3e-4, 500


class Implied(NamedTuple):
    """The covariances by (level, item, item), and the coefficients by (1 + regressor, item)."""

    covariances: np.ndarray
    coefficients: np.ndarray


def _ascended(covariance: np.ndarray, found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the step of Zhou, Hu, Zhou and Lange (2019), which unlike EM's reaches a zero fast."""
    root = np.linalg.cholesky(expected)
    back = np.linalg.inv(root)
    return back.T @ symmetric_root(root.T @ covariance @ found @ covariance @ root) @ back


class LevelMoments:
    """What some draws of a two-level fit imply, and what its rows show.

    Attributes
    ----------
    draws
        `Implied` with a first axis of draws.
    is_free
        The coefficients of the saturated model: each regressor's at its level, and the fit's own.
    """

    def __init__(self, fit: xr.DataTree) -> None:
        self.table = table_of(fit)
        self.table.require_rows("Judging the fit")
        self.laws = ClusterDraws(fit, self.table)
        self.levels = levels = self.laws.levels
        self.rows = ClusterRows(self.table, levels.is_of_cluster)
        at, components = spread_evenly(len(self.laws), _DRAWS), self.laws.components
        covariances = [law.covariances(levels.is_of_cluster) for law in self.each()]
        self.draws = Implied(np.array(covariances), self.laws.coefficients()[at])
        self.mean = Implied(*(own.mean(axis=0) for own in self.draws))
        self.cuts = np.zeros(0) if components.thresholds is None else components.thresholds.mean(0)
        given = [] if components.regressors is None else [components.regressors]
        self.design = np.column_stack([np.ones(self.table.n_obs), *given])
        is_direct = can_have_effect(levels)[:, : levels.n_items]
        is_direct[: design_of(fit).n_covariates] = False
        slopes = (levels.component_at >= 0)[levels.regressor_level] | is_direct
        self.is_free = np.vstack([np.ones(levels.n_items, bool), slopes])

    def each(self) -> Iterator[ClusterLaw]:
        """Yield the laws of `draws`."""
        return self.laws.each(_DRAWS)

    def law(self, estimates: Implied) -> ClusterLaw:
        """Return the law of some estimates, with the fit's mean thresholds."""
        mean = self.design @ estimates.coefficients
        return law_of(mean, estimates.covariances, self.cuts, self.levels.is_of_cluster)

    def log_likelihood(self, estimates: Implied) -> float:
        """Return that of continuous items."""
        return float(self.rows.given(self.law(estimates)).normal_log_likelihood().sum())

    def maximum(self, is_free: np.ndarray, *, diagonal: bool = False) -> Implied:
        """Return the estimates with these coefficients, and with full or diagonal covariances."""
        kept = np.eye(self.levels.n_items) if diagonal else 1.0
        covariances, coefficients = self.mean.covariances * kept, self.mean.coefficients * is_free
        sd = np.sqrt(np.einsum("ljj->lj", covariances))[..., None]
        limit = sd * sd.mT * (_ORDINAL_SETTLED if self.table.categories else _SETTLED)
        for _ in range(_MOST_STEPS):
            given = self.rows.given(self.law(Implied(covariances, coefficients)))
            found, expected = (own.sum(axis=1) * kept for own in given.products())
            before, free = covariances.copy(), is_free.ravel()
            for level in (WITHIN, BETWEEN):
                at = level, *np.ix_(*[self.levels.items(level)] * 2)
                covariances[at] = _ascended(covariances[at], found[at], expected[at])
            information = given.mean_information(self.design)[np.ix_(free, free)]
            slopes = self.design.T @ given.slopes
            coefficients[is_free] += np.linalg.solve(information, slopes[is_free])
            if (np.abs(covariances - before) <= limit).all():
                break
        return Implied(covariances, coefficients)

    @cached_property
    def saturated(self) -> Implied:
        """The estimates that nothing constrains."""
        return self.maximum(self.is_free)

    def correlations(self, level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a level's pairs of items, with their observed and each draw's correlations."""
        pairs = self.levels.items(level)[
            np.array(np.triu_indices(len(self.levels.items(level)), 1))
        ]

        def of(covariances: np.ndarray) -> np.ndarray:
            own = covariances[..., level, :, :]
            variances = np.einsum("...jj->...j", own)[..., pairs]
            return own[..., *pairs] / np.sqrt(variances.prod(axis=-2))

        return pairs, of(self.saturated.covariances), of(self.draws.covariances)
