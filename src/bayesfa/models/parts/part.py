"""What all parts have in common, and what they tell the readers of a fit."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable

from bayesfa.models.own_priors import evaluate, log_density

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# Draws of variables by name, stacked on the first axis.
Arrays = dict[str, np.ndarray]


class Variable(NamedTuple):
    """A free variable: its dimensions, its key in ``priors=``, and the values that it takes."""

    dims: tuple[str, ...]
    key: str | None = None
    positive: bool = False
    dtype: type = float


class Lead(NamedTuple):
    """What the text of a model says of a factor's direction: that one entry has this sign.

    The entry is the loading of the item `row`. Rows beyond the items are the factors, and the entry
    is then a correlation. With `like`, the sign is relative to that (item, factor) loading.
    """

    factor: int
    row: int
    sign: int = 1
    like: tuple[int, int] | None = None


class Traits(NamedTuple):
    """All that the readers of a fit may know of its model.

    Attributes
    ----------
    model, title, remarks
        The builder's name, the model's name in a report, and what a report adds to it.
    rotation
        The default of `align`.
    pattern
        The positions of each named factor's items, if they fix the axes.
    leads
        One for each factor of a pattern, after those that it refers to.
    higher_leads
        One for each higher factor, whose rows are the factors under it.
    links
        In a second-order model, the pairs that correlate: factors' residuals, then higher factors.
    n_parameters
        Free parameters of the covariance. NaN where a prior decides how many are in use.
    noise_floor
        The constant by which the prior keeps a noise variance from zero.
    equal_noise
        None, or the units in which all items have the same noise: "data" or "standardised".
    family
        Equal for models that differ only in their number of factors. None if that is no option.
    is_prior
        Whether the draws are from the prior alone.
    """

    model: str
    title: str
    remarks: tuple[str, ...] = ()
    rotation: str | None = None
    pattern: Mapping[str, list[int]] | None = None
    n_parameters: float = 0
    noise_floor: float = 0.0
    equal_noise: str | None = None
    family: Hashable = None
    is_prior: bool = False
    links: tuple[tuple[int, int], ...] = ()
    leads: tuple[Lead, ...] = ()
    higher_leads: tuple[Lead, ...] = ()


@dataclass(frozen=True)
class Part:
    """A part that adds nothing. Its fields are saved among the ``options`` of a fit."""

    # Whether the model must be written as a `Structure`, in which parameters can fill many cells.
    structured: ClassVar[bool] = False

    def variables(self, spec: "Spec") -> dict[str, Variable]:
        """Return the free variables that a fit keeps."""
        return {}

    def taking(self, spec: "Spec", priors: dict[str, Any]) -> "Part":
        """Return the part with those of a user's priors that it can hold, and remove them."""
        return self

    def searching_with(self, chosen: Mapping[str, Any]) -> "Part":
        """Return the part with a user's priors for the kinds of departure that it searches for."""
        return self

    def coords(self, spec: "Spec") -> Arrays:
        """Return the labels of the dimensions that this part brings."""
        return {}

    def derive(self, spec: "Spec", free: Arrays, sd: np.ndarray, derived: Arrays) -> None:
        """Add to the standardised variables. `sd` is each item's SD on the sampled scale."""

    def exact_draws(self, spec: "Spec", size: int, rng: np.random.Generator) -> Arrays:
        """Return draws of those variables whose posterior is known, and apart from all else."""
        return {}

    def prior_slopes(self, spec: "Spec", free: Arrays) -> Arrays:
        """Return by variable how its log prior grows with each item's log precision 1 / s^2.

        The draws, by (draw, item), are held fixed in the data's units. LOO needs this, because
        the left-out row has helped to set s. Terms that are equal in all draws are left out.
        """
        return {}

    def top_priors(self, spec: "Spec", free: Arrays) -> Arrays:
        """Return by variable and draw the log prior to power-scale, where PyMC's will not do."""
        return {}

    def describe(self, spec: "Spec", traits: Traits) -> Traits:
        """Return the traits with this part's share."""
        return traits


def declare(spec: "Spec", name: str, default: Callable[..., Any], *parameters: Any) -> Any:
    """Add a free variable with the user's prior if there is one, and otherwise by `default`."""
    dims, key, positive, _ = spec.variables[name]
    shape, prior = spec.shape(name), spec.priors.get(key or "")
    if prior is None:
        return default(name, *parameters, shape=shape, dims=dims or None)
    if hasattr(prior, "create_variable"):
        return prior.create_variable(name)
    if not isinstance(prior, TensorVariable) or prior.owner is None or prior.name is not None:
        raise TypeError(
            f"The prior of {key!r} must be an unnamed distribution, such as "
            f"pm.HalfNormal.dist(1), not {prior!r}."
        )
    if positive:
        require_positive(prior, key)
    given = tuple(evaluate(prior.shape).tolist())
    if any(size not in (1, needed) for size, needed in zip(given[::-1], shape[::-1], strict=False)):
        raise ValueError(
            f"The prior of {key!r} has the shape {given}, and needs {shape}, over {dims}."
        )
    return register(name, prior, shape=shape, dims=dims or None)


def require_positive(prior: TensorVariable, key: str | None) -> None:
    """Refuse a prior that gives weight to negative values."""
    if np.isfinite(log_density(prior, -1e-6, key)).any():
        raise ValueError(f"The prior of {key!r} must be on positive values only.")


def register(name: str, prior: TensorVariable, *, shape: tuple[int, ...], dims: Any) -> Any:
    """Add an unnamed distribution to the open model."""
    # Its transform must be in the precision in which the user made it.
    with pytensor.config.change_flags(floatX="float32" if prior.dtype == "float32" else "float64"):
        return pm.modelcontext(None).register_rv(change_dist_size(prior, shape), name, dims=dims)
