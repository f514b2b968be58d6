"""How the factors relate to each other."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pytensor.tensor import TensorVariable

from bayesfa.models import distributions
from bayesfa.models.parts.part import Arrays, Part, Traits, Variable

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec


@dataclass(frozen=True)
class Orthogonal(Part):
    """Uncorrelated factors."""

    def build(self, spec: "Spec", loadings: TensorVariable) -> TensorVariable:
        """Return the loadings as they would be on uncorrelated factors."""
        return loadings

    def corr(self, free: Arrays) -> np.ndarray | None:
        """Return the draws of the factors' correlations, if they have any."""
        return None


@dataclass(frozen=True)
class Correlated(Orthogonal):
    """Factors whose correlations have an LKJ prior, which is uniform by default."""

    lkj_eta: float = 1.0
    correlated: bool = True

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {"corr_cholesky": Variable(("column", "column_"))}

    def build(self, spec: "Spec", loadings: TensorVariable) -> TensorVariable:
        return loadings @ distributions.corr_cholesky("corr_cholesky", spec.k, self.lkj_eta)

    def corr(self, free: Arrays) -> np.ndarray:
        return free["corr_cholesky"] @ free["corr_cholesky"].mT

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return traits._replace(n_parameters=traits.n_parameters + spec.k * (spec.k - 1) // 2)
