"""How the rows differ in their means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfa.core.table import Table
from bayesfa.models.own_priors import take
from bayesfa.models.parts.part import Arrays, Part, Traits, Variable, declare
from bayesfa.models.parts.searches import DIFFERENCE_PRIORS, SearchPriors, updated

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec


@dataclass(frozen=True)
class OneGroup(Part):
    """All rows share one mean, with a normal prior that is wide on the standardised scale."""

    mean_sd: float | list[float] = 3.0
    mean_centre: float | list[float] = 0.0

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        dim = "continuous_item" if spec.table.categories else "item"
        return {"raw_mean": Variable((dim,), "mean")} if spec.has_mean.any() else {}

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> Part:
        normal = take(priors, "mean", "Normal", (int(spec.has_mean.sum()),))
        return replace(self, mean_centre=normal[0], mean_sd=normal[1]) if normal else self

    def matrix(self, table: Table) -> np.ndarray:
        """Return the (obs, q) design of the rows' means."""
        return np.ones((table.n_obs, 1))

    def build(self, spec: "Spec") -> pt.TensorVariable:
        """Return the mean of every item."""
        mean = pt.zeros(spec.table.n_items)
        if not spec.has_mean.any():
            return mean
        free = declare(spec, "raw_mean", pm.Normal, self.mean_centre, self.mean_sd)
        return mean[np.flatnonzero(spec.has_mean)].set(free)

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        """Also gives "centre", the slopes of the log prior in each item's centre."""
        slopes, centre = np.zeros((2, len(free["noise_variance"]), spec.table.n_items))
        if spec.has_mean.any():
            pull = (free["raw_mean"] - self.mean_centre) / np.square(self.mean_sd)
            slopes[:, spec.has_mean], centre[:, spec.has_mean] = -pull * free["raw_mean"] / 2, pull
        return {"raw_mean": slopes, "centre": centre}

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        if spec.has_mean.any() or spec.table.categories:
            mean = np.zeros_like(sd)
            mean[:, spec.has_mean] = free.get("raw_mean", 0.0)
            derived["item_mean"] = spec.centre + spec.scale * mean


@dataclass(frozen=True)
class Adjusted(OneGroup):
    """Each regressor has a free effect on every item, normal on the standardised scales.

    `regressors` names the table's, and `coding` says how new rows are turned into them.
    """

    regressors: Sequence[str] = ()
    regressor_centre: Sequence[float] = ()
    regressor_scale: Sequence[float] = ()
    coding: Sequence[Any] = ()
    effect_sd: float = 1.0

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return super().variables(spec) | {"raw_effects": Variable(("regressor", "item"))}

    def coords(self, spec: "Spec") -> Arrays:
        return {"regressor": np.array(self.regressors, dtype=str)}

    def matrix(self, table: Table) -> np.ndarray:
        ones = super().matrix(table)
        if table.regressors is None:
            return ones
        return np.hstack([ones, (table.regressors - self.regressor_centre) / self.regressor_scale])

    def build(self, spec: "Spec") -> pt.TensorVariable:
        """Return the mean of every row and item."""
        effects = declare(spec, "raw_effects", pm.Normal, 0, self.effect_sd)
        return super().build(spec) + self.matrix(spec.table)[:, 1:] @ effects

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        slopes = -0.5 * np.sum((free["raw_effects"] / self.effect_sd) ** 2, axis=1)
        return super().prior_slopes(spec, free) | {"raw_effects": slopes}

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        super().derive(spec, free, sd, derived)
        derived["direct_effects"] = self.in_own_units(spec, free["raw_effects"], sd)

    def in_own_units(self, spec: "Spec", effects: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Return (..., regressor, item) effects. An ordinal item's unit is its latent SD."""
        unit = np.where(spec.table.is_ordinal, 1 / sd, spec.scale)[..., None, :]
        return effects * unit / np.reshape(self.regressor_scale, (-1, 1))

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return traits._replace(
            remarks=(*traits.remarks, f"adjusted for {', '.join(self.regressors)}")
        )


@dataclass(frozen=True)
class Conditional(Adjusted):
    """Rows in groups, or factors that depend on the first `n_covariates` regressors.

    Attributes
    ----------
    groups, group_column
        The groups' labels, if any, and the column that holds them.
    reference
        The position of the group in whose SDs the results are reported. The model does not use it.
    anchor, symmetric
        The position of the group whose factors have mean 0 and variance 1 in the model, unless that
        is `symmetric` and treats all groups alike.
    paths
        The (covariate, factor) slopes that are free, by default all.
    exempt
        Under "loadings", "intercepts" and "noise", the items that `invariance` does not bind.
    equal_loadings, equal_items
        What the model's text makes equal in all groups, whatever the level: (item, factor) cells,
        and the items under "intercepts" and "noise".
    factor_mean_sd, slope_sd
        The prior SDs, in those of a factor, of the difference between two groups and of the effect
        of one SD of a covariate.
    factor_variance_shape
        The shape and rate of the gamma prior on the variance of a confirmatory factor in a group.
    """

    groups: Sequence[Any] = ()
    group_column: Any = None
    reference: int = 0
    anchor: int = 0
    symmetric: bool = False
    n_covariates: int = 0
    paths: Sequence[tuple[int, int]] | None = None
    invariance: str = "search"
    exempt: Mapping[str, Sequence[int]] = field(default_factory=dict)
    equal_loadings: Sequence[tuple[int, int]] = ()
    equal_items: Mapping[str, Sequence[int]] = field(default_factory=dict)
    factor_mean_sd: float = 1.5
    slope_sd: float = 1.0
    factor_variance_shape: float = 1.5
    difference_priors: SearchPriors = field(default_factory=DIFFERENCE_PRIORS.copy)
    structured: ClassVar[bool] = True

    def searching_with(self, chosen: SearchPriors) -> Part:
        return replace(self, difference_priors=updated(self.difference_priors, chosen))

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        level = "a search for differences" if self.invariance == "search" else self.invariance
        if self.equal_loadings or self.equal_items:
            level += ", with what the text makes equal"
        named = {"covariates": self.regressors[: self.n_covariates]}
        named["adjusted for"] = self.regressors[self.n_covariates :]
        remarks = [f"{len(self.groups)} groups, {level}"] * bool(self.groups)
        remarks += [f"{role} {', '.join(names)}" for role, names in named.items() if names]
        return traits._replace(remarks=(*traits.remarks, *remarks))
