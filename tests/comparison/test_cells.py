from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import bayesfa as bfa
from bayesfa.core.saved import table_of
from tests.scores.scored import dense_draws, fit_of, with_gaps


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_a_cell_has_the_density_of_its_row_over_that_of_the_rest(holzinger, likelihood):
    table = with_gaps(holzinger.head(40))
    fit = fit_of(bfa.factor_analysis(table, 2, likelihood=likelihood))
    logs = bfa.by_cell(fit, items=["x4"])["log_likelihood"]["x"]
    assert logs["obs"].values.tolist() == table["x4"].dropna().index.tolist()
    for (mean, joint, nu), found in zip(dense_draws(fit), logs[0].values, strict=True):
        expected = []
        for row in table.dropna(subset="x4").to_numpy():
            seen = np.flatnonzero(~np.isnan(row))
            whole, rest = (
                stats.multivariate_t(mean[at], joint[np.ix_(at, at)], nu or np.inf).logpdf(row[at])
                for at in (seen, seen[seen != 3])
            )
            expected.append(whole - rest)
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_the_models_own_rows_have_uniform_ranks(holzinger, likelihood):
    fit = fit_of(bfa.factor_analysis(holzinger, 2, likelihood=likelihood), draws=1)
    ((mean, joint, nu),) = dense_draws(fit)
    law = stats.multivariate_t(mean[:9], joint[:9, :9], nu or np.inf)
    fit["observed_data"]["x"].values[:] = law.rvs(301, random_state=0)
    cells = bfa.by_cell(fit.isel(draw=[0] * 500), items=["x1"])
    ranks = (cells["posterior_predictive"]["x"] < cells["observed_data"]["x"]).mean("draw")[0]
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert ranks.var() == pytest.approx(1 / 12, abs=3.3 * np.sqrt(1 / 180 / 301))


def test_arviz_draws_the_loo_pit(holzinger_fit):
    plot = az.plot_loo_pit(bfa.by_cell(holzinger_fit, items=["x1"], max_draws=200))
    line = max(plot.viz["figure"].item().axes[0].lines, key=lambda line: len(line.get_ydata()))
    pyplot.close("all")
    # The 99.9% point of Kolmogorov's statistic.
    assert 0 < np.abs(line.get_ydata()).max() < 1.95 / np.sqrt(301)


def test_refusals(holzinger, holzinger_fit, monkeypatch):
    ordinal = fit_of(bfa.factor_analysis(holzinger.round(), 1, ordinal=["x3"]))
    with pytest.raises(ValueError, match="continuous items"):
        bfa.by_cell(ordinal)
    with pytest.raises(bfa.DataError, match="x0"):
        bfa.by_cell(holzinger_fit, items=["x0"])
    monkeypatch.setattr("bayesfa.comparison.cells._MOST_VALUES", 1000)
    with pytest.raises(ValueError, match="lower max_draws"):
        bfa.by_cell(holzinger_fit)
    adjusted = replace(table_of(holzinger_fit), regressors=np.ones((301, 1)))
    monkeypatch.setattr("bayesfa.comparison.cells.table_of", lambda fit: adjusted)
    with pytest.raises(ValueError, match="one mean for all rows"):
        bfa.by_cell(holzinger_fit)
