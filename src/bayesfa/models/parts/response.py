"""How a row is observed, given its mean and covariance."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfa.core.saved import OBSERVED
from bayesfa.models import distributions, likelihoods
from bayesfa.models.own_priors import take
from bayesfa.models.parts.part import Arrays, Part, Traits, Variable, declare

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec


def in_data_units(spec: "Spec", mean: Any, loadings: Any, noise: Any) -> tuple[Any, Any, Any]:
    """Undo the centring and scaling of the items."""
    return spec.centre + spec.scale * mean, spec.scale[:, None] * loadings, spec.scale**2 * noise


@dataclass(frozen=True)
class Normal(Part):
    """Normal rows, or only their covariance."""

    likelihood: str = "normal"
    robust: ClassVar[bool] = False

    def build(self, spec: "Spec", *moments: Any) -> pt.TensorVariable:
        """Add the likelihood, given the standardised mean, loadings and noise."""
        if spec.table.values is None:
            jacobian = spec.rows.n * np.log(spec.scale).sum()
            total = likelihoods.reduced_logp(spec.rows, moments[0][None], *moments[1:])
            return pm.Potential(OBSERVED, total - jacobian)
        return likelihoods.continuous_rows(spec.table.values, *in_data_units(spec, *moments), None)


@dataclass(frozen=True)
class StudentT(Part):
    """Multivariate t rows. The degrees of freedom above 2 have a gamma prior: shape and rate."""

    nu_prior: tuple[float, float] = (2.0, 0.1)
    likelihood: str = "student_t"
    # Whether outliers are kept from setting the scale of the priors.
    robust: ClassVar[bool] = True

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {"raw_nu": Variable((), "nu", positive=True)}

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> Part:
        gamma = take(priors, "nu", "Gamma")
        return replace(self, nu_prior=(gamma[0], 1 / gamma[1])) if gamma else self

    def build(self, spec: "Spec", *moments: Any) -> pt.TensorVariable:
        """Add the likelihood, given the standardised mean, loadings and noise."""
        nu = 2 + declare(spec, "raw_nu", pm.Gamma, *self.nu_prior)
        values = spec.table.require_rows("likelihood='student_t'")
        return likelihoods.continuous_rows(values, *in_data_units(spec, *moments), nu)

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        derived["nu"] = 2 + free["raw_nu"]
        derived["item_sd"] *= np.sqrt(derived["nu"] / free["raw_nu"])[:, None]

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return traits._replace(remarks=("Student-t rows", *traits.remarks))


@dataclass(frozen=True)
class Ordinal(Part):
    """Normal rows whose ordinal items are seen only between thresholds, which are normal."""

    threshold_sd: float = 2.0
    likelihood: str = "normal"
    robust: ClassVar[bool] = False

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {"raw_thresholds": Variable(("threshold",))}

    def coords(self, spec: "Spec") -> Arrays:
        labels = [
            f"{spec.table.items[j]}: {below}|{above}"
            for j, categories in sorted(spec.table.categories.items())
            for below, above in pairwise(categories)
        ]
        return {"continuous_item": spec.table.items[spec.has_mean], "threshold": np.array(labels)}

    def build(self, spec: "Spec", *moments: Any) -> pt.TensorVariable:
        """Add the likelihood given the scores, which cannot be integrated out in closed form."""
        values = spec.table.require_rows("An ordinal item")
        mean, loadings, noise = in_data_units(spec, *moments)
        if spec.k:
            shape = (len(values), spec.k)
            mean += pm.Normal("scores", shape=shape, dims=("obs", "column")) @ loadings.T
        cuts = declare(
            spec, "raw_thresholds", distributions.thresholds, spec.owners, self.threshold_sd
        )
        location = pt.broadcast_to(mean, values.shape)
        return likelihoods.ordinal_rows(values, spec.owners, location, noise, cuts)

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        derived["thresholds"] = free["raw_thresholds"] / sd[:, spec.owners]
        derived["item_sd"][:, spec.table.is_ordinal] = 1.0
