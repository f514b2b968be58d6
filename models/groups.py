"""Scalar invariance across groups, with covariates, in plain PyMC. Copy it to start a variant.

uv run models/groups.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, pattern, group, covariates):
    """Model the complete rows `x`. `group` holds 0, 1, ..., and group 0 is the reference."""
    (p, k), (items, factors), n_groups = pattern.shape, pattern.nonzero(), group.max() + 1
    # One scale for all groups, since scaling within them would erase their differences.
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)
    u = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0, ddof=1)

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=k)
        free = pm.Normal("free_loadings", 0, pt.sqrt(variance)[factors])
        loadings = pt.zeros((p, k))[items, factors].set(free)
        intercept = pm.Normal("raw_mean", 0, 3, shape=p)
        slopes = pm.Normal("raw_slopes", 0, 1, shape=(u.shape[1], k))

        means = pm.Normal("raw_factor_mean", 0, 1.5, shape=(n_groups - 1, k))
        variances = pm.Gamma("raw_factor_variance", 1.5, 1.5, shape=(n_groups - 1, k))
        links = pm.Uniform("raw_factor_corr", -1, 1, shape=(n_groups, k * (k - 1) // 2))
        noise = pm.Exponential("noise_variance", 5, shape=(p, n_groups))
        pm.Potential("noise_floor", -(1e-4 / noise).sum())

        for g in range(n_groups):
            upper = pt.zeros((k, k))[np.triu_indices(k, 1)].set(links[g])
            corr = upper + upper.T + np.eye(k)
            pm.Potential(f"valid_{g}", pt.switch(pt.linalg.eigh(corr)[0].min() > 0, 0, -np.inf))
            spread = loadings * pt.sqrt(variances[g - 1]) if g else loadings
            covariance = (spread @ corr @ spread.T + pt.diag(noise[:, g])) * np.outer(scale, scale)
            scores = u[group == g] @ slopes + (means[g - 1] if g else 0)
            mean = centre + scale * (intercept + scores @ loadings.T)
            pm.MvNormal(f"x_{g}", mean, covariance, observed=x[group == g])
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    pattern, group = np.repeat(np.eye(2, dtype=bool), 3, axis=0), np.arange(400) % 2
    age = rng.normal(size=(400, 1))
    scores = 0.5 * group[:, None] + 0.3 * age + rng.normal(size=(400, 2))
    x = 0.7 * scores @ pattern.T + 0.7 * rng.normal(size=(400, 6))
    posterior = pm.sample(model=build(x, pattern, group, age), random_seed=1)["posterior"]
    # A factor's sign is arbitrary, and chains may differ in it.
    signs = np.sign(posterior["free_loadings"].values[..., None, ::3])
    print((posterior["raw_factor_mean"].values * signs).mean(axis=(0, 1)).round(2))
