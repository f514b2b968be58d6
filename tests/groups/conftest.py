"""Short fits of every kind of design, and their rows' law from the raw parameters."""

import warnings
from functools import cache

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.models.spec import Spec

ITEMS = [f"x{j}" for j in range(1, 10)]
PATTERN = {"visual": ITEMS[:3], "textual": ITEMS[3:6], "speed": ITEMS[6:]}
PATHS = "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; v ~ age; x7 ~ a*v; t ~ b*x7 + v; x8 ~ t; ab := a*b"
PUPILS = bfa.datasets.holzinger_swineford(background=True)
GAPPED = PUPILS.copy()
GAPPED[ITEMS] = PUPILS[ITEMS].mask(np.random.default_rng(0).random((301, 9)) < 0.05)
UNSEEN = GAPPED.assign(x2=GAPPED["x2"].where(PUPILS["school"] != "Pasteur"))
RATINGS = UNSEEN.assign(**{item: (3 * UNSEEN[item].rank(pct=True)) // 1.01 for item in ITEMS[:4]})
MOMENTS = {
    label: bfa.Covariance(rows.cov(), len(rows), means=rows.mean())
    for label, rows in PUPILS[ITEMS].groupby(PUPILS["school"])
}
ALL = {"group": "school", "covariates": ["age"], "adjust_for": ["sex"]}
AMOUNTS = GAPPED.assign(x4=np.exp(GAPPED["x4"]), x5=np.exp(GAPPED["x5"] / 2))
READS = AMOUNTS.assign(
    x1=np.exp(GAPPED["x1"] - 3) // 1,
    x2=np.exp(GAPPED["x2"] - 3) // 1,
    x6=RATINGS["x3"],
    depth=np.linspace(-0.3, 0.3, 301),
    weight=np.tile([1.0, 2.0], 151)[:301],
    room=np.arange(301) % 30,
)
LINKS = {"counts": ["x1", "x2"], "skewed": ["x4", "x5"], "ordinal": ["x6"], "offset": "depth"}
TABLES = {
    "counts": READS,
    "count_survey": READS,
    "skewed": AMOUNTS,
    "search": GAPPED,
    "ordinal": RATINGS,
    "unseen": UNSEEN,
}


def columns(*names):
    return PUPILS[[*ITEMS, *names]]


MODELS = {
    "search": lambda: bfa.confirmatory(GAPPED, PATTERN, **ALL, reference_group="Pasteur"),
    "exploratory": lambda: bfa.factor_analysis(PUPILS, 3, **ALL, invariance="scalar"),
    "configural": lambda: bfa.factor_analysis(
        columns("school"), 3, group="school", invariance="configural"
    ),
    "covariates": lambda: bfa.factor_analysis(columns("age", "sex"), 3, covariates=["age", "sex"]),
    "ordinal": lambda: bfa.confirmatory(
        RATINGS, dict(list(PATTERN.items())[:2]), **ALL, ordinal=ITEMS[:4]
    ),
    "counts": lambda: bfa.confirmatory(
        READS, dict(list(PATTERN.items())[:2]), **ALL, **LINKS, invariance="scalar"
    ),
    "count_survey": lambda: bfa.factor_analysis(
        READS[[*ITEMS, "depth", "weight", "room"]], 2, **LINKS, weights="weight", cluster="room"
    ),
    "skewed": lambda: bfa.confirmatory(AMOUNTS, PATTERN, **ALL, skewed=["x4", "x5"]),
    "student_t": lambda: bfa.confirmatory(PUPILS, PATTERN, **ALL, likelihood="student_t"),
    "unseen": lambda: bfa.confirmatory(UNSEEN, PATTERN, group="school", invariance="scalar"),
    "moments": lambda: bfa.confirmatory(MOMENTS, PATTERN, group="school", invariance="scalar"),
    "paths": lambda: bfa.confirmatory(GAPPED, PATHS, group="school", invariance="metric"),
    "waves": lambda: bfa.confirmatory(PUPILS, PATTERN, waves={"skill": list(PATTERN)}),
    "ppca": lambda: bfa.ppca(columns("age", "sex"), 2, adjust_for=["age", "sex"], standardize=True),
    "ibp": lambda: bfa.ibp(columns("school"), adjust_for="school", max_factors=8),
}


def quick(model, draws=60, chains=2):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bfa.ConvergenceWarning)
        options = {"draws": draws, "chains": chains, "tune": 50, "cores": 1, "progressbar": False}
        return bfa.sample(model, random_seed=1, **options)


@pytest.fixture(scope="session")
def fit_of():
    return cache(lambda kind: quick(MODELS[kind]()))


def raw_law(fit, d):
    """Return by row the mean, the loadings, the factors' mean and covariance, noise and cuts."""
    spec = Spec.from_fit(fit)
    structure, p = spec.structure, spec.table.n_items
    free = {name: stacked(fit, name)[[d]] for name in spec.variables}
    matrices = structure.matrices(free)
    own = {name: a[0][spec.table.group_of_rows] for name, a in matrices.items()}
    effects = np.einsum("iq,iqj->ij", spec.design_matrix, own["effects"])
    loadings = spec.scale[:, None] * own["loadings"]
    mean = spec.centre + spec.scale * effects[:, :p] + np.matvec(loadings, effects[:, p:])
    covariance = structure.factor_covariance(matrices)[0][spec.table.group_of_rows]
    # Scores are reported from the reference group's mean.
    origin = matrices["effects"][0, spec.design.reference, 0, p:]
    return (
        mean,
        loadings,
        effects[:, p:] - origin,
        covariance,
        spec.scale**2 * own["noise"],
        own["thresholds"],
    )
