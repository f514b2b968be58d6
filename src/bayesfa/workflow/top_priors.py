"""The log density of a fit's draws under the priors whose parameters are constants.

These are the priors that someone chose. A level below them, such as the loadings given their
learned variance, is part of the model. No term depends on the anchors or the rotation.
"""

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import vectorize_graph

from bayesfa.core.saved import OBSERVED, groups_of, stacked
from bayesfa.models.assembly import current_name, edits_of, origins_of
from bayesfa.models.own_priors import evaluate
from bayesfa.models.prior_density import top_terms
from bayesfa.models.structure import Arrays


def top_log_priors(fit: xr.DataTree, model: pm.Model) -> Arrays:
    """Return the log priors by draw, under their keys in ``priors=`` or else their own names.

    A named block puts its name before its keys.
    """
    posterior, keys, given = groups_of(fit)["posterior"], {}, {}
    scores: set[str] = set()
    for origin in origins_of(model):
        spec, prefix = origin.spec, origin.name(OBSERVED).removesuffix(OBSERVED)
        # A fit names a builder's variables by role, and a block's as the model does.
        names = {
            r: current_name(model, origin.name(r)) if origin.block else r for r in spec.variables
        }
        free = {role: stacked(fit, name) for role, name in names.items() if name in posterior}
        own = top_terms(spec.structure, free)
        edited = edits_of(model, origin)["replaced"]
        for role, variable in spec.variables.items():
            keys[origin.name(role)] = prefix + (variable.key or role)
            if role in own and variable.key not in spec.priors and role not in edited:
                given[origin.name(role)] = own[role]
        # The scores' distribution is a part of the likelihood, and nobody's choice.
        scores |= origin.terms.keys() - keys.keys()
    terms: Arrays = {}
    for rv in model.free_RVs:
        key = keys.get(rv.name, rv.name)
        if rv.name in given:
            terms[key] = terms.get(key, 0) + given[rv.name]
        elif rv.name in posterior and rv.name not in scores and not rvs_in_graph(rv.owner.inputs):
            value, draws = rv.type(), pt.as_tensor(stacked(fit, rv.name).astype(rv.dtype))
            term = evaluate(vectorize_graph(pm.logp(rv, value).sum(), {value: draws}))
            terms[key] = terms.get(key, 0) + term
    return terms
