"""A mediation among three factors in plain PyMC. Copy this file to start a variant.

uv run models/paths.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, pattern):
    """Model the complete rows `x`. `pattern` marks the loadings, by (item, factor).

    The first factor acts on the second, and both act on the third. Each has variance 1.
    """
    (p, k), (items, factors) = pattern.shape, pattern.nonzero()
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=k)
        free = pm.Normal("free_loadings", 0, pt.sqrt(variance)[factors])
        loadings = pt.zeros((p, k))[items, factors].set(free)

        a, direct, b = pm.Normal("raw_paths", 0, 1.5, shape=3)
        # What explains a factor must leave it some variance of its own.
        explained = pt.stack([a**2, direct**2 + b**2 + 2 * a * direct * b])
        pm.Potential("valid_paths", pt.switch(explained.max() < 1, 0.0, -np.inf))
        half = pt.zeros((k, k))[*np.triu_indices(k, 1)].set([a, direct + a * b, b + a * direct])
        factor_corr = np.eye(k) + half + half.T

        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("noise_floor", -(1e-4 / noise).sum())
        mean = pm.Normal("raw_mean", 0, 3, shape=p)
        covariance = loadings @ factor_corr @ loadings.T + pt.diag(noise)
        pm.MvNormal("x", centre + scale * mean, covariance * np.outer(scale, scale), observed=x)
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    pattern = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    scores = rng.multivariate_normal(np.zeros(3), 0.4 + 0.6 * np.eye(3), size=400)
    x = 0.7 * scores @ pattern.T + 0.7 * rng.normal(size=(400, 9))
    paths = pm.sample(model=build(x, pattern), random_seed=1)["posterior"]["raw_paths"]
    # A factor's sign is arbitrary, and chains may differ in it.
    print(abs(paths).mean(["chain", "draw"]).values.round(2))
