"""Reading a user's PyMC distribution as plain data, which the fast sampler and a saved fit take."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import continuous, transforms
from pymc.logprob.utils import ParameterValueError
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomGeneratorType
from scipy.special import expit

from bayesfa.models.float64 import double_precision
from bayesfa.models.parts import Family

# A table covers log odds of +-20 in steps of 0.01, where a cubic is right to about 1e-9.
TABLE_REACH, _TABLE_STEPS = 20.0, 4000
_NAMES = {
    getattr(pm, name).rv_type: name
    for name in continuous.__all__
    if hasattr(getattr(pm, name, None), "rv_type")
    and name not in ("Interpolated", "Flat", "HalfFlat")
}
# A truncated family has this before its name, and its limits after its parameters. Those that
# have ends of their own are left to NUTS.
_TRUNCATED = "truncated "


def evaluate(tensor: TensorVariable) -> np.ndarray:
    """Return the value of a graph that is used once, and so is not worth compiling."""
    with np.errstate(all="ignore"):
        return np.asarray(tensor.eval(mode="FAST_COMPILE"))


def _transform_of(prior: TensorVariable) -> Any:
    """Return the map by which PyMC would free a distribution of its limits, or None."""
    model = pm.Model(model=None)
    variable = model.register_rv(prior.owner.clone().default_output(), "prior")
    return model.rvs_to_transforms[variable]


def family_of(prior: Any) -> Family | None:
    """Return a prior as data, if it is a continuous PyMC distribution with fixed parameters."""
    if not isinstance(prior, TensorVariable) or prior.owner is None or prior.name is not None:
        return None
    op, inputs = prior.owner.op, prior.owner.inputs
    truncated = isinstance(op, pm.Truncated.rv_type)
    name = _NAMES.get(type(op.base_rv_op if truncated else op))
    if name is None:
        return None
    node = op.base_rv_op.make_node(*inputs[:-2]) if truncated else prior.owner
    parameters = [*node.op.dist_params(node), *inputs[-2:] * truncated]
    if any(isinstance(v.type, RandomGeneratorType) for v in ancestors(parameters)):
        return None
    values = [evaluate(v).astype(float).squeeze() for v in parameters]
    if truncated:
        transform = _transform_of(node.default_output())
        if transform is transforms.log:
            values[-2] = np.maximum(values[-2], 0.0)
        elif transform is not None:
            return None
    return _TRUNCATED * truncated + name, [value.tolist() for value in values]


def unwrapped(prior: Any, dims: tuple[str, ...], coords: dict[str, Any]) -> Any:
    """Return a prior that has `create_variable` as a plain distribution, if it is only that."""
    if not hasattr(prior, "create_variable"):
        return prior
    with pm.Model(coords=coords, model=None) as model:
        variable = prior.create_variable("prior")
    if model.basic_RVs != [variable] or tuple(model.named_vars_to_dims.get("prior", ())) != dims:
        return prior
    plain = variable.owner.clone().default_output()
    plain.name = None
    family = family_of(plain)
    return prior if family is None or model.potentials else plain


def take(priors: dict[str, Any], key: str, name: str, shape: tuple[int, ...] = ()) -> Any:
    """Remove the prior `key` and return its parameters, if it is of this family. Or None."""
    family = family_of(priors.get(key))
    if family is None or family[0] != name:
        return None
    del priors[key]
    parameters = tuple(spread(value, shape, key) for value in family[1])
    log_density(distribution(family), 1.0, key)
    return parameters


def log_density(prior: TensorVariable, value: float, key: str | None) -> np.ndarray:
    """Return a prior's log density at one value, if its parameters are allowed."""
    try:
        return evaluate(pm.logp(prior, value))
    except ParameterValueError as error:
        rule = str(error).partition("\n")[0]
        raise ValueError(f"The prior of {key!r} is not valid: it needs {rule}.") from None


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


@double_precision()
def distribution(family: Family) -> TensorVariable:
    """Undo `family_of`."""
    name, values = family[0].removeprefix(_TRUNCATED), [np.asarray(v, float) for v in family[1]]
    if name != family[0]:
        return pm.Truncated.dist(distribution((name, values[:-2])), *values[-2:])
    kind = getattr(pm, name)
    # A family's own `dist` takes the user's parameters, and its base class those of the graph.
    return super(kind, kind).dist(values)


@lru_cache(maxsize=2)
@double_precision()
def tabulate(family: str) -> np.ndarray:
    """Return for each element its support's ends, and then its log density on a grid.

    The grid is even in log(x - low), or in log((x - low) / (high - x)) if there is an upper end.
    The family is given as JSON, so that refits find the table again.
    """
    name, parameters = json.loads(family)
    prior = distribution((name, parameters))
    transform = _transform_of(prior)
    shape = np.broadcast_shapes(*map(np.shape, parameters))
    ends = [transform.backward(np.full(shape, end), *prior.owner.inputs) for end in (-700.0, 700.0)]
    low, high = (evaluate(end).ravel() for end in ends)
    low, high = np.where(low < 1e-300, 0.0, low), np.where(high > 1e300, np.inf, high)
    grid = np.linspace(-TABLE_REACH, TABLE_REACH, _TABLE_STEPS + 1)[:, None]
    values = low + np.where(high < np.inf, (high - low) * expit(grid), np.exp(grid))
    return np.ascontiguousarray(np.vstack([low, high, evaluate(pm.logp(prior, values))]).T)
