"""Whether the intervals of RMSEA and CFI cover the population's values, and ppp's false alarms.

    python benchmarks/fit_index_study.py --shared ../shared --tables 100
    python benchmarks/fit_index_study.py --shared ../shared --tables 20 bfi "30 clusters, right"

The population's values come from maximum likelihood on its correlations, computed here. A real
table is a population from which rows are drawn with replacement.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import Shared
from scipy.optimize import minimize
from scipy.signal import lfilter

import bayesfa as bfa
from bayesfa.numerics.polychoric import latent_matrix

ITEMS = [f"x{j + 1}" for j in range(8)]
PATTERN = {"a": ITEMS[:4], "b": ITEMS[4:]}
LOADINGS = 0.7 * np.kron(np.linalg.cholesky([[1, 0.4], [0.4, 1]]), np.ones((4, 1)))
CUTS = {5: [-1.0, -0.3, 0.4, 1.2], 2: [0.3]}


class Design(NamedTuple):
    """How to draw a table, the model of it, and the correlations of its population."""

    draw: Callable[[np.random.Generator], pd.DataFrame]
    pattern: dict[str, list[str]]
    corr: np.ndarray
    options: dict


def population_indices(corr, pattern):
    """Return RMSEA and CFI at the minimum of the discrepancy. The items are in the pattern's order."""
    p, k = len(corr), len(pattern)
    mask = np.repeat(np.eye(k), [len(items) for items in pattern.values()], axis=0)
    log_det, lower = np.linalg.slogdet(corr)[1], np.tril_indices(k, -1)

    def discrepancy(theta):
        root = np.eye(k)
        root[lower] = theta[2 * p :]
        columns = theta[:p, None] * mask @ (root / np.linalg.norm(root, axis=1, keepdims=True))
        sigma = columns @ columns.T + np.diag(np.exp(theta[p : 2 * p]))
        return np.trace(np.linalg.solve(sigma, corr)) + np.linalg.slogdet(sigma)[1] - log_det - p

    signs = np.sign(np.sum(corr[:, mask.argmax(axis=0)] * mask, axis=1))
    start = np.r_[0.6 * signs, np.full(p, -0.5), np.zeros(len(lower[0]))]
    least = minimize(discrepancy, start).fun
    least = least if least > 1e-7 else 0.0
    return np.sqrt(least / (p * (p + 1) / 2 - len(start))), 1 + least / log_det


# Each of these gives (row, source) values of variance 1, and the columns of the design.
def normal(rng, n, k):
    return rng.normal(size=(n, k)), {}


def skewed(rng, n, k):
    """Exponential sources whose spread differs by row, so that normal theory fails."""
    spread = np.sqrt(rng.gamma(4, 1 / 4, (n, 1)))
    return (rng.exponential(size=(n, k)) - 1) * spread, {}


def clustered(rng, n, k, count):
    """A fifth of every source's variance lies between the clusters."""
    cluster = np.arange(n) % count
    between = rng.normal(size=(count, k))[cluster]
    return np.sqrt(0.2) * between + np.sqrt(0.8) * rng.normal(size=(n, k)), {"cluster": cluster}


def weighted(rng, n, k):
    """Rows in which the noise of x1 and of x5 agrees are sampled four times as often."""
    sources = rng.normal(size=(4 * n, k))
    chance = np.where(sources[:, 2] * sources[:, 6] > 0, 1, 0.25)
    kept = np.flatnonzero(rng.random(4 * n) < chance)[:n]
    return sources[kept], {"weights": 1 / chance[kept]}


def series(rng, n, k):
    shocks = rng.normal(size=(n + 50, k))
    return lfilter([0.6], [1, -0.8], shocks, axis=0)[50:], {"time": np.arange(n)}


def simulated(sources, n, pair=0.0, *, categories=0, gaps=0.0, **options):
    """Two factors, and a correlation `pair` of two residuals, which the model lacks."""
    noise = 0.51 * np.eye(8)
    noise[[1, 5], [5, 1]] = 0.51 * pair
    columns = np.hstack([LOADINGS, np.linalg.cholesky(noise)])

    def draw(rng):
        values, scheme = sources(rng, n, 10)
        values = values @ columns.T
        values = np.searchsorted(CUTS[categories], values) if categories else values
        table = pd.DataFrame(values, columns=ITEMS).mask(rng.random((n, 8)) < gaps)
        # With clusters, each lies in one group.
        return table.assign(**scheme, g=np.arange(n) % 2)

    options |= {name: name for name in sources(np.random.default_rng(0), n, 10)[1]}
    return Design(draw, PATTERN, columns @ columns.T, options | {"ordinal": bool(categories)})


