import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfa as bfa

TRUTH = pd.DataFrame({"f": [0.8, 0.6, 0.0, 0.3], "g": [0.0, -0.3, 0.7, 0.5]}, list("abcd"))
N = 200_000


@pytest.mark.parametrize("nu", [None, 12])
def test_rows_and_scores_have_the_stated_moments(nu):
    sds, corr = pd.Series([4.0, 3, 2, 1], list("dcba")), np.array([[1, 0.4], [0.4, 1]])
    table = bfa.simulate(
        TRUTH, N, factor_corr=0.4, means=5, sds=sds, nu=nu, with_scores=True, random_seed=1
    )
    both = np.vstack([TRUTH, np.eye(2)])
    expected = np.where(np.eye(6), 1, both @ corr @ both.T)
    np.testing.assert_allclose(table.corr(), expected, atol=5 / np.sqrt(N))
    np.testing.assert_allclose(table.std(), [1, 2, 3, 4, 1, 1], rtol=5 / np.sqrt(N))
    np.testing.assert_allclose(table.mean(), [5, 5, 5, 5, 0, 0], atol=16 / np.sqrt(N))
    assert table["a"].kurt() == pytest.approx(6 / (nu - 4) if nu else 0, abs=0.2)


def test_thresholds_and_gaps():
    table = bfa.simulate(TRUTH, N, thresholds={"b": [-1, 0.5]}, missing=0.2, random_seed=1)
    shares = table["b"].value_counts(normalize=True)[[1, 2, 3]]
    np.testing.assert_allclose(shares, np.diff(stats.norm.cdf([-9, -1, 0.5, 9])), atol=0.005)
    np.testing.assert_allclose(table.isna().mean(), 0.2, atol=0.004)
    assert table["a"].nunique() > N / 2


def test_a_vector_is_one_factor_and_a_seed_one_table():
    first, second = (bfa.simulate([0.5, 0.5, 1], 5, random_seed=3) for _ in range(2))
    assert list(first) == ["x1", "x2", "x3"] and first.equals(second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loadings": TRUTH * 1.3}, "of a explain more"),
        ({"loadings": TRUTH.stack()}, "unstack"),
        ({"loadings": TRUTH.replace(0, np.nan)}, "finite"),
        ({"factor_corr": 1.0}, "positive definite"),
        ({"factor_corr": np.eye(3)}, "2 x 2"),
        ({"sds": [1, 2]}, "each of the 4"),
        ({"means": pd.Series([1, 2, 3, 4])}, "labels a, b, c, d"),
        ({"thresholds": [1, 0]}, "increasing"),
        ({"thresholds": {"z": [0]}}, "'z'"),
        ({"nu": 2}, "above 2"),
        ({"missing": 1}, "below 1"),
        ({"n_obs": 0}, "whole number"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bfa.simulate(**{"loadings": TRUTH, "n_obs": 10} | options)
