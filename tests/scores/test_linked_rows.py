"""Rows with counts and skewed items, against sums over a grid of the scores and the log rates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesfa as bfa
from bayesfa.comparison.row_densities import evaluate
from bayesfa.core.saved import stacked, table_of
from bayesfa.fits.parameters import Parameters
from bayesfa.numerics.families import Transformation
from bayesfa.scores.ordinal_rows import OrdinalRows
from tests.scores.scored import fit_of

pytestmark = pytest.mark.slow
GRID = np.linspace(-8, 8, 801)
NORMAL = stats.norm.pdf(GRID) * (GRID[1] - GRID[0])


def count_mass(count, mean, sd):
    """Return the probability of a count at each mean, by a fine sum over its log rate."""
    t = np.linspace(-30, np.log(count + 1) + 3, 8000)
    poisson = stats.poisson.pmf(count, np.exp(t)) * (t[1] - t[0])
    below = stats.norm.cdf(t[0] - (t[1] - t[0]) / 2, mean, sd) * (count == 0)
    return (
        np.exp(-0.5 * ((t - mean[:, None]) / sd) ** 2) @ poisson / sd / np.sqrt(2 * np.pi) + below
    )


def mixed_table(n=60):
    rng = np.random.default_rng(0)
    y, depth = 0.7 * rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, 5)), rng.normal(0, 0.5, n)
    counts = rng.poisson(np.exp(y[:, :2] + depth[:, None] + [0, 3])).astype(float)
    table = pd.DataFrame({"rare": counts[:, 0], "common": counts[:, 1], "amount": np.exp(y[:, 2])})
    table = table.assign(plain=y[:, 3], other=y[:, 4], depth=depth)
    table.loc[0, "common"] = table.loc[1, "amount"] = np.nan
    return table


@pytest.fixture(scope="module")
def fit():
    options = {"counts": ["rare", "common"], "skewed": ["amount"], "offset": "depth"}
    return fit_of(bfa.factor_analysis(mixed_table(), 1, **options), draws=1)


def law_of(fit):
    sd, names = stacked(fit, "item_sd")[0], ("raw_skew", "raw_skew_tail")
    skew = Transformation(*table_of(fit).skew_constants, *(stacked(fit, n)[0] for n in names))
    means = stacked(fit, "item_mean")[0] + GRID[:, None] * stacked(fit, "loadings")[0, :, 0] * sd
    return means, sd * np.sqrt(stacked(fit, "uniqueness")[0]), skew


def on_grid(fit, row):
    (means, sd, skew), joint = law_of(fit), NORMAL.copy()
    for j, x in enumerate(row[:5]):
        if np.isnan(x):
            continue
        if j < 2:
            joint *= count_mass(x, means[:, j] + row[5], sd[j])
        elif j == 2:
            slope = (skew.forward(x + 1e-6) - skew.forward(x - 1e-6)) / 2e-6
            joint *= stats.norm.pdf(skew.forward(x), means[:, j], sd[j]) * slope
        else:
            joint *= stats.norm.pdf(x, means[:, j], sd[j])
    return joint


@pytest.mark.parametrize("sd", [0.05, 0.5, 1.5, 3.0])
def test_a_count_alone_has_its_poisson_lognormal_probability(sd):
    counts, errors = np.array([0.0, 1, 4, 30, 900]), []
    for mean in (-3.0, 0.0, 2.0):
        offset = np.log(counts + 1) * (sd < 1) + mean * min(sd, 1)
        draw = Parameters(
            np.zeros(1), np.array([[0.8]]), np.array([sd**2]), np.eye(1), None, np.empty(0)
        )
        rows = OrdinalRows(counts[:, None], {}, [draw], np.ones(1, bool), offset[:, None])
        exact = [count_mass(y, offset[[i]], np.hypot(sd, 0.8))[0] for i, y in enumerate(counts)]
        errors.append(rows.log_likelihood(draw)[0] - np.log(exact))
    print("largest error", np.abs(errors).max())
    assert_allclose(errors, 0, atol=5e-4)


def test_densities_and_scores_agree_with_a_grid(fit):
    new = mixed_table().head(5)
    joint = np.array([on_grid(fit, row) for row in new.to_numpy()])
    assert_allclose(bfa.log_density(fit, new), np.log(joint.sum(axis=1)), atol=1e-3)
    assert_allclose(evaluate(fit, table_of(fit)).values[0, :5], np.log(joint.sum(1)), atol=1e-3)
    scores = bfa.factor_scores(fit, new)["score"][:, 0]
    assert_allclose(np.abs(scores), np.abs(joint @ GRID / joint.sum(axis=1)), atol=1e-3)


def test_gaps_come_back_in_the_units_of_the_data(fit):
    table, (means, sd, skew) = mixed_table(), law_of(fit)
    first, second = (w / w.sum() for w in (on_grid(fit, row) for row in table.to_numpy()[:2]))
    filled = bfa.impute(fit)
    rate, square = (
        first @ np.exp(a * (means[:, 1] + table["depth"][0]) + (a * sd[1]) ** 2 / 2) for a in (1, 2)
    )
    assert_allclose(filled["value"][0, 1], rate, rtol=1e-3)
    assert_allclose(filled["value_sd"][0, 1], np.sqrt(rate + square - rate**2), rtol=1e-3)
    amount = second @ skew.inverse(means[:, [2]] + sd[2] * GRID) @ NORMAL
    assert_allclose(filled["value"][1, 2], amount, atol=0.02 * filled["value_sd"][1, 2].item())
    many = table.iloc[[0, 1] * 2000].reset_index(drop=True)
    drawn = bfa.impute(fit, many, draws=1, random_seed=0)["value_draws"][0].to_numpy()
    assert not (drawn[::2, 1] % 1).any()
    for cells, at in ((drawn[::2, 1], (0, 1)), (drawn[1::2, 2], (1, 2))):
        assert abs(cells.mean() - filled["value"][at]) < 4 * filled["value_sd"][at] / np.sqrt(2000)


def test_skewed_rows_have_a_density_in_the_units_of_the_data():
    model = bfa.factor_analysis(mixed_table()[["amount", "plain", "other"]], 1, skewed=["amount"])
    fit = fit_of(model, draws=1)
    (means, sd, skew), x = law_of(fit), table_of(fit).values[2:6].copy()
    jacobian, x[:, 0] = skew.log_jacobian(x[:, 0]), skew.forward(x[:, 0])
    exact = np.log(stats.norm.pdf(x[:, None], means, sd).prod(axis=2) @ NORMAL) + jacobian
    assert_allclose(evaluate(fit, table_of(fit)).values[0, 2:6], exact, atol=1e-8)


def test_new_rows_need_their_offset(fit):
    new = mixed_table().head(4)
    bare, expected = new.drop(columns="depth"), bfa.log_density(fit, new)
    for offset in (new["depth"][::-1], new["depth"].to_numpy()):
        assert_allclose(bfa.log_density(fit, bare, offset=offset), expected)
    assert_allclose(bfa.log_density(fit, bare.iloc[2], offset=new["depth"][2]), expected[2])
    with pytest.raises(bfa.DataError, match="add the column 'depth'"):
        bfa.impute(fit, bare)
    with pytest.raises(bfa.DataError, match="not whole numbers"):
        bfa.impute(fit, new.assign(rare=0.5))
    with pytest.warns(UserWarning, match="same unit"):
        bfa.log_density(fit, bare, offset=new["depth"] + 9)
