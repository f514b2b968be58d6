"""Correlated residuals in plain PyMC. Copy this file to start a variant.

uv run models/residual_pairs.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def correlations(name, size, pairs, values):
    """Return the matrix with these correlations, and rule out the values that make it invalid."""
    half = pt.zeros((size, size))[*pairs].set(values)
    matrix = np.eye(size) + half + half.T
    pm.Potential(name, pt.switch(pt.linalg.eigh(matrix)[0].min() > 0, 0.0, -np.inf))
    return matrix


def build(x, pattern, pairs):
    """Model the complete rows `x`, with an (item, factor) mask and a list of pairs of items."""
    (p, k), (items, factors) = pattern.shape, pattern.nonzero()
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=k)
        free = pm.Normal("free_loadings", 0, pt.sqrt(variance)[factors])
        loadings = pt.zeros((p, k))[items, factors].set(free)
        links = pm.Uniform("raw_factor_corr", -1, 1, shape=k * (k - 1) // 2)
        factor_corr = correlations("valid_links", k, np.triu_indices(k, 1), links)
        named = pm.Uniform("raw_residual_corr", -1, 1, shape=len(pairs))
        residual_corr = correlations("valid_pairs", p, np.transpose(pairs), named)

        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("noise_floor", -(1e-4 / noise).sum())
        mean = pm.Normal("raw_mean", 0, 3, shape=p)
        covariance = loadings @ factor_corr @ loadings.T + residual_corr * pt.sqrt(
            pt.outer(noise, noise)
        )
        pm.MvNormal("x", centre + scale * mean, covariance * np.outer(scale, scale), observed=x)
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    pattern = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    scores = rng.multivariate_normal(np.zeros(3), 0.4 + 0.6 * np.eye(3), size=400)
    x = 0.7 * scores @ pattern.T + 0.7 * rng.normal(size=(400, 9))
    x[:, [0, 3]] += 0.5 * rng.normal(size=(400, 1))
    posterior = pm.sample(model=build(x, pattern, [(0, 3)]), random_seed=1)["posterior"]
    print(posterior["raw_residual_corr"].mean(["chain", "draw"]).values.round(2))
