"""A structure as a PyMC model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfa.core.saved import OBSERVED
from bayesfa.models import distributions, likelihoods
from bayesfa.models.parts.part import declare
from bayesfa.models.structured import structure as s
from bayesfa.models.structured.structure import Structure

if TYPE_CHECKING:
    from bayesfa.models.spec import Spec

_FAMILIES = {
    s.NORMAL: pm.Normal,
    s.UNIFORM: pm.Uniform,
    s.GAMMA: pm.Gamma,
    s.INVERSE_GAMMA: pm.InverseGamma,
    s.BETA: pm.Beta,
}


def _declare(spec: "Spec", structure: Structure, name: str, theta: Any) -> Any:
    """Add one free variable. `theta` holds those before it."""
    at, options = structure.at[name], spec.options
    priors = np.array([parameter.prior for parameter in structure.parameters])[at]
    family, first, second, link = np.moveaxis(priors, -1, 0)
    if name == "noise_variance":
        return spec.noise.declare(spec)
    if name == "raw_thresholds":
        owners = np.repeat(np.arange(len(structure.cuts)), [len(c.members) for c in structure.cuts])
        return declare(spec, name, distributions.thresholds, owners, options["threshold_sd"])
    if family.flat[0] == s.ROW:
        prior = options["loading_prior"], options["anchors"]
        return declare(spec, name, distributions.learned_loadings, *prior)
    if link.any():
        second = pt.switch(link > 0, pt.sqrt(theta[link.astype(int)]), second)
    return declare(spec, name, _FAMILIES[int(family.flat[0])], first, second)


def _matrices(spec: "Spec", structure: Structure) -> dict[str, Any]:
    theta = pt.constant(1.0 * (np.arange(len(structure.parameters)) == s.ONE))
    for name, at in structure.at.items():
        value = _declare(spec, structure, name, theta)
        if name == "raw_departure":
            shares = theta[np.array([structure.shares[c.kind] for c in structure.candidates])]
            value *= declare(spec, "departure_on", pm.Bernoulli, shares)[structure.gates()]
        theta = theta[at].set(value)
    cell, weight, a, b = structure.columns()
    return structure.split(pt.zeros(structure.size)[cell].inc(weight * theta[a] * theta[b]))


def _require_valid(structure: Structure, matrices: dict[str, Any], name: str) -> None:
    """Keep correlations positive definite, unless lying between -1 and 1 already does that."""
    rows = [t.index_[:2] for t in structure.terms if t.matrix == name]
    if any(rows.count(row) > 2 for row in set(rows)):
        smallest = pt.linalg.eigh(matrices[name])[0].min()
        pm.Potential(f"valid_{name}", pt.switch(smallest > 0, 0.0, -np.inf))


def _low_rank(structure: Structure, matrices: dict[str, Any]) -> tuple[Any, Any]:
    """Return by group the L and D of the covariance L L' + D, with columns for the pairs."""
    (n, p, k), m, noise = structure.shapes["loadings"], len(structure.paired), matrices["noise"]
    columns = [] if k or m else [pt.zeros((n, p, 1))]
    if k:
        columns += [
            matrices["loadings"] @ pt.linalg.cholesky(structure.factor_covariance(matrices))
        ]
    if m:
        # This is below the smallest eigenvalue, so it can be left on the diagonal.
        own = 1 / pt.diagonal(pt.linalg.inv(matrices["pairs"]), 0, 1, 2).sum(axis=1, keepdims=True)
        shared = pt.linalg.cholesky(matrices["pairs"] - own[..., None] * np.eye(m))
        columns += [pt.sqrt(noise)[..., None] * (np.eye(p)[:, structure.paired] @ shared)]
        noise = noise[:, structure.paired].set(noise[:, structure.paired] * own)
    return pt.specify_shape(pt.concatenate(columns, axis=2), (n, p, max(k + m, 1))), noise


def add_structure(spec: "Spec", structure: Structure) -> pt.TensorVariable:
    """Add the structure to the open model, and return the likelihood."""
    table, matrices, p = spec.table, _matrices(spec, structure), spec.table.n_items
    _require_valid(structure, matrices, "pairs")
    _require_valid(structure, matrices, "links")
    (loadings, noise), effects = _low_rank(structure, matrices), matrices["effects"]
    effects = effects[..., :p] + (effects[..., p:] @ matrices["loadings"].mT if spec.k else 0.0)
    if table.values is None:
        total = sum(
            likelihoods.reduced_logp(rows, effects[g], loadings[g], noise[g])
            - rows.n * np.log(spec.scale).sum()
            for g, rows in enumerate(spec.group_rows)
        )
        return pm.Potential(OBSERVED, total)
    group = spec.group_of_rows
    mean = (spec.design.matrix(table)[..., None] * effects[group]).sum(axis=1)
    mean, noise = spec.centre + spec.scale * mean, spec.scale**2 * noise
    loadings = pt.specify_shape(spec.scale[:, None] * loadings, loadings.type.shape)
    if not table.categories:
        nu = 2 + pm.modelcontext(None)["raw_nu"] if "raw_nu" in structure.at else None
        return likelihoods.continuous_rows(table.values, mean, loadings, noise, nu, group)
    scores = pm.Normal("scores", shape=(table.n_obs, loadings.type.shape[2]))
    mean += (loadings[group] * scores[:, None, :]).sum(axis=-1)
    cuts = matrices["thresholds"][group]
    return likelihoods.ordinal_rows(table.values, spec.owners, mean, noise[group], cuts)
