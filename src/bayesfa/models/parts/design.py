"""How the rows differ in their means."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfa.core.table import Table
from bayesfa.models.own_priors import take
from bayesfa.models.parts.part import Arrays, Part, Variable, declare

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
        if not self.variables(spec):
            return mean
        free = declare(spec, "raw_mean", pm.Normal, self.mean_centre, self.mean_sd)
        return mean[np.flatnonzero(spec.has_mean)].set(free)

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        """Also gives "centre", the slopes of the log prior in each item's centre."""
        slopes, centre = np.zeros((2, len(free["noise_variance"]), spec.table.n_items))
        if self.variables(spec):
            pull = (free["raw_mean"] - self.mean_centre) / np.square(self.mean_sd)
            slopes[:, spec.has_mean], centre[:, spec.has_mean] = -pull * free["raw_mean"] / 2, pull
        return {"raw_mean": slopes, "centre": centre}

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        if self.variables(spec) or spec.table.categories:
            mean = np.zeros_like(sd)
            mean[:, spec.has_mean] = free.get("raw_mean", 0.0)
            derived["item_mean"] = spec.centre + spec.scale * mean
