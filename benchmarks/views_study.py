"""Each view's shares of variance with 600 genes and 12 metabolites, beside MOFA's.

Two factors are in both views, one in the genes alone and one in the metabolites alone.
MOFA needs the package mofapy2.

Usage: python benchmarks/views_study.py [--tables N] [--rows N]
"""

import argparse
import contextlib
import io
import time
import warnings

import numpy as np
from mofapy2.run.entry_point import entry_point
from scipy.optimize import linear_sum_assignment

import bayesfa as bfa
from bayesfa.core.saved import stacked

VIEWS = {"genes": range(600), "metabolites": range(600, 612)}


def simulated(n, rng):
    """Return a table and its standardised loadings. A gene follows one factor, or none."""
    loadings, rows = np.zeros((612, 4)), np.arange(612)
    genes, metabolites = (
        rng.choice(4, 600, p=[0.3, 0.2, 0.15, 0.35]),
        np.repeat([0, 1, 3], [3, 3, 6]),
    )
    loadings[rows, np.append(genes, metabolites)] = rng.choice([-1, 1], 612) * rng.uniform(
        0.5, 0.85, 612
    )
    loadings[:600, 3] = 0
    noise = np.sqrt(1 - np.sum(loadings**2, axis=1))
    return rng.normal(size=(n, 4)) @ loadings.T + rng.normal(size=(n, 612)) * noise, loadings


def shares(loadings):
    return np.array([np.mean(loadings[at] ** 2, axis=0) for at in VIEWS.values()])


def order_of(loadings, truth):
    weights = np.repeat([1 / 600, 1 / 12], [600, 12])
    return linear_sum_assignment(-np.abs(truth.T * weights @ loadings))[1]


def ours(values, truth, views, rng):
    model = bfa.factor_analysis(values, 4, views=views)
    fit = bfa.align(
        bfa.sample(model, draws=250, chains=2, cores=1, random_seed=rng, progressbar=False)
    )
    draws = stacked(fit, "loadings")
    each = np.array([shares(draw) for draw in draws])[..., order_of(draws.mean(axis=0), truth)]
    return each.mean(axis=0)


def mofa(values, truth):
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    with contextlib.redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_options()
        model.set_data_matrix(
            [[values[:, at]] for at in VIEWS.values()], likelihoods=["gaussian"] * 2
        )
        model.set_model_options(factors=4)
        model.set_train_options(seed=1, quiet=True)
        model.build()
        model.run()
    found = model.model.getExpectations()
    loadings = np.vstack([view["E"] for view in found["W"]]) * found["Z"]["E"].std(axis=0)
    return shares(loadings)[:, order_of(loadings, truth)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=10)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    methods = {
        "views=": lambda values, truth, rng: ours(values, truth, VIEWS, rng),
        "one view": lambda values, truth, rng: ours(values, truth, None, rng),
        "MOFA": lambda values, truth, rng: mofa(values, truth),
    }
    print(
        "| method | largest bias | RMS error, genes | metabolites | largest error | CPU s |\n"
        + "|---" * 6
        + "|"
    )
    for name, method in methods.items():
        errors, began = [], time.process_time()
        for t in range(args.tables):
            rng = np.random.default_rng([args.seed, t])
            values, truth = simulated(args.rows, rng)
            errors.append(method(values, truth, rng) - shares(truth))
        genes, metabolites = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
        figures = np.abs(np.mean(errors, axis=0)).max(), genes, metabolites, np.abs(errors).max()
        seconds = (time.process_time() - began) / args.tables
        print(f"| {name} | {' | '.join(f'{x:.3f}' for x in figures)} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
