import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.reliability.item_response import share_kept
from tests.kinds import MODELS, fit_of, sampled

SLOPES, DIFFICULTIES = np.array([1.5, 1.0, -0.8, 0.7, 0.0]), np.array([-0.5, 0.8])


@pytest.fixture(scope="module")
def graded():
    """A graded response model with known parameters. The last item measures nothing."""
    rng = np.random.default_rng(0)
    response = SLOPES * rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 5))
    cuts = np.sort(np.outer(np.where(SLOPES == 0, 1, SLOPES), DIFFICULTIES))
    codes = pd.DataFrame((response[..., None] > cuts).sum(axis=-1), columns=list("abcde"))
    model = bfa.confirmatory(codes, "f =~ a + b + c + d + e", ordinal=True)
    return bfa.align(sampled(model, chains=1, tune=100))


def test_parameters_recover_the_truth(graded):
    table = bfa.irt_parameters(graded)
    slopes, difficulties = (
        table.xs(n, level="parameter") for n in ("discrimination", "difficulty")
    )
    np.testing.assert_array_less(abs(slopes["mean"] - SLOPES), 3 * slopes["sd"])
    truth = np.concatenate([DIFFICULTIES[:: int(np.sign(a))] for a in SLOPES[:4]])
    np.testing.assert_array_less(abs(difficulties["mean"][:8] - truth), 3 * difficulties["sd"][:8])
    assert difficulties.loc["e", "mean"].isna().all()
    assert "may be zero" in repr(table)
    logistic = bfa.irt_parameters(graded, logistic=True)["mean"] / table["mean"]
    np.testing.assert_allclose(logistic["a"], [1.702, 1, 1])


def test_information_is_the_variance_of_the_score(graded):
    one, levels, step = graded.isel(draw=[7]), np.array([-2.0, 0.0, 1.0]), 1e-5
    loadings, cuts = stacked(one, "loadings")[0], stacked(one, "thresholds").reshape(5, 2)
    edges = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))

    def chances(at):
        return np.diff(norm.cdf(edges, loadings * at[:, None, None], np.sqrt(1 - loadings**2)))

    slopes = (chances(levels + step) - chances(levels - step)) / (2 * step)
    expected = (slopes**2 / chances(levels)).sum(axis=-1).T
    ours = bfa.information(one, at=levels)["mean"].to_numpy().reshape(6, 3)
    np.testing.assert_allclose(ours, [expected.sum(axis=0), *expected], rtol=1e-6)
    short = bfa.information(one, at=levels, items=["c", "a"]).loc[("f", "(test)"), "mean"]
    np.testing.assert_allclose(short, expected[[0, 2]].sum(axis=0), rtol=1e-6)


def test_a_median_split_keeps_two_over_pi_and_far_tails_keep_nothing():
    np.testing.assert_allclose(share_kept(np.array([[0.0], [60], [-60]])), [2 / np.pi, 0, 0])


def test_shared_noise_is_not_counted_twice():
    """A buffet's pairs are residual columns, and information is then l' Theta^-1 l."""
    one = bfa.align(fit_of("buffet"), "oblimin").isel(draw=slice(20))
    loadings, unique = stacked(one, "loadings"), stacked(one, "uniqueness")
    rest = loadings[..., 3:]
    assert rest.any()
    theta = rest @ rest.mT + unique[..., None] * np.eye(9)
    expected = np.diagonal(loadings.mT @ np.linalg.solve(theta, loadings), 0, 1, 2)[:, :3]
    ours = bfa.information(one, at=0).xs("(test)", level="item")["mean"]
    np.testing.assert_allclose(ours, expected.mean(axis=0))


@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_fit(kind):
    fit = fit_of(kind).isel(draw=slice(20))
    if reason := {"none": "no common factor", "student_t": "Student-t"}.get(kind):
        with pytest.raises(ValueError, match=reason):
            bfa.information(fit)
        return
    assert (bfa.information(fit, at=[-1, 1]) >= -1e-12).all(axis=None)
    if kind == "mixed":
        assert bfa.irt_parameters(fit).index.unique("item").tolist() == ["x1", "x4", "x7"]
    else:
        with pytest.raises(ValueError, match="ordinal=True"):
            bfa.irt_parameters(fit)


@pytest.mark.parametrize("bad", [{"at": []}, {"at": [np.nan]}, {"items": []}, {"items": ["z"]}])
def test_bad_options_are_named(graded, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        bfa.information(graded, **bad)
