"""RMSEA, CFI and TLI of ordinal items are those of the responses behind them."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.goodness.behind_ratings import discrepancy
from tests.kinds import sampled, simulated

LOADINGS = 0.7 * np.kron(np.linalg.cholesky([[1, 0.6], [0.6, 1]]), np.ones((4, 1)))
CUTS = [-0.3, 0.4, 1.0, 1.6]


def indices(x, pattern, **options):
    fit = sampled(bfa.confirmatory(x, pattern, **options), draws=150, tune=60, chains=1)
    return bfa.fit_indices(fit, replicates=40)["mean"]


def test_the_discrepancy_is_that_of_maximum_likelihood_and_survives_a_bad_matrix():
    observed, implied = np.array([[1, 0.5], [0.5, 1]]), np.array([[1, 0.2], [0.2, 1]])
    ratio = np.linalg.solve(implied, observed)
    assert discrepancy(observed, implied) == pytest.approx(
        np.trace(ratio) - np.log(np.linalg.det(ratio)) - 2
    )
    worse = [discrepancy(np.array([[1, r], [r, 1]]), implied) for r in np.linspace(0.3, 1.3, 50)]
    assert (np.diff(worse, 2) > 0).all()


def test_right_and_wrong_models():
    x = simulated(LOADINGS, 1000)
    ratings, one = np.searchsorted(CUTS, x), {"f": range(8)}
    right = indices(ratings, {"a": range(4), "b": range(4, 8)}, ordinal=True)
    assert right["df"] == 19 and np.isnan(right["chi_square"])
    assert right["rmsea"] < 0.05 and min(right["cfi"], right["tli"]) > 0.97
    wrong, seen = indices(ratings, one, ordinal=True), indices(x, one)
    assert wrong["rmsea"] > 0.1 and wrong["ppp"] < 0.05
    # Three SDs of what the categories' coarseness adds.
    names = ["rmsea", "cfi", "tli"]
    np.testing.assert_array_less(abs(wrong[names] - seen[names]), [0.025, 0.05, 0.07])


def test_items_that_share_no_rows_leave_them_undefined():
    ratings = np.searchsorted(CUTS, simulated(LOADINGS, 200)).astype(float)
    ratings[:100, 0] = ratings[100:, 1] = np.nan
    table = indices(ratings, {"f": range(8)}, ordinal=True)
    assert np.isnan(table["rmsea"]) and 0 <= table["ppp"] <= 1
