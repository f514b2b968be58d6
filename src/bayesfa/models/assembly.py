"""From a `Spec` to its PyMC model, and back, with whatever the user has changed since."""

from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayesfa.core.saved import OBSERVED, SAVED_DIMS
from bayesfa.models.spec import Spec
from bayesfa.models.structured.checks import check_structure
from bayesfa.models.structured.graph import add_structure

_WORDS = {"priors": "the prior of", "added": "added", "replaced": "replaced"}
# The dimensions of a fit that no free variable has.
_REPORTED = ("factor", "higher_factor", "pair", "searched_pair", "group", "covariate")


@dataclass(eq=False)
class _Origin:
    """Tags a model's likelihood. Unlike an attribute of the model, a tag survives `pm.do`."""

    spec: Spec
    terms: dict[str, tuple[Any, ...]]


def _terms(model: pm.Model) -> dict[str, tuple[Any, ...]]:
    """Return the objects that define each term of the model's density."""
    return {
        v.name: (v, *v.owner.inputs, model.rvs_to_values.get(v), model.rvs_to_transforms.get(v))
        for v in model.basic_RVs + model.potentials
    }


def _origin(model: pm.Model) -> _Origin:
    for variable in model.named_vars.values() if isinstance(model, pm.Model) else ():
        if hasattr(variable.tag, "bayesfa"):
            return variable.tag.bayesfa
    raise TypeError(
        "Expected a model from bayesfa.factor_analysis, ppca, ibp or confirmatory, got another "
        f"{type(model).__name__}. Sample a model of your own with pymc.sample."
    )


def spec_of(model: pm.Model) -> Spec:
    """Return the `Spec` that a model was built from."""
    return _origin(model).spec


def edits_of(model: pm.Model) -> dict[str, list[str]]:
    """Name the variables in which a model differs from what its `Spec` alone would give.

    "fixed" are parameters that `pm.do` or `pm.observe` has set, and "outcomes" added data.
    """
    origin, now = _origin(model), _terms(model)
    free, own = {v.name for v in model.free_RVs}, {*origin.spec.variables, OBSERVED}
    return {
        "priors": list(origin.spec.priors),
        "added": [name for name in now if name not in origin.terms],
        "replaced": [
            name
            for name, before in origin.terms.items()
            if list(map(id, now.get(name, ()))) != list(map(id, before))
        ],
        "fixed": [
            n for n in origin.spec.variables if n not in free or f"do_{n}" in model.named_vars
        ],
        "outcomes": [v.name for v in model.observed_RVs if v.name not in own],
    }


def changes_of(model: pm.Model) -> list[str]:
    """Say in words how a model's density was changed."""
    edits = edits_of(model)
    return [f"{words} {name}" for kind, words in _WORDS.items() for name in edits[kind]]


def add_to_model(spec: Spec) -> pt.TensorVariable:
    """Add the parts to the open model, and return the likelihood."""
    if spec.is_structured:
        check_structure(spec, spec.structure)
        return add_structure(spec, spec.structure)
    shape = (spec.table.n_items, max(spec.k, 1))
    loadings = pt.specify_shape(spec.factors.build(spec, spec.loadings.build(spec)), shape)
    loadings, noise = spec.noise.build(spec, loadings)
    return spec.response.build(spec, spec.design.build(spec), loadings, noise)


def assemble(spec: Spec) -> pm.Model:
    """Build the PyMC model."""
    coords = spec.coords | ({} if spec.table.values is None else {"obs": spec.table.obs})
    # model=None keeps it out of any model that the caller has open.
    with pm.Model(model=None) as model:
        for dim, labels in coords.items():
            if dim not in _REPORTED:
                # PyMC draws anew what has a variable dimension that it does not find in a fit.
                length = pt.constant(len(labels), dtype="int64") if dim in SAVED_DIMS else None
                model.add_coord(dim, labels, length=length)
        observed = add_to_model(spec)
    observed.tag.bayesfa = _Origin(spec, _terms(model))
    return model
