import numpy as np
import pytest
from scipy import integrate, special, stats

from bayesfa.numerics.families import Transformation, count_log_mass, log_rate_mode, log_rate_nodes

X = np.linspace(-30, 40, 141)


@pytest.mark.parametrize(("skew", "tail"), [(0, 0), (1.5, 0.01), (-0.7, 0.3), (0, 2)])
def test_a_transformation_has_its_inverse_and_its_slope(skew, tail):
    own = Transformation(2.0, 3.0, 0.05, skew, tail)
    np.testing.assert_allclose(own.inverse(own.forward(X)), X, atol=1e-6)
    slope = (own.forward(X + 1e-5) - own.forward(X - 1e-5)) / 2e-5
    np.testing.assert_allclose(np.log(slope), own.log_jacobian(X), atol=1e-5)


def test_it_holds_the_identity_and_the_logarithm_on_either_side():
    np.testing.assert_allclose(Transformation(2.0, 3.0, 0, 0, 0).forward(X), X, atol=1e-6)
    x = np.geomspace(0.01, 100)
    for sign in (1, -1):
        y = Transformation(sign, 2.0, 0, 2.0 * sign, 0).forward(sign * x)
        np.testing.assert_allclose(sign * y, 1 + np.log(x), atol=1e-6)


@pytest.mark.parametrize(
    ("count", "mean", "sd"), [(0, 1, 1), (3, -2, 2), (5000, 0, 3), (0, 9, 0.1)]
)
def test_the_nodes_integrate_a_log_rate_out(count, mean, sd):
    mode, variance = log_rate_mode(np.array(count), mean, sd**2)
    assert count - np.exp(mode) == pytest.approx((mode - mean) / sd**2, abs=1e-3 / variance**0.5)
    grid = mode + np.linspace(-20, 10, 4001) * variance**0.5
    logs = stats.poisson.logpmf(count, np.exp(grid))
    np.testing.assert_allclose(count_log_mass(count, grid), logs, rtol=1e-9)
    logs += stats.norm.logpdf(grid, mean, sd)
    exact = np.log(integrate.trapezoid(np.exp(logs - logs.max()), grid)) + logs.max()
    weights = log_rate_nodes(np.array(count), mean, sd**2, 15)[1]
    assert special.logsumexp(weights) == pytest.approx(exact, abs=1e-3)
