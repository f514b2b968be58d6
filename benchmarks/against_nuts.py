"""The Gibbs sampler against NUTS, on small problems that use the kernels beyond the basic ones.

uv run benchmarks/against_nuts.py [kernels] [priors] [times]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pymc as pm

import bayesfa as bfa

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.sampling.test_against_nuts import invariants, largest_gap, sample

WHOLE = bfa.datasets.holzinger_swineford()
TABLE = WHOLE.iloc[:80, :6]


def pattern(table):
    return {f"f{c}": list(table)[3 * c : 3 * c + 3] for c in range(table.shape[1] // 3)}


def own_priors(table):
    """Return by name a builder, its factors and the priors, which all keep the Gibbs sampler."""
    p = table.shape[1]
    last_year = 0.6 * np.repeat(np.eye(p // 3), 3, axis=0)
    return {
        "last year's loadings, log-normal noise by item": (
            bfa.factor_analysis,
            p // 3,
            {
                "loadings": pm.Normal.dist(last_year, 0.15),
                "noise_variance": pm.LogNormal.dist(np.linspace(-1.5, -0.5, p), 0.3),
            },
        ),
        "truncated gamma noise, normal means": (
            bfa.factor_analysis,
            p // 3,
            {
                "noise_variance": pm.Truncated.dist(pm.Gamma.dist(2, 3), 0.2, 0.7),
                "mean": pm.Normal.dist(0.2, 0.1),
            },
        ),
        "confirmatory, normal loadings, inverse-gamma noise": (
            bfa.confirmatory,
            pattern(table),
            {"loadings": pm.Normal.dist(0.5, 0.1), "noise_variance": pm.InverseGamma.dist(3, 1)},
        ),
    }


def gaps(models):
    print("| model | largest gap in a mean or SD, in Monte Carlo errors |\n|---|---|")
    for name, model in models.items():
        fits = (sample(model, sampler=name, robust=False) for name in ("gibbs", "nuts"))
        gap = largest_gap(*map(invariants, fits))
        print(f"| {name} | {gap:.1f} |", flush=True)


def kernels():
    gapped = TABLE.mask(np.random.default_rng(0).random(TABLE.shape) < 0.15)
    mixed = (TABLE.median() < TABLE).astype(int).assign(x1=TABLE.x1, x4=TABLE.x4.round().clip(2, 4))
    gaps(
        {
            "PPCA with gaps": bfa.ppca(gapped, 2),
            "confirmatory, Student-t": bfa.confirmatory(
                TABLE, pattern(TABLE), likelihood="student_t"
            ),
            "binary, ordered and continuous items": bfa.factor_analysis(
                mixed, 1, ordinal=list(TABLE)[1:]
            ),
        }
    )


def priors():
    cases = own_priors(TABLE).items()
    gaps({name: builder(TABLE, factors, priors=own) for name, (builder, factors, own) in cases})


def seconds(builder, factors, own):
    """Return the median CPU time to build and sample, after a first call that loads the kernels."""
    spent = []
    for _ in range(4):
        began = time.process_time()
        sample(builder(WHOLE, factors, priors=own), cores=1, sampler="gibbs")
        spent.append(time.process_time() - began)
    return np.median(spent[1:])


def times():
    print("| Holzinger-Swineford | CPU s | under the default priors | ratio |\n|---|---|---|---|")
    for name, (builder, factors, own) in own_priors(WHOLE).items():
        ours, default = seconds(builder, factors, own), seconds(builder, factors, None)
        print(f"| {name} | {ours:.2f} | {default:.2f} | {ours / default:.1f} |", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (kernels, priors, times)}
    for name in sys.argv[1:] or studies:
        studies[name]()
        print()
