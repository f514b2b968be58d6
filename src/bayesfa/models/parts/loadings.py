"""Which items load on which factors, and the prior of those loadings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfa.models import distributions
from bayesfa.models.counting import count_factors
from bayesfa.models.own_priors import family_of, log_density, spread, take
from bayesfa.models.parts.part import Arrays, Lead, Part, Traits, Variable, declare
from bayesfa.models.parts.searches import CROSS_LOADING_PRIORS, SearchPriors, updated

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

_MATRIX = Variable(("item", "column"), "loadings")
_OWN_PRIOR = "Normal prior on the loadings"
_COLUMN_VARIANCE = Variable(("column",), "column_variance", positive=True)

# The means and SDs of normal priors on the loadings, each a number or (item, factor) lists.
Moments = tuple[Any, Any]


def _normal_slopes(loadings: np.ndarray, mean: Any, variance: np.ndarray) -> np.ndarray:
    """Return the `Part.prior_slopes` of normal loadings. Under a mask their number varies too."""
    return 0.5 * np.sum((loadings != 0) - loadings * (loadings - mean) / variance, axis=-1)


@dataclass(frozen=True)
class Loadings(Part):
    """A matrix with so many columns."""

    n_factors: int

    def free(self, n_items: int) -> np.ndarray:
        """Return the mask of the loadings that are not fixed at zero."""
        return np.ones((n_items, self.n_factors), bool)


@dataclass(frozen=True)
class Free(Loadings):
    """Every item loads on every factor, under a prior that no rotation changes.

    With `loading_prior` = (d, v), the rows are N(0, Omega) and Omega is inverse-Wishart(k + d,
    v I / k). `anchors` are the positions of the items on which the matrix is lower triangular.
    """

    constraint: str = "none"
    anchors: list[int] | None = None
    loading_prior: tuple[float, float] = (0.0, 0.3)

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {"raw_loadings": _MATRIX} if self.n_factors else {}

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> Part:
        normal = take(priors, "loadings", "Normal", (spec.table.n_items, self.n_factors))
        return Informed(self.n_factors, loading_moments=normal) if normal else self

    def build(self, spec: "Spec") -> pt.TensorVariable:
        """Return the (item, column) loadings. Without factors, a column of zeros."""
        if not self.n_factors:
            return pt.constant(np.zeros((spec.table.n_items, 1)))
        prior = self.loading_prior, self.anchors
        return declare(spec, "raw_loadings", distributions.learned_loadings, *prior)

    def matrix(self, spec: "Spec", free: Arrays) -> np.ndarray:
        """Return the (draw, item, column) loadings."""
        none = np.zeros((len(free["noise_variance"]), spec.table.n_items, 0))
        return free.get("raw_loadings", none)

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        (extra, variance), loadings, k = self.loading_prior, self.matrix(spec, free), self.n_factors
        inverse = np.linalg.inv(variance / max(k, 1) * np.eye(k) + loadings.mT @ loadings)
        leverages = np.einsum("djk,djk->dj", loadings @ inverse, loadings)
        return {"raw_loadings": -(k + extra + spec.table.n_items) / 2 * leverages}

    def top_priors(self, spec: "Spec", free: Arrays) -> Arrays:
        """Return the mean of log p(Omega) given the loadings, which no rotation changes."""
        (extra, variance), loadings, k = self.loading_prior, self.matrix(spec, free), self.n_factors
        sizes = 1 + np.linalg.eigvalsh(loadings.mT @ loadings) * k / variance
        terms = (2 * k + extra + 1) * np.log(sizes) + (k + extra + loadings.shape[1]) / sizes
        return {"raw_loadings": -0.5 * terms.sum(axis=1)}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        k = self.n_factors
        return Traits(
            "factor_analysis",
            "Factor analysis",
            rotation="varimax",
            n_parameters=spec.table.n_items * k - k * (k - 1) // 2,
            family=repr(
                (spec.design, vars(spec.noise) | {"noise_prior": type(spec.noise)}, spec.response)
            ),
        )


@dataclass(frozen=True)
class Informed(Free):
    """Every item loads on every factor, under normal priors with the user's means and SDs."""

    loading_moments: Moments = (0.0, 1.0)

    def build(self, spec: "Spec") -> pt.TensorVariable:
        """Return the (item, column) loadings."""
        return declare(spec, "raw_loadings", pm.Normal, *map(np.asarray, self.loading_moments))

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        mean, sd = self.loading_moments
        return {"raw_loadings": _normal_slopes(free["raw_loadings"], mean, np.square(sd))}

    def top_priors(self, spec: "Spec", free: Arrays) -> Arrays:
        return {}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return super().describe(spec, traits)._replace(remarks=(_OWN_PRIOR,), family=None)


