"""The scripts of the structured models have the packaged models' densities, up to a constant."""

import numpy as np
import pytest

import bayesfa as bfa
from tests.models.test_scripts import build, density

PATTERN = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
TEXT = "a =~ 0 + 1 + 2; b =~ 3 + 4 + 5; c =~ 6 + 7 + 8;"
POSITIVE = ("column_variance", "noise_variance", "departure_share", "departure_variance")


@pytest.fixture(scope="module")
def x(holzinger):
    return holzinger.to_numpy()[:40] * [1, 10, 0.1, 1, 2, 3, 1, 1, 1]


def valid_points(model):
    """Points whose correlations are small enough to be valid, as the prior's need not be."""
    rng = np.random.default_rng(0)
    for _ in range(3):
        point = {}
        for rv in model.free_RVs:
            low, high = (0.2, 0.9) if rv.name in POSITIVE else (-0.35, 0.35)
            values = rng.uniform(low, high, rv.type.shape)
            point[rv.name] = (values > 0.2).astype(rv.dtype) if "int" in rv.dtype else values
        yield point


def assert_same_density(packaged, plain, translate=dict):
    ours, theirs = density(packaged), density(plain)
    gaps = [ours(point) - theirs(translate(point)) for point in valid_points(packaged)]
    assert np.isfinite(gaps).all()
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-6)


def test_residual_pairs(x):
    packaged = bfa.confirmatory(x, TEXT + "0 ~~ 3 + 6; 3 ~~ 6; 1 ~~ 8")
    pairs = [(0, 3), (0, 6), (3, 6), (1, 8)]
    assert_same_density(packaged, build("residual_pairs", x, PATTERN, pairs))


def test_second_order(x):
    packaged = bfa.confirmatory(x, TEXT + "g =~ a + b + c")
    assert_same_density(packaged, build("second_order", x, PATTERN))


def test_paths(x):
    packaged = bfa.confirmatory(x, TEXT + "b ~ a; c ~ a + b")
    assert_same_density(packaged, build("paths", x, PATTERN))


def test_equal_loadings(x):
    packaged = bfa.confirmatory(x, "a =~ u*0 + u*1 + u*2; b =~ 3 + v*4 + v*5; c =~ 6 + 7 + 8")
    # The package lists the untied loadings first.
    labels = np.array([4, 4, 4, 0, 5, 5, 1, 2, 3])
    assert_same_density(packaged, build("equal_loadings", x, PATTERN, labels))


@pytest.mark.slow
def test_search(x):
    def translate(point):
        sizes, switches = (np.split(point[n], [18]) for n in ("raw_departure", "departure_on"))
        names = ("cross", "pair", "cross_on", "pair_on")
        return point | dict(zip(names, [*sizes, *switches], strict=True))

    packaged = bfa.confirmatory(x, TEXT, cross_loadings="search", residual_pairs="search")
    assert_same_density(packaged, build("search", x, PATTERN), translate)
