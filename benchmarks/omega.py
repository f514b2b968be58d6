"""How often the 89% intervals of `reliability`'s omega total cover the truth, in small samples.

Usage: python -m benchmarks.omega [--tables N] [--rows N ...] [--seed N]
"""

import argparse
import warnings
from itertools import combinations, product

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.core.table import Table
from bayesfa.fits.draws import Draws
from bayesfa.models import parts
from bayesfa.models.spec import Spec
from bayesfa.reliability.shrinkage import common_gain
from bayesfa.reliability.sums import principal_keys
from bayesfa.sampling.gibbs import WarmStart
from bayesfa.sampling.run import refit
from benchmarks.small_factor import simulate

# The tables of a cell take these numbers of factors in turn.
FACTORS = {8: (1, 2), 24: (2, 4), 40: (3, 5)}


def population(p, k, cross, rng):
    """Return a pattern with main loadings of 0.4 to 0.85, and factor correlations of 0.1 to 0.5."""
    pattern = rng.uniform(-cross, cross, (p, k))
    pattern[np.arange(p), np.arange(p) % k] = rng.uniform(0.4, 0.85, p)
    rho = rng.uniform(0.1, 0.5)
    corr = rho + (1 - rho) * np.eye(k)
    common = np.sum(pattern @ corr * pattern, axis=1)
    return pattern * np.sqrt(np.minimum(0.85 / common, 1))[:, None], corr


def omega(loadings):
    """Return omega total of the standardised items' sum, from loadings on orthogonal factors."""
    common = np.sum(loadings.sum(axis=-2) ** 2, axis=-1)
    return common / (common + np.sum(1 - np.sum(loadings**2, axis=-1), axis=-1))


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
    return np.mean((lower <= truth) & (truth <= upper))


def fitted(model, table, k, rng):
    """Fit by one short chain, without the cost of building a PyMC model."""
    (n, p), factors = table.shape, parts.Factors()
    loadings = parts.exploratory(k, p)
    if model == "confirmatory":
        loadings = parts.Pattern(k, {f"f{c}": list(range(c, p, k)) for c in range(k)})
        factors = parts.Factors(links=list(combinations(range(k), 2)), cholesky=k > 1)
    rows = Table(np.arange(p), table.to_numpy(), np.arange(n), np.arange(n))
    start = {
        "raw_loadings": rng.normal(0, 0.3, (p, k)),
        "free_loadings": np.full(p, 0.6),
        "column_variance": np.full(k, 0.3),
        "noise_variance": np.full(p, 0.5),
        "raw_mean": np.zeros(p),
    }
    spec, seed = Spec(rows, loadings, factors=factors), int(rng.integers(2**31))
    return refit(spec, WarmStart([start]), draws=400, tune=50, chains=1, seed=seed)[0]


def judged(model, n, p, k, rng):
    """Judge the sum of all items with their true signs, and with those that the fit suggests."""
    pattern, corr = population(p, k, 0.1 if model == "exploratory" else 0.0, rng)
    truth = pattern @ np.linalg.cholesky(corr)
    draws = Draws.of(fitted(model, simulate(truth, n, rng), k, rng))
    # These are the steps of `reliability`, whose rotations and other measures would take far longer.
    gain = common_gain(draws, np.ones(p), n, pattern != 0 if model == "confirmatory" else None)
    plain, keys = omega(draws.standardised()[0]), principal_keys(draws, np.arange(p))[:, None]
    return {
        "signs stated": covered(gain * plain / (1 + (gain - 1) * plain), omega(truth)),
        "signs from the data": covered(omega(keys * draws.standardised()[0]), omega(keys * truth)),
        "communalities": covered(1 - draws.uniqueness, np.sum(truth**2, axis=1)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200, help="per cell")
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 100])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    print("| model | rows | items | signs stated | signs from the data | communalities |")
    print("|---" * 6 + "|")
    for model, n, p in product(("exploratory", "confirmatory"), args.rows, FACTORS):
        results = pd.DataFrame(
            judged(model, n, p, FACTORS[p][t % 2], np.random.default_rng([args.seed, n, p, t]))
            for t in range(args.tables)
        ).astype(float)
        text = (f"{shares.mean():.1%} ({100 * shares.sem():.1f})" for _, shares in results.items())
        print(f"| {model} | {n} | {p} | {' | '.join(text)} |", flush=True)


if __name__ == "__main__":
    main()
