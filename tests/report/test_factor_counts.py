import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.models.counting import count_factors
from tests.kinds import fit_of, sampled


def test_the_default_rule_is_the_fits_own():
    fit = fit_of("buffet")
    counts = bfa.factor_count(fit)
    assert counts.sum() == pytest.approx(1)
    assert counts.idxmax() == 3
    assert counts[3] == (stacked(fit, "n_factors") == 3).mean()


@pytest.mark.parametrize(
    ("rule", "is_factor"),
    [
        ({"min_items": 5}, lambda column: np.count_nonzero(column) >= 5),
        ({"salient": 0.4}, lambda column: (abs(column) > 0.4).sum() >= 3),
        ({"min_share": 0.15, "min_items": 2}, lambda column: column @ column >= 0.15 * 9),
    ],
)
def test_recounts_survive_a_rotation(rule, is_factor):
    fit = fit_of("buffet").isel(draw=slice(100))
    by_loop = [sum(map(is_factor, draw.T)) for draw in stacked(fit, "loadings")]
    counts = bfa.factor_count(fit, **rule)
    np.testing.assert_allclose(counts, [np.mean(np.equal(by_loop, k)) for k in counts.index])
    for rotation in (None, "oblimin"):
        pd.testing.assert_series_equal(bfa.factor_count(bfa.align(fit, rotation), **rule), counts)


@pytest.mark.slow
def test_the_prior_is_pymcs():
    fit, n = fit_of("buffet"), 4000
    prior = pm.sample_prior_predictive(
        n,
        bfa.model_of(fit),
        var_names=["mask", "raw_loadings", "noise_variance"],
        random_seed=1,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )["prior"].isel(chain=0)
    raw = (prior["mask"] * prior["raw_loadings"]).to_numpy()
    loadings = raw / np.sqrt((raw**2).sum(axis=2) + prior["noise_variance"].to_numpy())[..., None]
    salient = ((abs(loadings) > 0.5).sum(axis=1) >= 3).sum(axis=1)
    for rule, counts in [({}, count_factors(loadings, 301)), ({"salient": 0.5}, salient)]:
        ours = bfa.factor_count_prior(fit, draws=10 * n, **rule)
        theirs = np.bincount(counts, minlength=len(ours)) / n
        assert (abs(ours - theirs) <= 4 * np.sqrt(1.1 * ours * (1 - ours) / n) + 1 / n).all()


def test_noise_has_no_factor_and_still_a_summary():
    fit = sampled(bfa.ibp(np.random.default_rng(0).normal(size=(300, 12))), draws=100, tune=50)
    assert bfa.factor_count(fit).idxmax() == 0
    assert "Probability of each number of factors" in str(bfa.summary(fit))
    assert "undefined" in bfa.fit_indices(fit).attrs["notes"]["cfi"]


def test_refusals(holzinger_fit):
    with pytest.raises(ValueError, match=r"fixed number of factors \(3\)"):
        bfa.factor_count(holzinger_fit)
    with pytest.raises(ValueError, match="min_items"):
        bfa.factor_count(fit_of("buffet"), min_items=1)
    with pytest.raises(ValueError, match="min_share"):
        bfa.factor_count_prior(fit_of("buffet"), min_share=5)


@pytest.mark.parametrize("given", [{}, {"noise_variance": 0.5}])
@pytest.mark.parametrize("count", [bfa.factor_count, bfa.factor_count_prior, bfa.plot_factor_count])
def test_outside_draws_have_no_count(count, given):
    draws = np.eye(2).repeat(3, axis=0) + np.random.default_rng(0).normal(0, 0.03, (20, 6, 2))
    with pytest.raises(ValueError, match=r"fixed number of factors \(2\).*ibp"):
        count(bfa.align(draws, **given))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_prior_count_under_a_very_vague_variance(holzinger):
    model = bfa.ibp(holzinger, priors={"column_variance": pm.InverseGamma.dist(0.001, 0.001)})
    prior = bfa.sample_prior(model, draws=400, random_seed=1)
    direct, drawn = bfa.factor_count_prior(prior, draws=400), bfa.factor_count(prior)
    assert abs(direct - drawn).max() < 4 * np.sqrt(2 * 0.25 / 400)