def real(shared, name, n, *, ordinal=False):
    lines = shared.reference("robust_models")[name]["syntax"].splitlines()
    pattern = {f: items.split(" + ") for f, items in (line.split(" =~ ") for line in lines)}
    rows = shared.table(name)[[item for items in pattern.values() for item in items]].dropna()
    corr = rows.corr().to_numpy()
    if ordinal:
        corr = latent_matrix((rows - rows.min()).to_numpy(float), np.ones(len(corr), bool))

    def draw(rng):
        return rows.sample(n, replace=True, random_state=rng, ignore_index=True)

    return Design(draw, pattern, corr, {"ordinal": ordinal})


def designs(shared):
    """Return by name a function that makes the design."""
    thirty, hundred = partial(clustered, count=30), partial(clustered, count=100)
    made = {}
    for label, pair in (("right", 0.0), ("wrong", 0.4)):
        made |= {
            f"normal 200, {label}": partial(simulated, normal, 200, pair),
            f"skewed 200, {label}": partial(simulated, skewed, 200, pair),
            f"30 clusters, {label}": partial(simulated, thirty, 600, pair),
            f"100 clusters, {label}": partial(simulated, hundred, 1000, pair),
            f"weights 500, {label}": partial(simulated, weighted, 500, pair),
            f"series 500, {label}": partial(simulated, series, 500, pair),
            f"5 categories 300, {label}": partial(simulated, normal, 300, pair, categories=5),
            f"binary 500, {label}": partial(simulated, normal, 500, pair, categories=2),
        }
    made |= {
        "30 clusters, gaps": partial(simulated, thirty, 600, gaps=0.1),
        "30 clusters, groups": partial(simulated, thirty, 600, group="g", invariance="scalar"),
        "30 clusters, Student-t": partial(simulated, thirty, 600, likelihood="student_t"),
        "30 clusters, 5 categories": partial(simulated, thirty, 600, categories=5),
        "weights 500, 5 categories": partial(simulated, weighted, 500, categories=5),
    }
    for name in ("bfi", "ess_survey", "schools"):
        made |= {f"{name} {n}": partial(real, shared, name, n) for n in (200, 1000)}
    return made | {
        "ess_survey 300, ordinal": partial(real, shared, "ess_survey", 300, ordinal=True)
    }


def indices(design, seed):
    table = design.draw(np.random.default_rng(seed))
    model = bfa.confirmatory(table, design.pattern, allow=list(table), **design.options)
    effort = {"draws": 300, "tune": 100, "chains": 1, "cores": 1}
    fit = bfa.sample(model, random_seed=seed, progressbar=False, **effort)
    return bfa.fit_indices(fit, ci_prob=0.89, replicates=40, random_seed=seed)


def study(design, seeds):
    """Return the cells of one row of the table."""
    found, cells = pd.concat([indices(design, seed) for seed in seeds]), []
    for name, truth in zip(
        ("rmsea", "cfi"), population_indices(design.corr, design.pattern), strict=True
    ):
        own = found.loc[[name]]
        covers = (own["lower"] <= truth) & (truth <= own["upper"])
        cells += [f"{truth:.3f}", f"{own['mean'].mean():.3f}", f"{covers.mean():.0%}"]
    return [*cells, f"{(found.loc[['ppp'], 'mean'] < 0.05).mean():.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("names", nargs="*", help="parts of the designs' names; all by default")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bfa.ConvergenceWarning)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.tables)
    print("| design | RMSEA | mean | covered | CFI | mean | covered | ppp < 0.05 |")
    print("|---" * 8 + "|")
    for name, make in designs(Shared(arguments.shared)).items():
        if any(part in name for part in arguments.names or [""]):
            print(f"| {' | '.join([name, *study(make(), seeds)])} |", flush=True)
