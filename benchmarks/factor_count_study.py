"""How often the buffet model, and its rivals, find the true number of factors.

uv run benchmarks/factor_count_study.py {continuous,skewed,small,tall,correlated,modes} [--seeds 10]

`skewed` has ratings of which most lie at one end of the scale. `small` has few rows, cut into two
or five categories or not at all. `tall` has so many ratings that the buffet reads their polychoric
correlations; it also gives the coverage of 89% intervals.
`correlated` gives that coverage for the correlations of factors, with and without the adjustment.
`modes` makes default runs on correlated factors without cross-loadings, where chains may disagree.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesfa as bfa
from bayesfa.classical import maximum_likelihood
from bayesfa.models.identification import most_factors

# Factors, items, rows, and the correlation between factors.
CELLS = [
    (0, 12, 200, 0.0),
    (0, 100, 1000, 0.0),
    (1, 12, 200, 0.0),
    (1, 30, 5000, 0.0),
    *[
        (*size, correlation)
        for size in [(3, 12, 200), (3, 12, 5000), (5, 20, 200), (5, 30, 1000), (10, 40, 200)]
        for correlation in (0.0, 0.4)
    ],
    (3, 100, 200, 0.4),
    (5, 20, 5000, 0.4),
    (10, 100, 1000, 0.0),
    (10, 50, 5000, 0.4),
]
SKEWED = [
    (1, 12, 300, 0.0),
    (1, 12, 1000, 0.0),
    (2, 12, 300, 0.0),
    (2, 12, 1000, 0.4),
    (3, 12, 500, 0.0),
    (3, 15, 1000, 0.4),
]
SMALL = [
    (2, 20, 100, 0.3),
    (3, 12, 200, 0.3),
    (3, 30, 200, 0.3),
    (4, 60, 150, 0.3),
    (3, 30, 1000, 0.3),
]
TALL = [(1, 12, 300_000, 0.0), (2, 12, 30_000, 0.4), (3, 15, 100_000, 0.4)]
CORRELATED = [
    (4, 200, 60, 0.0),
    (4, 200, 60, 0.3),
    (4, 100, 200, 0.3),
    (3, 24, 60, 0.3),
    (4, 24, 300, 0.3),
]
MODES = [(3, 12, 300, 0.4), (3, 30, 300, 0.4), (4, 60, 150, 0.4), (5, 25, 2400, 0.3)]
# 62, 20, 10, 5 and 3 percent. Each item is skewed one way or the other, at random.
CUTS = np.array([0.3, 0.9, 1.4, 1.9])
SHORT = {"draws": 150, "tune": 100, "cores": 1, "progressbar": False}
SIZES = ("factors", "items", "rows", "correlation")
BEFA_CELLS = [(1, 12, 200, 0.0), (3, 12, 200, 0.0), (3, 12, 200, 0.4), (5, 20, 200, 0.4)]
BEFA = """
suppressMessages(library(BayesFM))
y <- scale(as.matrix(read.csv(commandArgs(TRUE)[1])))
set.seed(1)
fit <- befa(y, Kmax = ncol(y) %/% 3, Nid = 3, burnin = 1000, iter = 4000, verbose = FALSE)
cat(names(which.max(table(fit$nfac))))
"""


def simulate(k, p, n, correlation, rng, *, crossed=True):
    """Main loadings from 0.5 to 0.8, and if `crossed` one of 0.3 for one item in ten.

    Returns the rows and their true correlations.
    """
    loadings, items = np.zeros((p, k)), np.arange(p)
    if k:
        loadings[items, items % k] = rng.uniform(0.5, 0.8, p)
    if k > 1 and crossed:
        crossing = rng.choice(p, max(2, p // 10), replace=False)
        other = (crossing + rng.integers(1, k, len(crossing))) % k
        loadings[crossing, other] = rng.choice([-0.3, 0.3], len(crossing))
    phi = np.full((k, k), correlation) + (1 - correlation) * np.eye(k)
    whitened = loadings @ np.linalg.cholesky(phi)
    noise = 1 - np.sum(whitened**2, axis=1)
    values = rng.normal(size=(n, k)) @ whitened.T + rng.normal(size=(n, p)) * np.sqrt(noise)
    return values, whitened @ whitened.T + np.diag(noise)


def covered(matrices, truth):
    """Return the share of pairs whose 89% interval, over chains and draws, holds the truth."""
    pairs = np.triu_indices(len(truth), 1)
    low, high = np.quantile(np.asarray(matrices)[:, :, *pairs], [0.055, 0.945], axis=(0, 1))
    return np.mean((low <= truth[pairs]) & (truth[pairs] <= high))


def befa(values):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "values.csv"
        pd.DataFrame(values).to_csv(path, index=False)
        command = ["Rscript", "-e", BEFA, path]
        return int(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def continuous(number, seed):
    cell = CELLS[number]
    k, p = cell[:2]
    values, _ = simulate(*cell, np.random.default_rng([number, seed]))
    with warnings.catch_warnings():
        # The chains are shorter than the default, which is enough for the mode.
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        draws = bfa.sample(bfa.ibp(values), random_seed=seed, **SHORT)
        counts = range(max(k - 3, 0), min(k + 3, most_factors(p) + 1))
        bic = {c: maximum_likelihood(values, c, restarts=1).bic for c in counts}
    probabilities = bfa.factor_count(draws)
    with_befa = cell in BEFA_CELLS and shutil.which("Rscript")
    return {
        **dict(zip(SIZES, cell, strict=True)),
        "buffet": probabilities.idxmax() == k,
        "P(truth)": probabilities.get(k, 0.0),
        "parallel": bfa.explore(values, n_simulations=50).parallel_count == k,
        "BIC": min(bic, key=bic.get) == k,
        "befa": befa(values) == k if with_befa else np.nan,
    }


def ratings(cell, seed):
    rng = np.random.default_rng([*cell[:3], seed])
    latent, truth = simulate(*cell, rng)
    signs = rng.choice([-1, 1], cell[1])
    values = 3 + signs * (np.searchsorted(CUTS, signs * latent) - 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        fit, plain = (
            bfa.sample(bfa.ibp(values, **options), chains=2, random_seed=seed, **SHORT)
            for options in ({}, {"ordinal": False})
        )
    return {
        **dict(zip(SIZES, cell, strict=True)),
        "buffet": bfa.factor_count(fit).idxmax() == cell[0],
        "P(truth)": bfa.factor_count(fit).get(cell[0], 0.0),
        "as continuous": bfa.factor_count(plain).idxmax() == cell[0],
        "correlations covered": covered(bfa.implied_covariance(fit, units="standardised"), truth),
    }


def small(cell, seed):
    rng = np.random.default_rng([*cell[:3], seed])
    latent, truth = simulate(*cell, rng)
    shifted, row = latent + rng.uniform(-1, 1, cell[1]), dict(zip(SIZES, cell, strict=True))
    for name, cuts in {"uncut": None, "five": [-1.3, -0.5, 0.4, 1.2], "two": [0.0]}.items():
        values = latent if cuts is None else np.searchsorted(cuts, shifted)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bfa.ConvergenceWarning)
            fit = bfa.sample(bfa.ibp(values), chains=2, random_seed=seed, **SHORT)
        row[name] = bfa.factor_count(fit).idxmax() == cell[0]
        row[f"{name}: P(truth)"] = bfa.factor_count(fit).get(cell[0], 0.0)
        row[f"{name}: covered"] = covered(bfa.implied_covariance(fit, units="standardised"), truth)
    return row


def correlated(cell, seed):
    k, correlation = cell[0], cell[3]
    # With cross-loadings, the population's own oblimin would have other correlations.
    values, truth = simulate(*cell, np.random.default_rng([*cell[:3], seed]), crossed=False)
    row = dict(zip(SIZES, cell, strict=True))
    for name, robust in {"": "auto", "own ": False}.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bfa.ConvergenceWarning)
            fit = bfa.sample(bfa.ibp(values), chains=2, robust=robust, random_seed=seed, **SHORT)
        corr = bfa.align(fit, "oblimin", n_factors=k)["posterior"]["factor_corr"].values[
            ..., :k, :k
        ]
        row[name + "estimate"] = corr[:, :, *np.triu_indices(k, 1)].mean()
        row[name + "covered"] = covered(corr, np.full((k, k), correlation))
        row[name + "pairs of items"] = covered(
            bfa.implied_covariance(fit, units="standardised"), truth
        )
    return row


def modes(cell, seed):
    k, correlation = cell[0], cell[3]
    values, truth = simulate(*cell, np.random.default_rng([*cell[:3], seed]), crossed=False)
    began = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bfa.ConvergenceWarning)
        fit = bfa.sample(bfa.ibp(values), random_seed=seed, cores=1, progressbar=False)
    seconds = time.process_time() - began
    corr = bfa.align(fit, "oblimin", n_factors=k)["posterior"]["factor_corr"].values[..., :k, :k]
    return {
        **dict(zip(SIZES, cell, strict=True)),
        "converged": not any(w.category is bfa.ConvergenceWarning for w in caught),
        "CPU s": seconds,
        "count right": bfa.factor_count(fit).idxmax() == k,
        "covered": covered(corr, np.full((k, k), correlation)),
        "pairs of items": covered(bfa.implied_covariance(fit, units="standardised"), truth),
    }


STUDIES = {
    "continuous": (continuous, range(len(CELLS))),
    "skewed": (ratings, SKEWED),
    "small": (small, SMALL),
    "tall": (ratings, TALL),
    "correlated": (correlated, CORRELATED),
    "modes": (modes, MODES),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES, nargs="?", default="continuous")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    run, cells = STUDIES[args.study]
    tasks = [delayed(run)(cell, seed) for seed in range(args.seeds) for cell in cells]
    runs = pd.DataFrame(Parallel(args.jobs, verbose=5)(tasks)).astype(float)
    table = runs.groupby(list(runs.columns[:4])).mean().reset_index()
    print("| " + " | ".join(table.columns) + " |\n" + "|---" * table.shape[1] + "|")
    for row in table.itertuples(index=False):
        print("| " + " | ".join("" if np.isnan(v) else f"{round(v, 2):g}" for v in row) + " |")
    pooled = " | ".join(f"{v:.3f}" for v in runs.iloc[:, 4:].mean())
    print(f"| all | | | | {pooled} |")


if __name__ == "__main__":
    main()
