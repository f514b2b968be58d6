"""One small fit of each kind, sampled once for the tests of the summary, fit and reliability."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.core.saved import groups_of, make_tree, settings_of

PATTERN = {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}
ORDINAL = ["x1", "x4", "x7"]


def sampled(model, draws=300, random_seed=1, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        return bfa.sample(model, draws=draws, random_seed=random_seed, progressbar=False, **options)


def simulated(loadings, n, seed=0):
    rng, (p, k) = np.random.default_rng(seed), loadings.shape
    noise = np.sqrt(1 - (loadings**2).sum(axis=1))
    return rng.normal(size=(n, k)) @ loadings.T + rng.normal(size=(n, p)) * noise


@cache
def data_of(kind):
    table, rng = bfa.datasets.holzinger_swineford(), np.random.default_rng(0)
    if kind == "gaps":
        table = table.mask(rng.random(table.shape) < 0.1)
        table.iloc[:2] = np.nan
    elif kind == "student_t":
        table.iloc[:15] += rng.normal(size=(15, 9)) * 10
    elif kind == "mixed":
        table[ORDINAL] = table[ORDINAL].apply(pd.qcut, q=3, labels=False)
    elif kind == "one":
        table = pd.DataFrame(table.to_numpy(), columns=np.arange(9)[::-1] * 10)
    elif kind == "covariance":
        table = bfa.Covariance(table.cov(), len(table))
    elif kind == "wide":
        table = pd.DataFrame(simulated(np.kron(np.eye(2), np.full((30, 1), 0.7)), 40))
    return table


MODELS = {
    "none": lambda data: bfa.factor_analysis(data, 0),
    "one": lambda data: bfa.factor_analysis(data, 1),
    "too_many": lambda data: bfa.factor_analysis(data, 5),
    "ppca": lambda data: bfa.ppca(data, 3),
    "buffet": bfa.ibp,
    "confirmatory": lambda data: bfa.confirmatory(data, PATTERN),
    "cross_loadings": lambda data: bfa.confirmatory(data, PATTERN, cross_loadings=True),
    "orthogonal": lambda data: bfa.confirmatory(data, PATTERN, correlated=False),
    "gaps": lambda data: bfa.factor_analysis(data, 3),
    "covariance": lambda data: bfa.factor_analysis(data, 3),
    "student_t": lambda data: bfa.factor_analysis(data, 3, likelihood="student_t"),
    "mixed": lambda data: bfa.factor_analysis(data, 3, ordinal=ORDINAL),
    "wide": lambda data: bfa.factor_analysis(data, 2),
}


@cache
def fit_of(kind):
    # A given `tune` spares the repeat of a run that mixes slowly.
    options = {"draws": 1000} if kind == "buffet" else {"tune": 100}
    return sampled(MODELS[kind](data_of(kind)), **options)


def edited(fit, settings=None, **groups):
    return make_tree(groups_of(fit) | groups, settings_of(fit) | (settings or {}))


def implied(fit):
    """Return the (draw, item, item) correlations."""
    posterior = fit["posterior"]
    loadings = posterior["loadings"].to_numpy()
    corr = posterior["factor_corr"].to_numpy() if "factor_corr" in posterior else None
    common = (loadings if corr is None else loadings @ corr) @ loadings.mT
    p = loadings.shape[2]
    return np.where(np.eye(p, dtype=bool), 1, common.reshape(-1, p, p))
