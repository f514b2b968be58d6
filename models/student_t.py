"""Factor analysis with Student-t rows, in plain PyMC. Copy this file to start a variant.

uv run models/student_t.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, k):
    """Model the complete rows `x` with `k` factors, in any rotation."""
    p, centre = x.shape[1], np.median(x, axis=0)
    scale = np.quantile(np.abs(x - centre), 0.8, axis=0) / 1.2816  # an SD that ignores outliers

    with pm.Model() as model:
        loadings = pm.Flat("raw_loadings", shape=(p, k))
        w = pm.InverseGamma("loading_variance", 1, 1, shape=p)
        lower = pt.linalg.cholesky(np.eye(k) + k / min(0.3, 30 / p) * loadings.T / w @ loadings)
        rows = -(p + k) * pt.log(pt.diag(lower)).sum() - k / 2 * pt.log(w).sum()
        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("priors", rows - (1e-4 / noise).sum())
        mean = centre + scale * pm.Normal("raw_mean", 0, 3, shape=p)
        nu = pm.Deterministic("nu", 2 + pm.Gamma("raw_nu", 2, 0.1))
        spread = (loadings @ loadings.T + pt.diag(noise)) * np.outer(scale, scale)
        pm.MvStudentT("x", nu=nu, mu=mean, scale=spread, observed=x)
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    x = rng.normal(size=(300, 1)) + rng.normal(size=(300, 5))
    x /= np.sqrt(rng.chisquare(5, size=(300, 1)) / 5)
    print(pm.sample(model=build(x, 1), random_seed=1)["posterior"]["nu"].mean().item())
