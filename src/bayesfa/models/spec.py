"""A table with the parts of its model, from which both the PyMC form and the sampler are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.clusters import Clusters, split_regressors
from bayesfa.core.levels import LEVELS, Levels
from bayesfa.core.saved import settings_of, whole_table_of
from bayesfa.core.table import Moments, Table
from bayesfa.data.rough import rough_values
from bayesfa.models.layout import lay_out
from bayesfa.models.parts import (
    Design,
    Factors,
    Gaussian,
    Loadings,
    Noise,
    Parts,
    Response,
    StudentT,
)
from bayesfa.models.saved_parts import parts_of
from bayesfa.models.structure import Arrays, Structure, Variable
from bayesfa.numerics.rows import Rows, reduce_moments, reduce_rows

# 80% of a normal variable lies within 1.2816 SDs. The median deviation of ratings is too often 0.
ROBUST_SHARE, _ROBUST_SDS = 0.8, 1.2816


def centre_and_scale(table: Table, *, common: bool, robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return what to subtract from each column and divide it by: 0 and 1 for ordinal ones.

    With `common`, all columns share their root mean square scale. With `robust`, outliers do
    not set the scale, and so not the prior either.
    """
    if table.moments is not None:
        known = table.moments.mean
        centre = np.zeros(table.n_items) if known is None else known
        scale = np.sqrt(np.diag(table.moments.covariance))
    else:
        values = table.require_rows("Scaling")
        centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)
        if robust:
            centre = np.nanmedian(values, axis=0)
            spread = np.nanquantile(np.abs(values - centre), ROBUST_SHARE, axis=0) / _ROBUST_SDS
            scale = np.where(spread > 0, spread, scale)
    if common:
        scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
    # Leaving rows out can make a column constant.
    scale = np.where(scale > 0, scale, 1.0)
    return np.where(table.is_ordinal, 0.0, centre), np.where(table.is_ordinal, 1.0, scale)


