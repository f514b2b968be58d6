"""The log density of a fit's draws under the priors whose parameters are constants.

These are the priors that someone chose. A level below them, such as the loadings given their
learned variance, is part of the model. No term depends on the anchors or the rotation.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import vectorize_graph

from bayesfa.core.saved import groups_of, settings_of, stacked
from bayesfa.models.assembly import spec_of
from bayesfa.models.own_priors import evaluate
from bayesfa.models.parts.part import Arrays
from bayesfa.models.spec import Spec
from bayesfa.models.structured.structure import ROW


def _of_parts(spec: Spec, free: Arrays) -> Arrays:
    return {name: a for part in spec.parts for name, a in part.top_priors(spec, free).items()}


def _of_structure(spec: Spec, free: Arrays) -> Arrays:
    """Return the terms of the loadings that learn their variance, wholly or in part."""
    priors = np.array([parameter.prior for parameter in spec.structure.parameters])
    terms: Arrays = {}
    for name, at in spec.structure.at.items():
        family, mean, sd, link = np.moveaxis(priors[at], -1, 0)
        if family.flat[0] == ROW:
            terms |= spec.loadings.top_priors(spec, free)
        elif link.any() and (fixed := link == 0).any():
            terms[name] = -0.5 * np.sum(((free[name][:, fixed] - mean[fixed]) / sd[fixed]) ** 2, 1)
    return terms


def top_log_priors(fit: xr.DataTree, model: pm.Model) -> Arrays:
    """Return the log priors by draw, under their keys in ``priors=`` or else their own names."""
    spec, posterior = spec_of(model), groups_of(fit)["posterior"]
    free = {name: stacked(fit, name) for name in spec.variables if name in posterior}
    own = _of_structure(spec, free) if spec.is_structured else _of_parts(spec, free)
    edited = settings_of(fit)["edits"].get("replaced", ())
    terms: Arrays = {}
    for rv in model.free_RVs:
        variable = spec.variables.get(rv.name)
        key = (variable and variable.key) or rv.name
        if rv.name in own and key not in spec.priors and rv.name not in edited:
            terms[key] = terms.get(key, 0) + own[rv.name]
        elif rv.name in posterior and not rvs_in_graph(rv.owner.inputs):
            value, draws = rv.type(), pt.as_tensor(stacked(fit, rv.name))
            term = evaluate(vectorize_graph(pm.logp(rv, value).sum(), {value: draws}))
            terms[key] = terms.get(key, 0) + term
    return terms
