"""A simulated table of pupils in rooms, and short two-level fits of every kind."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from tests.conftest import REFERENCE
from tests.kinds import sampled

ITEMS = [f"q{j}" for j in range(1, 9)]
ROOMS = pd.read_csv(REFERENCE / "simulated_rooms.csv")
PLAIN = ROOMS[[*ITEMS, "room"]]
GAPPED = ROOMS.copy()
GAPPED[ITEMS] = ROOMS[ITEMS].mask(np.random.default_rng(1).random((len(ROOMS), 8)) < 0.1)
RATED = GAPPED.copy()
RATED[ITEMS[:5]] = np.digitize(GAPPED[ITEMS[:5]], [-1, 0, 1]) + 0 * GAPPED[ITEMS[:5]]
PATHS = """
level: 1
  f =~ q1 + a*q2 + q3
  h =~ q5 + q6 + q7
  q4 ~ p*f
  h ~ r*q4 + age
  q1 ~~ q5
level: 2
  f =~ q1 + a*q2 + q3 + q4
  k =~ q5 + q6 + q7
  f ~ fees
  size ~ f
  q1 ~~ q2
indirect := p*r
"""
TABLES = {"covariates": GAPPED, "ordinal": RATED, "paths": GAPPED}
MODELS = {
    "plain": lambda: bfa.factor_analysis(PLAIN, 2, cluster="room", between=2),
    "shared": lambda: bfa.factor_analysis(PLAIN, 2, cluster="room", between=2, invariance="metric"),
    "none between": lambda: bfa.factor_analysis(PLAIN, 2, cluster="room", between=0),
    "covariates": lambda: bfa.factor_analysis(
        GAPPED, 2, cluster="room", between=2, covariates=["age", "fees"]
    ),
    "ordinal": lambda: bfa.factor_analysis(
        RATED, 2, cluster="room", between=2, covariates="age", adjust_for="fees", ordinal=ITEMS[:5]
    ),
    "paths": lambda: bfa.confirmatory(GAPPED, PATHS, cluster="room"),
    "buffets": lambda: bfa.ibp(PLAIN, cluster="room", between=True, max_factors=4),
}


@pytest.fixture(scope="session")
def fit_of():
    def fit(kind, robust=False):
        return sampled(MODELS[kind](), 100, tune=80, chains=2, cores=1, robust=robust)

    return cache(fit)
