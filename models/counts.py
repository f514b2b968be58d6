"""Factor analysis of counts, in plain PyMC. Copy this file to start a variant.

uv run models/counts.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(counts, offset, k, centre, scale):
    """Model complete rows of `counts`, whose `offset` is each row's log exposure.

    `centre` and `scale` are a rough mean and SD of each item's log rates, which set the priors. The
    package fits them to each item alone.
    """
    n, p = counts.shape

    with pm.Model() as model:
        loadings = pm.Flat("raw_loadings", shape=(p, k))
        w = pm.InverseGamma("loading_variance", 1, 1, shape=p)
        lower = pt.linalg.cholesky(np.eye(k) + k / min(0.3, 30 / p) * loadings.T / w @ loadings)
        rows = -(p + k) * pt.log(pt.diag(lower)).sum() - k / 2 * pt.log(w).sum()
        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("priors", rows - (1e-4 / noise).sum())
        mean = pm.Normal("raw_mean", 0, 3, shape=p)
        # Neither the scores nor the log rates can be integrated out in closed form.
        location = mean + pm.Normal("scores", shape=(n, k)) @ loadings.T
        log_rates = pm.Normal("log_rates", centre + scale * location, scale * pt.sqrt(noise))
        pm.Poisson("x", pt.exp(offset[:, None] + log_rates), observed=counts)
        pm.Deterministic("uniqueness", noise / (noise + (loadings**2).sum(axis=1)))
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    offset = rng.normal(0, 0.5, 150)
    responses = 2 + 0.7 * rng.normal(size=(150, 1)) + 0.7 * rng.normal(size=(150, 5))
    counts = rng.poisson(np.exp(offset[:, None] + responses))
    logs = np.log(counts + 0.5) - offset[:, None]
    draws = pm.sample(model=build(counts, offset, 1, logs.mean(0), logs.std(0)), random_seed=1)
    print(draws["posterior"]["uniqueness"].mean(["chain", "draw"]).values.round(2))
