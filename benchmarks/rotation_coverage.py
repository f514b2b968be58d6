"""Bias of oblique rotations' factor correlations, and how often 89% intervals cover the truth.

The truth is the same rotation of the population's loadings. Each table is sampled once.

Usage: python benchmarks/rotation_coverage.py --bfi bfi.csv --cache /tmp/draws
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.rotation import attenuation
from bayesfa.rotation.matching import assign
from bayesfa.rotation.matrix import Rotation

# Items, factors, the correlation between factors, and the second loading of every fourth item.
SIMULATED = [
    (8, 2, 0.3, 0.0),
    (12, 3, 0.6, 0.0),
    (15, 3, 0.0, 0.0),
    (18, 3, 0.4, 0.3),
    (28, 4, 0.4, 0.0),
    (40, 5, 0.3, 0.3),
]
LIMITS = [0.055, 0.945]
MAIN_LOADING = 0.4


class Population(NamedTuple):
    """Loadings on orthogonal factors, and the rows to draw from if they are not normal."""

    name: str
    loadings: np.ndarray
    rows: np.ndarray | None = None


def simulated(p: int, k: int, rho: float, second: float) -> Population:
    """Main loadings run from 0.5 to 0.75."""
    items, pattern = np.arange(p), np.zeros((p, k))
    main = items * k // p
    pattern[items, main] = np.random.default_rng(p).permutation(np.linspace(0.5, 0.75, p))
    pattern[items[::4], (main[::4] + 1) % k] = second
    name = f"{p} items, {k} factors, r = {rho}" + ", cross-loadings" * (second > 0)
    return Population(name, pattern @ np.linalg.cholesky(rho + (1 - rho) * np.eye(k)))


def from_bfi(path: Path) -> list[Population]:
    """The complete rows of the 25 items, and normal rows from their five factors."""
    rows = pd.read_csv(path).iloc[:, :25].dropna()
    loadings = bfa.classical.maximum_likelihood(rows, 5).loadings.to_numpy()
    return [
        Population("bfi, normal rows", loadings),
        Population("bfi, real rows", loadings, rows.to_numpy(float)),
    ]


def raw_draws(population: Population, n: int, seed: int, cache: Path | None) -> np.ndarray:
    """Draw a table, and return the loadings of one chain."""
    file = cache and cache / f"{population.name}, {n} rows, seed {seed}.npy"
    if file and file.exists():
        return np.load(file)
    loadings = population.loadings
    p, k = loadings.shape
    rng = np.random.default_rng([p, n, seed])
    if population.rows is None:
        noise_sd = np.sqrt(1 - (loadings**2).sum(axis=1))
        rows = rng.standard_normal((n, k)) @ loadings.T + rng.standard_normal((n, p)) * noise_sd
    else:
        rows = rng.choice(population.rows, n)
    model = bfa.factor_analysis(rows, k)
    fit = bfa.sample(model, draws=300, chains=1, cores=1, random_seed=seed, progressbar=False)
    draws = stacked(fit, "loadings")
    if file:
        np.save(file, draws)
    return draws


def covered(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    lower, upper = np.quantile(draws, LIMITS, axis=0)
    return (lower <= truth) & (truth <= upper)


def judged(loadings: np.ndarray, corr: np.ndarray, truth: Rotation) -> dict[str, float]:
    """Compare one table's aligned draws with the truth. A negative bias is one towards zero."""
    k = corr.shape[-1]
    # One order and one set of signs for the whole fit, as a reader would choose them.
    cross = loadings.mean(axis=0).T @ truth.loadings
    order = assign(np.abs(cross)[None])[0]
    moves = np.eye(k)[:, order] * np.sign(cross[order, np.arange(k)])
    pairs = np.triu_indices(k, 1)
    corr, goal = (moves.T @ corr @ moves)[:, *pairs], truth.factor_corr[pairs]
    error = (corr.mean(axis=0) - goal) * np.where(goal < -1e-3, -1, 1)
    hits, is_main = covered(loadings @ moves, truth.loadings), np.abs(truth.loadings) > MAIN_LOADING
    return {
        "bias": error.mean(),
        "squared_error": np.mean(error**2),
        "correlations": covered(corr, goal).mean(),
        "main": hits[is_main].mean(),
        "cross": hits[~is_main].mean(),
    }


def study(population: Population, args: argparse.Namespace) -> Iterator[dict[str, object]]:
    """Yield the result of each table under each rotation."""
    truths = {name: bfa.rotate(population.loadings, name) for name in args.rotations}
    # Two factors give one correlation a table, so they need more tables.
    n_tables = args.tables * (3 if population.loadings.shape[1] == 2 else 1)
    for n in args.rows:
        for seed in range(args.first_seed, args.first_seed + n_tables):
            draws = raw_draws(population, n, seed, args.cache)
            for name, truth in truths.items():
                fit = bfa.align(draws, name)
                result = judged(stacked(fit, "loadings"), stacked(fit, "factor_corr"), truth)
                yield {"rotation": name, "rows": n, "population": population.name, **result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rotations", nargs="+", default=["oblimin", "geomin", "promax"])
    parser.add_argument("--rows", nargs="+", type=int, default=[30, 100, 300, 1000])
    parser.add_argument("--tables", type=int, default=40, help="for each population and size")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--bfi", type=Path, help="the bfi table of R's psych, as CSV")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the draws between runs")
    parser.add_argument("--uncorrected", action="store_true", help="keep each draw's own optimum")
    args = parser.parse_args()
    if args.uncorrected:
        attenuation.MIN_DRAWS = sys.maxsize
    warnings.simplefilter("ignore")
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    populations = [simulated(*design) for design in SIMULATED]
    populations += from_bfi(args.bfi) if args.bfi else []
    results = pd.DataFrame(row for each in populations for row in study(each, args))
    means = results.groupby(["rotation", "rows", "population"], sort=False).mean()
    print("| rotation | rows | population | bias | RMSE | correlations | main | cross |")
    print("|---|---|---|---|---|---|---|---|")
    for (name, n, population), row in means.sort_index(
        level=[0, 1], sort_remaining=False
    ).iterrows():
        rmse = row.squared_error**0.5
        shares = " | ".join(f"{row[part]:.0%}" for part in ("correlations", "main", "cross"))
        print(f"| {name} | {n} | {population} | {row.bias:+.3f} | {rmse:.3f} | {shares} |")


if __name__ == "__main__":
    main()
