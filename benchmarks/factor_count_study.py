"""How often the buffet model, and its rivals, find the true number of factors.

uv run benchmarks/factor_count_study.py [--seeds 10] [--jobs 2]
"""

import argparse
import shutil
import subprocess
import tempfile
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
BEFA_CELLS = [(1, 12, 200, 0.0), (3, 12, 200, 0.0), (3, 12, 200, 0.4), (5, 20, 200, 0.4)]
BEFA = """
suppressMessages(library(BayesFM))
y <- scale(as.matrix(read.csv(commandArgs(TRUE)[1])))
set.seed(1)
fit <- befa(y, Kmax = ncol(y) %/% 3, Nid = 3, burnin = 1000, iter = 4000, verbose = FALSE)
cat(names(which.max(table(fit$nfac))))
"""


def simulate(k, p, n, correlation, rng):
    """Main loadings from 0.5 to 0.8, and a cross-loading of 0.3 for one item in ten."""
    loadings, items = np.zeros((p, k)), np.arange(p)
    if k:
        loadings[items, items % k] = rng.uniform(0.5, 0.8, p)
    if k > 1:
        crossing = rng.choice(p, max(2, p // 10), replace=False)
        other = (crossing + rng.integers(1, k, len(crossing))) % k
        loadings[crossing, other] = rng.choice([-0.3, 0.3], len(crossing))
    phi = np.full((k, k), correlation) + (1 - correlation) * np.eye(k)
    whitened = loadings @ np.linalg.cholesky(phi)
    noise = 1 - np.sum(whitened**2, axis=1)
    return rng.normal(size=(n, k)) @ whitened.T + rng.normal(size=(n, p)) * np.sqrt(noise)


def befa(values):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "values.csv"
        pd.DataFrame(values).to_csv(path, index=False)
        command = ["Rscript", "-e", BEFA, path]
        return int(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def run(number, seed):
    cell = CELLS[number]
    k, p = cell[:2]
    values = simulate(*cell, np.random.default_rng([number, seed]))
    with warnings.catch_warnings():
        # The chains are shorter than the default, which is enough for the mode.
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        draws = bfa.sample(
            bfa.ibp(values), draws=150, tune=100, cores=1, random_seed=seed, progressbar=False
        )
        counts = range(max(k - 3, 0), min(k + 3, most_factors(p) + 1))
        bic = {c: maximum_likelihood(values, c, restarts=1).bic for c in counts}
    probabilities = bfa.factor_count(draws)
    with_befa = cell in BEFA_CELLS and shutil.which("Rscript")
    return {
        **dict(zip(("factors", "items", "rows", "correlation"), cell, strict=True)),
        "buffet": probabilities.idxmax() == k,
        "P(truth)": probabilities.get(k, 0.0),
        "parallel": bfa.explore(values, n_simulations=50).parallel_count == k,
        "BIC": min(bic, key=bic.get) == k,
        "befa": befa(values) == k if with_befa else np.nan,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    tasks = [delayed(run)(n, seed) for seed in range(args.seeds) for n in range(len(CELLS))]
    runs = pd.DataFrame(Parallel(args.jobs, verbose=5)(tasks)).astype(float)
    table = runs.groupby(list(runs.columns[:4])).mean().reset_index()
    print("| " + " | ".join(table.columns) + " |\n" + "|---" * table.shape[1] + "|")
    for row in table.itertuples(index=False):
        print("| " + " | ".join("" if np.isnan(v) else f"{round(v, 2):g}" for v in row) + " |")
    pooled = " | ".join(f"{v:.3f}" for v in runs.iloc[:, 4:].mean())
    print(f"| all | | | | {pooled} |")


if __name__ == "__main__":
    main()
