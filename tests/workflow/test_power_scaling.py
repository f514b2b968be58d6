import numpy as np
from arviz_stats.base import array_stats

from bayesfa.workflow.power_scaling import sensitivities


def test_the_measure_is_that_of_arviz():
    rng = np.random.default_rng(0)
    draws = rng.gamma(2, size=(500, 70))
    draws[:, 1], draws[:, 2] = 3.0, draws[:, 0].round()
    densities = np.array([-5 * draws[:, 0], 80 * rng.normal(size=500), np.full(500, 7.0)])
    ours, varies = sensitivities(draws, densities), np.arange(70) != 1
    values = draws.T[varies, None]
    for own, density in zip(ours[:2], densities, strict=False):
        weights = (np.broadcast_to(np.exp(by * density), values.shape) for by in (-0.01, 0.01))
        theirs = array_stats.power_scale_sense(values, *weights, 0.99, 1.01)
        np.testing.assert_allclose(own[varies], theirs, rtol=1e-6)
    assert not ours[2].any() and not ours[:, 1].any()
