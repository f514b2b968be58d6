import numpy as np
import pytest
from scipy import stats

import bayesfa as bfa
from tests.scores.scored import dense_draws, fit_of, with_gaps


def test_weights_agree_with_integration_over_the_gamma_mixture(holzinger):
    table = with_gaps(holzinger.iloc[:40])
    fit = fit_of(bfa.factor_analysis(table, 2, likelihood="student_t"), draws=1)
    result, grid = bfa.row_weights(fit), np.linspace(1e-4, 15, 30_000)
    mean, joint, nu = next(dense_draws(fit))
    assert result["weight"].iloc[2] == pytest.approx(1)
    for i in (0, 1, 3):
        seen = np.flatnonzero(table.iloc[i].notna())
        scaled = np.sqrt(grid)[:, None] * (table.to_numpy()[i, seen] - mean[seen])
        density = stats.multivariate_normal(cov=joint[np.ix_(seen, seen)]).pdf(scaled)
        density *= grid ** (len(seen) / 2) * stats.gamma(nu / 2, scale=2 / nu).pdf(grid)
        weight = np.average(grid, weights=density)
        sd = np.sqrt(np.average((grid - weight) ** 2, weights=density))
        np.testing.assert_allclose(result.iloc[i], [weight, sd], rtol=1e-4)


def test_a_normal_fit_has_no_weights(holzinger):
    with pytest.raises(ValueError, match="student_t"):
        bfa.row_weights(fit_of(bfa.ppca(holzinger, 1)))
