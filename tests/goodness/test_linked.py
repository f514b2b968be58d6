"""Checks and comparisons of fits with counts or skewed items, on tables whose truth is known."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayesfa as bfa
from tests.kinds import sampled

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")]
TRUTH = np.kron(np.eye(2), np.full((4, 1), 0.8))
DEPTH = np.random.default_rng(0).normal(0, 1, 200)
QUIET = {"cores": 1, "progressbar": False}


def quick(model):
    return sampled(model, draws=200, tune=150, chains=2, cores=1)


@pytest.mark.parametrize("options", [{"counts": True, "offset": DEPTH}, {"skewed": True}])
def test_a_missing_factor_shows_and_the_true_model_passes(options):
    table = bfa.simulate(TRUTH, 200, means=1, random_seed=0, **options)
    fits = {k: quick(bfa.factor_analysis(table, k, **options)) for k in (1, 2)}
    few, right = (bfa.fit_indices(fit)["mean"] for fit in fits.values())
    assert few["ppp"] < 0.01 < right["ppp"] and right["srmr_of_mean"] < 0.06
    worst = [bfa.residuals(fit)["mean"].abs().max() for fit in fits.values()]
    assert worst[0] > 0.3 and worst[1] < 0.15
    assert bfa.compare(fits, **QUIET).index[0] == 2


def test_a_skewed_fit_predicts_as_a_normal_one_of_the_logarithms():
    table = bfa.simulate(TRUTH[:4, 0], 200, skewed=True, random_seed=0)
    skewed, plain = (quick(bfa.factor_analysis(table, 1, skewed=s)) for s in (True, False))
    ranking = bfa.compare({"skewed": skewed, "plain": plain}, **QUIET)
    assert ranking.index[0] == "skewed"
    assert (bfa.summary(skewed).skew.loc["skew", "lower"] > 0).all()
    logged = bfa.loo(quick(bfa.factor_analysis(np.log(table), 1)), **QUIET).elpd
    # Learning eight more parameters costs about half a unit each.
    assert_allclose(ranking["elpd"].iloc[0], logged - np.log(table).sum().sum(), atol=10)


def test_counts_are_predicted_anew_and_not_compared_with_densities():
    table = bfa.simulate(TRUTH[:4, 0], 200, counts=True, offset=DEPTH, means=2, random_seed=0)
    model = bfa.factor_analysis(table, 1, counts=True, offset=DEPTH)
    fit = quick(model)
    text = bfa.summary(fit).to_text("item_moments")
    assert "Poisson with an offset" in text and "log rate at offset 0" in text
    with pytest.raises(bfa.DataError, match="the same counts="):
        bfa.compare({"counts": fit, "plain": quick(bfa.factor_analysis(table, 1))})
    drawn = pm.sample_posterior_predictive(fit, model, random_seed=0, progressbar=False)
    x = drawn["posterior_predictive"]["x"].to_numpy().reshape(-1, 200, 4)
    assert not (x % 1).any()
    # A row's predictions follow its offset, and know nothing of its own counts.
    predicted = np.log(x.mean(axis=(0, 2))) - DEPTH
    assert_allclose(predicted.mean(), 2.5, atol=0.25)
    assert abs(np.corrcoef(predicted, np.log(table.sum(axis=1) + 1) - DEPTH)[0, 1]) < 0.25
    folds = bfa.kfold(fit, 4, refit_draws=100, **QUIET)
    assert_allclose(folds.elpd, bfa.loo(fit, **QUIET).elpd, atol=10)


def test_simulated_counts_have_the_moments_of_their_law():
    offset = np.full(100_000, 1.0)
    table = bfa.simulate(
        [0.6] * 2, 100_000, counts=["x1"], skewed=True, offset=offset, sds=0.5, random_seed=0
    )
    assert_allclose(table.mean(), np.exp([1.125, 0.125]), rtol=0.01)
