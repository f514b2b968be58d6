"""Fits whose draws are set by hand, and the dense formulas to hold their results against."""

import numpy as np

from bayesfa.core.saved import make_tree, stacked, store_table
from bayesfa.fits.posterior_group import posterior_of
from bayesfa.models.assembly import spec_of
from bayesfa.models.saved_parts import as_settings


def fit_of(model, seed=0, draws=3, size=0.7):
    """Return a fit of a factor analysis or a PPCA whose free variables are made up."""
    spec, rng = spec_of(model), np.random.default_rng(seed)

    def varied(*shape):
        return rng.normal(size=shape) + 0.1 * rng.normal(size=(1, draws, *shape))

    free = {name: varied(*variable.shape) for name, variable in spec.variables.items()}
    scaled = {
        "raw_loadings": lambda x: size * x,
        "noise_variance": lambda x: 0.5 * np.exp(0.2 * x),
        "loading_variance": np.exp,
        "raw_mean": lambda x: 0.1 * x,
        "raw_skew": lambda x: 0.5 * x,
        "raw_skew_tail": lambda x: 0.2 * np.abs(x),
        "raw_nu": lambda x: 3 * np.exp(0.2 * x),
        "raw_thresholds": lambda x: np.concatenate(
            [
                np.sort(x[..., spec.table.threshold_items == j])
                for j in np.unique(spec.table.threshold_items)
            ],
            axis=-1,
        ),
    }
    posterior = posterior_of(spec, {name: scaled[name](x) for name, x in free.items()})
    groups, data = store_table(spec.table)
    settings = as_settings(spec.parts) | {"changes": [], "edits": {}, "data": data}
    settings["sampling"] = {"sampler": "gibbs"}
    return make_tree(groups | {"posterior": posterior}, settings)


def dense_draws(fit):
    """Yield each draw's mean, the joint scale matrix of (items, scores), and nu."""
    posterior, loadings = fit["posterior"], stacked(fit, "loadings")
    for d, pattern in enumerate(loadings):
        k = pattern.shape[1]
        nu = stacked(fit, "nu")[d] if "nu" in posterior else None
        corr = stacked(fit, "factor_corr")[d] if "factor_corr" in posterior else np.eye(k)
        scale = stacked(fit, "item_sd")[d] * (np.sqrt((nu - 2) / nu) if nu else 1)
        both = np.vstack([scale[:, None] * pattern, np.eye(k)])
        noise = np.append(stacked(fit, "uniqueness")[d] * scale**2, np.zeros(k))
        mean = np.append(stacked(fit, "item_mean")[d], np.zeros(k))
        yield mean, both @ corr @ both.T + np.diag(noise), nu


def dense_moments(fit, row):
    """Return the posterior mean and covariance of (items, scores), given the cells of a row."""
    seen, means, covariances = np.flatnonzero(~np.isnan(row)), [], []
    for mean, joint, nu in dense_draws(fit):
        inverse, residual = np.linalg.inv(joint[np.ix_(seen, seen)]), row[seen] - mean[seen]
        spread = (nu + residual @ inverse @ residual) / (nu + len(seen) - 2) if nu else 1
        means.append(mean + joint[:, seen] @ inverse @ residual)
        covariances.append(spread * (joint - joint[:, seen] @ inverse @ joint[seen]))
    return np.mean(means, axis=0), np.mean(covariances, axis=0) + np.cov(
        means, rowvar=False, ddof=0
    )


def with_gaps(table, seed=0):
    """Return the table with a fifth of its cells and its third row empty."""
    gapped = table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)
    gapped.iloc[2] = np.nan
    return gapped
