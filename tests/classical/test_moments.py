import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayesfa.classical.moments import GappedRows, saturated_moments
from bayesfa.core.errors import ConvergenceWarning, DataError
from bayesfa.data import prepare


def test_complete_rows_give_the_sample_moments(scores):
    moments = saturated_moments(prepare(scores))
    assert_allclose(moments.covariance, scores.cov())
    assert_allclose(moments.mean, scores.mean())


def test_em_reaches_the_closed_form_for_one_incomplete_item(scores):
    # The likelihood factors into that of x and that of the regression of y on x.
    x, y = scores.x4.to_numpy(), scores.x5.where(scores.x4 < 3).to_numpy() * 1e6
    seen = ~np.isnan(y)
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    noise = np.var(y[seen] - slope * x[seen])
    expected = x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    moments = saturated_moments(prepare(np.column_stack([x, y])))
    assert_allclose(moments.mean, [x.mean(), intercept + slope * x.mean()], rtol=1e-5)
    assert_allclose(moments.covariance * 300 / 301, expected, rtol=1e-5)


def test_items_never_seen_together_are_named(scores):
    scores.loc[:150, "x1"] = scores.loc[151:, "x2"] = np.nan
    with pytest.raises(DataError, match="'x1' and 'x2' are observed together in 0 rows"):
        saturated_moments(prepare(scores))


def test_gaps_in_wide_or_dependent_data_are_refused(wide, gappy, scores):
    wide[0, 0] = np.nan
    with pytest.raises(DataError, match="40 rows with gaps"):
        saturated_moments(prepare(wide))
    with pytest.raises(DataError, match="singular"):
        saturated_moments(prepare(gappy.assign(T=scores.x1 + scores.x2), allow="T"))


def test_strict_raises_where_em_would_warn(scores, monkeypatch):
    monkeypatch.setattr("bayesfa.classical.moments._MAX_CYCLES", 1)
    table = prepare(scores.mask(np.eye(301, 9, dtype=bool)))
    with pytest.warns(ConvergenceWarning):
        saturated_moments(table)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        saturated_moments(table, strict=True)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("nu", [None, 4.0])
def test_em_ends_at_a_maximum_of_scipys_density(gappy, nu, diagonal):
    values = gappy.iloc[:40, :3].dropna(how="all").to_numpy()

    def density(mean, scale):
        return sum(
            stats.multivariate_t.logpdf(row[k], mean[k], scale[np.ix_(k, k)], df=nu or np.inf)
            for row, k in zip(values, ~np.isnan(values), strict=True)
        )

    rows, rng = GappedRows(values, nu), np.random.default_rng(0)
    mean, scale = rows.maximise(np.zeros(3), np.eye(3), diagonal=diagonal)
    assert rows.log_likelihood(mean, scale) == pytest.approx(density(mean, scale))
    assert np.count_nonzero(scale) == (3 if diagonal else 9)
    for _ in range(3):
        shift, change = 1e-4 * rng.normal(size=3), 1e-4 * rng.normal(size=(3, 3)) * (scale != 0)
        up, down = (density(mean + s * shift, scale + s * (change + change.T)) for s in (1, -1))
        assert up == pytest.approx(down, abs=1e-7)
        assert up < density(mean, scale)
