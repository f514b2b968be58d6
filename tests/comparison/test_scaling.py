from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.comparison import scaling
from bayesfa.core.table import Table
from bayesfa.models.assembly import spec_of
from tests.scores.scored import dense_draws, fit_of, with_gaps


@pytest.fixture(params=["normal", "student_t"])
def model(request, holzinger):
    return bfa.ppca(with_gaps(holzinger), 2, standardize=True, likelihood=request.param)


@pytest.mark.parametrize("standardize", [True, False])
def test_shifts_are_those_of_scaling_without_the_row(model, standardize):
    spec = spec_of(model)
    spec = replace(spec, noise=replace(spec.noise, standardize=standardize))
    rows, robust = np.arange(spec.table.n_obs), spec.has_heavy_tails
    others = [spec.on(spec.table.take(np.delete(rows, i))) for i in rows[:40]]
    exact = [
        (2 * np.log(o.scale / spec.scale), (o.centre - spec.centre) / spec.scale) for o in others
    ]
    error = np.abs(np.stack(scaling.row_shifts(spec), axis=1)[:40] - exact)
    # The few values right at a quantile are on neither side of it.
    assert np.quantile(error, 0.75 if robust else 1, axis=(0, 2)).max() < 1e-12


def test_shifted_densities_are_scipy_s_and_the_gradient_is_their_slope(model):
    fit, values = fit_of(model, draws=1), spec_of(model).table.values[:10]
    shifts = np.random.default_rng(0).normal(0, 0.3, values.shape)
    (mean, joint, nu), posterior = next(dense_draws(fit)), fit["posterior"]
    noise = posterior["uniqueness"].to_numpy()[0, 0] * np.diag(joint)[:9]
    got = scaling.shifted_log_likelihood(fit, Table(np.arange(values.shape[1]), values), shifts)[0]
    for i, row in enumerate(values):
        seen = ~np.isnan(row)
        matrix = (joint[:9, :9] + np.diag(noise * np.expm1(shifts[i])))[np.ix_(seen, seen)]
        law = stats.multivariate_t(mean[:9][seen], matrix, df=nu or np.inf)
        assert got[i] == pytest.approx(law.logpdf(row[seen]))

    def total(shift):
        return scaling.shifted_log_likelihood(
            fit, Table(np.arange(values.shape[1]), values), np.tile(shift, (10, 1))
        ).sum()

    slopes = [(total(step) - total(-step)) / 2e-5 for step in 1e-5 * np.eye(9)]
    np.testing.assert_allclose(
        scaling.noise_gradients(fit, Table(np.arange(values.shape[1]), values))[0],
        slopes,
        atol=1e-5,
    )
