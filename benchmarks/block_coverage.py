"""Measure a regression on a `factor_block`: its intervals' coverage, and how well NUTS mixes.

python benchmarks/block_coverage.py [--runs 100] [--studies coverage mixing]
"""

import argparse

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.graph import Constant

import bayesfa as bfa
from bayesfa.sampling.nuts import compile_nuts

ROWS = 120
PATTERN = np.kron(np.eye(2), [[0.8], [0.7], [0.7], [0.6]])
CORR, BETA, SIGMA = np.array([[1, 0.3], [0.3, 1]]), np.array([0.5, -0.3]), 0.8


def simulate(rng):
    """Return items, standardised as the block would do it, and an outcome."""
    scores = rng.multivariate_normal([0, 0], CORR, ROWS)
    noise_sd = np.sqrt(1 - (PATTERN**2).sum(axis=1))
    items = scores @ PATTERN.T + noise_sd * rng.normal(size=(ROWS, len(PATTERN)))
    items = (items - items.mean(axis=0)) / items.std(axis=0, ddof=1)
    return items, scores @ BETA + SIGMA * rng.normal(size=ROWS)


def regression(items, n_factors, outcome, centre=0, **options):
    with pm.Model() as model:
        block = bfa.factor_block(items, n_factors, **options)
        beta = pm.Normal("beta", 0, 1, dims="column")
        mean = pm.Normal("intercept", centre, 2) + block.scores @ beta
        pm.Normal("outcome", mean, pm.HalfNormal("sigma", 2), observed=outcome, dims="obs")
    return model


def swappable(model, **data):
    """Return the model with these arrays as shared variables, so that it is compiled once."""
    graph, _ = fgraph_from_model(model)
    for name, values in data.items():
        shared = pytensor.shared(values, name, shape=values.shape)
        same = [
            v for v in graph.variables if isinstance(v, Constant) and np.array_equal(v.data, values)
        ]
        graph.replace_all([(constant, shared) for constant in same], import_missing=True)
    return model_from_fgraph(graph)


def coverage(runs):
    items, outcome = simulate(np.random.default_rng(0))
    model = regression(items, 2, outcome, anchors=[0, 4])
    compiled = compile_nuts(swappable(model, table=items, y=outcome), np.random.default_rng(0))
    inside, errors, divergences = [], [], 0
    for seed in range(1, runs + 1):
        items, outcome = simulate(np.random.default_rng(seed))
        draws = nutpie.sample(
            compiled.with_data(table=items, y=outcome),
            draws=600,
            tune=300,
            chains=1,
            seed=seed,
            target_accept=0.9,
            save_warmup=False,
            progress_bar=False,
        )
        fit = bfa.align(
            draws["posterior"].to_dataset()[["raw_loadings", "noise_variance", "beta"]],
            "oblimin",
            loadings="raw_loadings",
            noise_variance="noise_variance",
            like_loadings="beta",
            reference=PATTERN,
        )
        beta = fit["posterior"]["aligned_beta"].to_numpy()[0]
        low, high = np.quantile(beta, [0.055, 0.945], axis=0)
        inside.append((low <= BETA) & (high >= BETA))
        errors.append(beta.mean(axis=0) - BETA)
        divergences += int(draws["sample_stats"]["diverging"].sum())
    error = np.mean(inside, axis=1).std(ddof=1) / np.sqrt(runs)
    print(f"{runs} tables: 89% intervals cover {np.mean(inside):.1%} (SE {error:.1%})")
    print(f"by coefficient {np.mean(inside, axis=0)}, bias {np.mean(errors, axis=0).round(3)}")
    print(f"spread of the estimates {np.std(errors, axis=0).round(3)}, {divergences} divergences")


def mixing(runs):
    age = bfa.datasets.holzinger_swineford(background=True)["age"]
    model = regression(bfa.datasets.holzinger_swineford(), 3, age, centre=13)
    draws = bfa.sample(model, random_seed=1, progressbar=False)
    fit = bfa.align(draws, "oblimin", like_loadings="beta")
    ess = az.ess(fit, var_names=["loadings", "aligned_beta", "aligned_scores", "sigma"])
    print("smallest bulk ESS:", {name: round(float(a.min())) for name, a in ess.data_vars.items()})
    print("divergences:", bfa.diagnose(fit).divergences)


def main():
    studies = {"coverage": coverage, "mixing": mixing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    arguments = parser.parse_args()
    for name in arguments.studies:
        studies[name](arguments.runs)


if __name__ == "__main__":
    main()
