"""One small model of every kind, and its log density at seeded points.

`python -m tests.models.every_kind` records those densities in densities.json. Record them only
to add a kind, or when a model is meant to change.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from pymc.model.transform.conditioning import remove_value_transforms

import bayesfa as bfa
from bayesfa.models.assembly import assemble, spec_of
from bayesfa.models.parts import Probit
from tests.core.format_2.make import SECOND, THREE, TWO, survey

RECORD = Path(__file__).with_name("densities.json")
TABLE = survey()
SIX = TABLE.iloc[:, :6]
GAPS = SIX.mask(np.random.default_rng(0).random(SIX.shape) < 0.1)
RATED = TABLE.assign(**{q: np.digitize(TABLE[q], [0, 1]) for q in SIX})
SITE, AGE, WAVE = TABLE["site"], TABLE["age"], TABLE["wave"]
COUNTS = np.floor(np.exp(SIX))
EQUAL = "a =~ l*q1 + l*q2 + l*q3\nb =~ q4 + q5 + q6"
MATRICES = {s: bfa.Covariance(x.cov(), len(x), means=x.mean()) for s, x in SIX.groupby(SITE)}
fa, cfa = bfa.factor_analysis, bfa.confirmatory


def block(pattern, table=SIX, **options):
    with pm.Model() as model:
        scores = bfa.factor_block(table, pattern, **options).scores
        pm.Normal("y", scores @ pm.Normal("beta", dims="column"), observed=AGE / 40, dims="obs")
    return model


def many_ratings():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        np.digitize(rng.normal(size=(45_000, 1)) + rng.normal(size=(45_000, 6)), [0, 1])
    )


KINDS = {
    "no factors": lambda: fa(SIX, 0),
    "exploratory": lambda: fa(SIX, 2),
    "unconstrained, gaps": lambda: fa(GAPS, 2, constraint="none"),
    "covariance": lambda: fa(bfa.Covariance(SIX.cov(), 96), 2),
    "student-t": lambda: fa(GAPS, 2, likelihood="student_t"),
    "ordinal and continuous": lambda: fa(RATED[SIX.columns], 2, ordinal=["q1", "q4"]),
    "adjusted": lambda: fa(SIX, 2, adjust_for=[WAVE]),
    "own priors": lambda: fa(
        SIX,
        2,
        priors={
            "loadings": pm.Normal.dist(0.3, 0.5),
            "mean": pm.Normal.dist(np.arange(6) / 9, 2),
            "noise_variance": pm.Gamma.dist(2, 3),
        },
    ),
    "priors for nuts": lambda: fa(SIX, 2, priors={"loadings": pm.Laplace.dist(0, 1)}),
    "ppca": lambda: bfa.ppca(SIX, 2),
    "standardised ppca, adjusted": lambda: bfa.ppca(SIX, 2, standardize=True, adjust_for=[AGE]),
    "buffet": lambda: bfa.ibp(SIX, max_factors=3),
    # With the wide thresholds of many rows, and of all such fits in formats 1 and 2.
    "ordinal buffet": lambda: assemble(
        replace(spec_of(bfa.ibp(RATED[SIX.columns], max_factors=3)), response=Probit(2.0))
    ),
    "polychoric buffet": lambda: bfa.ibp(many_ratings(), max_factors=3),
    "pattern": lambda: cfa(TABLE, THREE),
    "orthogonal, shrunk": lambda: cfa(TABLE, TWO, correlated=False, cross_loadings=True),
    "ordinal pattern": lambda: cfa(RATED, TWO, ordinal=True),
    "pattern, own priors": lambda: cfa(TABLE, TWO, priors={"loadings": pm.Normal.dist(0.5, 1)}),
    "pattern, priors for nuts": lambda: cfa(TABLE, TWO, priors={"loadings": pm.Laplace.dist(0, 1)}),
    "exploratory pairs": lambda: fa(SIX, 1, residual_pairs=[("q1", "q2"), ("q2", "q3")]),
    "ordinal pairs and ties": lambda: cfa(RATED, EQUAL + "\nq1 ~~ q4", ordinal=True),
    "ties across factors": lambda: cfa(TABLE, "a =~ q1 + l*q2 + q3\nb =~ q4 + l*q5 + q6"),
    "fixed values": lambda: cfa(
        TABLE, "a =~ 0.7*q1 + q2 + q3; b =~ NA*q4 + q5 + q6; a ~~ 1*a + 0.3*b; b ~~ 2*b"
    ),
    "second order, covariate": lambda: cfa(TABLE, SECOND + "\na + b ~ age"),
    "both searches": lambda: cfa(TABLE, TWO, cross_loadings="search", residual_pairs="search"),
    "configural": lambda: cfa(TABLE, SECOND, group="site", invariance="configural"),
    "metric, second order": lambda: cfa(TABLE, SECOND, group="site", invariance="metric"),
    "partial": lambda: cfa(
        TABLE, TWO, group="wave", invariance="strict", free={"loadings": ["q2"], "noise": ["q3"]}
    ),
    "matrices": lambda: cfa(MATRICES, TWO, invariance="scalar"),
    "search of two, student-t": lambda: cfa(
        TABLE, EQUAL, group="site", covariates=["age"], likelihood="student_t"
    ),
    "search of four, gaps": lambda: fa(GAPS.assign(q1=GAPS.q1.where(WAVE > "x")), 2, group=WAVE),
    "ordinal metric": lambda: cfa(RATED, TWO, group="site", invariance="metric", ordinal=True),
    "ordinal configural, adjusted": lambda: fa(
        RATED[SIX.columns], 1, group=SITE, invariance="configural", ordinal=True, adjust_for=[AGE]
    ),
    "counts": lambda: fa(COUNTS, 2, counts=True, offset=np.log(AGE / 40)),
    "skewed, gaps": lambda: fa(np.exp(GAPS), 2, skewed=True),
    "every kind of item, in groups": lambda: cfa(
        COUNTS.assign(q1=RATED.q1, q2=np.exp(GAPS.q2), q3=SIX.q3).mask(GAPS.isna()),
        TWO,
        ordinal=["q1"],
        skewed=["q2"],
        counts=["q4", "q5", "q6"],
        group=SITE,
        invariance="metric",
    ),
    "block": lambda: block(2, GAPS),
    "block of a pattern, student-t": lambda: block(TWO, likelihood="student_t"),
    "ordinal block": lambda: block(TWO, RATED, ordinal=True),
}


def seeded_value(rv, rng):
    """Return a valid value that does not rest on how the model draws from its prior."""
    shape = tuple(rv.shape.eval(mode="FAST_COMPILE"))
    if "int" in rv.dtype:
        return rng.integers(2, size=shape).astype(rv.dtype)
    if rv.name == "corr_cholesky":
        return np.linalg.cholesky(np.corrcoef(rng.normal(size=(shape[0], 20))))
    if rv.name == "raw_thresholds":
        return np.cumsum(rng.uniform(0.05, 0.2, shape)) - 1
    return rng.uniform(0.1, 0.3 if "corr" in rv.name or "departure" in rv.name else 0.9, shape)


def seeded_points(model):
    rng, free = np.random.default_rng(0), sorted(model.free_RVs, key=lambda rv: rv.name)
    return [{rv.name: seeded_value(rv, rng) for rv in free} for _ in range(3)]


def log_densities(model):
    density = remove_value_transforms(model).compile_logp(mode="FAST_COMPILE")
    return [float(density(point)) for point in seeded_points(model)]


if __name__ == "__main__":
    lines = [f' "{kind}": {json.dumps(log_densities(build()))}' for kind, build in KINDS.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
