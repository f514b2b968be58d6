import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesfa as bfa
from tests.kinds import sampled
from tests.scores.scored import dense_moments, fit_of, with_gaps


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
@pytest.mark.parametrize("rotation", ["varimax", "oblimin"])
def test_scores_are_the_dense_conditionals_mixed_over_the_draws(holzinger, likelihood, rotation):
    table = with_gaps(holzinger.iloc[:40] * np.logspace(-4, 4, 9))
    fit = bfa.align(fit_of(bfa.factor_analysis(table, 3, likelihood=likelihood)), rotation)
    result = bfa.factor_scores(fit)
    assert result["obs"].to_numpy().tolist() == table.index.tolist()
    for i, row in enumerate(table.to_numpy()):
        mean, covariance = dense_moments(fit, row)
        np.testing.assert_allclose(result["score"][i], mean[9:], atol=1e-8)
        np.testing.assert_allclose(result["score_sd"][i] ** 2, np.diag(covariance)[9:], rtol=1e-7)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
def test_draws_have_the_mean_and_covariance_of_the_posterior(holzinger, likelihood):
    table = with_gaps(holzinger.iloc[:40])
    fit = bfa.align(fit_of(bfa.factor_analysis(table, 2, likelihood=likelihood)), "oblimin")
    row = table.iloc[[0]]
    draws = bfa.factor_scores(fit, pd.concat([row] * 10_000), draws=True, random_seed=0)
    draws = draws["score_draws"].to_numpy().reshape(-1, 2)
    mean, covariance = dense_moments(fit, row.to_numpy()[0])
    sd = np.sqrt(np.diag(covariance)[9:])
    assert np.all(np.abs(draws.mean(axis=0) - mean[9:]) < 4 * sd / np.sqrt(len(draws)))
    assert np.all(np.abs(np.cov(draws.T) - covariance[9:, 9:]) < 0.045 * np.outer(sd, sd))


def test_scores_weaken_an_outside_correlation_as_documented():
    rng = np.random.default_rng(0)
    factor, noise = rng.normal(size=(4000, 1)), rng.normal(size=(4000, 6))
    outside = 0.5 * factor[:, 0] + np.sqrt(0.75) * noise[:, 0]
    fit = sampled(bfa.factor_analysis(0.6 * factor + 0.8 * noise[:, 1:], 1), draws=25, tune=50)
    scores = bfa.factor_scores(fit, draws=1, random_seed=rng)
    reliability = 1 - 1 / (1 + 5 * 0.36 / 0.64)
    for name, kept in (("score", np.sqrt(reliability)), ("score_draws", reliability)):
        found = np.corrcoef(outside, scores[name].to_numpy().ravel())[0, 1]
        assert found == pytest.approx(0.5 * kept, abs=0.04)


def test_a_row_scores_the_same_alone_in_a_batch_and_with_shuffled_columns(holzinger, holzinger_fit):
    fitted = bfa.factor_scores(holzinger_fit, max_draws=50)
    shuffled = holzinger.iloc[[7, 7, 3], ::-1].assign(name="text")
    batch = bfa.factor_scores(holzinger_fit, shuffled, max_draws=50)
    alone = bfa.factor_scores(holzinger_fit, holzinger.iloc[7], max_draws=50)
    xr.testing.assert_allclose(batch, fitted.isel(obs=[7, 7, 3]), rtol=1e-10)
    xr.testing.assert_allclose(alone, fitted.isel(obs=[7]), rtol=1e-10)


def test_unaligned_and_reloaded_draws_are_aligned_by_default(holzinger, tmp_path):
    draws = fit_of(bfa.ppca(holzinger.set_axis(["a", "b", "c"] * 100 + ["a"]), 2))
    draws.to_netcdf(tmp_path / "fit.nc")
    result = bfa.factor_scores(xr.load_datatree(tmp_path / "fit.nc"))
    xr.testing.assert_allclose(result, bfa.factor_scores(bfa.align(draws)))
    assert result["obs"][:4].to_numpy().tolist() == ["a", "b", "c", "a"]


