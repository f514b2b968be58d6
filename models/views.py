"""Factor analysis of several views, in plain PyMC. Copy this file to start a variant.

uv run models/views.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, views, k):
    """Model the complete rows `x` with `k` factors. `views` has the view of each item."""
    p, centre, scale = x.shape[1], x.mean(axis=0), x.std(axis=0, ddof=1)
    variance = 0.03 * min(0.3, 30 / p) / k  # small, so that a factor can be absent from a view

    with pm.Model() as model:
        loadings = pm.Flat("raw_loadings", shape=(p, k))
        w = pm.InverseGamma("loading_variance", 1, 1, shape=p)
        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("priors", -k / 2 * pt.log(w).sum() - (1e-4 / noise).sum())
        communality = 1 - noise / (noise + (loadings**2).sum(axis=1))
        for view in np.unique(views):
            # The view's own covariance of rows of loadings, integrated out.
            at = np.flatnonzero(views == view)
            lower = pt.linalg.cholesky(np.eye(k) + loadings[at].T / w[at] @ loadings[at] / variance)
            pm.Potential(f"rows_{view}", -(len(at) + k) * pt.log(pt.diag(lower)).sum())
            pm.Deterministic(f"share_{view}", communality[at].mean())
        mean = centre + scale * pm.Normal("raw_mean", 0, 3, shape=p)
        covariance = (loadings @ loadings.T + pt.diag(noise)) * np.outer(scale, scale)
        pm.MvNormal("x", mu=mean, cov=covariance, observed=x)
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    views = np.repeat(["genes", "lipids"], 4)
    x = rng.normal(size=(200, 1)) * (views == "genes") + rng.normal(size=(200, 8))
    draws = pm.sample(model=build(x, views, 1), random_seed=1)["posterior"]
    print(draws["share_genes"].mean().item(), draws["share_lipids"].mean().item())
