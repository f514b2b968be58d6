"""How often `diagnose` is right about factors that are noise.

Usage: python benchmarks/verdicts.py [--tables N]
"""

import argparse
import warnings

import numpy as np

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.diagnostics.evidence import undetermined_factors

# Rows, items, each true factor's loading, and the factors fitted. True factors correlate 0.3.
FACTORS = {
    "noise, 30 x 8": (30, 8, [0], 1),
    "noise, 100 x 6": (100, 6, [0], 1),
    "noise, 100 x 28": (100, 28, [0], 1),
    "noise, 500 x 12": (500, 12, [0], 1),
    "noise, 30 x 200": (30, 200, [0], 1),
    "2 fitted to 1, 200 x 8": (200, 8, [0.7], 2),
    "3 fitted to 2, 300 x 12": (300, 12, [0.65, 0.65], 3),
    "loadings 0.6, 30 x 8": (30, 8, [0.6], 1),
    "loadings 0.4, 100 x 6": (100, 6, [0.4], 1),
    "loadings 0.3, 300 x 8": (300, 8, [0.3], 1),
    "0.6 and 0.6, 100 x 8": (100, 8, [0.6, 0.6], 2),
    "0.7, 0.7 and 0.5, 300 x 12": (300, 12, [0.7, 0.7, 0.5], 3),
    "0.7, 0.7 and 0.4, 300 x 12": (300, 12, [0.7, 0.7, 0.4], 3),
}


def simulate(n, p, sizes, rng):
    k = len(sizes)
    loadings = np.repeat(np.diag(sizes), p // k, axis=0) @ np.linalg.cholesky(0.3 + 0.7 * np.eye(k))
    noise = rng.normal(size=(n, p)) * np.sqrt(1 - (loadings**2).sum(axis=1))
    return rng.normal(size=(n, k)) @ loadings.T + noise


def fits(make, k, tables, rng):
    """Yield aligned fits of the tables that screening accepts."""
    for _ in range(tables):
        try:
            model = bfa.factor_analysis(make(), k)
        except bfa.DataError:
            continue
        run = {"draws": 250, "tune": 150, "chains": 2, "cores": 1, "progressbar": False}
        yield bfa.align(bfa.sample(model, random_seed=int(rng.integers(2**31)), **run), n_starts=5)


# Short chains fail on their ESS, so only this finding is asked for.
def not_found(fit):
    return bool(undetermined_factors(AlignedFit(fit))[1])


def factors(args, rng):
    print(
        "| data | not found | passed, with a mean loading over 0.3 on every factor |\n|---|---|---|"
    )
    for name, (*design, k) in FACTORS.items():
        found = list(fits(lambda d=design: simulate(*d, rng), k, args.tables, rng))
        failed = np.array([not_found(fit) for fit in found])
        salient = [np.abs(stacked(fit, "loadings").mean(0)).max(0).min() > 0.3 for fit in found]
        print(f"| {name} | {failed.sum()} of {len(found)} | {(~failed & salient).sum()} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=12, help="of each kind")
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    factors(parser.parse_args(), np.random.default_rng(2026))
