"""Alpha, explained common variance, average variance extracted, and short forms."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.core.table import Table
from bayesfa.reliability.alpha import alpha
from tests.kinds import data_of, fit_of, implied, simulated

ALL, CHOSEN = "(all items)", "(chosen items)"


def cronbach(matrix):
    return len(matrix) / (len(matrix) - 1) * (1 - np.trace(matrix) / matrix.to_numpy().sum())


@pytest.mark.parametrize("kind", ["confirmatory", "covariance", "gaps", "mixed"])
def test_alpha_is_that_of_the_data(holzinger, kind):
    table, fit = holzinger if kind == "covariance" else data_of(kind), fit_of(kind)
    for units, matrix in (("data", table.cov()), ("standardised", table.corr())):
        ours = bfa.reliability(fit.isel(draw=slice(20)), units=units)["mean"]["alpha", ALL]
        # With gaps, pandas centres and scales each pair by itself.
        assert ours == pytest.approx(cronbach(matrix), abs=2e-3 if kind == "gaps" else 1e-12)


def test_the_interval_of_alpha_covers():
    truth, hits = 5 * 0.36 / (1 + 4 * 0.36), []
    for seed in range(200):
        table = Table(np.arange(5), simulated(np.full((5, 1), 0.6), 50, seed), kept=np.arange(50))
        lower, upper = np.quantile(alpha(table, np.ones(5), True).value, [0.1, 0.9])
        hits.append(lower < truth < upper)
    assert np.mean(hits) == pytest.approx(0.8, abs=3 * np.sqrt(0.16 / 200))


def test_extracted_and_explained_variance(holzinger_draws, reference):
    lavaan = np.array(reference("holzinger_confirmatory")["loadings"])
    ave = bfa.reliability(fit_of("confirmatory"))["mean"]["ave"]
    np.testing.assert_allclose(ave, (lavaan**2).reshape(3, 3).mean(axis=1), atol=0.02)
    fit = bfa.align(holzinger_draws, "schmid_leiman")
    squares = stacked(fit, "loadings") ** 2
    ecv = squares[..., 0].sum(axis=1) / stacked(fit, "communality").sum(axis=1)
    assert bfa.reliability(fit)["mean"]["ecv", ALL] == pytest.approx(ecv.mean())


def test_a_short_form(holzinger):
    fit, at = bfa.align(fit_of("confirmatory")), [0, 3, 4]
    table = bfa.reliability(fit, items=["x5", "x1", "x4"])
    corr, unique = implied(fit)[:, *np.ix_(at, at)], stacked(fit, "uniqueness")[:, at]
    omega = 1 - unique.sum(axis=1) / corr.sum(axis=(1, 2))
    assert table["mean"]["omega_total", CHOSEN] == pytest.approx(omega.mean())
    assert table["mean"]["alpha", "textual"] == pytest.approx(
        cronbach(holzinger.iloc[:, 3:5].corr())
    )
    structure = (stacked(fit, "loadings") @ stacked(fit, "factor_corr"))[:, at]
    explained = np.diagonal(structure.mT @ np.linalg.solve(corr, structure), 0, 1, 2)
    np.testing.assert_allclose(table["mean"]["determinacy"], np.sqrt(explained).mean(axis=0))
    assert np.isnan(table["mean"]["omega_total", "speed"])
    assert table.attrs["items"]["textual"] == ["x4", "x5"]


def test_extracted_variance_leaves_out_a_buffets_other_columns():
    fit = bfa.align(fit_of("buffet"), "oblimin", n_factors=1)
    squares = stacked(fit, "loadings")[..., 0] ** 2
    assert squares.mean() < stacked(fit, "communality").mean() - 0.05
    assert bfa.reliability(fit)["mean"]["ave", ALL] == pytest.approx(squares.mean())
