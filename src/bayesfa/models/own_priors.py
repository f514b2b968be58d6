"""Reading a user's PyMC distribution as plain data, which the fast sampler and a saved fit take."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor import TensorVariable
from scipy.special import expit

# A distribution's name in PyMC, and its parameters as numbers or nested lists.
Family = tuple[str, list[Any]]
# A table covers log odds of +-20 in steps of 0.01, where a cubic is right to about 1e-9.
TABLE_REACH, _TABLE_STEPS = 20.0, 4000


def evaluate(tensor: TensorVariable) -> np.ndarray:
    """Return the value of a graph that is used once, and so is not worth compiling."""
    with np.errstate(all="ignore"):
        return np.asarray(tensor.eval(mode="FAST_COMPILE"))


def family_of(prior: Any) -> Family | None:
    """Return a prior as data, if it is a continuous PyMC distribution with fixed parameters."""
    if not isinstance(prior, TensorVariable) or prior.owner is None or prior.name is not None:
        return None
    node = prior.owner
    for name in pm.distributions.continuous.__all__:
        if getattr(getattr(pm, name, None), "rv_type", None) is type(node.op):
            parameters = node.op.dist_params(node)
            if name != "Interpolated" and "Flat" not in name and not rvs_in_graph(parameters):
                return name, [evaluate(v).astype(float).squeeze().tolist() for v in parameters]
    return None


def take(priors: dict[str, Any], key: str, name: str, shape: tuple[int, ...] = ()) -> Any:
    """Remove the prior `key` and return its parameters, if it is of this family. Or None."""
    family = family_of(priors.get(key))
    if family is None or family[0] != name:
        return None
    del priors[key]
    return tuple(spread(value, shape, key) for value in family[1])


def spread(value: Any, shape: tuple[int, ...], key: str) -> Any:
    """Return a parameter as one number, or as nested lists of this shape."""
    array = np.asarray(value)
    # A column of values for the items has lost its last axis.
    if len(shape) == 2 and array.shape == shape[:1] != shape[1:]:
        array = array[:, None]
    if not np.isfinite(array).all():
        raise ValueError(f"The parameters of the prior of {key!r} must be finite numbers.")
    try:
        return np.broadcast_to(array, shape if array.ndim else ()).tolist()
    except ValueError:
        raise ValueError(
            f"The prior of {key!r} has parameters of shape {array.shape}, and needs {shape}."
        ) from None


def distribution(family: Family) -> TensorVariable:
    """Undo `family_of`."""
    kind = getattr(pm, family[0])
    # A family's own `dist` takes the user's parameters, and its base class those of the graph.
    return super(kind, kind).dist([np.asarray(value, float) for value in family[1]])


@lru_cache(maxsize=2)
def tabulate(family: str) -> np.ndarray:
    """Return for each element its support's ends, and then its log density on a grid.

    The grid is even in log(x - low), or in log((x - low) / (high - x)) if there is an upper end.
    The family is given as JSON, so that refits find the table again.
    """
    prior = distribution(json.loads(family))
    transform, shape = _default_transform(prior.owner.op, prior), prior.type.shape
    ends = [transform.backward(np.full(shape, end), *prior.owner.inputs) for end in (-700.0, 700.0)]
    low, high = (evaluate(end).ravel() for end in ends)
    low, high = np.where(low < 1e-300, 0.0, low), np.where(high > 1e300, np.inf, high)
    grid = np.linspace(-TABLE_REACH, TABLE_REACH, _TABLE_STEPS + 1)[:, None]
    values = low + np.where(high < np.inf, (high - low) * expit(grid), np.exp(grid))
    return np.ascontiguousarray(np.vstack([low, high, evaluate(pm.logp(prior, values))]).T)
