"""A convergence warning names what is at fault, and a remedy that suits the model."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.core.saved import groups_of
from bayesfa.fits.unadjusted import own_posterior
from tests.kinds import PATTERN, edited, fit_of, sampled


def problem(fit, name, **where):
    """Return what `diagnose` says once one chain has gone its own way in one quantity."""
    posterior = groups_of(fit)["posterior"]
    values = posterior[name].copy()
    if name == "departure_on":
        values.loc[where] = np.c_[[1, 1, 0, 0]]
    else:
        values.loc[{"chain": 0, **where}] += 0.3 if name == "residual_corr" else 5
    return bfa.diagnose(edited(fit, posterior=posterior.assign({name: values}))).problems[0]


@pytest.fixture(scope="module")
def schools():
    pupils = bfa.datasets.holzinger_swineford(background=True)
    pupils["x1"] = np.digitize(pupils["x1"], [4, 5.5])
    options = {"covariates": ["age"], "residual_pairs": [("x7", "x8")], "ordinal": ["x1"]}
    model = bfa.confirmatory(pupils, PATTERN, group="school", **options)
    return bfa.align(sampled(model, tune=50, robust=False))


@pytest.mark.parametrize(
    ("name", "where", "words"),
    [
        ("item_sd", {"item": "x3", "group": "Pasteur"}, "the SD of x3 in group Pasteur"),
        ("residual_corr", {"group": "Pasteur"}, "correlation x7 ~~ x8 in group Pasteur"),
        ("thresholds", {"threshold": "x1: 1|2", "group": "Pasteur"}, "x1: 1|2 in group Pasteur"),
        ("factor_mean", {"factor": "speed", "group": "Pasteur"}, "factor speed in group Pasteur"),
        ("factor_slopes", {"factor": "speed"}, "the effect of age on x"),
        ("departure_on", {"candidate": "intercept: x5, Pasteur"}, "(intercept: x5, Pasteur)"),
    ],
)
def test_a_search_between_groups_names_the_item_and_the_group(schools, name, where, words):
    message = problem(schools, name, **where)
    assert words in message
    assert "invariance='scalar'" in message
    assert "number of factors" not in message


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        ("one", "try another number of factors"),
        ("confirmatory", "few or weak items"),
        ("buffet", "fit each probable count with factor_analysis"),
    ],
)
def test_the_remedy_suits_the_model(kind, remedy):
    fit = own_posterior(fit_of(kind))
    message = problem(fit, "item_sd", item=fit.posterior["item"].values[1])
    assert remedy in message
    assert ("another number" in message) == (kind == "one")
    assert "group" not in message


def test_the_count_is_said_to_hold_only_if_the_chains_agree_on_it():
    fit = own_posterior(fit_of("buffet"))
    item = fit.posterior["item"].values[1]
    assert "factor_count holds" in problem(fit, "item_sd", item=item)
    assert "factor_count holds" not in problem(fit, "n_factors")
