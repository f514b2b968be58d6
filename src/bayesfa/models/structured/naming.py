"""From the parameters of a structure to free variables with labelled dimensions."""

from typing import TYPE_CHECKING

import numpy as np

from bayesfa.models.parts.part import Arrays, Variable
from bayesfa.models.structured.structure import Structure

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

# In the order of their declaration.
_VARIABLES = {
    "column_variance": Variable(("column",), "column_variance", positive=True),
    "raw_loadings": Variable(("loading_row", "column"), "loadings"),
    "free_loadings": Variable(("free_loading",), "loadings"),
    "loading_ratio": Variable(("loading_label",)),
    "raw_higher_loadings": Variable(("higher_loading",)),
    "raw_factor_corr": Variable(("factor_pair",)),
    "raw_factor_variance": Variable(("group_factor",), positive=True),
    "noise_variance": Variable(("noise_term",), "noise_variance", positive=True),
    "raw_residual_corr": Variable(("residual_pair",)),
    "raw_mean": Variable(("mean_term",), "mean"),
    "raw_effects": Variable(("effect",)),
    "raw_factor_mean": Variable(("factor_mean_term",)),
    "raw_slopes": Variable(("slope",)),
    "raw_thresholds": Variable(("threshold_term",)),
    "raw_nu": Variable((), "nu", positive=True),
    "departure_share": Variable(("departure_kind",)),
    "departure_variance": Variable(("learned_kind",), positive=True),
    "raw_departure": Variable(("departure_term",)),
}


def name_variables(spec: "Spec", into: Structure) -> None:
    """Gather the parameters. A variable with one entry for each item or threshold is over those."""
    usual = {"item": spec.table.items.astype(str)}
    usual["threshold"] = spec.part_coords.get("threshold", np.empty(0))
    for name, variable in _VARIABLES.items():
        at = np.flatnonzero([parameter.variable == name for parameter in into.parameters])
        if not len(at):
            continue
        at = at.reshape([(), (-1,), (-1, spec.k)][len(variable.dims)])
        if variable.dims and name != "column_variance":
            labels = np.array([into.parameters[i].label for i in at.reshape(len(at), -1)[:, 0]])
            dim = next((d for d, known in usual.items() if np.array_equal(labels, known)), None)
            if dim is None:
                into.coords[variable.dims[0]] = labels
            variable = variable._replace(dims=(dim or variable.dims[0], *variable.dims[1:]))
        into.variables[name], into.at[name] = variable, at
    if into.candidates:
        first = (into.parameters[c.members[0]].label for c in into.candidates)
        into.coords["candidate"] = np.array([label.removesuffix(" [0]") for label in first])
        into.variables["departure_on"] = Variable(("candidate",), dtype=np.int8)
    into.coords |= _reported_coords(spec)


def _reported_coords(spec: "Spec") -> Arrays:
    """Return the labels of the dimensions that only the standardised variables have."""
    options, items = spec.options, spec.table.items.astype(str)
    coords = {
        "pair": [" ~~ ".join(items[list(p)]) for p in options.get("residual_pairs", ())],
        "searched_pair": [" ~~ ".join(items[list(p)]) for p in options.get("searched_pairs", ())],
        "group": options.get("groups", ()),
        "higher_factor": list(options.get("higher", ())),
        "covariate": options.get("regressors", ())[: options.get("n_covariates", 0)],
    }
    return {dim: np.array(labels) for dim, labels in coords.items() if len(labels)}
