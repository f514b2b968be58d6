"""Small fits, and the exact predictive density of the model of independent items."""

import json

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp

import bayesfa as bfa
from bayesfa.core.saved import settings_of
from bayesfa.models.parts import Design

QUIET = {"progressbar": False}


def sample(model, draws=250, **options):
    return bfa.sample(model, draws=draws, random_seed=0, **QUIET, **options)


def as_changed(fit, **edits):
    """Return the fit as though NUTS had drawn it from a changed model."""
    changed = fit.copy()
    edits = dict.fromkeys(["priors", "added", "replaced", "fixed"], ()) | (
        edits or {"priors": ["mean"]}
    )
    changed.attrs["bayesfa"] = json.dumps(settings_of(fit) | {"changes": ["some"], "edits": edits})
    return changed


def noise_prior(values):
    """Return a grid of standardised noise variances of `ppca`, and the prior's log mass on it."""
    grid = np.geomspace(0.05, 10, 1500)
    model = bfa.ppca(values, 0)
    return grid, pm.logp(model["noise_variance"], grid).eval(mode="FAST_COMPILE") + np.log(grid)


def exact_elpd(train, test, prior, *, standardize):
    """Return log p(row | train) of each test row under PPCA without factors, by quadrature."""
    (grid, log_mass), (n, p) = prior, train.shape
    scale = train.std(axis=0, ddof=1)
    scale = scale if standardize else np.full(p, np.sqrt(np.mean(scale**2)))
    centred, new = ((rows - train.mean(axis=0)) / scale for rows in (train, test))
    mean_variance = 1 / (n / grid + 1 / Design.mean_sd**2)
    logs = log_mass + p / 2 * np.log(mean_variance) - n * p / 2 * np.log(grid)
    logs = logs - np.sum(centred**2) / 2 / grid
    density = stats.norm.logpdf(new[..., None], 0, np.sqrt(grid + mean_variance)).sum(axis=1)
    return logsumexp(density + logs, axis=1) - logsumexp(logs) - np.log(scale).sum()


def exact_loo(values, *, standardize):
    prior = noise_prior(values)
    return np.concatenate(
        [
            exact_elpd(np.delete(values, i, axis=0), values[[i]], prior, standardize=standardize)
            for i in range(len(values))
        ]
    )
