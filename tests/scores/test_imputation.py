import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa
from tests.scores.scored import dense_moments, fit_of, with_gaps


@pytest.mark.parametrize(("likelihood", "k"), [("normal", 0), ("normal", 3), ("student_t", 2)])
def test_gaps_get_the_dense_conditionals_and_other_cells_stay(holzinger, likelihood, k):
    table = with_gaps(holzinger.iloc[:40])
    fit = fit_of(bfa.factor_analysis(table, k, likelihood=likelihood))
    result, seen = bfa.impute(fit), table.notna().to_numpy()
    np.testing.assert_array_equal(result["missing"], ~seen)
    np.testing.assert_array_equal(result["value"].to_numpy()[seen], table.to_numpy()[seen])
    for i, row in enumerate(table.to_numpy()):
        mean, covariance = dense_moments(fit, row)
        np.testing.assert_allclose(result["value"][i], mean[:9], atol=1e-9)
        np.testing.assert_allclose(result["value_sd"][i] ** 2, np.diag(covariance)[:9], atol=1e-9)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_the_gaps_of_a_row_are_drawn_jointly(holzinger, likelihood):
    fit = fit_of(bfa.factor_analysis(holzinger, 2, likelihood=likelihood))
    row = holzinger.iloc[[0]].assign(x1=np.nan, x2=np.nan, x3=np.nan, x4=np.nan)
    draws = bfa.impute(fit, pd.concat([row] * 10_000), draws=3, random_seed=0)["value_draws"]
    draws = draws.to_numpy().reshape(-1, 9)
    mean, covariance = dense_moments(fit, row.to_numpy()[0])
    sd = np.sqrt(np.diag(covariance)[:4])
    assert np.all(draws[:, 4:] == row.to_numpy()[:, 4:])
    assert np.all(np.abs(draws.mean(axis=0) - mean[:9])[:4] < 4 * sd / np.sqrt(len(draws)))
    assert np.all(np.abs(np.cov(draws[:, :4].T) - covariance[:4, :4]) < 0.045 * np.outer(sd, sd))


def test_a_complete_table_comes_back_as_it_is(holzinger):
    result = bfa.impute(fit_of(bfa.ppca(holzinger, 2)), draws=2)
    np.testing.assert_array_equal(result["value_draws"][1], holzinger)
    assert not result["value_sd"].any()


def test_a_covariance_has_no_cells(holzinger):
    with pytest.raises(bfa.DataError, match=r"impute.*needs the rows"):
        bfa.impute(fit_of(bfa.ppca(bfa.Covariance(holzinger.cov(), 301), 2)))
