"""How the factors relate to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pytensor.tensor import TensorVariable

from bayesfa.models import distributions
from bayesfa.models.parts.part import Arrays, Lead, Part, Traits, Variable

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

    def top_priors(self, spec: "Spec", free: Arrays) -> Arrays:
        """Return the density of the correlations. That of their root depends on their order."""
        return {"corr_cholesky": (self.lkj_eta - 1) * np.linalg.slogdet(self.corr(free))[1]}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return traits._replace(n_parameters=traits.n_parameters + spec.k * (spec.k - 1) // 2)


@dataclass(frozen=True)
class Restricted(Correlated):
    """Factors of which only some pairs correlate, uniformly over the valid matrices.

    `fixed_links` are (factor, factor, correlation). Pairs in neither list are uncorrelated.
    """

    links: Sequence[tuple[int, int]] = ()
    fixed_links: Sequence[tuple[int, int, float]] = ()
    structured: ClassVar[bool] = True


@dataclass(frozen=True)
class SecondOrder(Restricted):
    """Higher factors, each with the positions of its factors, whose loadings are uniform.

    A factor has at most one higher factor. In the links, higher factors are numbered after the
    others, and a factor that has a higher one stands for its residual. `higher_leads` are the
    fields of each `Lead`. With `shared_higher`, groups that share their loadings share these too.
    """

    higher: Mapping[str, Sequence[int]] = field(default_factory=dict)
    higher_leads: Sequence[Sequence[Any]] = ()
    shared_higher: bool = True

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        links = tuple((int(a), int(b)) for a, b, *_ in (*self.links, *self.fixed_links))
        return traits._replace(
            remarks=(*traits.remarks, "second-order factors"),
            links=links,
            higher_leads=tuple(Lead(*lead) for lead in self.higher_leads),
        )
