"""Whole fits of counts and skewed items, against the truth that made them."""

import numpy as np
import pandas as pd
import pytest

import bayesfa as bfa

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::bayesfa.ConvergenceWarning")]


def sample(model):
    return bfa.sample(model, random_seed=1, progressbar=False, robust=False)


def responses(n, p, loading=0.7):
    rng = np.random.default_rng(0)
    return loading * rng.normal(size=(n, 1)) + (1 - loading**2) ** 0.5 * rng.normal(size=(n, p))


def assert_holds(fit, name, truth):
    draws = fit["posterior"][name]
    assert (abs(draws.mean(("chain", "draw")) - truth) < 4 * draws.std(("chain", "draw"))).all()


@pytest.mark.parametrize("design", ["plain", "weights", "groups"])
def test_counts_that_are_mostly_zero(design):
    rng, means = np.random.default_rng(1), np.linspace(-2.5, 2, 6)
    offset = rng.normal(0, 0.5, 300)
    counts = pd.DataFrame(rng.poisson(np.exp(offset[:, None] + means + 1.5 * responses(300, 6))))
    options = {
        "weights": {"weights": rng.uniform(0.5, 2, 300)},
        "groups": {"group": np.arange(300) % 2, "invariance": "scalar"},
    }.get(design, {})
    counts = counts.mask(rng.random(counts.shape) < 0.1)
    fit = sample(bfa.factor_analysis(counts, 1, counts=True, offset=offset, **options))
    for name, truth in {"communality": 0.49, "item_mean": means, "item_sd": 1.5}.items():
        assert_holds(fit, name, truth)


@pytest.mark.parametrize("loading", [0.7, 0.999])
def test_skewed_items_even_if_they_pin_each_other(loading):
    z = responses(300, 5, loading)
    x = np.column_stack([np.exp(1.5 * z[:, :2]), -np.exp(z[:, 2]), z[:, 3], np.exp(z[:, 4]) - 1])
    fit = sample(bfa.factor_analysis(x, 1, skewed=True))
    assert_holds(fit, "communality", loading**2)


@pytest.mark.parametrize("kind", ["counts", "log-normal"])
def test_the_default_buffet_makes_no_factor_of_their_skew(kind):
    rng = np.random.default_rng(1)
    values, offset = np.exp(responses(200, 8) + np.linspace(0, 5, 8)), None
    if kind == "counts":
        offset = rng.normal(0, 0.5, 200)
        values = rng.poisson(values * np.exp(offset[:, None]))
    assert bfa.factor_count(sample(bfa.ibp(values, offset=offset))).idxmax() == 1
