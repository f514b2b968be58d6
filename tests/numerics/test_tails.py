import numpy as np
from scipy import stats
from scipy.special import ndtr

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.tails import REACH, between, exp, log, tail, to_quantiles, write_tails


@kernel
def _evaluate(low, means, high, share):
    result, high_tails = np.empty((6, len(low))), np.empty(len(low))
    write_tails(0.0, means, result[0], result[1])
    for i in range(len(low)):
        high_tails[i] = tail(high[i])[0]
        result[2, i], result[3, i] = between(result[0, i], high_tails[i]), share[i]
        result[4, i], result[5, i] = exp(low[i]), log(share[i])
    to_quantiles(result[0], high_tails, result[3])
    return result


def evaluate(low, high, share):
    return _evaluate(low, -low, high, share)


def test_the_tail_and_the_density_keep_twelve_digits_everywhere():
    x = np.linspace(-REACH, REACH, 200_001)
    signed, density = evaluate(x, x, x)[:2]
    np.testing.assert_allclose(signed, np.copysign(ndtr(-np.abs(x)), x), rtol=1e-12)
    np.testing.assert_allclose(density, stats.norm.pdf(x), rtol=1e-12)


def test_beyond_their_reach_they_stay_negligible_and_nan_stays_nan():
    x = np.array([-np.inf, -1e200, -38.0, 38.0, 1e6, np.inf, np.nan])
    signed, density, *_, power = evaluate(x, x, x)[:5]
    assert (np.abs([signed[:-1], density[:-1]]) < 1e-297).all()
    assert (np.sign(signed) == np.sign(x))[:-1].all()
    assert (power[:2] < 1e-300).all()
    assert np.isnan([signed[-1], density[-1], power[-1]]).all()


def test_the_exponential_and_the_logarithm_cover_the_range_of_floats():
    x = np.linspace(-700, 700, 200_001)
    power, back = evaluate(x, x, np.exp(x))[4:]
    np.testing.assert_allclose(power, np.exp(x), rtol=3e-13)
    np.testing.assert_allclose(back, x, atol=3e-13, rtol=0)


def test_probabilities_and_quantiles_of_intervals_agree_with_scipy_in_both_tails():
    rng = np.random.default_rng(0)
    ends = np.sort(rng.uniform(-35, 35, 6000) * rng.choice([0.05, 1], 6000))
    low, high = ends, ends + 10 ** rng.uniform(-3, 2, 6000)
    low[::5], high[1::7] = -np.inf, np.inf
    share = rng.choice([1e-12, 1e-4, 0.3, 0.5, 1], 6000) * rng.uniform(0.01, 1, 6000)
    mass, point = evaluate(low, high, share)[2:4]
    expected = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))
    np.testing.assert_allclose(mass, expected, rtol=1e-10)
    np.testing.assert_allclose(point, stats.truncnorm.ppf(share, low, high), atol=1e-10, rtol=0)
