import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.numerics.residual_columns import residual_columns
from tests.models.test_builders import TRIADS

WAVES = [(a, b) for a in range(0, 16, 4) for b in range(a + 4, 16, 4)]


@pytest.fixture(scope="module")
def waves():
    """Four items in each of four waves. The first item's residuals all correlate 0.5."""
    residual = np.eye(16)
    residual[*np.transpose(WAVES)] = residual[*np.transpose(WAVES)[::-1]] = 0.5
    loadings = np.kron(np.eye(4), np.full((4, 1), 0.7))
    corr = loadings @ (0.6 * np.eye(4) + 0.4) @ loadings.T + 0.51 * residual
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(16), corr, 2000)
    pattern = {f"wave{w}": list(range(4 * w, 4 * w + 4)) for w in range(4)}
    model = bfa.confirmatory(rows, pattern, residual_pairs=WAVES)
    return rows, bfa.align(bfa.sample(model, draws=300, tune=100, random_seed=1, progressbar=False))


def test_one_item_over_four_waves(waves):
    draws = waves[1]["posterior"]["residual_corr"]
    assert draws["pair"].values.tolist() == [f"{a} ~~ {b}" for a, b in WAVES]
    mean, sd = draws.mean(("chain", "draw")), draws.std(("chain", "draw"))
    assert (abs(mean - 0.5) < 3.5 * sd).all() and sd.max() < 0.03
    assert len(bfa.summary(waves[1]).residual_pairs) == 6


def test_the_pairs_reach_the_likelihood_and_the_fit(waves):
    rows, fit = waves
    draw = fit["posterior"].isel(chain=1, draw=5)
    loadings, unique = draw["loadings"].values, draw["uniqueness"].values
    residual = np.eye(16)
    residual[*np.transpose(WAVES)] = residual[*np.transpose(WAVES)[::-1]] = draw["residual_corr"]
    corr = loadings @ draw["factor_corr"].values @ loadings.T
    corr += residual * np.sqrt(np.outer(unique, unique))
    normal = stats.multivariate_normal(draw["item_mean"], corr * np.outer(*[draw["item_sd"]] * 2))
    np.testing.assert_allclose(fit["log_likelihood"]["x"][1, 5], normal.logpdf(rows))
    assert bfa.fit_indices(fit).loc["rmsea", "mean"] < 0.02


def test_columns_give_back_any_sparse_correlation_matrix():
    rng, pairs = np.random.default_rng(0), np.transpose(np.triu_indices(6, 1)) + 1
    corr = rng.uniform(-0.3, 0.3, (200, 15)) * (rng.random((200, 15)) < 0.2)
    corr[0], corr[1] = 0.0, 0.9
    expected = np.tile(np.eye(8), (200, 1, 1))
    expected[:, *pairs.T] = expected[:, *pairs.T[::-1]] = corr
    columns, own = residual_columns(8, pairs, corr)
    np.testing.assert_allclose(
        columns @ columns.mT + own[..., None] * np.eye(8), expected, atol=1e-7
    )
    np.testing.assert_allclose(own.min(axis=1), np.linalg.eigvalsh(expected)[:, 0], atol=1e-7)


@pytest.mark.parametrize(
    ("pairs", "error", "message"),
    [
        (("x7", "x8"), TypeError, "list of pairs"),
        ("serch", TypeError, '"search"'),
        (True, TypeError, "list of pairs"),
        ([("x7", "x8", "x9")], TypeError, "list of pairs"),
        ([("x7", "y")], bfa.DataError, "'y'"),
        ([("x7", "x7")], bfa.DataError, "twice"),
        ([("x7", "x8"), ("x8", "x7")], bfa.DataError, "twice"),
        ([("x7", "x8"), ("x8", "x9"), ("x7", "x9")], bfa.DataError, "not identified.*x7 ~~ x8"),
    ],
)
def test_bad_pairs_are_refused(holzinger, pairs, error, message):
    with pytest.raises(error, match=message):
        bfa.confirmatory(holzinger, TRIADS, residual_pairs=pairs)


def test_exploratory_models_are_checked_beyond_their_rotations(holzinger):
    assert bfa.factor_analysis(holzinger.iloc[:, :4], 1, residual_pairs=[("x1", "x2")]).free_RVs
    with pytest.raises(bfa.DataError, match=r"not identified.*x1 ~~ x2"):
        bfa.factor_analysis(holzinger.iloc[:, :3], 1, residual_pairs=[("x1", "x2")])


def test_a_wide_search_is_refused_at_once():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 101)))
    with pytest.raises(bfa.DataError, match="at most"):
        bfa.factor_analysis(wide, 1, residual_pairs="search")


def test_departures_need_a_search(waves):
    with pytest.raises(ValueError, match="no search"):
        bfa.departures(waves[1])
