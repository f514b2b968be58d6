"""Factors within and between clusters, in plain PyMC. Copy it to start a variant.

uv run models/two_levels.py
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def level_loadings(prefix, p, k, spread):
    """Add one level's loadings, in any rotation, under the prior of `factor_analysis`."""
    loadings = pm.Flat(f"{prefix}raw_loadings", shape=(p, k))
    w = pm.InverseGamma(f"{prefix}loading_variance", 1, 1, shape=p)
    variance = spread**2 * min(0.3, 30 / p)
    lower = pt.linalg.cholesky(np.eye(k) + k / variance * loadings.T / w @ loadings)
    rows = -(p + k) * pt.log(pt.diag(lower)).sum() - k / 2 * pt.log(w).sum()
    pm.Potential(f"{prefix}rows", rows)
    return loadings


def build(x, cluster, k, k_between):
    """Model the complete rows `x`. `cluster` holds 0, 1, ..."""
    (n, p), means = x.shape, pd.DataFrame(x).groupby(cluster).mean().to_numpy()
    # Each level has its own scale, so that its priors suit a small ICC as well as a large one.
    scale = np.sqrt(np.sum((x - means[cluster]) ** 2, axis=0) / (n - len(means)))
    centre, between_scale = means.mean(axis=0), means.std(axis=0, ddof=1)

    with pm.Model() as model:
        within = level_loadings("", p, k, spread=1)
        between = level_loadings("between_", p, k_between, spread=2)
        noise = pm.Exponential("noise_variance", 5, shape=2 * p)
        pm.Potential("noise_floor", -(1e-4 / noise).sum())
        mean = centre + scale * pm.Normal("raw_mean", 0, 3, shape=p)

        scores = pm.Normal("cluster_scores", shape=(len(means), k_between))
        residuals = pm.Normal("cluster_residuals", shape=(len(means), p))
        effects = between_scale * (scores @ between.T + residuals * pt.sqrt(noise[p:]))
        covariance = (within @ within.T + pt.diag(noise[:p])) * np.outer(scale, scale)
        pm.MvNormal("x", mean + effects[cluster], covariance, observed=x)

        variance = between_scale**2 * ((between**2).sum(axis=1) + noise[p:])
        pm.Deterministic("icc", variance / (variance + pt.diag(covariance)))
    return model


if __name__ == "__main__":
    rng, cluster = np.random.default_rng(1), np.arange(400) % 50
    x = 0.7 * rng.normal(size=(400, 1)) + 0.7 * rng.normal(size=(400, 5))
    x += 0.5 * rng.normal(size=(50, 1))[cluster]
    posterior = pm.sample(model=build(x, cluster, 1, 1), random_seed=1)["posterior"]
    print(posterior["icc"].mean(["chain", "draw"]).values.round(2))
