"""Draws from a buffet's prior, of only what its count of factors depends on."""

import numpy as np
import pymc as pm

from bayesfa.models.float64 import double_precision
from bayesfa.models.graph import declare
from bayesfa.models.parts import Buffet
from bayesfa.models.prior_density import normal_variances
from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays
from bayesfa.models.vague import draw_variances


def prior_variances(spec: Spec, n: int, rng: np.random.Generator) -> Arrays:
    """Draw the variances of the columns and of the noise."""
    coords = {dim: range(len(labels)) for dim, labels in spec.coords.items()}
    with double_precision(), pm.Model(coords=coords, model=None):
        names = ("column_variance", "noise_variance")
        variances = {name: declare(name, spec.variables[name], {}) for name in names}
    return draw_variances(variances, n, rng)


def _prior_mask(part: Buffet, n: int, p: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """Draw n masks of p rows and k columns. Columns that are empty in all of them are left out."""
    shape, rate = part.concentration
    concentration = np.maximum(rng.gamma(shape, 1 / rate, (n, 1)), np.finfo(float).tiny * k)
    sizes = -np.sort(-rng.binomial(p, rng.random((n, k)) ** (k / concentration)), axis=1)
    used = max(1, int(sizes.any(axis=0).sum()))
    return rng.permuted(np.arange(p)[:, None] < sizes[:, None, :used], axis=1)


def prior_draws(spec: Spec, variances: Arrays, rng: np.random.Generator) -> Arrays:
    """Draw the mask and the weights, with the columns that borrow as full ones after the others."""
    part, (n, p) = spec.loadings, variances["noise_variance"].shape
    assert isinstance(part, Buffet)
    m, mask = part.n_borrowing, _prior_mask(part, n, p, spec.k - part.n_borrowing, rng)
    k = mask.shape[2]
    kept = {"column_variance": variances["column_variance"][..., :k]}
    sd = normal_variances(spec.with_loadings(n_factors=k).structure, "raw_loadings", kept) ** 0.5
    weights = rng.normal(0, sd).reshape(n, p, k)
    if part.borrowed_moments:
        picked = _prior_mask(part, n, m, m, rng)
        sd = variances["column_variance"][:, None, -picked.shape[2] :] ** 0.5
        borrowing = rng.normal(*part.borrowed_moments, (n, p, m)) @ rng.normal(0, sd * picked)
        mask, weights = np.dstack([mask, borrowing != 0]), np.dstack([weights, borrowing])
    return {"mask": mask, "raw_loadings": weights, "noise_variance": variances["noise_variance"]}
