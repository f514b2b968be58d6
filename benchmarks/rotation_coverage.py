"""How often 90% intervals cover the rotated true loadings, in simulated data.

Usage: python benchmarks/rotation_coverage.py
"""

import argparse

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.rotation.matching import assign

# Rows, items, factors, and the correlation between factors.
CELLS = [(300, 12, 3, 0.0), (300, 12, 3, 0.4), (150, 9, 2, 0.3), (1000, 20, 4, 0.3)]
ROTATIONS = ["varimax", "oblimin"]


def true_loadings(p, k, rho, rng):
    """Main loadings of 0.5 to 0.75 and cross-loadings of up to 0.15, on orthogonal axes."""
    pattern = rng.uniform(-0.15, 0.15, (p, k))
    pattern[np.arange(p), np.arange(p) % k] = rng.uniform(0.5, 0.75, p)
    return pattern @ np.linalg.cholesky(rho + (1 - rho) * np.eye(k))


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    return (lower <= truth) & (truth <= upper)


def replicate(cell, rng, n_draws):
    """Yield, for each rotation, the shares of one data set's intervals that cover the truth."""
    n, p, k, rho = cell
    loadings = true_loadings(p, k, rho, rng)
    noise_sd = np.sqrt(1 - (loadings**2).sum(axis=1))
    rows = rng.standard_normal((n, k)) @ loadings.T + rng.standard_normal((n, p)) * noise_sd
    model, seed = bfa.factor_analysis(rows, k), int(rng.integers(2**31))
    draws = bfa.sample(model, draws=n_draws, chains=2, cores=1, random_seed=seed, progressbar=False)
    for rotation in ROTATIONS:
        fit, truth = bfa.align(draws, rotation), bfa.rotate(loadings, rotation)
        aligned = stacked(fit, "loadings")
        # One order and one set of signs for the whole fit, as a reader would choose them.
        cross = truth.loadings.T @ aligned.mean(axis=0)
        order = assign(np.abs(cross)[None])[0]
        sign = np.sign(cross[order, np.arange(k)])
        goal = truth.loadings[:, order] * sign
        hits, is_main = covered(aligned, goal), np.abs(goal) > 0.4
        shares = {"all": hits.mean(), "main": hits[is_main].mean(), "cross": hits[~is_main].mean()}
        if "factor_corr" in fit["posterior"]:
            corr = truth.factor_corr[np.ix_(order, order)] * np.outer(sign, sign)
            hits = covered(stacked(fit, "factor_corr"), corr)
            shares["corr"] = hits[np.triu_indices(k, 1)].mean()
        yield {"rotation": rotation, "cell": f"{n} x {p}, {k} factors, r = {rho}", **shares}


def print_row(rotation, label, results):
    """The standard error treats data sets, not loadings, as independent."""
    parts = [results[part].mean() for part in ("main", "cross", "corr")]
    parts = " | ".join("" if np.isnan(share) else f"{share:.1%}" for share in parts)
    overall = f"{results['all'].mean():.1%} ({results['all'].sem():.1%})"
    print(f"| {rotation} | {label} | {overall} | {parts} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=75, help="data sets per cell")
    parser.add_argument("--draws", type=int, default=500, help="per chain, of two")
    args = parser.parse_args()
    results = pd.DataFrame(
        row
        for number, cell in enumerate(CELLS)
        for seed in range(args.replicates)
        for row in replicate(cell, np.random.default_rng([number, seed]), args.draws)
    )
    print(f"Coverage of 90% intervals, {args.replicates} data sets per cell.\n")
    print("| rotation | data | all loadings (SE) | main | cross | factor correlations |")
    print("|---|---|---|---|---|---|")
    for rotation, rotated in results.groupby("rotation", sort=False):
        for cell, part in rotated.groupby("cell", sort=False):
            print_row(rotation, cell, part)
        print_row(rotation, "**pooled**", rotated)


if __name__ == "__main__":
    main()
