"""Many groups whose items all differ a little: do the intervals of the factor means cover?

    python benchmarks/many_groups.py --groups 20 --sd 0 0.1 0.2 --tables 20
    python benchmarks/many_groups.py --groups 20 --sd 0.1 --large 6
    python benchmarks/many_groups.py --groups 20 --sd 0.1 --loading-sd 0.05

Two factors have six items each, with loadings of 0.7. "small" is the search with small differences
and "exact" the search without, whatever the number of groups. Each fit is one chain.
"""

import argparse
import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import bayesfa as bfa
from bayesfa.models.assembly import assemble, spec_of
from bayesfa.models.builders.finishing import SMALL_PRIOR

ITEMS = [f"x{j + 1}" for j in range(12)]
PATTERN, LOADS = {"A": ITEMS[:6], "B": ITEMS[6:]}, np.repeat(np.eye(2), 6, axis=0)
CORR, MEAN_SD, LARGE = np.array([[1, 0.3], [0.3, 1]]), 0.4, 0.6
MODELS = ("small", "exact", "scalar")


def simulate(n_groups, sd, args, rng):
    """Return each group's moments, the true means, and the (item, group) that depart far."""
    means = rng.normal(0, MEAN_SD, (n_groups, 2))
    intercepts, large = rng.normal(0, sd, (n_groups, 12)), set()
    for j in rng.choice(12, args.large, replace=False):
        g = int(rng.integers(n_groups))
        intercepts[g, j] += rng.choice([-LARGE, LARGE])
        large.add((ITEMS[j], f"g{g:02}"))
    data = {}
    for g in range(n_groups):
        loadings = LOADS * rng.normal(0.7, args.loading_sd, (12, 1))
        scores = rng.multivariate_normal(means[g], CORR, args.rows)
        values = intercepts[g] + scores @ loadings.T + rng.normal(0, 0.51**0.5, (args.rows, 12))
        rows = pd.DataFrame(values, columns=ITEMS)
        data[f"g{g:02}"] = bfa.Covariance(rows.cov(), args.rows, means=rows.mean())
    return data, means - means[0], large


def build(data, name):
    if name == "scalar":
        return bfa.confirmatory(data, PATTERN, invariance="scalar")
    model, prior = bfa.confirmatory(data, PATTERN), SMALL_PRIOR if name == "small" else {}
    if (spec := spec_of(model)).design.small_differences == prior:
        return model
    return assemble(replace(spec, design=replace(spec.design, small_differences=prior)))


def judge(fit, means, large):
    """Return one table's figures."""
    figures = {}
    for name, label, truth in (("factor_mean", "means", means[1:]), ("factor_sd", "SDs", 1.0)):
        lower, upper = np.quantile(fit["posterior"][name][0, :, 1:], [0.055, 0.945], axis=0)
        figures[f"{label} cover"] = np.mean((lower < truth) & (truth < upper))
        figures[f"width of {label}"] = np.mean(upper - lower)
    if "departure" in fit["posterior"]:
        rows = bfa.departures(fit)
        cells = zip(rows["item"], rows["other"], strict=True)
        is_large = np.array([cell in large for cell in cells]) & (rows["kind"] == "intercept")
        flagged = rows["probability"] > 0.5
        figures["large found"] = flagged[is_large].mean()
        for kind in ("intercept", "loading"):
            figures[f"other {kind}s flagged"] = flagged[~is_large & (rows["kind"] == kind)].mean()
    return figures


def study(n_groups, sd, args):
    """Yield a line for each model. Errors are between tables, whose groups share a reference."""
    found = {name: [] for name in args.models}
    options = {"draws": args.draws, "tune": args.tune, "chains": 1, "progressbar": False}
    for seed in range(args.tables):
        data, *truth = simulate(n_groups, sd, args, np.random.default_rng([n_groups, seed]))
        for name, figures in found.items():
            fit = bfa.sample(build(data, name), random_seed=seed, **options)
            figures.append(judge(bfa.align(fit), *truth))
    for name, figures in found.items():
        table = pd.DataFrame(figures).dropna(axis=1)
        cells = [f"{label} {own.mean():.3f} ({own.sem():.3f})" for label, own in table.items()]
        yield f"{n_groups} groups, SD {sd}, {name}: {'; '.join(cells)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, nargs="+", default=[20])
    parser.add_argument("--sd", type=float, nargs="+", default=[0.1], help="of the intercepts")
    parser.add_argument("--loading-sd", type=float, default=0.0)
    parser.add_argument("--large", type=int, default=0, help=f"departures of {LARGE} on top")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    for option, default in {"tables": 20, "rows": 500, "draws": 250, "tune": 100}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    for case in product(arguments.groups, arguments.sd):
        for line in study(*case, arguments):
            print(line, flush=True)