def test_no_factors_give_no_scores(holzinger):
    result = bfa.factor_scores(fit_of(bfa.factor_analysis(holzinger, 0)), draws=2)
    assert result["score_draws"].shape == (2, 301, 0)


@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
def test_buffet_and_confirmatory_scores_follow_their_common_factors(holzinger):
    pattern = {
        "visual": ["x1", "x2", "x3"],
        "verbal": ["x4", "x5", "x6"],
        "speed": ["x7", "x8", "x9"],
    }
    for model in (bfa.ibp(holzinger), bfa.confirmatory(holzinger, pattern)):
        fit = bfa.align(bfa.sample(model, draws=50, tune=100, random_seed=0, progressbar=False))
        result = bfa.factor_scores(fit)
        assert result.sizes["factor"] == 3
        mean, covariance = dense_moments(fit, holzinger.to_numpy()[0])
        np.testing.assert_allclose(result["score"][0], mean[9:12], atol=1e-8)
        np.testing.assert_allclose(result["score_sd"][0] ** 2, np.diag(covariance)[9:12])
    assert result["factor"].to_numpy().tolist() == list(pattern)


def test_a_covariance_fit_scores_new_rows_only_if_it_has_means(holzinger):
    fit = fit_of(
        bfa.factor_analysis(bfa.Covariance(holzinger.cov(), 301, means=holzinger.mean()), 2)
    )
    from_rows = bfa.factor_scores(fit_of(bfa.factor_analysis(holzinger, 2)))
    xr.testing.assert_allclose(bfa.factor_scores(fit, holzinger), from_rows, atol=1e-6)
    with pytest.raises(bfa.DataError, match="needs the rows"):
        bfa.factor_scores(fit)
    with pytest.raises(bfa.DataError, match="means"):
        bfa.factor_scores(fit_of(bfa.ppca(bfa.Covariance(holzinger.cov(), 301), 2)), holzinger)


@pytest.mark.slow
def test_wide_rows_need_no_item_by_item_matrix():
    values = np.random.default_rng(0).normal(size=(20, 3000))
    values[0, :100] = np.nan
    fit = bfa.align(fit_of(bfa.factor_analysis(values, 2)))
    bfa.factor_scores(fit)
    tracemalloc.start()
    bfa.factor_scores(fit), bfa.impute(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 5


def test_bad_requests_are_refused(holzinger, holzinger_fit):
    with pytest.raises(bfa.DataError, match="x9"):
        bfa.factor_scores(holzinger_fit, holzinger.drop(columns="x9"))
    with pytest.raises(ValueError, match="4000"):
        bfa.factor_scores(holzinger_fit, draws=5000)
    with pytest.raises(ValueError, match="max_draws"):
        bfa.factor_scores(holzinger_fit, max_draws=0)
    with pytest.raises(ValueError, match="new rows only"):
        bfa.factor_scores(holzinger_fit, missing_values=[-99])
    with pytest.raises(TypeError, match="sample"):
        bfa.factor_scores(holzinger)


def test_a_precise_ordinal_fit_needs_fewer_draws_for_the_same_scores():
    rng = np.random.default_rng(0)
    table = np.searchsorted([-1, 0, 1], rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 5)))
    model = bfa.factor_analysis(table, 1, ordinal=True)
    fit = bfa.align(bfa.sample(model, draws=200, tune=50, random_seed=0, progressbar=False))
    usual = bfa.factor_scores(fit, table[:50], draws=True)
    fewest, every = (bfa.factor_scores(fit, table[:50], max_draws=n) for n in (100, 800))
    xr.testing.assert_equal(usual["score"], fewest["score"])
    assert (abs(usual["score"] - every["score"]) < 0.03 * every["score_sd"]).all()
    assert usual.sizes["draw"] == 400
