"""Equal loadings in plain PyMC. Copy this file to start a variant.

uv run models/equal_loadings.py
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


def build(x, pattern, labels):
    """Model the complete rows `x`. `pattern` marks the loadings, by (item, factor).

    `labels` numbers the marked loadings from 0. Those of one factor with one number are equal.
    """
    (p, k), (items, factors) = pattern.shape, pattern.nonzero()
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)
    # Loadings are equal in the data's units. Each label's unit makes its weights about 1.
    units = np.sqrt(np.bincount(labels) / np.bincount(labels, scale[items] ** -2))
    weights, first = units[labels] / scale[items], np.unique(labels, return_index=True)[1]

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=k)
        free = pm.Normal("free_loadings", 0, pt.sqrt(variance)[factors[first]])
        loadings = pt.zeros((p, k))[items, factors].set(weights * free[labels])
        links = pm.Uniform("raw_factor_corr", -1, 1, shape=k * (k - 1) // 2)
        factor_corr = correlations("valid_links", k, np.triu_indices(k, 1), links)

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
    model = build(x, pattern, np.array([0, 0, 0, 1, 2, 3, 4, 5, 6]))
    free = pm.sample(model=model, random_seed=1)["posterior"]["free_loadings"]
    # A factor's sign is arbitrary, and chains may differ in it.
    print(abs(free).mean(["chain", "draw"]).values.round(2))
