"""The joint-distribution test for what a model's text can ask: paths, ties, means and waves."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.models.builders.prior_options import with_priors
from bayesfa.numerics.compiling import kernel
from bayesfa.sampling.kernels.types import keep
from bayesfa.sampling.structured.general_sweep import new_evidence, refresh
from bayesfa.sampling.structured.item_regression import subtract_effects
from bayesfa.sampling.structured.plan import schedule_of
from bayesfa.sampling.structured.records import DRIFTS
from bayesfa.sampling.structured.rival_drifts import exchange_drifts
from tests.sampling.test_structured_joint import LIMIT, largest_z

TWO = "a =~ q1 + q2 + q3; b =~ q4 + q5 + q6;"
GROUPS = {"group": "site", "invariance": "scalar"}
WAVES = {"waves": {"f": ["a", "b", "c"]}}
CASES = {
    "paths, a covariate, a mediator and an outcome": (
        TWO + "a ~ age; q7 ~ a; b ~ a + q7; q8 ~ b + age; q1 ~ age; q8 ~~ q4",
        {},
    ),
    "equal and fixed variances and covariances": (
        TWO + "c =~ q7; q7 ~~ 0.3*q7; q1 ~~ r*q4; q2 ~~ r*q5; q3 ~~ v*q3 + 0.1*q6; q6 ~~ v*q6;"
        "a ~~ s*b; b ~~ s*c",
        {"likelihood": "student_t"},
    ),
    "a disturbance that covaries with its cause": (
        TWO + "a ~ age; b ~ p*a; a ~~ b; q7 ~ p*b; q7 ~~ v*q7; b ~~ v*b",
        {"invariance": "scalar"},
    ),
    "third order, with items on a higher factor": (
        "a =~ q1 + q2; b =~ q3 + q4; c =~ q5 + q6; g =~ l*a + l*b; h =~ g + c + q7; g ~ age",
        {"invariance": "scalar"},
    ),
    "a growth curve in groups": (
        "i =~ 1*q1 + 1*q2 + 1*q3 + 1*q4; s =~ 0*q1 + 1*q2 + q3 + 3*q4; q1 + q2 + q3 + q4 ~ 0*1;"
        "i ~ 1 + age; s ~ c(m, m)*1 + i",
        GROUPS,
    ),
    "more factors than items": (
        "r =~ 1*q1 + 1*q2 + 1*q3; a =~ q1; b =~ q2; c =~ q3; b ~ p*a; c ~ p*b; r ~~ 0*a;"
        "q1 ~~ 0*q1; q2 ~~ 0*q2; q3 ~~ 0*q3",
        {},
    ),
    "effects coding": (
        "a =~ NA*q1 + u*q1 + v*q2 + w*q3; u == 3 - v - w; a ~ 1; q1 ~ x*1; q2 ~ y*1; x == -y",
        {},
    ),
    "observed paths in groups": ("q2 ~ q1; q3 ~ b*q2 + q1", GROUPS),
    "a search over waves": ("a =~ q1 + q2; b =~ q4 + q5; c =~ q7 + q8; a + b + c ~ age", WAVES),
}


def spec_for(text, options):
    rng = np.random.default_rng(0)
    values = 0.4 + rng.normal(size=(22, 1)) + rng.normal(size=(22, 9))
    table = pd.DataFrame(values, columns=[*(f"q{j}" for j in range(1, 9)), "age"])
    spec = spec_of(bfa.confirmatory(table.assign(site=np.arange(22) % 2), text, **options))
    # Under wider priors, too few draws are valid, and the rows would say little of the rest.
    design = replace(spec.design, mean_sd=1.0, factor_mean_sd=1.0)
    factors = replace(spec.factors, path_sd=0.5)
    loadings = replace(spec.loadings, column_prior=(3.0, 2.0))
    return replace(spec, loadings=loadings, factors=factors, design=design)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_sweeps_keep_the_joint_distribution(case):
    spec = spec_for(*CASES[case])
    # A chain would choose its ridges by its state. Any fixed ones must do as well.
    model, rng = schedule_of(spec).model, np.random.default_rng(0)
    for move in model.moves[model.moves["ridge"] > 0]:
        size = move["stop"] - move["start"]
        model.members["power"][move["start"] : move["stop"]] = rng.normal(0, 0.3 / size, size)
    model.moves["width"][model.moves["ridge"] > 0] = 4.0
    assert largest_z(spec, 1500) < LIMIT


@kernel
def only_drifts(rows, state, model, sweeps, record, rng):
    evidence = new_evidence(rows, state, np.empty(0), False)
    refresh(model, state)
    subtract_effects(rows, state.matrices, evidence.given.residuals)
    for done in range(1, sweeps * len(record) + 1):
        for index in range(len(model.moves)):
            if model.moves[index].context == DRIFTS:
                exchange_drifts(model.moves[index], model, state, evidence, rng)
        keep(state.values, record, done, sweeps)


@pytest.mark.slow
def test_exchanging_drifts_alone_keeps_the_joint_distribution():
    text = "a =~ q1 + q2; b =~ q3 + q4; c =~ q5 + q6; d =~ q7 + q8"
    spec = spec_for(text, {"waves": {"f": ["a", "b", "c", "d"]}})
    spec = with_priors(spec, {"departure_share": pm.Beta.dist(4, 4)})
    assert largest_z(spec, 30_000, switches=only_drifts) < LIMIT
