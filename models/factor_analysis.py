"""Exploratory factor analysis in plain PyMC. Copy this file to start a variant.

uv run models/factor_analysis.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, anchors):
    """Model the complete rows `x`, with one factor for each of the `anchors` (column positions)."""
    p, k = x.shape[1], len(anchors)
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)
    free = np.ones((p, k), dtype=bool)
    free[anchors] = np.tri(k, k, -1, dtype=bool)

    with pm.Model() as model:
        # Row j of the loadings is N(0, w_j Omega). Integrating out an inverse-Wishart Omega, and
        # rotating onto the anchors, leaves the potential.
        w = pm.InverseGamma("loading_variance", 1, 1, shape=p)
        diagonal = pm.HalfFlat("diagonal", shape=k)
        below = pm.Flat("below", shape=int(free.sum()))
        loadings = pt.zeros((p, k))[free.nonzero()].set(below)[anchors, np.arange(k)].set(diagonal)
        loadings = pm.Deterministic("raw_loadings", loadings)
        lower = pt.linalg.cholesky(np.eye(k) + k / min(0.3, 30 / p) * loadings.T / w @ loadings)
        rows = -(p + k) * pt.log(pt.diag(lower)).sum() - k / 2 * pt.log(w).sum()
        pm.Potential("loading_prior", rows + (np.arange(k)[::-1] * pt.log(diagonal)).sum())

        # An exponential prior that vanishes at zero.
        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("noise_floor", -(1e-4 / noise).sum())

        mean = pm.Normal("raw_mean", 0, 3, shape=p)
        covariance = (loadings @ loadings.T + pt.diag(noise)) * np.outer(scale, scale)
        pm.MvNormal("x", centre + scale * mean, covariance, observed=x)
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    truth = np.kron(np.eye(2), [[0.8], [0.7], [0.6]])
    x = rng.normal(size=(300, 2)) @ truth.T + 0.7 * rng.normal(size=(300, 6))
    draws = pm.sample(model=build(x, anchors=[0, 3]), random_seed=1)
    print(draws["posterior"]["raw_loadings"].mean(["chain", "draw"]).values.round(2))
