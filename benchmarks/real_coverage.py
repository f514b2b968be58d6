"""How often 89% intervals cover the truth when real questionnaires are the population.

Each table is drawn with replacement from the complete rows of a survey. The truth is the fit of
the whole survey, which for continuous items is given a million rows. `small` is the smallest
factor's main loadings alone. In brackets is the coverage with robust=False.

Usage: python benchmarks/real_coverage.py --shared SHARED [--tables N] [--items continuous ordinal]
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from measure import Shared

import bayesfa as bfa
from bayesfa.core.saved import is_adjusted, stacked
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.sampling.verdict import has_serious_rival

# The file and the number of factors. The ESS has a third factor that is nearly as large as the second.
SURVEYS = {
    "bfi": ("bfi", 5),
    "ess3": ("ess_survey", 3),
    "ess2": ("ess_survey", 2),
    "schools": ("schools", 2),
}
NO_ITEMS = ["psu", "stratum", "weight", "school"]
KINDS = ["main", "cross", "communality", "correlation", "omega", "small"]


def quantities(fit, truth):
    """Return the draws of each kind of quantity, with the items keyed as the truth keys them."""
    loadings, corr = stacked(fit, "loadings"), stacked(fit, "factor_corr")
    k = truth.shape[1]
    is_main = np.eye(k, dtype=bool)[np.abs(truth).argmax(axis=1)]
    keys = np.sign(truth) * is_main
    sums = keys.T @ loadings
    common = np.vecdot(sums @ corr, sums)
    smallest = np.sum(truth**2, axis=0).argmin()
    return {
        "main": loadings[:, is_main],
        "cross": loadings[:, ~is_main],
        "communality": stacked(fit, "communality"),
        "correlation": corr[:, *np.triu_indices(k, 1)],
        "omega": common / (common + stacked(fit, "uniqueness") @ is_main),
        "small": loadings[:, is_main[:, smallest], smallest],
    }


def population_fit(rows, k, ordinal):
    data = rows if ordinal else bfa.Covariance(rows.cov(), 1_000_000)
    model = bfa.factor_analysis(data, k, ordinal=ordinal)
    fit = bfa.sample(model, chains=1, robust=False, random_seed=0, progressbar=False)
    return bfa.align(fit, "oblimin")


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
    return np.mean((lower <= truth) & (truth <= upper))


def one_table(rows, n, ordinal, whole, args, rng):
    loadings = stacked(whole, "loadings").mean(axis=0)
    truth = {kind: a.mean(axis=0) for kind, a in quantities(whole, loadings).items()}
    table = rows.sample(n, replace=True, random_state=rng).reset_index(drop=True)
    model = bfa.factor_analysis(table, loadings.shape[1], ordinal=ordinal, allow=True)
    fit = bfa.sample(
        model, draws=args.draws, tune=60, chains=1, cores=1, random_seed=rng, progressbar=False
    )
    result = {"adjusted": is_adjusted(fit), "rival": has_serious_rival(fit)}
    for prefix, draws in (("", fit), ("own ", own_posterior(fit))):
        found = quantities(bfa.align(draws, reference=whole, n_starts=2), loadings)
        result |= {prefix + kind: covered(found[kind], truth[kind]) for kind in KINDS}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--surveys", nargs="+", default=list(SURVEYS))
    parser.add_argument("--items", nargs="+", default=["continuous", "ordinal"])
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--tables", type=int, default=100, help="per cell; bfi gets half")
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        f"| population | items | rows | adjusted | warned of a rival | {' | '.join(KINDS)} |\n"
        + "|---" * 11
        + "|"
    )
    for name, items in product(args.surveys, args.items):
        file, k = SURVEYS[name]
        rows, ordinal = (
            Shared(args.shared).table(file).drop(columns=NO_ITEMS, errors="ignore").dropna(),
            items == "ordinal",
        )
        whole = population_fit(rows, k, ordinal)
        for n in args.rows:
            seeds = range(args.tables // 2 if name == "bfi" else args.tables)
            each = [
                one_table(rows, n, ordinal, whole, args, np.random.default_rng([args.seed, n, t]))
                for t in seeds
            ]
            share = 100 * pd.DataFrame(each).mean()
            cells = " | ".join(f"{share[kind]:.0f} ({share['own ' + kind]:.0f})" for kind in KINDS)
            print(
                f"| {file}, {k} | {items} | {n} | {share['adjusted']:.0f}% | {share['rival']:.0f}% | {cells} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
