"""Check LOO and sweeps against explicit refits and against known truths.

python benchmarks/comparison_study.py [--studies exact noise count]
"""

import argparse
import warnings
from functools import partial

import arviz as az
import numpy as np
from scipy.special import logsumexp

import bayesfa as bfa
from bayesfa.fits.draws import Draws

STANDARDISED = partial(bfa.ppca, standardize=True)
QUIET = {"progressbar": False, "cores": 1}


def show(title, rows):
    print(f"\n## {title}\n")
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    for line in lines:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in line)
        print("|", " | ".join(cells), "|", flush=True)


def simulate(rng, n, p, k, noise):
    """Return rows whose items each load on one factor, with small cross-loadings."""
    loadings = rng.normal(0, 0.1, (p, k))
    if k:
        loadings[np.arange(p), np.arange(p) % k] = rng.uniform(0.6, 0.9, p)
    return rng.normal(size=(n, k)) @ loadings.T + rng.normal(size=(n, p)) * np.sqrt(noise)


def refit_every_row(builder, values, k, draws):
    """Return each row's elpd and its Monte Carlo error, through the builder and `sample` alone."""
    elpd, error = np.empty((2, len(values)))
    for i in range(len(values)):
        model = builder(np.delete(values, i, axis=0), k, missing_values=[])
        # LOO scores rows under the model's own posterior.
        run = {"draws": draws, "tune": 100, "chains": 2, "robust": False, "random_seed": i}
        fit = bfa.sample(model, **run, **QUIET)
        logs = Draws.of(fit).row_log_likelihood(values[[i]]).ravel()
        elpd[i] = logsumexp(logs) - np.log(len(logs))
        batches = np.exp(logs - elpd[i]).reshape(20, -1).mean(axis=1)
        error[i] = batches.std(ddof=1) / np.sqrt(20)
    return elpd, error


def exact(args):
    values = bfa.datasets.holzinger_swineford().to_numpy()[:50]
    pattern = {"visual": [0, 1, 2], "textual": [3, 4, 5], "speed": [6, 7, 8]}
    builders = {
        "FA": bfa.factor_analysis,
        "Student-t FA": partial(bfa.factor_analysis, likelihood="student_t"),
        "PPCA": bfa.ppca,
        "standardised PPCA": STANDARDISED,
        "confirmatory": lambda data, _, **more: bfa.confirmatory(data, pattern, **more),
        "buffet": lambda data, _, **more: bfa.ibp(data, max_factors=6, ordinal=False, **more),
    }
    rows = []
    for name in args.models or builders:
        builder = builders[name]
        fit = bfa.sample(builder(values, 2), draws=5000, random_seed=0, **QUIET)
        result = bfa.loo(fit, max_draws=20_000, **QUIET)
        elpd, error = refit_every_row(builder, values, 2, 3000)
        rows.append(
            {
                "model": name,
                "method": result.method,
                "arviz.loo": az.loo(fit).elpd,
                "loo": result.elpd,
                "its error": result.mcse,
                "every row refitted": elpd.sum(),
                "their error": np.linalg.norm(error),
                "largest gap in a row": np.abs(result.elpd_i.to_numpy() - elpd).max(),
            }
        )
    show("LOO against refitting every row: 50 Holzinger-Swineford rows, 2 factors", rows)


def noise(args):
    rows = []
    for name, spread in {"equal": (0.5, 0.5), "from 0.2 to 1": (0.2, 1.0)}.items():
        first = clear = 0
        for run in range(args.runs):
            values = simulate(np.random.default_rng(run), 200, 10, 2, np.linspace(*spread, 10))
            fits = {
                label: bfa.sample(builder(values, 2), draws=250, random_seed=run, **QUIET)
                for label, builder in {"FA": bfa.factor_analysis, "PPCA": bfa.ppca}.items()
            }
            table = bfa.compare(fits, **QUIET)
            first += table.index[0] == "FA"
            clear += table.loc["FA", "smallest_adequate"]
        rows.append({"noise": name, "runs": args.runs, "FA first": first, "FA marked": clear})
    show("FA against PPCA: 200 x 10, 2 factors", rows)


def count(args):
    rows = []
    for k in range(4):
        best = marked = 0
        for run in range(args.runs // 2):
            rng = np.random.default_rng([k, run])
            values = simulate(rng, 200, 12, k, rng.uniform(0.3, 0.8, 12))
            fits = bfa.sweep(
                bfa.factor_analysis, values, range(6), draws=250, tune=100, random_seed=run, **QUIET
            )
            table = bfa.compare(fits, **QUIET)
            best += table.index[0] == k
            marked += table.loc[k, "smallest_adequate"]
        rows.append({"true count": k, "runs": args.runs // 2, "first": best, "marked": marked})
    show("How often a sweep of 0 to 5 factors finds the true count: 200 x 12", rows)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (exact, noise, count)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=list(studies), default=list(studies))
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--models", nargs="+", help="those of the exact study; by default all")
    args = parser.parse_args()
    for name in args.studies:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", bfa.ConvergenceWarning)
            studies[name](args)
        doubts = sum(issubclass(warning.category, bfa.ConvergenceWarning) for warning in caught)
        print(f"\nCalls that gave a convergence warning: {doubts}.", flush=True)
