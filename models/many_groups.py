"""Many groups whose intercepts all differ a little, and a few a lot, in plain PyMC. One factor.

uv run models/many_groups.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, group):
    """Model the complete rows `x`. `group` holds 0, 1, ..., and no group anchors the factor."""
    p, n_groups = x.shape[1], int(group.max()) + 1
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)

    with pm.Model() as model:
        variance = pm.InverseGamma("column_variance", 0.5, 0.3, shape=1)
        common = pm.Normal("free_loadings", 0, pt.sqrt(variance), shape=p)
        intercept = pm.Normal("raw_mean", 0, 3, shape=p)
        means = pm.Normal("raw_factor_mean", 0, 1.5 / np.sqrt(2), shape=n_groups)
        variances = pm.Gamma("raw_factor_variance", 1.5, 1.5, shape=n_groups)
        noise = pm.Exponential("noise_variance", 5, shape=(p, n_groups))
        pm.Potential("noise_floor", -(1e-4 / noise).sum())

        width = pt.sqrt(pm.InverseGamma("small_variance", 0.5, 0.0002, shape=1))
        small = pm.Normal("raw_small_intercepts", 0, width, shape=(n_groups, p))
        # The first axis has the departures of the loadings, and then those of the intercepts.
        share, shape = pm.Beta("departure_share", 1, 4, shape=2), (2, p, n_groups)
        on = pm.Bernoulli("departure_on", share[:, None, None], shape=shape)
        large = on * pm.Normal("raw_departure", 0, np.reshape([0.3, 0.5], (2, 1, 1)), shape=shape)

        for g in range(n_groups):
            loadings = common + large[0, :, g]
            covariance = variances[g] * pt.outer(loadings, loadings) + pt.diag(noise[:, g])
            mean = centre + scale * (intercept + small[g] + large[1, :, g] + loadings * means[g])
            pm.MvNormal(f"x_{g}", mean, covariance * np.outer(scale, scale), observed=x[group == g])
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    group = np.arange(1000) % 5
    scores = 0.2 * group[:, None] + rng.normal(size=(1000, 1))
    x = rng.normal(0, 0.1, (5, 6))[group] + 0.7 * scores + 0.7 * rng.normal(size=(1000, 6))
    posterior = pm.sample(model=build(x, group), random_seed=1)["posterior"]
    print(np.sqrt(posterior["small_variance"].values).mean().round(2))
