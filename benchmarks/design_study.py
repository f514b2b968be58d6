"""Intervals, searches and counts under clusters, informative weights and dependence over time.

Usage: python benchmarks/design_study.py {clusters,weights,findings,series,normal} [--tables N]
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayesfa as bfa
from bayesfa.core.saved import is_adjusted, stacked
from bayesfa.fits.unadjusted import own_posterior

ITEMS = [f"q{j}" for j in range(8)]
PATTERN = {"a": ITEMS[:4], "b": ITEMS[4:]}
LOADINGS = np.kron(np.eye(2), [[0.8], [0.7], [0.6], [0.5]])
ROOT, NOISE = np.linalg.cholesky([[1, 0.4], [0.4, 1]]), np.sqrt(1 - np.sum(LOADINGS**2, axis=1))
DIFFERENCE = 0.4


def sampled(model, rng, draws=300):
    return bfa.sample(model, draws=draws, tune=60, chains=1, random_seed=rng, progressbar=False)


def as_table(scores, noise, group, kind, rng):
    values = (scores @ ROOT.T + DIFFERENCE * group[:, None]) @ LOADINGS.T + noise * NOISE
    if kind == "ordinal":
        values = np.digitize(values, [-0.8, 0, 0.6, 1.3])
    table = pd.DataFrame(values, columns=ITEMS)
    return table.mask(rng.random(table.shape) < 0.1 * (kind == "gaps")).assign(group=group)


def clustered(count, kind, rng):
    """Classes of 8 to 40, each in one group. They hold 25% of the factors and 10% of the noise."""
    cluster = np.repeat(np.arange(count), rng.integers(8, 41, count))

    def shared(width, share):
        between, within = rng.normal(size=(count, width)), rng.normal(size=(len(cluster), width))
        return np.sqrt(share) * between[cluster] + np.sqrt(1 - share) * within

    return as_table(shared(2, 0.25), shared(8, 0.1), cluster % 2, kind, rng).assign(cluster=cluster)


def selected(n, kind, rng):
    """Rows whose chance to be drawn rises with a factor in one group, and with two items' noise."""
    scores, noise, group = (
        rng.normal(size=(4 * n, 2)),
        rng.normal(size=(4 * n, 8)),
        np.arange(4 * n) % 2,
    )
    chance = 0.07 + 0.36 / (
        1 + np.exp(-1.5 * scores[:, 0] * group - 1.5 * noise[:, 0] * noise[:, 1])
    )
    table = as_table(scores, noise, group, kind, rng).assign(weight=1 / chance)
    return table[rng.random(4 * n) < chance]


def coverage(fit):
    def covered(draws, truth):
        lower, upper = np.quantile(draws, [0.055, 0.945], axis=0)
        return np.mean((lower <= truth) & (truth <= upper))

    fit = bfa.align(fit)
    return covered(stacked(fit, "loadings").sum(axis=-1), LOADINGS.sum(axis=1)), covered(
        stacked(fit, "factor_mean")[:, 1], DIFFERENCE
    )


def coverage_rows(make, sizes, keyword, column, args):
    print(
        "| size | items | invariance | loadings | means | without the design |\n" + "|---" * 6 + "|"
    )
    designs = [
        ("continuous", "scalar"),
        ("continuous", "search"),
        ("gaps", "scalar"),
        ("ordinal", "scalar"),
    ]
    for size, (kind, invariance) in product(sizes, designs):
        each = []
        for t in range(args.tables):
            rng = np.random.default_rng([args.seed, size, t])
            table, options = make(size, kind, rng), {"group": "group", "invariance": invariance}
            options["ordinal"] = kind == "ordinal"
            fit = sampled(bfa.confirmatory(table, PATTERN, **options, **{keyword: column}), rng)
            naive = [np.nan] * 2
            if (kind, invariance) == designs[0]:
                naive = coverage(
                    own_posterior(sampled(bfa.confirmatory(table, PATTERN, **options), rng))
                )
            each.append([*coverage(fit), *naive])
        a, b, c, d = 100 * np.mean(each, axis=0)
        naive = "" if np.isnan(c) else f"{c:.0f}, {d:.0f}"
        print(f"| {size} | {kind} | {invariance} | {a:.0f} | {b:.0f} | {naive} |", flush=True)


