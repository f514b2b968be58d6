"""A table that every kind of model fits, and those kinds."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import bayesfa as bfa

ITEMS = [f"q{j}" for j in range(1, 10)]
THREE = "a =~ q1 + q2 + q3; b =~ q4 + q5 + q6; c =~ q7 + q8 + q9"
fa, cfa = bfa.factor_analysis, bfa.confirmatory


@cache
def survey(n=900, seed=0):
    rng = np.random.default_rng(seed)
    site, age = np.arange(n) % 3, rng.normal(size=n)
    scores = 0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 3))
    scores += 0.3 * site[:, None] + 0.2 * age[:, None]
    values = 0.75 * scores.repeat(3, axis=1) + 0.66 * rng.normal(size=(n, 9))
    return pd.DataFrame(values, columns=ITEMS).assign(site=site, age=age)


def rated(table, items=ITEMS):
    return table.assign(**{q: np.digitize(table[q], [-0.5, 0.3, 1.1]) for q in items})


def linked(table):
    """Make three items counts and three log-normal. Copies of a row get the same counts."""
    digits = (table[ITEMS[:3]] * 1e4 % 1).to_numpy()
    counts = stats.poisson.ppf(digits, np.exp(1 + table[ITEMS[:3]]))
    return table.assign(**dict(zip(ITEMS, counts.T, strict=False)), **np.exp(table[ITEMS[3:6]] / 2))


def gapped(table):
    """Blank cells by their own digits, so that copies of a row have the same gaps."""
    return table.assign(**{q: table[q].mask(table[q] * 1e4 % 1 < 0.1) for q in ITEMS})


KINDS = {
    "no factors": lambda t, **o: fa(t[ITEMS], 0, **o),
    "exploratory": lambda t, **o: fa(t[ITEMS], 3, **o),
    "gaps, adjusted": lambda t, **o: fa(gapped(t)[ITEMS], 3, adjust_for=[t["age"]], **o),
    "student-t": lambda t, **o: cfa(gapped(t), THREE, likelihood="student_t", **o),
    "ordinal": lambda t, **o: fa(rated(t)[ITEMS], 3, ordinal=True, **o),
    "mixed pattern": lambda t, **o: cfa(rated(t, ITEMS[::2]), THREE, ordinal=ITEMS[::2], **o),
    "counts and skewed": lambda t, **o: cfa(
        linked(t), THREE, counts=ITEMS[:3], skewed=ITEMS[3:6], **o
    ),
    "ppca": lambda t, **o: bfa.ppca(t[ITEMS], 3, **o),
    "buffet": lambda t, **o: bfa.ibp(t[ITEMS], **o),
    "shrunk cross-loadings": lambda t, **o: cfa(t, THREE, cross_loadings=True, **o),
    "pairs and ties": lambda t, **o: cfa(
        t, "a =~ q1 + l*q2 + q3; b =~ q4 + l*q5 + q6; c =~ q7 + q8 + q9; q1 ~~ q4", **o
    ),
    "second order, covariate": lambda t, **o: cfa(
        t, THREE + "; g =~ a + b + c", covariates=["age"], invariance="scalar", **o
    ),
    "paths and means": lambda t, **o: cfa(
        t,
        "a =~ q1 + q2 + q3; b =~ q4 + q5 + q6; a ~ age; q7 ~ a; b ~ a + q7; q8 ~ b + age;"
        "q1 ~~ r*q4; q2 ~~ r*q5",
        group="site",
        invariance="scalar",
        **o,
    ),
    "waves": lambda t, **o: cfa(t, THREE, waves={"f": ["a", "b", "c"]}, invariance="scalar", **o),
    "configural": lambda t, **o: fa(t[ITEMS], 3, group=t["site"], invariance="configural", **o),
    "exploratory scalar": lambda t, **o: fa(t[ITEMS], 3, group=t["site"], invariance="scalar", **o),
    "exploratory search": lambda t, **o: fa(t[ITEMS], 3, group=t["site"], **o),
    "second-order search": lambda t, **o: cfa(t, THREE + "; g =~ a + b + c", group="site", **o),
    "ordinal scalar": lambda t, **o: cfa(
        rated(t), THREE, group="site", invariance="scalar", ordinal=True, **o
    ),
}
