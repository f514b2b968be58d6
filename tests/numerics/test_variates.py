"""The kernels' random numbers against SciPy's distributions, out into the tails."""

import numpy as np
import pytest
from scipy import special, stats

from bayesfa.numerics import variates
from bayesfa.numerics.compiling import lane_kernel
from bayesfa.numerics.variates import exponential, fill_uniform, gamma, normal, uniform

# Equal steps in the log odds, so that the outermost bins hold one draw in 60,000.
SHARES = special.expit(np.linspace(-11, 11, 200))


@lane_kernel
def draws(kind, shape, count, rng):
    values = np.empty(count)
    for i in range(count):
        if kind < 2:
            values[i] = normal(rng) if kind else uniform(rng)
        else:
            values[i] = gamma(shape, rng) if kind == 3 else exponential(rng)
    return values


def assert_follows(values, law):
    counts = np.histogram(values, [-np.inf, *law.ppf(SHARES), np.inf])[0]
    assert stats.chisquare(counts, len(values) * np.diff([0, *SHARES, 1])).pvalue > 1e-4


@pytest.mark.parametrize("source", [np.random.PCG64, np.random.MT19937])
def test_normals(source):
    assert_follows(draws(1, 0.0, 10_000_000, np.random.Generator(source(0))), stats.norm)


def test_the_layers_of_the_ziggurat_have_one_area():
    areas = variates._EDGES[1:-1] * np.diff(variates._HEIGHTS[1:])
    np.testing.assert_allclose(areas, variates._EDGES[0] * variates._HEIGHTS[1], rtol=1e-9)


def test_uniforms_are_the_generators_own():
    ours, numpys = np.random.default_rng(0), np.random.default_rng(0)
    np.testing.assert_array_equal(draws(0, 0.0, 100, ours), numpys.random(100))
    assert ours.random() == numpys.random()


@lane_kernel
def filled(rows, length, rng):
    values = np.empty((rows, length))
    for i in range(rows):
        fill_uniform(values[i], rng)
    return values


def test_uniforms_in_bulk_are_independent_within_and_between_calls():
    values = filled(2000, 1000, np.random.default_rng(0))
    assert_follows(values.ravel(), stats.uniform)
    for first, second in ((values[::2], values[1::2]), (values[:, ::2], values[:, 1::2])):
        assert_follows((first + second).ravel(), stats.triang(0.5, scale=2))


def test_exponentials():
    assert_follows(draws(2, 0.0, 3_000_000, np.random.default_rng(0)), stats.expon)


@pytest.mark.parametrize("shape", [0.03, 0.5, 1.0, 2.5, 1e6])
def test_gammas(shape):
    assert_follows(draws(3, shape, 3_000_000, np.random.default_rng(0)), stats.gamma(shape))


def test_a_chain_that_broke_down_does_not_hang():
    assert np.isnan(draws(3, np.nan, 1, np.random.default_rng(0))).all()
