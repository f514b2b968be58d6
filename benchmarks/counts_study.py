"""Counts and skewed items: the coverage of loadings, the buffet's count, and the time for oaks.

uv run benchmarks/counts_study.py coverage [--tables 40] [--seed 0]
uv run benchmarks/counts_study.py count [--tables 10] [--seed 0]
uv run benchmarks/counts_study.py oaks --data oaks.csv [--seed 0]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from factor_count_study import simulate

import bayesfa as bfa

SHORT = {"chains": 2, "tune": 100, "cores": 1, "progressbar": False, "robust": False}
LOWEST_MEAN, HIGHEST_MEAN, DEPTH_SD = 0.5, 500, 0.5
# Factors, items and rows.
CELLS = [(1, 12, 200), (2, 12, 300), (3, 18, 300)]


def counts_of(responses, rng):
    """Return counts with means from 0.5 to 500 in random order, their offset, and those means."""
    n, p = responses.shape
    means = rng.permutation(np.geomspace(LOWEST_MEAN, HIGHEST_MEAN, p))
    sd, offset = rng.uniform(0.7, 1.3, p), rng.normal(-(DEPTH_SD**2) / 2, DEPTH_SD, n)
    rates = means * np.exp(offset[:, None] + sd * responses - sd**2 / 2)
    return rng.poisson(rates), offset, means


def covered(rng):
    """Fit two factors to 200 rows of 16 counts. Judge the varimax loadings and communalities."""
    truth = np.zeros((16, 2))
    truth[np.arange(16), np.arange(16) % 2] = rng.uniform(0.5, 0.8, 16)
    noise = rng.normal(size=(200, 16)) * np.sqrt(1 - np.sum(truth**2, axis=1))
    counts, offset, means = counts_of(rng.normal(size=(200, 2)) @ truth.T + noise, rng)
    model = bfa.factor_analysis(counts, 2, counts=True, offset=offset)
    fit = bfa.align(bfa.sample(model, draws=400, random_seed=rng, **SHORT))
    draws = fit["posterior"]["loadings"].to_numpy().reshape(-1, 16, 2)
    overlap = truth.T @ draws.mean(axis=0)
    order = np.abs(overlap).argmax(axis=1)
    draws = draws[..., order] * np.sign(overlap[[0, 1], order])
    low, high = np.quantile(draws, [0.055, 0.945], axis=0)
    inside = (low <= truth) & (truth <= high)
    return {
        "all loadings": inside.mean(),
        "main loadings": inside[truth > 0].mean(),
        "means below 5": inside[means < 5].mean(),
        "means above 50": inside[means > 50].mean(),
    }


def coverage(args):
    results = pd.DataFrame(
        covered(np.random.default_rng([args.seed, t])) for t in range(args.tables)
    )
    print("| loadings | covered by 89% intervals | standard error |\n|---|---|---|")
    for name, shares in results.items():
        print(f"| {name} | {shares.mean():.1%} | {shares.sem():.1%} |")


def found(kind, cell, rng):
    """Say whether the default buffet, and one of normal items, find the true count."""
    responses, options = simulate(*cell, 0.0, rng)[0], {}
    if kind == "counts":
        values, options["offset"], _ = counts_of(responses, rng)
    else:
        values = np.exp(responses * rng.uniform(0.5, 1.5, cell[1]))
    normal = {"counts": False, "skewed": False, "missing_values": []}
    models = bfa.ibp(values, **options), bfa.ibp(values, **normal)
    fits = (bfa.sample(model, draws=150, random_seed=rng, **SHORT) for model in models)
    return [bfa.factor_count(fit).idxmax() == cell[0] for fit in fits]


def count(args):
    print("| items | factors, items, rows | default `ibp` | as normal items |\n|---|---|---|---|")
    for kind in ("counts", "log-normal"):
        for cell in CELLS:
            rngs = (np.random.default_rng([args.seed, *cell, t]) for t in range(args.tables))
            right = np.sum([found(kind, cell, rng) for rng in rngs], axis=0)
            shares = " | ".join(f"{n} of {args.tables}" for n in right)
            print(f"| {kind} | {cell} | {shares} |", flush=True)


def oaks(args):
    table = pd.read_csv(args.data)
    reads = table.iloc[:, 3:]
    depth = {c: table["bacteria_depth" if c.startswith("b_") else "fungi_depth"] for c in reads}
    model = bfa.factor_analysis(reads, 5, counts=True, offset=np.log(pd.DataFrame(depth)))
    bfa.sample(model, draws=4, tune=0, chains=1, progressbar=False, robust=False)  # compiles
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bfa.ConvergenceWarning)
        began = time.process_time()
        bfa.sample(model, cores=1, random_seed=args.seed, progressbar=False)
    verdict = caught[0].message if caught else "converged"
    print(f"| 5 factors of oaks | {time.process_time() - began:.1f} CPU s | {verdict} |")


def main():
    studies = {study.__name__: study for study in (coverage, count, oaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--tables", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", help="the path of oaks.csv")
    args = parser.parse_args()
    # The chains are shorter than the default, which is enough for a mode or an interval.
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    studies[args.study](args)


if __name__ == "__main__":
    main()
