"""Builders, responses, groups, covariates and constraints, crossed, against the known truth.

The rows of each group have the law's own moments where that is possible, so the tolerances need
only allow for the priors, the cuts into categories, and heavy tails.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from bayesfa.models.spec import Spec
from tests.kinds import sampled

ITEMS, FACTORS, NU, ROWS = [f"q{j}" for j in range(1, 10)], ["a", "b", "c"], 5, 600
# The first group's factors have variance 1 around their regression, and so have its items.
LOADINGS = (
    np.kron(np.eye(3), np.ones((3, 1))) * np.c_[[0.8, 0.8, 0.8, 0.8, 0.7, -0.7, 0.7, 0.8, 0.7]]
)
HIGHER, SLOPES, PAIR = np.array([0.7, 0.6, 0.5]), np.array([0.6, 0.0, -0.4]), 0.35
MEANS = np.array([[0, 0, 0], [0.7, -0.4, 0.2], [-0.3, 0.5, 0.6]])
# By group, the SDs of the higher factor and of what it leaves to the factors.
HIGHER_SD, OWN_SD = [1, 1.4, 0.8], np.array([[1, 1, 1], [0.8, 1.2, 1], [1.2, 1, 0.8]])
TEXT = "a =~ q1 + q2 + q3; b =~ q4 + q5 + q6; c =~ q7 + q8 + q9"
TEXTS = {
    "none": TEXT,
    "pair": TEXT,
    "equal": TEXT.replace("q1 + q2 + q3", "l*q1 + l*q2 + l*q3"),
    "second order": TEXT + "; g =~ a + b + c",
}


class Mix(NamedTuple):
    builder: str
    response: str
    groups: str
    covariate: bool
    constraint: str

    @property
    def n_groups(self):
        return {"none": 1, "scalar": 2, "metric": 2, "search of 2": 2, "search of 3": 3}[
            self.groups
        ]


def crossed():
    """Return mixes, in a seeded order, until every two choices that can meet have met."""
    choices = [
        ("confirmatory", "exploratory"),
        ("normal", "student_t", "ordinal", "gaps"),
        ("none", "metric", "scalar", "search of 2", "search of 3"),
        (False, True),
        tuple(TEXTS),
    ]
    mixes = [Mix(*mix) for mix in product(*choices)]
    mixes = [m for m in mixes if m.builder == "confirmatory" or m.constraint in ("none", "pair")]
    mixes = [mixes[i] for i in np.random.default_rng(0).permutation(len(mixes))]

    def meetings(mix):
        return set(product(enumerate(mix), repeat=2))

    left, chosen = set().union(*map(meetings, mixes)), []
    while left:
        chosen.append(max(mixes, key=lambda mix: len(meetings(mix) & left)))
        left -= meetings(chosen[-1])
    return chosen


def laws(mix, g):
    """Return a group's covariances of the factors, around their regression, and of the noise."""
    own = OWN_SD[g] ** 2 * (1 - HIGHER**2)
    factors = np.outer(HIGHER, HIGHER) * HIGHER_SD[g] ** 2 + np.diag(own)
    noise = np.diag(1 - np.sum(LOADINGS**2, axis=1))
    if mix.constraint == "pair":
        noise[1, 7] = noise[7, 1] = PAIR * np.sqrt(noise[1, 1] * noise[7, 7])
    return factors, noise


def simulate(mix, rng):
    tables = []
    for g in range(mix.n_groups):
        factors, noise = laws(mix, g)
        normals = rng.normal(size=(ROWS, 10))
        normals = np.linalg.qr(normals - normals.mean(axis=0))[0] * np.sqrt(ROWS)
        age, errors = normals[:, 0], normals[:, 1:]
        if mix.response == "student_t":
            errors = errors * np.sqrt((NU - 2) / rng.chisquare(NU, (ROWS, 1)))
        means = MEANS[g] + np.outer(age, SLOPES) * mix.covariate
        root = np.linalg.cholesky(LOADINGS @ factors @ LOADINGS.T + noise)
        table = pd.DataFrame(means @ LOADINGS.T + errors @ root.T, columns=ITEMS)
        tables.append(table.assign(age=40 + 10 * age, site="xyz"[g]))
    table = pd.concat(tables, ignore_index=True)
    if mix.response == "ordinal":
        table[ITEMS] = np.digitize(table[ITEMS], [-1.1, -0.35, 0.35, 1.1])
    else:
        table[ITEMS] = 20 + table[ITEMS] * [2, 2, 2, 0.1, 1, 30, 1, 5, 1]
    if mix.response == "gaps":
        table[ITEMS] = table[ITEMS].mask(rng.random((len(table), 9)) < 0.05)
    return table


