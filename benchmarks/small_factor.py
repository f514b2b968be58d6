"""Whether a factor of few items keeps its size beside two large ones.

Usage: python benchmarks/small_factor.py [--tables N] [--models NAME ...] [--seed N]
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesfa as bfa


class Design(NamedTuple):
    """`small` of the `items` load on the small factor alone, and share this `communality`."""

    rows: int
    items: int
    small: int
    communality: float


DESIGNS = [Design(100, 300, 10, 0.49), Design(100, 612, 12, 0.49), Design(300, 60, 4, 0.36)]


def population(design, rng):
    """Return the loadings. Each other item loads 0.5 to 0.8 on one of the two large factors."""
    loadings, others = np.zeros((design.items, 3)), np.arange(design.small, design.items)
    loadings[others, others % 2] = rng.uniform(0.5, 0.8, len(others))
    loadings[: design.small, 2] = np.sqrt(design.communality)
    return loadings


def simulate(loadings, rows, rng):
    noise = rng.normal(size=(rows, len(loadings))) * np.sqrt(1 - np.sum(loadings**2, axis=1))
    return pd.DataFrame(rng.normal(size=(rows, loadings.shape[1])) @ loadings.T + noise)


def _pattern(loadings):
    return {f"f{c}": np.flatnonzero(column).tolist() for c, column in enumerate(loadings.T)}


MODELS = {
    "factor_analysis": lambda table, loadings: bfa.factor_analysis(table, 3),
    "ppca": lambda table, loadings: bfa.ppca(table, 3),
    "confirmatory": lambda table, loadings: bfa.confirmatory(table, _pattern(loadings)),
    "ibp": lambda table, loadings: bfa.ibp(table, max_factors=6),
}


def _communality(model, rng):
    """Return the (draw, item) communalities of one short chain."""
    options = {"draws": 300, "tune": 100, "chains": 1, "cores": 1, "progressbar": False}
    return bfa.sample(model, random_seed=rng, **options)["posterior"]["communality"].to_numpy()[0]


def judged(design, build, rng):
    """Fit one table, and judge the communalities of the small factor's items."""
    loadings = population(design, rng)
    model = build(simulate(loadings, design.rows, rng), loadings)
    communality = _communality(model, rng)[:, : design.small]
    lower, upper = np.quantile(communality, [0.055, 0.945], axis=0)
    covered = (lower <= design.communality) & (design.communality <= upper)
    return {"estimate": communality.mean(), "covered": covered.mean()}


def study(design, build, tables, seed=0):
    """Return the estimate and the share covered, by table."""
    rngs = (np.random.default_rng([seed, design.items, t]) for t in range(tables))
    return pd.DataFrame(judged(design, build, rng) for rng in rngs)


def wide(tables, seed=0, true=3, fitted=8, size=0.3):
    """Fit tables of 60 x 500 with `true` factors. Return the mean communality, by table."""
    results = []
    for t in range(tables):
        rng = np.random.default_rng([seed, 500, t])
        loadings = rng.normal(size=(500, true)) * np.sqrt(size / true)
        loadings /= np.sqrt(np.sum(loadings**2, axis=1) + 1 - size)[:, None]
        communality = _communality(bfa.factor_analysis(simulate(loadings, 60, rng), fitted), rng)
        results.append({"truth": np.sum(loadings**2) / 500, "estimate": communality.mean()})
    return pd.DataFrame(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=30, help="per design")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["factor_analysis"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    print("| model | table | true communality | estimated | covered |\n" + "|---" * 5 + "|")
    for name in args.models:
        for design in DESIGNS:
            results = study(design, MODELS[name], args.tables, args.seed)
            mean, error = results.mean(), results.sem()
            print(
                f"| `{name}` | {design.small} of {design.items} items, {design.rows} rows "
                f"| {design.communality} | {mean['estimate']:.3f} ({error['estimate']:.3f}) "
                f"| {mean['covered']:.0%} ({100 * error['covered']:.0f}) |",
                flush=True,
            )
    for true, fitted, size in [(3, 3, 0.5), (5, 5, 0.2), (2, 2, 0.08), (3, 8, 0.3)]:
        results = wide(max(args.tables // 3, 2), args.seed, true, fitted, size)
        print(
            f"| `factor_analysis` | 60 x 500, {fitted} factors fitted to {true} | {results['truth'].mean():.3f} "
            f"| {results['estimate'].mean():.3f} ({results['estimate'].sem():.3f}) | |"
        )


if __name__ == "__main__":
    main()
