"""The search for cross-loadings and residual pairs in plain PyMC. Copy it to start a variant.

uv run models/search.py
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


def build(x, pattern):
    """Model the complete rows `x`. Whatever the (item, factor) mask leaves out may be there."""
    (p, k), (items, factors) = pattern.shape, pattern.nonzero()
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)
    outside, pairs = (~pattern).nonzero(), np.triu_indices(p, 1)

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=k)
        free = pm.Normal("free_loadings", 0, pt.sqrt(variance)[factors])
        loadings = pt.zeros((p, k))[items, factors].set(free)
        links = pm.Uniform("raw_factor_corr", -1, 1, shape=k * (k - 1) // 2)
        factor_corr = correlations("valid_links", k, np.triu_indices(k, 1), links)

        # Each candidate is switched on with a probability, and has an SD, that its kind shares.
        share = pm.Beta("departure_share", 0.3, 4, shape=2)
        slab = pm.InverseGamma("departure_variance", 3, 3 * np.array([0.35, 0.3]) ** 2) ** 0.5
        cross_on = pm.Bernoulli("cross_on", share[0], shape=len(outside[0]))
        cross = pm.Normal("cross", 0, slab[0], shape=len(outside[0]))
        loadings = loadings[outside].set(cross_on * cross)
        pair_on = pm.Bernoulli("pair_on", share[1], shape=len(pairs[0]))
        pair = pm.Normal("pair", 0, slab[1], shape=len(pairs[0]))
        residual_corr = correlations("valid_pairs", p, pairs, pair_on * pair)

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
    x[:, 8] += 0.4 * scores[:, 0]
    # PyMC flips the switches one at a time, which mixes far more slowly than the package does.
    on = pm.sample(model=build(x, pattern), random_seed=1)["posterior"]["cross_on"]
    print(np.column_stack([*(~pattern).nonzero(), on.mean(["chain", "draw"])]).round(2))