@dataclass(frozen=True, eq=False)
class Spec:
    """A table and the parts of its model. The parameters describe (x - centre) / scale.

    `priors` holds those of the user's priors that no part can express. `scaling` is a centre and
    scale to use in place of the table's own. For a count or a skewed item, x is its normal
    response, and the centre and scale are always the table's constants. A two-level model's parts
    and structure are those of `stacked`, and it keeps the scales of its first table.
    """

    table: Table
    loadings: Loadings
    noise: Noise = field(default_factory=Noise)
    factors: Factors = field(default_factory=Factors)
    response: Response = field(default_factory=Gaussian)
    design: Design = field(default_factory=Design)
    priors: Mapping[str, Any] = field(default_factory=dict)
    scaling: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def from_fit(cls, fit: xr.DataTree) -> "Spec":
        """Return the model of a fit, with the priors that it was drawn under, but no edits."""
        if (parts := parts_of(fit)) is None:
            raise ValueError(
                "This needs the model of the fit, and these draws come from a model that bayesfa "
                "did not build. Use PyMC's and ArviZ's functions with that model."
            )
        return cls(whole_table_of(fit), **parts._asdict())

    def on(self, table: Table, *, same_scaling: bool = False) -> "Spec":
        """Return the same model of other rows."""
        return replace(self, table=table, scaling=self._scaling if same_scaling else None)

    def with_loadings(self, **changes: Any) -> "Spec":
        """Return the model with other options for its loadings, without reducing the rows again."""
        spec = replace(self, loadings=replace(self.loadings, **changes))
        known: dict[str, Any] = {
            name: vars(self)[name] for name in ("_scaling", "rows") if name in vars(self)
        }
        vars(spec).update(known)
        return spec

    @property
    def parts(self) -> Parts:
        """The five parts together."""
        return Parts(self.loadings, self.factors, self.noise, self.design, self.response)

    @property
    def k(self) -> int:
        """Number of columns of the loadings."""
        return self.loadings.n_factors

    @property
    def has_heavy_tails(self) -> bool:
        """Whether the rows are Student-t, so that outliers must not set the scale of the priors."""
        return isinstance(self.response, StudentT)

    @cached_property
    def levels(self) -> Levels | None:
        """How the model is divided, if it has two levels."""
        return Levels.of(self.design.levels)

    @cached_property
    def stacked(self) -> "Spec":
        """The same model with its items' components as columns, of which it knows only scales."""
        table, levels = self.table, self.levels
        if levels is None or table.moments is not None:
            return self
        moments = Moments(table.n_obs, np.diag(np.square(levels.scale)), np.array(levels.centre))
        outline = Table(levels.names(table.items), categories=table.categories, moments=moments)
        outline = replace(outline, n_added=outline.n_items - table.n_items)
        return self.on(replace(outline, regressors=split_regressors(table, levels)))

    @property
    def observed(self) -> np.ndarray:
        """The values that the likelihood holds, in which an item of a cluster counts once."""
        values = self.table.require_rows("The likelihood")
        return (
            Clusters(self.table).once(values, self.levels.is_of_cluster) if self.levels else values
        )

    @cached_property
    def structure(self) -> Structure:
        """The definition of the model."""
        if self.stacked is not self:
            return self.stacked.structure
        # Only ties need the scales, which take a pass over the rows.
        ones = np.ones(self.table.n_items)
        scaling = self._scaling if self.design.tied else (0 * ones, ones)
        return lay_out(self.parts, self.table, scaling, self.priors)

    @property
    def variables(self) -> dict[str, Variable]:
        """The free variables that a fit keeps."""
        return self.structure.variables

    @property
    def coords(self) -> Arrays:
        """Labels of all the dimensions."""
        if self.levels:
            return self.structure.coords | {"item": self.table.items, "level": np.array(LEVELS)}
        return self.structure.coords

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        if self.stacked is not self:
            centre, scale = np.array(self.stacked._scaling)[:, : self.table.n_items]
            return centre, scale
        robust, common = self.has_heavy_tails, not self.noise.standardize
        table = self.table
        given = self.scaling or centre_and_scale(table, common=common, robust=robust)
        if not table.has_links:
            return given
        both = np.array(given)
        both[:, table.is_count] = table.count_constants
        both[:, table.is_skewed] = table.skew_constants[:2]
        return both[0], both[1]

    @property
    def centre(self) -> np.ndarray:
        """What is subtracted from each column."""
        return self._scaling[0]

    @property
    def scale(self) -> np.ndarray:
        """What each column is then divided by."""
        return self._scaling[1]

    @property
    def design_matrix(self) -> np.ndarray:
        """By row, a one and then the standardised regressors."""
        ones, design = np.ones((self.table.n_obs, 1)), self.design
        regressors = self.stacked.table.regressors
        if regressors is None or not design.regressors:
            return ones
        return np.hstack([ones, (regressors - design.regressor_centre) / design.regressor_scale])

    @cached_property
    def power(self) -> np.ndarray | None:
        """The table's powers, with those of each group's complete rows scaled to a whole sum."""
        table = self.table
        if table.power is None or not np.any(table.power % 1):
            return table.power
        power, rank = table.power.copy(), table.n_items + self.design_matrix.shape[1]
        is_complete = ~np.isnan(table.require_rows("Weighting")).any(axis=1) & (power > 0)
        for g in np.unique(table.group_of_rows[is_complete]):
            own = is_complete & (table.group_of_rows == g)
            power[own] *= max(round(power[own].sum()), min(own.sum(), rank)) / power[own].sum()
        return power

    @cached_property
    def counted(self) -> "Spec":
        """The same model for the samplers, which complete each copy of a row on its own."""
        if self.table.power is None or isinstance(self.response, Gaussian):
            return self
        spec = self.on(self.table.repeated(self.table.power), same_scaling=True)
        vars(spec)["structure"] = self.structure
        return spec

    @cached_property
    def rough_values(self) -> np.ndarray:
        """The values, with guesses at the responses of counts and skewed items, to start from."""
        return rough_values(self.table)

    def _reduced(self, moments: Moments | None, at: Any = slice(None)) -> Rows:
        centre, scale = self._scaling
        if moments is None:
            values = self.rough_values
            power = None if self.power is None else self.power[at]
            return reduce_rows(values[at], self.design_matrix[at], centre, scale, power)
        mean = None if moments.mean is None else (moments.mean - centre) / scale
        return reduce_moments(moments.n_obs, moments.covariance / np.outer(scale, scale), mean)

    @cached_property
    def rows(self) -> Rows:
        """The standardised table, in as few rows as possible."""
        return self._reduced(self.table.moments)

    @cached_property
    def group_rows(self) -> list[Rows]:
        """Each group's `rows`."""
        if self.table.group_moments is not None:
            return list(map(self._reduced, self.table.group_moments))
        groups = range(len(self.design.groups))
        return [self._reduced(None, self.table.group == g) for g in groups] or [self.rows]


def require_posterior(fit: xr.DataTree, purpose: str) -> None:
    """Refuse draws from the prior."""
    if settings_of(fit)["sampling"]["sampler"] == "prior":
        raise ValueError(
            f"{purpose} needs a posterior, and these draws are from the prior alone. Pass the "
            "result of bayesfa.sample."
        )
