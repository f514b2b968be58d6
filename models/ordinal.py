"""Factor analysis of ordered categories, in plain PyMC. Copy this file to start a variant.

uv run models/ordinal.py
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(codes, k):
    """Model complete rows of `codes` 0, 1, ..., with `k` factors in any rotation."""
    (n, p), cuts = codes.shape, codes.max()

    with pm.Model() as model:
        loadings = pm.Flat("raw_loadings", shape=(p, k))
        w = pm.InverseGamma("loading_variance", 1, 1, shape=p)
        lower = pt.linalg.cholesky(np.eye(k) + k / min(0.3, 30 / p) * loadings.T / w @ loadings)
        rows = -(p + k) * pt.log(pt.diag(lower)).sum() - k / 2 * pt.log(w).sum()
        noise = pm.Exponential("noise_variance", 5, shape=p)
        pm.Potential("priors", rows - (1e-4 / noise).sum())
        thresholds = pm.Normal(
            "raw_thresholds",
            0,
            2,
            shape=(p, cuts),
            transform=pm.distributions.transforms.ordered,
            initval=np.tile(np.linspace(-1, 1, cuts), (p, 1)),
        )
        # The scores cannot be integrated out in closed form.
        location = pm.Normal("scores", shape=(n, k)) @ loadings.T
        sd = pt.sqrt(noise)
        pm.OrderedProbit(
            "x", location / sd, thresholds / sd[:, None], observed=codes, compute_p=False
        )
        # Only the prior sets the unit of a latent response, so read standardised values.
        pm.Deterministic("uniqueness", noise / (noise + (loadings**2).sum(axis=1)))
    return model


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    codes = np.digitize(rng.normal(size=(150, 1)) + rng.normal(size=(150, 5)), [-1, 0, 1])
    draws = pm.sample(model=build(codes, 1), random_seed=1)
    print(draws["posterior"]["uniqueness"].mean(["chain", "draw"]).values.round(2))