@dataclass(frozen=True)
class Pattern(Loadings):
    """Named factors, each with the positions of its items.

    Their loadings are normal, with a variance for each factor that is inverse-gamma with the
    shape and scale `column_prior`. The others are normal with the SD `cross_loadings`, or zero.
    A user's `loading_moments` replace both. `leads` are the fields of a `Lead` for each factor that
    need not point as its first item.
    """

    pattern: dict[str, list[int]]
    cross_loadings: float = 0.0
    column_prior: tuple[float, float] = (0.5, 0.3)
    loading_moments: Moments | None = None
    leads: Sequence[Sequence[Any]] = ()

    def main(self, n_items: int) -> np.ndarray:
        """Return the (item, factor) mask of the loadings that the pattern names."""
        return np.array([np.isin(np.arange(n_items), at) for at in self.pattern.values()]).T.copy()

    def free(self, n_items: int) -> np.ndarray:
        return self.main(n_items) | (self.cross_loadings > 0)

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        loadings = {"free_loadings": Variable(("free_loading",), "loadings")}
        own = self.loading_moments or "loadings" in spec.priors
        return loadings | ({} if own else {"column_variance": _COLUMN_VARIANCE})

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> Part:
        free, main = self.free(spec.table.n_items), self.main(spec.table.n_items)
        name, given = family_of(priors.get("loadings")) or (None, ())
        if name == "Normal":
            log_density(priors.pop("loadings"), 0.0, "loadings")
            moments = np.zeros((2, *free.shape))
            moments[1] = self.cross_loadings or 1.0
            for into, value in zip(moments, map(np.asarray, given), strict=True):
                # Only a value for every free loading speaks of the cross-loadings too.
                at = free if value.ndim == 2 or value.shape == (free.sum(),) else main
                shape = free.shape if value.ndim == 2 else (int(at.sum()),)
                cells = np.asarray(spread(value, shape, "loadings"))
                into[at] = cells[at] if value.ndim == 2 else cells
            return replace(self, loading_moments=tuple(moments.tolist()))
        if "loadings" in priors and self.cross_loadings:
            raise ValueError(
                "With cross_loadings, the prior of 'loadings' must be pm.Normal.dist(mu, sigma), "
                "so that the cross-loadings can keep their own small SD."
            )
        shape_and_scale = take(priors, "column_variance", "InverseGamma")
        return replace(self, column_prior=shape_and_scale or self.column_prior)

    def coords(self, spec: "Spec") -> Arrays:
        names, items = np.array(list(self.pattern)), spec.table.items
        labels = [f"{items[j]}: {names[c]}" for j, c in np.argwhere(self.free(len(items)))]
        return {"free_loading": np.array(labels), "factor": names}

    def build(self, spec: "Spec") -> pt.TensorVariable:
        """Return the (item, column) loadings."""
        p = spec.table.n_items
        items, columns = np.nonzero(self.free(p))
        mean, sd = np.broadcast_to(self.loading_moments or 0.0, (2, p, spec.k))[:, items, columns]
        if "column_variance" in spec.variables:
            variance = declare(spec, "column_variance", pm.InverseGamma, *self.column_prior)
            sd = pt.switch(self.main(p), pt.sqrt(variance), self.cross_loadings)[items, columns]
        free = declare(spec, "free_loadings", pm.Normal, mean, sd)
        return pt.zeros((p, self.n_factors))[items, columns].set(free)

    def matrix(self, spec: "Spec", free: Arrays) -> np.ndarray:
        """Return the (draw, item, column) loadings."""
        loadings = np.zeros((len(free["free_loadings"]), spec.table.n_items, self.n_factors))
        loadings[:, self.free(spec.table.n_items)] = free["free_loadings"]
        return loadings

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        mean, sd = map(np.asarray, self.loading_moments or (0.0, self.cross_loadings or 1.0))
        variance = sd**2
        if "column_variance" in free:
            main = self.main(spec.table.n_items)
            variance = np.where(main, free["column_variance"][:, None], variance)
        return {"free_loadings": _normal_slopes(self.matrix(spec, free), mean, variance)}

    def top_priors(self, spec: "Spec", free: Arrays) -> Arrays:
        """Return that of the cross-loadings, which share a variable with the learned ones."""
        if not self.cross_loadings or "column_variance" not in free:
            return {}
        cross = self.matrix(spec, free)[:, ~self.main(spec.table.n_items)] / self.cross_loadings
        return {"free_loadings": -0.5 * np.vecdot(cross, cross)}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        sd = self.cross_loadings
        remarks = (f"cross-loadings shrunk with prior SD {sd:g}",) if sd else ()
        stated = [Lead(*lead) for lead in self.leads]
        ruled = {lead.factor for lead in stated}
        firsts = [Lead(c, at[0]) for c, at in enumerate(self.pattern.values()) if c not in ruled]
        return Traits(
            "confirmatory",
            "Confirmatory factor analysis",
            remarks=remarks + ((_OWN_PRIOR,) if self.loading_moments else ()),
            pattern=self.pattern,
            leads=(*firsts, *stated),
            n_parameters=np.nan if sd else sum(map(len, self.pattern.values())),
        )


