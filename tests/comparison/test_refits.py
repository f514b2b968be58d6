import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.comparison.bridging import bridge, fitted_ends
from bayesfa.comparison.folds import Split
from bayesfa.comparison.refits import Refitter, _Path, shortfall
from bayesfa.comparison.row_densities import evaluate, log_mean_exp
from tests.comparison.small import sample


@pytest.mark.parametrize("sd", [0.5, 2.0, 4.0])
def test_the_bridge_is_unbiased_and_knows_its_variance(sd):
    # A log-likelihood that is N(0, s^2) without the row is N(s^2, s^2) with it, and the log of
    # its mean is s^2 / 2.
    rng, runs = np.random.default_rng(0), 100
    results = [bridge(rng.normal(0, sd, 1000), rng.normal(sd**2, sd, 1000)) for _ in range(runs)]
    estimates, variances = np.transpose(results)
    assert abs(estimates.mean() - sd**2 / 2) < 4 * estimates.std() / np.sqrt(runs)
    assert np.sqrt(variances.mean()) == pytest.approx(estimates.std(), rel=0.3)


def test_a_bridge_between_samples_that_do_not_meet_states_a_large_error():
    rng = np.random.default_rng(0)
    assert bridge(rng.normal(0, 20, 1000), rng.normal(400, 20, 1000))[1] > 100**2


def test_the_shortfall_is_near_the_bias_of_a_plain_average():
    logs = np.random.default_rng(0).normal(size=(1000, 200))
    assert shortfall(logs) == 0
    bias = np.sum(10**2 / 2 - log_mean_exp(10 * logs))
    assert shortfall(10 * logs) == pytest.approx(bias, rel=0.25)


@pytest.mark.slow
def test_the_fits_own_draws_stand_for_the_posterior_with_a_row_put_back():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 1)) * rng.uniform(0.5, 1, 80) + rng.normal(size=(30, 80))
    fit = sample(bfa.factor_analysis(values, 1), draws=2000)
    refitter = Refitter.of(fit, 1000, seed=0)
    ends = fitted_ends(fit, refitter.spec, list(range(30)), least=4000)
    assert len(ends) >= 20 and not fitted_ends(fit, refitter.spec, [0], least=8001)
    gaps = []
    for row, end in ends.items():
        path = _Path(refitter, refitter.without(Split(np.array([row]))), row, [])
        own = refitter.spec.table.take(np.array([row]))
        sampled, plain = (evaluate(each, own).values.mean() for each in (path.stage(1.0)[1], fit))
        gaps.append([end.mean() - sampled, plain - sampled])
    resampled, plain = np.mean(gaps, axis=0)
    error = np.std(gaps, axis=0)[0] / np.sqrt(len(gaps))
    assert abs(resampled) < 3 * error < abs(plain)


@pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["ordinal", "counts"])
def test_items_without_a_scale_need_no_resampling(holzinger, kind):
    model = bfa.factor_analysis(holzinger.iloc[:, :4].round(), 1, **{kind: True})
    fit = sample(model, draws=100, tune=20)
    spec = Refitter.of(fit, None, seed=0).spec
    plain = evaluate(fit, spec.table.take(np.array([7]))).values[:, 0]
    np.testing.assert_allclose(fitted_ends(fit, spec, [7], least=400)[7], plain)
