"""How often `diagnose` is right about factors that are noise, and about spoilt intervals.

Usage: python benchmarks/verdicts.py {factors,rare,intervals,real} [--tables N] [--data FOLDER]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.diagnostics.evidence import likelihood_problems, open_signs, undetermined_factors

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


def student(nu):
    return lambda x, rng: x / np.sqrt(rng.chisquare(nu, (len(x), 1)) / nu)


SHAPES = {
    "normal": lambda x, rng: x,
    "normal, 30% gaps": lambda x, rng: np.where(rng.random(x.shape) < 0.3, np.nan, x),
    "five-point ratings": lambda x, rng: np.searchsorted([-1.3, -0.5, 0.4, 1.2], x),
    "skew 0.8": lambda x, rng: np.exp(x / 4),
    "t, 12 df": student(12),
    "skew 1.8": lambda x, rng: np.exp(x / 2),
    "ratings with a floor": lambda x, rng: np.searchsorted([0.3, 0.9, 1.4, 1.9], x),
    "t, 5 df": student(5),
    "skew 6": lambda x, rng: np.exp(x),
}


def simulate(n, p, sizes, rng):
    k = len(sizes)
    loadings = np.repeat(np.diag(sizes), p // k, axis=0) @ np.linalg.cholesky(0.3 + 0.7 * np.eye(k))
    noise = rng.normal(size=(n, p)) * np.sqrt(1 - (loadings**2).sum(axis=1))
    return rng.normal(size=(n, k)) @ loadings.T + noise


def fits(make, k, tables, rng, **options):
    """Yield aligned fits of the tables that screening accepts."""
    for _ in range(tables):
        try:
            model = bfa.factor_analysis(make(), k, **options)
        except bfa.DataError:
            continue
        run = {"draws": 250, "tune": 150, "chains": 2, "cores": 1, "progressbar": False}
        yield bfa.align(bfa.sample(model, random_seed=int(rng.integers(2**31)), **run), n_starts=5)


# Short chains fail on their ESS, so the studies ask for one finding at a time.
def not_found(fit):
    return bool(undetermined_factors(AlignedFit(fit))[1])


def spoilt(fit):
    return bool(likelihood_problems([AlignedFit(fit, quietly=True)]))


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
    return ((lower <= truth) & (truth <= upper)).mean()


def factors(args, rng):
    print(
        "| data | not found | passed, with a mean loading over 0.3 on every factor |\n|---|---|---|"
    )
    for name, (*design, k) in FACTORS.items():
        found = list(fits(lambda d=design: simulate(*d, rng), k, args.tables, rng))
        failed = np.array([not_found(fit) for fit in found])
        salient = [np.abs(stacked(fit, "loadings").mean(0)).max(0).min() > 0.3 for fit in found]
        print(f"| {name} | {failed.sum()} of {len(found)} | {(~failed & salient).sum()} |")


def rare(args, rng):
    """Eight binary items, of which the last four say yes in very few of 200 rows."""
    print(
        "| yes | loading | items | mean negative | interval below 0 | interval above 0 | fits noted | fits not found |"
    )
    print("|---" * 8 + "|")
    for count, size in [(1, 0.6), (3, 0.6), (2, 0.0)]:

        def make(count=count, size=size):
            truth = np.repeat([0.7, size], 4)
            x = rng.normal(size=(200, 1)) * truth + rng.normal(size=(200, 8)) * np.sqrt(
                1 - truth**2
            )
            return (x.argsort(axis=0).argsort(axis=0) >= np.repeat([100, 200 - count], 4)) * 1

        found = list(fits(make, 1, args.tables, rng, ordinal=True))
        draws = np.hstack([stacked(fit, "loadings")[:, 4:, 0] for fit in found])
        lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
        noted = sum(bool(open_signs(AlignedFit(f))) for f in found)
        shares = " | ".join(f"{x.mean():.0%}" for x in (draws.mean(0) < 0, upper < 0, lower > 0))
        print(
            f"| {count} | {size} | {len(lower)} | {shares} | {noted} | {sum(map(not_found, found))} |"
        )


def report(name, found, variable, truth):
    results = np.array([(spoilt(fit), covered(stacked(fit, variable), truth)) for fit in found])
    failed, shares = results[:, 0] > 0, results[:, 1]
    parts = [f"{shares[at].mean():.0%}" if at.any() else "" for at in (failed | True, ~failed)]
    print(f"| {name} | {failed.sum()} of {len(failed)} | {' | '.join(parts)} |", flush=True)


def intervals(args, rng):
    print(
        "| items, rows | failed | coverage of 89% intervals | among those passed |\n|---|---|---|---|"
    )
    for name, shape in SHAPES.items():
        # All items are alike, so the true loading is the root of their correlation.
        corr = pd.DataFrame(shape(simulate(500_000, 8, [0.7], rng), rng)).corr().to_numpy()
        truth = np.sqrt(corr[np.triu_indices(8, 1)].mean())
        for n in (100, 1000):
            found = fits(
                lambda s=shape, n=n: s(simulate(n, 8, [0.7], rng), rng), 1, args.tables, rng
            )
            report(f"{name}, {n}", found, "loadings", truth)
    found = fits(
        lambda: student(5)(simulate(300, 8, [0.7], rng), rng),
        1,
        args.tables,
        rng,
        likelihood="student_t",
    )
    report("t, 5 df, fitted as student_t, 300", found, "loadings", 0.7)


def real(args, rng):
    """Take a table as the population, and its fit's communalities as the truth."""
    print(
        "| table, its own verdict | resamples failed | coverage of 89% intervals | among those passed |\n|---|---|---|---|"
    )
    tables = {"Holzinger-Swineford": (bfa.datasets.holzinger_swineford(), 3)}
    if args.data:
        tables["bfi"] = pd.read_csv(args.data / "bfi.csv").iloc[:, :25].dropna(), 5
        tables["exchange rates"] = pd.read_csv(args.data / "exchange_rates.csv"), 2
    for name, (table, k) in tables.items():
        (whole,) = fits(lambda t=table: t, k, 1, rng)
        rows = table.to_numpy()
        found = fits(lambda r=rows: rng.choice(r, len(r)), k, args.tables, rng)
        truth = stacked(whole, "communality").mean(axis=0)
        report(f"{name}, {'fails' if spoilt(whole) else 'passes'}", found, "communality", truth)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (factors, rare, intervals, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--tables", type=int, default=40, help="per row of a study")
    parser.add_argument("--data", type=Path, help="folder with bfi.csv and exchange_rates.csv")
    args = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    for study in args.studies:
        studies[study](args, np.random.default_rng(2026))
        print()