@dataclass(frozen=True)
class Constrained(Pattern):
    """A pattern with loadings that are fixed or tied, or with a search for further ones.

    A tie (item, factor, weight, names) says that the loading, in the data's units and on a factor
    of variance 1, is the weight times the product of none, one or two named parameters. The
    second is a ratio, normal with the SD `ratio_sd`.
    `searched_loadings` are (item, factor) cells outside the pattern, each zero or normal.
    """

    ties: Sequence[tuple[int, int, float, Sequence[str]]] = ()
    searched_loadings: Sequence[tuple[int, int]] = ()
    ratio_sd: float = 3.0
    cross_loading_priors: SearchPriors = field(default_factory=CROSS_LOADING_PRIORS.copy)
    structured: ClassVar[bool] = True

    def searching_with(self, chosen: SearchPriors) -> Part:
        return replace(self, cross_loading_priors=updated(self.cross_loading_priors, chosen))

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        traits = super().describe(spec, traits)
        remarks = ("fixed or equal loadings",) * bool(self.ties)
        remarks += ("a search for cross-loadings",) * bool(self.searched_loadings)
        return traits._replace(remarks=traits.remarks + remarks)


@dataclass(frozen=True)
class Buffet(Loadings):
    """A binary mask with an Indian buffet prior, times normal weights.

    `n_factors` is the truncation, which the sampler may raise if `grow` is set. `concentration`
    is the shape and rate of a gamma prior, and `column_prior` is as in `Pattern`.
    """

    grow: bool = False
    concentration: tuple[float, float] = (1.0, 1.0)
    column_prior: tuple[float, float] = (1.5, 0.15)

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        return {
            "raw_loadings": Variable(_MATRIX.dims),
            "mask": Variable(_MATRIX.dims, dtype=np.int8),
            "concentration": Variable((), "concentration", positive=True),
            "column_variance": _COLUMN_VARIANCE,
        }

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> Part:
        gamma = take(priors, "concentration", "Gamma")
        return replace(
            self,
            concentration=(gamma[0], 1 / gamma[1]) if gamma else self.concentration,
            column_prior=take(priors, "column_variance", "InverseGamma") or self.column_prior,
        )

    def build(self, spec: "Spec") -> pt.TensorVariable:
        """Return the (item, column) loadings."""
        concentration = pm.Gamma("concentration", *self.concentration)
        mask = distributions.buffet("mask", concentration, *spec.shape("mask"))
        variance = declare(spec, "column_variance", pm.InverseGamma, *self.column_prior)
        return mask * declare(spec, "raw_loadings", pm.Normal, 0, pt.sqrt(variance))

    def matrix(self, spec: "Spec", free: Arrays) -> np.ndarray:
        """Return the (draw, item, column) loadings."""
        return free["raw_loadings"] * free["mask"]

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        variance = free["column_variance"][:, None]
        return {"raw_loadings": _normal_slopes(self.matrix(spec, free), 0.0, variance)}

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        # A column of one item is that item's own variance.
        alone = free["mask"].sum(axis=1, keepdims=True) == 1
        derived["uniqueness"] += np.sum((derived["loadings"] * alone) ** 2, axis=-1)
        derived["loadings"] *= ~alone
        derived["n_factors"] = count_factors(derived["loadings"], spec.table.n_obs)

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        return Traits("ibp", "Indian buffet factor model", n_parameters=np.nan)
