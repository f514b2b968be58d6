"""Pareto smoothing of blocks of rows against ArviZ's, one row at a time."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from bayesfa.comparison.smoothing import smooth, weigh


def ratios(total):
    """Rows from nearly flat to dominated by one draw, with bounded, light and heavy tails."""
    rng, scales = np.random.default_rng(total), np.geomspace(1e-6, 12, 15)[:, None]
    kinds = rng.uniform, rng.normal, rng.exponential
    return np.vstack([scales * kind(size=(len(scales), total)) - 30 for kind in kinds])


@pytest.mark.parametrize(("total", "r_eff"), [(40, 1.0), (300, 0.5), (400, 0.6), (4000, 1.0)])
def test_weights_and_shapes_are_those_of_arviz(total, r_eff):
    logs = ratios(total)
    expected, shapes = array_stats.psislw(-logs, r_eff=r_eff)
    densities = np.random.default_rng(0).normal(size=logs.shape)
    result = weigh(logs.copy(), densities, r_eff, tall=False)
    np.testing.assert_allclose(result.pareto_k, shapes, atol=1e-7)
    np.testing.assert_allclose(result.elpd, logsumexp(expected + densities, axis=1), atol=1e-7)
    smooth(logs, r_eff, 0.0)
    np.testing.assert_allclose(logs - logsumexp(logs, axis=1, keepdims=True), expected, atol=1e-6)


def test_flat_rows_have_no_shape_and_hopeless_ones_an_infinite_one():
    logs = np.zeros((4, 400))
    logs[1, 0], logs[2:] = 2000, np.random.default_rng(0).normal(size=400) * [[0.01], [300]]
    shapes = weigh(logs.copy(), -logs, 1.0, tall=False).pareto_k
    assert np.isnan(shapes[0]) and shapes[1] == np.inf and shapes[2] < 0.5 and shapes[3] > 10
    assert np.isnan(weigh(logs[[0, 2]], logs[:2], 1.0, tall=True).pareto_k).all()