def fitted(mix, table, reference):
    options = {"ordinal": mix.response == "ordinal"}
    options["likelihood"] = "student_t" if mix.response == "student_t" else "normal"
    options["residual_pairs"] = [("q2", "q8")] if mix.constraint == "pair" else None
    options["covariates"] = [table["age"]] if mix.covariate else None
    if mix.n_groups > 1:
        level = mix.groups.split()[0]
        options |= {
            "group": table["site"],
            "invariance": level,
            "reference_group": "xyz"[reference],
        }
    if mix.builder == "confirmatory":
        model = bfa.confirmatory(table, TEXTS[mix.constraint], **options)
        return bfa.align(sampled(model, 150, tune=150, chains=2))
    draws = sampled(bfa.factor_analysis(table[ITEMS], 3, **options), 150, tune=150, chains=2)
    return bfa.align(draws, "oblimin", reference=pd.DataFrame(LOADINGS, ITEMS, FACTORS))


def truth(mix, reference):
    """Return the standardised variables, each with a first axis of groups if it can have one."""
    totals = [
        laws(mix, g)[0] + np.outer(SLOPES, SLOPES) * mix.covariate for g in range(mix.n_groups)
    ]
    totals = np.array(totals)
    sd, noise = np.sqrt(np.diagonal(totals, 0, 1, 2)), laws(mix, 0)[1]
    covariance = LOADINGS @ totals @ LOADINGS.T + noise
    item_sd = np.sqrt(np.diagonal(covariance, 0, 1, 2))
    known = {
        "loadings": LOADINGS * sd[:, None] / item_sd[..., None],
        "uniqueness": np.diag(noise) / item_sd**2,
        "factor_corr": totals / sd[:, None] / sd[..., None],
        "implied": covariance / item_sd[:, None] / item_sd[..., None],
    }
    if mix.n_groups > 1:
        known["factor_sd"] = sd / sd[reference]
    if mix.groups not in ("none", "metric"):
        known["factor_mean"] = (MEANS[: mix.n_groups] - MEANS[reference]) / sd[reference]
    if mix.covariate:
        known["factor_slopes"] = SLOPES / sd[reference] / 10
    if mix.constraint == "pair":
        known["residual_corr"] = np.full(1, PAIR)
    if mix.constraint == "second order":
        known["higher_loadings"] = (HIGHER * np.c_[HIGHER_SD[: mix.n_groups]] / sd)[..., None]
    return known


def assert_recovers(fit, mix, reference):
    implied = bfa.implied_covariance(fit, units="standardised")
    for name, known in truth(mix, reference).items():
        draws = implied if name == "implied" else fit.posterior[name]
        error, sd = (
            draws.mean(["chain", "draw"]).values - known,
            draws.std(["chain", "draw"]).values,
        )
        if mix.n_groups == 1:
            error = error.reshape(sd.shape)
        limit = 4.0 if mix.response in ("student_t", "ordinal") else 2.0
        assert (np.abs(error) <= limit * sd + 1e-9).all(), (name, np.abs(error / (sd + 1e-9)).max())
        # Wide intervals must not excuse a wrong centre.
        assert np.sqrt(np.mean(error**2)) < (0.006 if name == "factor_slopes" else 0.08), name


@pytest.mark.slow
@pytest.mark.parametrize("mix", list(crossed()), ids=lambda mix: ", ".join(map(str, mix)))
def test_each_mix_recovers_the_truth_under_any_reference_group(mix):
    table = simulate(mix, np.random.default_rng(1))
    first = fitted(mix, table, 0)
    assert_recovers(first, mix, 0)
    if mix.n_groups == 1:
        return
    last = fitted(mix, table, mix.n_groups - 1)
    assert_recovers(last, mix, mix.n_groups - 1)
    implied = [bfa.implied_covariance(fit, units="standardised") for fit in (first, last)]
    spread = implied[0].std(["chain", "draw"])
    assert (abs((implied[0] - implied[1]).mean(["chain", "draw"])) <= spread).all()
    # The same parameters in the same cells, under the same priors, are the same posterior.
    structures = [Spec.from_fit(fit).structure for fit in (first, last)]
    np.testing.assert_equal(structures[0].fills, structures[1].fills)
    np.testing.assert_equal(structures[0].variables, structures[1].variables)
    if "search" in mix.groups:
        assert max(bfa.departures(fit)["probability"].max() for fit in (first, last)) < 0.5
