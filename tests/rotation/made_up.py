"""Loading matrices and fits with a known truth, made without a sampler."""

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from bayesfa.core import saved as tree
from bayesfa.core.table import Moments, Table
from bayesfa.models import parts
from bayesfa.models.saved_parts import as_settings
from bayesfa.models.spec import Spec


def simple_structure(p=12, k=3, seed=0, cross=0.08):
    """Loadings with one main factor per item, the earlier factors larger."""
    rng = np.random.default_rng(seed)
    loadings = cross * rng.standard_normal((p, k))
    if k:
        main = np.arange(p) * k // p
        loadings[np.arange(p), main] = 0.75 - 0.25 * main / k + rng.uniform(-0.05, 0.05, p)
    return loadings


def correlated(loadings, rho=0.35):
    """The same pattern on correlated factors, expressed on orthogonal ones."""
    k = loadings.shape[1]
    return loadings @ np.linalg.cholesky(rho + (1 - rho) * np.eye(k))


def noisy(loadings, n_draws=120, sd=0.02, seed=1):
    return loadings + sd * np.random.default_rng(seed).standard_normal((n_draws, *loadings.shape))


def spun(draws, seed=2):
    """Each draw times its own random orthogonal matrix, reflections included."""
    k = draws.shape[-1]
    normal = np.random.default_rng(seed).standard_normal((*draws.shape[:-2], k, k))
    return draws @ np.linalg.qr(normal).Q


def shuffled(draws, seed=3):
    """Each draw with its columns in a random order and with random signs."""
    rng = np.random.default_rng(seed)
    k = draws.shape[-1]
    return np.array([draw[:, rng.permutation(k)] * rng.choice([-1, 1], k) for draw in draws])


def fit_of(draws, model="factor_analysis", pattern=None, factor_corr=None, **variables):
    """A two-chain fit that holds these draws of (draw, item, factor)."""
    n_draws, p, k = draws.shape
    communality = ((draws if factor_corr is None else draws @ factor_corr) * draws).sum(axis=2)
    variables = {
        "loadings": (("item", "factor"), draws),
        "uniqueness": (("item",), 1 - communality),
        "variance_explained": (("factor",), (draws**2).mean(axis=1)),
        **variables,
    }
    coords = {
        "chain": [0, 1],
        "draw": np.arange(n_draws // 2),
        "item": [f"x{i + 1}" for i in range(p)],
        "factor": [f"F{j + 1}" for j in range(k)],
    }
    if factor_corr is not None:
        variables["factor_corr"] = (("factor", "factor_"), factor_corr)
        coords["factor_"] = coords["factor"]
    posterior = {
        name: (("chain", "draw", *dims), values.reshape(2, n_draws // 2, *values.shape[1:]))
        for name, (dims, values) in variables.items()
    }
    table = Table(np.array(coords["item"]), moments=Moments(500, np.empty((0, 0))))
    loadings = {"ibp": parts.Buffet(k), "confirmatory": parts.Pattern(k, pattern)}
    noise = parts.Noise(equal_noise=model == "ppca")
    spec = Spec(table, loadings.get(model, parts.Exploratory(k)), noise)
    settings = as_settings(spec.parts) | {
        "changes": [],
        "sampling": {"sampler": "gibbs", "rival": None},
        "data": {"n_obs": 500, "categories": [], "missing_values": None},
    }
    return tree.make_tree({"posterior": xr.Dataset(posterior, coords)}, settings)


def common_part(fit):
    """L Phi L' in every draw."""
    loadings = tree.stacked(fit, "loadings")
    if "factor_corr" in fit["posterior"]:
        return loadings @ tree.stacked(fit, "factor_corr") @ loadings.mT
    return loadings @ loadings.mT


def signed_permutation(loadings, goal):
    """The P for which `loadings @ P` has the order and signs of `goal`."""
    cross = np.asarray(loadings).T @ goal
    rows, columns = linear_sum_assignment(np.abs(cross), maximize=True)
    moves = np.zeros_like(cross)
    moves[rows, columns] = np.sign(cross[rows, columns])
    return moves
