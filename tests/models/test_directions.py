"""A factor points the way that the model's text says, whichever way its first item does."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesfa as bfa
from tests.kinds import sampled

THREE = "a =~ q1 + q2 + q3; b =~ q4 + q5 + q6; c =~ q7 + q8 + q9"


@pytest.fixture(scope="module")
def table():
    """Three factors that correlate 0.5. The fourth item is reversed."""
    loadings = 0.75 * np.kron(np.eye(3), np.ones((3, 1))) * np.c_[[1, 1, 1, -1, 1, 1, 1, 1, 1]]
    rows = bfa.simulate(loadings, 500, factor_corr=(1 + np.eye(3)) / 2, random_seed=0)
    return pd.DataFrame(rows.to_numpy(), columns=[f"q{j}" for j in range(1, 10)])


def means(table, text, name="loadings", **options):
    fit = bfa.align(sampled(bfa.confirmatory(table, text, **options), 50, tune=50))
    return fit.posterior[name].mean(["chain", "draw"]).to_numpy()


@pytest.mark.parametrize(
    ("text", "signs"),
    [
        ("a =~ -1*q1 + q2 + q3", [-1, -1, -1]),
        ("a =~ NA*q1 + -2*q2 + q3", [-1, -1, -1]),
        ("b =~ NA*q4 + 1*q5 + q6", [-1, 1, 1]),
        ("b =~ NA*q4 + q5 + -0.7*q6; b ~~ 1*b", [1, -1, -1]),
        ("a =~ q1 + l*q2 + q3; b =~ NA*q4 + l*q5 + q6", [1, 1, 1, -1, 1, 1]),
        ("a =~ -1*q1 + l*q2 + q3; b =~ NA*q4 + l*q5 + q6", [-1, -1, -1, 1, -1, -1]),
        (
            "a =~ NA*q1 + q2 + q3; b =~ NA*q4 + q5 + q6; a ~~ 1*a + 0.5*b; b ~~ 1*b",
            [1, 1, 1, -1, 1, 1],
        ),
    ],
)
def test_fixed_and_equal_values_keep_their_signs(table, text, signs):
    assert np.sign(means(table, text).sum(axis=1)).tolist() == signs


def test_a_fixed_loading_keeps_its_sign_in_every_group(table):
    assert (means(table, "a =~ -1*q1 + q2 + q3", group=np.arange(500) % 2) < 0).all()


@pytest.mark.parametrize(
    ("higher", "signs"),
    [
        ("a + b + c", [1, -1, 1]),
        ("b + a + c", [-1, 1, -1]),
        ("NA*a + 1*b + c", [-1, 1, -1]),
        ("-1*a + b + c", [-1, 1, -1]),
    ],
)
def test_a_higher_factor_points_as_its_fixed_loading(table, higher, signs):
    found = means(table, f"{THREE}; g =~ {higher}", "higher_loadings")
    assert np.sign(found[:, 0]).tolist() == signs


@pytest.mark.parametrize(
    "lines", ["q1 ~~ q4; q4 ~~ 0*q1", "a ~~ 0*b; a ~~ b", "a =~ 0.5*q2", "c ~~ c; c ~~ 1*c"]
)
def test_a_parameter_cannot_be_both_free_and_fixed(table, lines):
    with pytest.raises(ValueError, match="both free and fixed"):
        bfa.confirmatory(table, f"{THREE}; {lines}")


@pytest.mark.slow
def test_all_items_may_be_ordinal_with_equal_loadings(table):
    rated = (table > 0) + (table > 1) * 1
    model = bfa.confirmatory(
        rated, "a =~ l*q1 + l*q2 + l*q3; c =~ m*q7 + m*q8 + m*q9", ordinal=True
    )
    fit = bfa.align(sampled(model, 100, tune=100, chains=2))
    loadings = fit.posterior["loadings"].sum("factor")
    np.testing.assert_allclose(loadings[..., [0, 0, 3, 3]], loadings[..., [1, 2, 4, 5]])
    np.testing.assert_allclose(loadings.mean(["chain", "draw"]), 0.75, atol=0.06)
    # Of 15 correlations, two loadings and the factors' correlation use up three.
    assert bfa.fit_indices(fit).loc["df", "mean"] == 12


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a =~ q1 + 0.5*q2 + q3", [0.7, 0.35, 0.6]),
        ("a =~ 0.5*q2 + 1*q1 + q3", [0.7, 0.35, 0.6]),
        ("a =~ -1*q1 + -0.5*q2 + q3", [-0.7, -0.35, -0.6]),
        ("a =~ -1*q4 + 1*q5 + q6", [-0.7, 0.7, 0.6]),
        ("a =~ q1 + l*q3 + l*q2", [0.6, 0.7, 0.7]),
    ],
)
def test_a_prior_holds_for_each_of_the_tied_loadings(table, text, wanted):
    model = bfa.confirmatory(
        table / table.std(), text, priors={"loadings": pm.Normal.dist(np.c_[wanted], 0.001)}
    )
    posterior = bfa.align(sampled(model, 50, tune=50)).posterior
    found = (posterior["loadings"] * posterior["item_sd"]).mean(["chain", "draw"])
    np.testing.assert_allclose(found.squeeze(), wanted, atol=0.002)


def test_a_prior_on_equal_loadings_is_in_each_items_own_sds(table):
    rows = table / table.std() * [1, 1, 3, 1, 1, 1, 1, 1, 1]
    priors = {"loadings": pm.Normal.dist(np.c_[[0.6, 0.6, 0.2]], 0.001)}
    fit = sampled(bfa.confirmatory(rows, "a =~ q1 + l*q3 + l*q2", priors=priors), 50, tune=50)
    posterior = bfa.align(fit).posterior
    found = (posterior["loadings"] * posterior["item_sd"]).mean(["chain", "draw"])
    np.testing.assert_allclose(found.squeeze(), 0.6, atol=0.002)
