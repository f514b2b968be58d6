"""The draws of a two-level fit, as laws of its rows and their clusters."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesfa.core.clusters import split_regressors
from bayesfa.core.levels import WITHIN, Levels
from bayesfa.core.saved import groups_of, levels_in, make_tree, settings_of, without_levels
from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws, Items


class ClusterLaw(NamedTuple):
    """A draw as x = mean + between v + within z + e, with a cluster's v and a row's z ~ N(0, I).

    `mean` is by item or by (row, item), and e has the variances `noise`. An item of a whole cluster
    is seen in one row, whose e is that item's residual. The scores of interest are `origin` plus
    `readout` times z and then v.
    """

    mean: np.ndarray
    within: np.ndarray
    between: np.ndarray
    noise: np.ndarray
    thresholds: np.ndarray
    readout: np.ndarray = np.zeros((0, 0))
    origin: np.ndarray | float = 0.0

    def covariances(self, is_of_cluster: np.ndarray) -> np.ndarray:
        """Return the items' covariance at each level."""
        own = np.diag(self.noise * ~is_of_cluster), np.diag(self.noise * is_of_cluster)
        return np.array([self.within @ self.within.T, self.between @ self.between.T]) + own


def _of_components(fit: xr.DataTree, levels: Levels) -> xr.DataTree:
    """Return the posterior as that of a one-level fit whose items are the components."""
    posterior, settings = groups_of(fit)["posterior"], settings_of(fit)
    is_own = xr.Variable("item", np.arange(len(levels.item_of)) < levels.n_items)
    picked: dict[Hashable, Sequence[int]] = {"level": levels.level_of, "item": levels.item_of}
    variables: dict[Hashable, xr.Variable] = {}
    for name, array in posterior.data_vars.items():
        values = array.variable.sum("level") if name == "direct_effects" else array.variable
        at = {dim: xr.Variable("item", own) for dim, own in picked.items() if dim in values.dims}
        if name in ("item_mean", "direct_effects"):
            variables[name] = values.isel(at) * is_own
        elif "item" in at or not at:
            variables[name] = values.isel(at)
    coords = {dim: posterior[dim].variable for dim in posterior.indexes if dim not in picked}
    stacked = xr.Dataset(variables, coords | {"item": levels.names(posterior["item"].to_numpy())})
    return make_tree({"posterior": stacked}, without_levels(settings))


class ClusterDraws:
    """The draws of a two-level fit for some rows, in the data's own units."""

    def __init__(self, fit: xr.DataTree, table: Table) -> None:
        levels = levels_in(settings_of(fit))
        assert levels is not None
        self.levels = levels
        stacked, item_of = _of_components(fit, levels), np.array(levels.item_of)
        rows = replace(table, items=levels.names(table.items))
        draws = Draws.of(stacked, replace(rows, regressors=split_regressors(table, levels)))
        # An ordinal response is now in SDs of what the covariates leave, and so is its other part.
        gain = np.sqrt(draws.uniqueness / Draws.of(stacked).uniqueness)[:, item_of]
        is_latent = table.is_ordinal[item_of] & (np.arange(len(item_of)) >= levels.n_items)
        gain = np.where(is_latent, gain, 1.0)
        effects = None if draws.effects is None else draws.effects * gain[:, None]
        self.components = replace(draws, item_sd=draws.item_sd * gain, effects=effects)
        self.to_items = np.eye(levels.n_items)[item_of]

    def __len__(self) -> int:
        return len(self.components)

    def coefficients(self) -> np.ndarray:
        """Return by (draw, 1 + regressor, item) the means at the centre, and then the effects."""
        return self.components.coefficients() @ self.to_items

    def each(self, most: int | None = None, factors: Items = slice(0)) -> Iterator[ClusterLaw]:
        """Yield all draws, or so many evenly spaced ones, reading out these factors."""
        p, is_within = self.levels.n_items, np.equal(self.levels.level_of, WITHIN)
        for draw in self.components.thinned(most or len(self)).each(factors):
            of_rows = draw.loadings[is_within].any(axis=0)
            residuals = self.to_items[p:].T * np.sqrt(draw.noise[p:])
            readout = np.hstack([draw.readout[:, of_rows], draw.readout[:, ~of_rows]])
            yield ClusterLaw(
                draw.mean @ self.to_items,
                draw.loadings[:p, of_rows],
                np.hstack([self.to_items.T @ draw.loadings[:, ~of_rows], residuals]),
                draw.noise[:p],
                draw.thresholds,
                np.hstack([readout, np.zeros((len(readout), residuals.shape[1]))]),
                draw.origin,
            )
