"""From a `Spec` to its PyMC model, and back, with whatever the user has changed since."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import SpecifyShape

from bayesfa.core.saved import OBSERVED, settings_of
from bayesfa.models.float64 import double_precision
from bayesfa.models.graph import add_likelihood, add_parameters
from bayesfa.models.spec import Spec

# While a model of this name is open, a builder is working for `factor_block`.
BLOCK = "bayesfa_block"
_WORDS = {"priors": "the prior of", "added": "added", "replaced": "replaced"}
# The dimensions of a fit that no free variable has.
REPORTED_DIMS = (
    *("factor", "higher_factor", "pair", "searched_pair"),
    *("group", "level", "covariate", "path", "definition"),
)


@dataclass(eq=False)
class Origin:
    """Tags a factor model's likelihood. Unlike an attribute of the model, a tag survives `pm.do`.

    A block of a user's model has a name, and gives its variables and dimensions those in `names`
    and `dims`. `terms` are the density's terms as they were built.
    """

    spec: Spec
    block: str | None = None
    names: dict[str, str] = field(default_factory=dict)
    dims: dict[str, str] = field(default_factory=dict)
    terms: dict[str, tuple[Any, ...]] = field(default_factory=dict)

    def name(self, role: str) -> str:
        """Return the model's name for one of the factor model's variables."""
        return self.names.get(role, role)


def _recipe(variable: Variable, model: pm.Model, parameters: dict[Variable, str]) -> list[Any]:
    """Return the steps that compute a variable from `parameters`, in a form that clones share."""
    inputs = {v: name for v, name in parameters.items() if v is not variable}
    position = {v: i for i, v in enumerate(ancestors([variable], blockers=inputs))}
    data = {v: model.rvs_to_values[v] for v in model.observed_RVs}

    def step(v: Variable) -> Any:
        if v in inputs:
            return inputs[v]
        if v.owner is not None:
            return v.owner.op, v.index, [position[each] for each in v.owner.inputs], data.get(v)
        if isinstance(v.type, RandomType):
            return v.type
        # A clone has new shared variables, and the very same constants.
        return np.asarray(v.get_value()).tolist() if isinstance(v, SharedVariable) else v

    return list(map(step, position))


def _terms(model: pm.Model, origin: Origin) -> dict[str, tuple[Any, ...]]:
    """Return what defines each term of the model's density, given the origin's parameters.

    The likelihood is thus the same whatever sets the parameters, since a fit reports their values.
    Readers of a fit integrate the scores out, so those count as a part of the likelihood.
    """
    names = {current_name(model, n): n for n in map(origin.name, origin.spec.variables)}
    parameters = {v: names[now] for now, v in model.named_vars.items() if now in names}
    terms = model.basic_RVs + model.potentials
    # `pm.do` wraps a new value in a statement of its shape.
    for node in toposort(terms):
        if isinstance(node.op, SpecifyShape) and node.inputs[0] in parameters:
            parameters[node.outputs[0]] = parameters[node.inputs[0]]
    return {v.name: (_recipe(v, model, parameters), model.rvs_to_transforms.get(v)) for v in terms}


def current_name(model: pm.Model, name: str) -> str:
    """Return a variable's name after `pm.do`, which renames an expression of its old value."""
    return f"do_{name}" if f"do_{name}" in model.named_vars else name


def mark(model: pm.Model, origin: Origin) -> None:
    """Record in a model where its newest factor model came from."""
    own, terms = origin.names.values(), _terms(model, origin)
    origin.terms = {name: term for name, term in terms.items() if name in own or not own}
    model[origin.name(OBSERVED)].tag.bayesfa = origin


def origins_of(model: pm.Model) -> list[Origin]:
    """Return the origin of a builder's model, or of each block of a user's."""
    variables = model.named_vars.values() if isinstance(model, pm.Model) else ()
    return [variable.tag.bayesfa for variable in variables if hasattr(variable.tag, "bayesfa")]


def origin_of(model: pm.Model) -> Origin:
    """Return the first of `origins_of`."""
    if origins := origins_of(model):
        return origins[0]
    raise TypeError(
        "Expected a model from bayesfa.factor_analysis, ppca, ibp or confirmatory, or one with a "
        f"factor_block, got another {type(model).__name__}. Sample a model of your own with "
        "pymc.sample, and pass the draws to align with loadings=."
    )


