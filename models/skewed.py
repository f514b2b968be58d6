"""Factor analysis of skewed items, in plain PyMC. Copy this file to start a variant.

uv run models/skewed.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

# It bounds the transformation's slope. The package raises it for an item with tied values.
FLOOR = 0.002


def build(x, k):
    """Model complete rows of `x` without ties, with `k` factors in any rotation."""
    p, (low, centre, high) = x.shape[1], np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    u = (x - centre) / (high - low) * 1.3489795

    with pm.Model() as model:
        loadings = pm.Flat("raw_loadings", shape=(p, k))
        w = pm.InverseGamma("loading_variance", 1, 1, shape=p)
        lower = pt.linalg.cholesky(np.eye(k) + k / min(0.3, 30 / p) * loadings.T / w @ loadings)
        rows = -(p + k) * pt.log(pt.diag(lower)).sum() - k / 2 * pt.log(w).sum()
        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("priors", rows - (1e-4 / noise).sum())
        mean = pm.Normal("raw_mean", 0, 3, shape=p)

        # h has the slope 1 / sqrt((1 + skew u)^2 + (tail u)^2 + FLOOR^2), and h(0) = 0.
        skew = pm.Normal("raw_skew", 0, 1.5, shape=p)
        tail = pm.Exponential("raw_skew_tail", 2, shape=p)
        r = pt.sqrt(skew**2 + tail**2)
        width = pt.sqrt(tail**2 + (FLOOR * r) ** 2)
        h = (pt.arcsinh((r**2 * u + skew) / width) - pt.arcsinh(skew / width)) / r
        jacobian = -0.5 * pt.log((1 + skew * u) ** 2 + (tail * u) ** 2 + FLOOR**2)

        responses = pm.MvNormal.dist(mean, loadings @ loadings.T + pt.diag(noise))
        pm.Potential("x", pm.logp(responses, h).sum() + jacobian.sum())
        pm.Deterministic("uniqueness", noise / (noise + (loadings**2).sum(axis=1)))
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    x = np.exp(0.7 * rng.normal(size=(150, 1)) + 0.7 * rng.normal(size=(150, 5)))
    draws = pm.sample(model=build(x, 1), random_seed=1)
    print(draws["posterior"]["uniqueness"].mean(["chain", "draw"]).values.round(2))