def clusters(args):
    coverage_rows(clustered, (30, 100), "cluster", "cluster", args)


def weights(args):
    coverage_rows(selected, (600,), "weights", "weight", args)


def findings(args):
    print("| 40 classes | tables with a false finding | a shift of 0.6 found |\n|---|---|---|")
    for kind, cluster in [
        ("continuous", None),
        *product(["continuous", "gaps", "ordinal"], ["cluster"]),
    ]:
        false, found = [], []
        for t in range(args.tables):
            rng = np.random.default_rng([args.seed, t])
            table = clustered(40, kind, rng)
            options = {"group": "group", "cluster": cluster, "ordinal": kind == "ordinal"}
            fit = sampled(bfa.confirmatory(table, PATTERN, **options), rng)
            false.append(bfa.departures(fit)["probability"].max() > 0.5)
            if kind == "continuous" and cluster:
                table["q1"] += 0.6 * table["group"]
                fit = sampled(bfa.confirmatory(table, PATTERN, **options), rng)
                found.append(bfa.departures(fit)["probability"].max() > 0.5)
        name = f"{kind}, {'with' if cluster else 'without'} cluster="
        print(
            f"| {name} | {sum(false)} of {len(false)} | {f'{sum(found)} of {len(found)}' * bool(found)} |",
            flush=True,
        )


def series(args):
    print(
        "| 10 series of 700 | autocorrelation | true factors | right count |\n" + "|---" * 4 + "|"
    )
    designs = [("continuous", r, 0) for r in (0.4, 0.8)] + [
        ("half", 0.8, 0),
        ("gaps", 0.8, 0),
        ("continuous", 0.8, 1),
    ]
    for kind, r, k in designs:
        right = []
        for t in range(args.tables):
            rng = np.random.default_rng([args.seed, t])
            values = lfilter([np.sqrt(1 - r**2)], [1, -r], rng.normal(size=(750, 11)), axis=0)[50:]
            values = values[:, :10] + 0.8 * k * values[:, 10:]
            if kind == "half":
                values[:, 5:] = rng.normal(size=(700, 5))
            table = pd.DataFrame(values, pd.date_range("2020", periods=700))
            table = table.mask(rng.random(table.shape) < 0.15 * (kind == "gaps"))
            right.append(
                np.bincount(stacked(sampled(bfa.ibp(table), rng, 150), "n_factors")).argmax() == k
            )
        print(f"| {kind} | {r} | {k} | {sum(right)} of {len(right)} |", flush=True)


def normal(args):
    print("| rows x items, factors | items | the model's own posterior |\n|---|---|---|")
    designs = [
        (n, p, k, "continuous")
        for n, p, k in [
            (30, 8, 2),
            (30, 28, 4),
            (100, 28, 4),
            (300, 8, 1),
            (2000, 12, 3),
            (60, 300, 3),
        ]
    ]
    designs += [(300, 12, 3, kind) for kind in ("gaps", "ordinal", "student_t")]
    for n, p, k, kind in designs:
        left = []
        for t in range(args.tables):
            rng = np.random.default_rng([args.seed, n, p, t])
            loadings = np.eye(k)[np.arange(p) % k] * rng.uniform(0.4, 0.85, (p, 1))
            options = {
                "gaps": {"missing": 0.15},
                "ordinal": {"thresholds": [-1, 0, 0.5, 1.5]},
                "student_t": {"nu": 6},
            }
            table = bfa.simulate(
                loadings, n, factor_corr=0.3, random_seed=rng, **options.get(kind, {})
            )
            likelihood = "student_t" if kind == "student_t" else "normal"
            model = bfa.factor_analysis(
                table, k, ordinal=kind == "ordinal", likelihood=likelihood, allow=True
            )
            left.append(not is_adjusted(sampled(model, rng, 150)))
        print(f"| {n} x {p}, {k} | {kind} | {sum(left)} of {len(left)} |", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (clusters, weights, findings, series, normal)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--tables", type=int, default=60, help="per cell")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.studies:
        print(f"\n{name}\n")
        studies[name](args)
