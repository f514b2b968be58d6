"""Models in lavaan's syntax give lavaan's answers."""

import numpy as np
import pytest

import bayesfa as bfa
from tests.kinds import PATTERN, sampled
from tests.lavaan import beside_lavaan

TABLES = {
    "holzinger": lambda real_table: real_table("holzinger_swineford"),
    "political_democracy": lambda _: bfa.datasets.political_democracy(),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("holzinger", "second_order"),
        ("holzinger", "cross_loading"),
        ("holzinger", "tau_equivalent"),
        ("holzinger", "labels_across_factors"),
        ("holzinger", "partly_orthogonal"),
        ("political_democracy", "plain"),
        ("political_democracy", "residual_pairs"),
    ],
)
def test_standardised_estimates_and_df(real_table, reference, table, name):
    lavaan = reference(f"{table}_models")[name]
    model = bfa.confirmatory(TABLES[table](real_table), lavaan["syntax"])
    # A correlation near 1 in 75 rows needs more draws to reach the ESS assumed below.
    fit = bfa.align(sampled(model, draws=400 if table == "holzinger" else 2000, tune=100))
    mean, sd, theirs = np.transpose(list(beside_lavaan(fit, lavaan).values()))
    assert len(mean) >= 21
    # A mean and a mode differ by some 1 / sqrt(n) SDs, and by up to one where a bound cuts a tail.
    skew = np.where(
        1 - np.abs(theirs) < 2 * sd, 1.0, 4 / np.sqrt(fit["observed_data"].sizes["obs"])
    )
    # Three Monte Carlo errors at an ESS of 400.
    np.testing.assert_array_less(np.abs(mean - theirs), sd * (skew + 3 / np.sqrt(400)) + 1e-12)
    assert bfa.fit_indices(fit)["mean"]["df"] == lavaan["fit"]["df"]


def test_the_search_finds_the_known_misfit_of_holzinger_and_swineford(holzinger):
    model = bfa.confirmatory(holzinger, PATTERN, cross_loadings="search", residual_pairs="search")
    found = bfa.departures(sampled(model, draws=600, tune=100, chains=2))
    probability = found.set_index(["item", "other"])["probability"]
    assert probability["x9", "visual"] + probability["x7", "x8"] > 0.8


def test_a_search_that_leaves_no_doubt():
    corr = 0.5 * np.kron([[1, 0.3], [0.3, 1]], np.ones((4, 4))) + 0.5 * np.eye(8)
    pattern = {"a": range(4), "b": range(4, 8)}
    model = bfa.confirmatory(bfa.Covariance(corr, 100_000), pattern, cross_loadings="search")
    assert bfa.departures(sampled(model, tune=150, chains=2))["probability"].max() < 0.03
