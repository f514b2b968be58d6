"""What the pilots and the convergence check compute from many states at once."""

import itertools

import numpy as np
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.models.assembly import spec_of
from bayesfa.sampling.chain import Chain
from bayesfa.sampling.convergence import invariants
from bayesfa.sampling.starts import choose_starts
from bayesfa.sampling.state import recorded


@pytest.mark.parametrize("length", [10, 6000, 20_000])
@pytest.mark.parametrize("correlated", [False, True])
def test_each_pair_of_items_is_watched_once_under_its_own_name(length, correlated):
    rng, p = np.random.default_rng(0), 7
    loadings, corr = rng.normal(size=(2, length, p, 2)), np.array([[1, 0.4], [0.4, 1]])
    draws = dict.fromkeys(["uniqueness", "item_sd"], loadings[..., 0]) | {"loadings": loadings}
    draws |= {"factor_corr": corr} if correlated else {}
    implied = (loadings @ corr if correlated else loadings) @ loadings.mT
    found = [
        (block.name(i), block.values[..., i])
        for block in invariants(draws, np.arange(p))
        for i in range(block.values.shape[-1])
        if "correlation" in block.name(i)
    ]
    for (name, values), (i, j) in zip(found, itertools.combinations(range(p), 2), strict=True):
        assert name == f"the correlation of {i} and {j}"
        np.testing.assert_allclose(values, implied[..., i, j], atol=1e-12)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_the_heights_of_recorded_states_differ_as_their_densities_do(holzinger, likelihood, gaps):
    rng, table = np.random.default_rng(0), holzinger.head(60)
    table = table.mask(rng.random(table.shape) < gaps)
    spec = spec_of(bfa.factor_analysis(table, 2, likelihood=likelihood))
    chain = Chain(spec, choose_starts(spec, 1, rng)[0][0], rng)
    states, expected = recorded(spec, chain.state, chain.record(3, 2)), np.zeros(3)
    for d, row in itertools.product(range(3), (spec.table.values - spec.centre) / spec.scale):
        seen, loadings = ~np.isnan(row), states.loadings[d]
        scale = (loadings @ loadings.T + np.diag(states.noise[d]))[np.ix_(seen, seen)]
        law = stats.multivariate_t(states.mean[d, 0, seen], scale, 2 + states.excess_nu[d, 0])
        expected[d] += law.logpdf(row[seen])
    np.testing.assert_allclose(np.diff(chain.response.log_likelihood(states)), np.diff(expected))
