"""What the factors leave of each item."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayesfa.models import distributions, own_priors
from bayesfa.models.parts.part import (
    Arrays,
    Part,
    Traits,
    Variable,
    declare,
    register,
    require_positive,
)
from bayesfa.models.parts.searches import PAIR_PRIORS, SearchPriors, updated

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# Power, rate and floor of `distributions.noise_variance`. The arithmetic fails below the floor.
# Under a low rate, small samples overstate every noise variance, and the excess adds up in omega.
NOISE_PRIOR = (1.0, 5.0, 1e-4)
# A steeper prior rewards every column of a buffet for the variance that it takes from the noise.
FLAT_NOISE_PRIOR = (1.0, 1.0, 1e-4)
# Under one scale for all columns, the noise can be a far smaller share of the variance.
SHARED_NOISE_PRIOR = (1.0, 1.0, 1e-8)


@dataclass(frozen=True)
class PerItem(Part):
    """One noise variance for each item. A user's `noise_family` replaces the default prior."""

    noise_prior: tuple[float, float, float] = NOISE_PRIOR
    standardize: bool = True
    noise_family: own_priors.Family | None = None

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {"noise_variance": Variable(("item",), "noise_variance", positive=True)}

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> Part:
        key, shape = "noise_variance", spec.shape("noise_variance")
        if (family := own_priors.family_of(priors.get(key))) is None:
            return self
        require_positive(priors.pop(key), key)
        name, values = family
        if spec.is_structured:
            # A value for each item serves all of that item's variances.
            items, by_item = spec.structure.noise_items(), (spec.table.n_items,)
            values = [np.take(v, items).tolist() if np.shape(v) == by_item else v for v in values]
        for value in values:
            own_priors.spread(np.nan_to_num(value), shape, key)
        return replace(self, noise_family=(name, values))

    def declare(self, spec: "Spec") -> TensorVariable:
        """Add the noise variances."""
        if self.noise_family:
            return declare(
                spec, "noise_variance", register, own_priors.distribution(self.noise_family)
            )
        return declare(spec, "noise_variance", distributions.noise_variance, self.noise_prior)

    def build(self, spec: "Spec", loadings: TensorVariable) -> tuple[TensorVariable, ...]:
        """Return L and the diagonal D of the rows' covariance, L L' + D."""
        return loadings, np.ones(spec.table.n_items) * self.declare(spec)

    def calibration(self, spec: "Spec", free: Arrays) -> Arrays:
        """Return what the standardised variables need from all the posterior draws together."""
        return {}

    def slopes(self, noise: np.ndarray) -> np.ndarray:
        """Return the derivative of the log prior in the log of (draw, variance) values."""
        if not self.noise_family:
            return self.noise_prior[2] / noise - self.noise_prior[1] * noise
        nearby = noise * np.exp([[[1e-6]], [[-1e-6]]])
        logs = own_priors.evaluate(pm.logp(own_priors.distribution(self.noise_family), nearby))
        return np.nan_to_num((logs[0] - logs[1]) / 2e-6, posinf=0, neginf=0)

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        noise, p = (
            free["noise_variance"].reshape(len(free["noise_variance"]), -1),
            spec.table.n_items,
        )
        # One variance for all items has one prior, which their equal shifts divide among them.
        return {"noise_variance": self.slopes(noise) * np.full(p, noise.shape[1] / p)}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        own = (f"{self.noise_family[0]} prior on the noise",) if self.noise_family else ()
        return traits._replace(
            remarks=traits.remarks + own,
            n_parameters=traits.n_parameters
            + (spec.table.n_items if self.variables(spec)["noise_variance"].dims else 1),
            noise_floor=0.0 if own else self.noise_prior[2],
        )


@dataclass(frozen=True)
class Shared(PerItem):
    """One noise variance for all items: in the data's units, or after standardising them."""

    noise_prior: tuple[float, float, float] = SHARED_NOISE_PRIOR

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {"noise_variance": Variable((), "noise_variance", positive=True)}

    def calibration(self, spec: "Spec", free: Arrays) -> Arrays:
        """Give standardised items a "noise_ratio", so that their noise follows their variance.

        The likelihood ties an item's noise to its variance in the sample, which is fixed. In the
        population it is tied to the true variance, which moves with the item's loadings. Without
        the ratio, intervals for the communalities are too wide. It averages 1.
        """
        if not self.standardize:
            return {}
        loadings = spec.loadings.matrix(spec, free)
        total = np.vecdot(loadings, loadings) + free["noise_variance"][:, None]
        ratio = total / np.median(total, axis=0)
        return {"noise_ratio": ratio / ratio.mean(axis=1, keepdims=True)}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return (
            super()
            .describe(spec, traits)
            ._replace(
                model="ppca",
                title="Probabilistic PCA",
                rotation="principal_axes",
                equal_noise="standardised" if self.standardize else "data",
            )
        )


@dataclass(frozen=True)
class Paired(PerItem):
    """Noise that correlates within pairs of items, given by their positions.

    The correlations of `residual_pairs` are uniform over the valid matrices. Each of the
    `searched_pairs` is zero or normal.
    """

    residual_pairs: Sequence[tuple[int, int]] = ()
    searched_pairs: Sequence[tuple[int, int]] = ()
    pair_priors: SearchPriors = field(default_factory=PAIR_PRIORS.copy)
    structured: ClassVar[bool] = True

    def searching_with(self, chosen: SearchPriors) -> Part:
        return replace(self, pair_priors=updated(self.pair_priors, chosen))

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        remarks = ("correlated residuals",) * bool(self.residual_pairs)
        remarks += ("a search for correlated residuals",) * bool(self.searched_pairs)
        traits = super().describe(spec, traits)
        return traits._replace(remarks=traits.remarks + remarks)
