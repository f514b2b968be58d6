"""The scores that `FactorGibbs` hands to PyMC, against the gradient of the model's density."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesfa as bfa
from tests.kinds import simulated

N, DRAWS = 90, 300
TWO = "f =~ a + b + c; g =~ d + e + h"
VALUES = pd.DataFrame(simulated(np.kron([[0.8, 0], [0.4, 0.7]], np.ones((3, 1))), N))
VALUES = VALUES.set_axis(list("abcdeh"), axis=1).add(np.arange(N) % 2 * 0.7, axis=0)
TABLE = VALUES.assign(**{name: np.digitize(VALUES[name], [0, 1]) for name in "abcde"})
TABLE = (TABLE.assign(h=10 + 5 * TABLE["h"])).mask(np.arange(N * 6).reshape(N, 6) % 17 == 0)
SITES = TABLE.assign(site=np.arange(N) % 2)
ORDINAL = {"ordinal": list("abcde")}
MODELS = {
    "plain": lambda: bfa.confirmatory(TABLE, TWO, **ORDINAL),
    "adjusted": lambda: bfa.factor_analysis(SITES, 1, adjust_for=["site"], **ORDINAL),
    "groups": lambda: bfa.confirmatory(SITES, TWO, group="site", **ORDINAL),
    "configural": lambda: bfa.factor_analysis(
        SITES, 1, group="site", invariance="configural", **ORDINAL
    ),
    "covariates": lambda: bfa.confirmatory(SITES, TWO + "; f ~ site", **ORDINAL),
    "pairs": lambda: bfa.factor_analysis(TABLE, 2, residual_pairs=[("a", "d")], **ORDINAL),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_the_scores_follow_the_models_density(kind):
    """If z has the density p and g is the gradient of log p, then E[g] = 0 and E[g z'] = -I."""
    model = MODELS[kind]()
    step, point = bfa.FactorGibbs(model=model), model.initial_point()
    gradient = model.compile_dlogp([model["scores"]], mode="FAST_COMPILE")
    step.setup_chain(np.random.default_rng(0), 100, DRAWS)
    moments = []
    for _ in range(DRAWS):
        point = step.step(point)[0]
        z = point["scores"]
        g = gradient(point).reshape(z.shape)
        moments.append([*g[::2].mean(0), *g[1::2].mean(0), *(g.T @ z / N + np.eye(len(z.T))).flat])
    for series in np.transpose(moments):
        assert abs(series.mean()) < 4 * az.mcse(series[None]) < 0.2


@pytest.mark.slow
def test_pymc_samples_ordinal_groups():
    with MODELS["groups"]():
        draws = pm.sample(5, tune=5, chains=1, step=bfa.FactorGibbs(), quiet=True)
    assert draws["posterior"]["scores"].shape == (1, 5, N, 2)
