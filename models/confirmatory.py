"""Confirmatory factor analysis in plain PyMC. Copy this file to start a variant.

uv run models/confirmatory.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, pattern):
    """Model the complete rows `x`. `pattern` marks the free loadings, by (item, factor)."""
    (p, k), (items, factors) = pattern.shape, pattern.nonzero()
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=k)
        free = pm.Normal("free_loadings", 0, pt.sqrt(variance)[factors])
        corr_cholesky = pm.LKJCorr("corr_cholesky", n=k, eta=1)
        whitened = pt.zeros((p, k))[items, factors].set(free) @ corr_cholesky

        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("noise_floor", -(1e-4 / noise).sum())
        mean = pm.Normal("raw_mean", 0, 3, shape=p)
        covariance = (whitened @ whitened.T + pt.diag(noise)) * np.outer(scale, scale)
        pm.MvNormal("x", centre + scale * mean, covariance, observed=x)
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    pattern = np.repeat(np.eye(2, dtype=bool), 3, axis=0)
    scores = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], size=300)
    x = 0.7 * scores @ pattern.T + 0.7 * rng.normal(size=(300, 6))
    free = pm.sample(model=build(x, pattern), random_seed=1)["posterior"]["free_loadings"]
    # A factor's sign is arbitrary, and chains may differ in it.
    print(abs(free).mean(["chain", "draw"]).values.round(2))