def spec_of(model: pm.Model) -> Spec:
    """Return the `Spec` that a model, or its first block, was built from."""
    return origin_of(model).spec


def edits_of(model: pm.Model, origin: Origin | None = None) -> dict[str, list[str]]:
    """Name the variables in which a model differs from what its `Spec` alone would give.

    "fixed" are parameters that `pm.do` or `pm.observe` has set, and "outcomes" added data.
    """
    origin = origin or origin_of(model)
    now = _terms(model, origin)
    free, roles = {v.name for v in model.free_RVs}, {n: r for r, n in origin.names.items()}
    return {
        "priors": list(origin.spec.priors),
        "added": [name for name in now if name not in origin.terms],
        "replaced": [
            roles.get(name, name)
            for name, before in origin.terms.items()
            if now.get(name) != before or current_name(model, name) != name
        ],
        "fixed": [
            role
            for role in origin.spec.variables
            if current_name(model, origin.name(role)) not in free
        ],
        "outcomes": [v.name for v in model.observed_RVs if v.name not in origin.terms],
    }


def changes_of(model: pm.Model, origin: Origin | None = None) -> list[str]:
    """Say in words how a model's density was changed."""
    origin = origin or origin_of(model)
    edits, block = edits_of(model, origin), []
    if origin.block is not None:
        edits, block = edits | {"added": []}, ["a block of a larger model"]
    return block + [f"{words} {name}" for kind, words in _WORDS.items() for name in edits[kind]]


@double_precision()
def assemble(spec: Spec) -> pm.Model:
    """Build the PyMC model."""
    coords = spec.coords | ({} if spec.table.values is None else {"obs": spec.table.obs})
    # model=None keeps it out of any model that the caller has open.
    with pm.Model(model=None) as model:
        for dim, labels in coords.items():
            if dim not in REPORTED_DIMS:
                # PyMC draws anew what has a variable dimension that it does not find in a fit.
                length = None if dim in ("obs", "item") else pt.constant(len(labels), dtype="int64")
                model.add_coord(dim, labels, length=length)
        add_likelihood(spec, add_parameters(spec.structure))
    mark(model, Origin(spec))
    return model


def model_for(fit: xr.DataTree, model: pm.Model | None) -> pm.Model:
    """Return the model of a fit: the user's if it matches, or else one built from the fit."""
    spec, settings = Spec.from_fit(fit), settings_of(fit)
    changes = settings["changes"]
    if model is None and changes:
        raise ValueError(
            f"This fit is of a changed model ({', '.join(changes)}), and does not hold the "
            "changes. Pass that model as model=."
        )
    if model is None:
        return assemble(spec)
    origin = {o.block: o for o in origins_of(model)}.get(settings.get("block")) or origin_of(model)
    given, changed = origin.spec, changes_of(model, origin)
    # A fit does not hold a prior for NUTS, which may have taken the place of another variable.
    shapes = [
        {n: v.shape for n, v in replace(s, priors={}).variables.items()} for s in (given, spec)
    ]
    same = shapes[0] == shapes[1] and changed == changes
    if not same or not np.allclose(
        np.r_[given.centre, given.scale], np.r_[spec.centre, spec.scale]
    ):
        raise ValueError("model= is not the model that this fit was sampled from. Pass that one.")
    return model


def model_of(fit: xr.DataTree) -> pm.Model:
    """Build again the model that a fit was sampled from.

    PyMC's own functions need it, for a fit that was loaded from a file or whose buffet
    truncation grew while sampling.

    Parameters
    ----------
    fit : DataTree
        From `sample` or `align`.

    Returns
    -------
    pymc.Model

    Raises
    ------
    ValueError
        If the model had been changed, since a fit does not hold the changes.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> bfa.model_of(fit)["raw_loadings"].type.shape
    (9, 3)
    """
    if changes := settings_of(fit)["changes"]:
        raise ValueError(
            f"This fit is of a changed model ({', '.join(changes)}). Build it again with the "
            "code that made it."
        )
    return assemble(Spec.from_fit(fit))
