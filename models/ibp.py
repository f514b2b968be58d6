"""The Indian buffet factor model in plain PyMC. Copy this file to start a variant.

uv run models/ibp.py

It draws from the prior only: PyMC's own steps mix too slowly on the mask to be of use.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(x, columns):
    """Model the complete rows `x`, with the mask truncated at so many `columns`."""
    p = x.shape[1]
    centre, scale = x.mean(axis=0), x.std(axis=0, ddof=1)

    with pm.Model() as model:
        alpha = pm.Gamma("concentration", 1, 1)
        # Beta(alpha / K, 1), in a form whose draws do not fail for a tiny alpha.
        uniform = pm.Uniform("uniform", shape=columns)
        mask = pm.Bernoulli("mask", uniform ** (columns / alpha), shape=(p, columns))
        variance = pm.InverseGamma("column_variance", 1.5, 0.15, shape=columns)
        loadings = mask * pm.Normal("raw_loadings", 0, pt.sqrt(variance), shape=(p, columns))

        noise = pm.Exponential("noise_variance", 1, shape=p)
        pm.Potential("noise_floor", -(1e-4 / noise).sum())
        mean = pm.Normal("raw_mean", 0, 3, shape=p)
        covariance = (loadings @ loadings.T + pt.diag(noise)) * np.outer(scale, scale)
        pm.MvNormal("x", centre + scale * mean, covariance, observed=x)
    return model


if __name__ == "__main__":
    x = np.random.default_rng(1).normal(size=(100, 9))
    masks = pm.draw(build(x, columns=8)["mask"], draws=2000, random_seed=1)
    print(
        "Columns of three or more items:", np.bincount((masks.sum(axis=1) > 2).sum(axis=1)) / 2000
    )
