"""Uniform correlation matrices, against closed forms and plain rejection."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfa as bfa
from bayesfa.workflow.correlations import uniform_matrices
from tests.kinds import simulated

FREE = np.nan
# The entries below the diagonal, row by row.
PATTERNS = {
    "chain": [FREE, 0, FREE, 0, 0, FREE],
    "cycle": [FREE, 0, FREE, FREE, 0, FREE],
    "fixed": [0.8, FREE, FREE, FREE, -0.5, FREE],
    "determined row": [FREE, 0.6, 0.7, FREE, 0, FREE],
    "two zeros of five": [0, FREE, FREE, FREE, FREE, 0, FREE, FREE, FREE, FREE],
}


def symmetric(entries):
    m = int(np.sqrt(2 * np.shape(entries)[-1])) + 1
    lower = np.zeros((*np.shape(entries)[:-1], m, m))
    lower[..., *np.tril_indices(m, -1)] = entries
    return lower + lower.mT + np.eye(m)


def by_rejection(entries, rng):
    matrices = symmetric(
        np.where(np.isnan(entries), rng.uniform(-1, 1, (10**5, len(entries))), entries)
    )
    return matrices[np.linalg.eigvalsh(matrices)[:, 0] > 0]


def assert_alike(first, second):
    free = np.triu(first.std(axis=0) > 1e-9)
    columns = [np.c_[each[:, free], np.linalg.det(each)].T for each in (first, second)]
    assert min(stats.ks_2samp(*pair).pvalue for pair in zip(*columns, strict=True)) > 1e-4
    np.testing.assert_allclose(
        first[:, ~(free | free.T)].mean(0), second[0, ~(free | free.T)], atol=1e-9
    )


@pytest.mark.parametrize("entries", PATTERNS.values(), ids=PATTERNS)
def test_matrices_are_those_of_plain_rejection(entries):
    rng = np.random.default_rng(0)
    assert_alike(uniform_matrices(symmetric(entries), 10_000, rng), by_rejection(entries, rng))


def survey(k, groups):
    table = pd.DataFrame(simulated(np.kron(np.eye(k), np.full((3, 1), 0.7)), 60 * groups))
    table = table.add_prefix("q").assign(site=np.arange(len(table)) % groups)
    return table, {f"f{c}": list(table)[3 * c : 3 * c + 3] for c in range(k)}


def prior(model, name, draws):
    return bfa.sample_prior(model, draws=draws, random_seed=1).posterior[name].to_numpy()[0]


@pytest.mark.parametrize(("k", "groups"), [(5, 2), pytest.param(10, 10, marks=pytest.mark.slow)])
def test_many_factors_in_many_groups(k, groups):
    model = bfa.confirmatory(*survey(k, groups), group="site")
    corr = prior(model, "factor_corr", 100)
    assert np.linalg.eigvalsh(corr).min() > 0
    # Each entry of a uniform k x k correlation matrix is a beta(k / 2, k / 2) on (-1, 1).
    for a, b in [(0, 1), (k - 2, k - 1), (0, k - 1)]:
        assert stats.kstest((corr[..., a, b].ravel() + 1) / 2, "beta", (k / 2, k / 2)).pvalue > 1e-3


def test_a_cycle_of_pairs_in_ten_groups():
    table, pattern = survey(4, 10)
    pairs = [("q0", "q3"), ("q3", "q6"), ("q0", "q9"), ("q6", "q9")]
    model = bfa.confirmatory(
        table, pattern, group="site", invariance="scalar", residual_pairs=pairs
    )
    a, b, c, d = prior(model, "residual_corr", 100).reshape(-1, 4).T
    drawn = symmetric(np.transpose([a, 0 * a, b, c, 0 * a, d]))
    assert_alike(drawn, by_rejection(PATTERNS["cycle"], np.random.default_rng(0)))
