"""How often 89% intervals cover the truth under the default priors, in small samples.

Usage: python benchmarks/coverage.py {exploratory,confirmatory,wide} [--tables N] [--options JSON]
"""

import argparse
import json
import warnings
from dataclasses import fields, replace
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import bayesfa as bfa
from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.models import parts
from bayesfa.models.spec import Spec
from bayesfa.sampling.gibbs import WarmStart
from bayesfa.sampling.run import refit

ROWS = (30, 100, 300)
# The tables of a cell take these numbers of factors in turn.
FACTORS = {8: (1, 2), 28: (2, 4)}


def population(p, k, cross, rng):
    """Return a pattern with main loadings of 0.4 to 0.85, and factor correlations of 0.1 to 0.5."""
    pattern = rng.uniform(-cross, cross, (p, k))
    pattern[np.arange(p), np.arange(p) % k] = rng.uniform(0.4, 0.85, p)
    rho = rng.uniform(0.1, 0.5)
    corr = rho + (1 - rho) * np.eye(k)
    common = np.sum(pattern @ corr * pattern, axis=1)
    return pattern * np.sqrt(np.minimum(0.85 / common, 1))[:, None], corr


def fitted(n, loadings, chosen, start, args, rng, tune=25):
    """Simulate a table and fit it by one short chain, which forgets its start while it tunes."""
    p, k = loadings.shape
    noise = 1 - np.sum(loadings**2, axis=1)
    values = rng.normal(size=(n, k)) @ loadings.T + rng.normal(size=(n, p)) * np.sqrt(noise)
    for slot, part in chosen.items():
        own = {f.name for f in fields(part)} & set(args.options)
        chosen[slot] = replace(part, **{name: tuple(args.options[name]) for name in own})
    spec = Spec(Table(np.arange(p), values, np.arange(n), np.arange(n)), **chosen)
    start = start | {"noise_variance": np.full(p, 0.5), "raw_mean": np.zeros(p)}
    seed = int(rng.integers(2**31))
    return refit(spec, WarmStart([start]), draws=args.draws, tune=tune, chains=1, seed=seed)[0]


def omega(loadings):
    """Return omega total of the standardised items' sum, from loadings on orthogonal factors."""
    common = np.sum(loadings.sum(axis=-2) ** 2, axis=-1)
    return common / (common + np.sum(1 - np.sum(loadings**2, axis=-1), axis=-1))


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
    return np.mean((lower <= truth) & (truth <= upper))


def shares(fit, pattern, corr, free):
    """Judge a fit, after one order and one set of signs for all its draws."""
    draws, truth = Draws.of(fit), pattern @ np.linalg.cholesky(corr)
    overlap = pattern.T @ draws.loadings.mean(axis=0)
    rows, order = linear_sum_assignment(-np.abs(overlap))
    sign = np.sign(overlap[rows, order])
    result = {
        "loadings": covered((draws.loadings[..., order] * sign)[:, free], pattern[free]),
        "communalities": covered(1 - draws.uniqueness, np.sum(truth**2, axis=1)),
        "omega": covered(omega(draws.standardised()[0]), omega(truth)),
        "omega too low": np.quantile(omega(draws.standardised()[0]), 0.945) < omega(truth),
    }
    if len(corr) > 1:
        pairs = np.triu_indices(len(corr), 1)
        between = draws.factor_corr[:, order][:, :, order] * np.outer(sign, sign)
        result["factor correlations"] = covered(between[:, *pairs], corr[pairs])
    return result


def one_exploratory(n, p, k, args, rng):
    pattern, corr = population(p, k, 0.1, rng)
    loadings = pattern @ np.linalg.cholesky(corr)
    chosen = {"loadings": parts.exploratory(k, len(loadings)), "noise": parts.Noise()}
    fit = fitted(n, loadings, chosen, {"raw_loadings": loadings}, args, rng)
    if k > 1:
        rotated = bfa.rotate(loadings, "oblimin", n_starts=2)
        pattern, corr = np.asarray(rotated.loadings), np.asarray(rotated.factor_corr)
    fit = bfa.align(fit, "oblimin", n_starts=2)
    return shares(fit, pattern, corr, np.ones((p, k), bool))


def one_confirmatory(n, p, k, args, rng):
    pattern, corr = population(p, k, 0.0, rng)
    chosen = {
        "loadings": parts.Pattern(k, {f"f{c}": list(range(c, p, k)) for c in range(k)}),
        "noise": parts.Noise(),
        "factors": parts.Factors(links=list(combinations(range(k), 2)), cholesky=k > 1),
    }
    start = {"free_loadings": np.full(p, 0.6), "column_variance": np.full(k, 0.3)}
    fit = fitted(n, pattern @ np.linalg.cholesky(corr), chosen, start, args, rng)
    return shares(bfa.align(fit), pattern, corr, pattern != 0)


def cells(one, args):
    """The standard errors treat tables, not items, as independent."""
    names = ["loadings", "communalities", "factor correlations", "omega", "omega too low"]
    print(f"| rows | items | {' | '.join(names)} |\n" + "|---" * 7 + "|")
    for n, p in product(args.rows, args.items):
        results = pd.DataFrame(
            one(n, p, FACTORS[p][t % 2], args, np.random.default_rng([args.seed, n, p, t]))
            for t in range(args.tables)
        ).astype(float)
        text = (f"{results[name].mean():.1%} ({100 * results[name].sem():.1f})" for name in names)
        print(f"| {n} | {p} | {' | '.join(text)} |", flush=True)


def wide(args):
    print("| 60 x 1000, factors fitted | true mean communality | estimated |\n|---|---|---|")
    for true, k, size in [(3, 3, 0.5), (5, 5, 0.2), (2, 2, 0.08), (3, 8, 0.3)]:
        rng = np.random.default_rng([args.seed, true, k])
        loadings = rng.normal(size=(1000, k)) * (np.arange(k) < true) * np.sqrt(size / true)
        loadings /= np.sqrt(np.sum(loadings**2, axis=1) + 1 - size)[:, None]
        chosen = {"loadings": parts.exploratory(k, len(loadings)), "noise": parts.Noise()}
        start = {"raw_loadings": rng.normal(0, 0.2, loadings.shape)}
        short = argparse.Namespace(options=args.options, draws=100)
        fits = (fitted(60, loadings, chosen, start, short, rng, tune=200) for _ in range(4))
        estimate = np.mean([1 - Draws.of(fit).uniqueness.mean() for fit in fits])
        print(f"| {k}, of {true} true | {np.sum(loadings**2) / 1000:.3f} | {estimate:.3f} |")


if __name__ == "__main__":
    studies = {
        "exploratory": lambda args: cells(one_exploratory, args),
        "confirmatory": lambda args: cells(one_confirmatory, args),
        "wide": wide,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--tables", type=int, default=300, help="per cell")
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    parser.add_argument("--items", type=int, nargs="+", default=list(FACTORS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--options", type=json.loads, default={}, help="other priors' parameters")
    args = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    for study in args.studies:
        print(f"\n{study}\n")
        studies[study](args)
