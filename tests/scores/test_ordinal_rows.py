import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, ndtr

import bayesfa as bfa
from bayesfa.core.saved import table_of
from bayesfa.fits.draws import Draws
from bayesfa.fits.parameters import Parameters
from bayesfa.scores.cell_terms import tabulate
from bayesfa.scores.ordinal_rows import TOLERANCE, OrdinalRows
from tests.scores.scored import fit_of, with_gaps

WORDS = ["low", "middle", "high"]


@pytest.fixture(scope="module")
def mixed(holzinger):
    """Three ratings, a binary item, ordered words and four continuous items, with gaps."""
    table = holzinger.iloc[:40].copy()
    for item in ("x1", "x2", "x3"):
        table[item] = pd.qcut(table[item], 4, labels=False) * 10
    table["x4"] = (table["x4"] > 3) * 1
    table["x5"] = pd.qcut(table["x5"], 3, labels=WORDS)
    return with_gaps(table)


def mixed_fit(table, k, **options):
    return fit_of(bfa.factor_analysis(table, k, ordinal=list(table)[:5]), **options)


def on_nodes(draw, categories, row, z):
    """Return the row's log-likelihood at each z, and each ordinal item's probabilities there."""
    eta, sd = draw.mean + z @ draw.loadings.T, np.sqrt(draw.noise)
    cuts, total, probabilities = iter(draw.thresholds), np.zeros(len(z)), {}
    for j, value in enumerate(row):
        if j in categories:
            edges = np.array([-np.inf, *(next(cuts) for _ in categories[j][1:]), np.inf])
            probabilities[j] = np.diff(ndtr((edges - eta[:, [j]]) / sd[j]))
        if j in categories and not np.isnan(value):
            total += np.log(probabilities[j][:, int(value)] + 1e-300)
        elif not np.isnan(value):
            total += stats.norm.logpdf(value, eta[:, j], sd[j])
    return total, probabilities


def on_grid(draw, categories, row, points):
    """Return the log integral by the rectangle rule, with its nodes, weights and probabilities."""
    k, axis = draw.loadings.shape[1], np.linspace(-7, 7, points)
    z = np.stack(np.meshgrid(*[axis] * k), axis=-1).reshape(-1, k)
    logs, probabilities = on_nodes(draw, categories, row, z)
    logs += stats.norm.logpdf(z).sum(axis=1) + k * np.log(axis[1] - axis[0])
    return logsumexp(logs), z, np.exp(logs - logsumexp(logs)), probabilities


@pytest.mark.parametrize("width", [1e-4, 0.5, 3.0, 1e6])
def test_the_splines_give_the_log_probability_of_a_category(width):
    outside = np.linspace(max(-7, -width / 2), 16.5, 2000)
    piece, within = np.divmod(4 * (outside + 7), 1)
    spline = tabulate(np.array([1e6, 0, width])).reshape(3, -1, 4)[2, piece.astype(int)]
    expected = np.log(ndtr(-outside) - ndtr(-outside - width))
    got = np.sum(spline * within[:, None] ** np.arange(4), axis=1)
    np.testing.assert_allclose(got, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("k", "points", "tolerance"), [(1, 801, 1e-5), (2, 101, 1e-3)])
def test_likelihood_scores_and_gaps_agree_with_dense_quadrature(mixed, k, points, tolerance):
    fit = bfa.align(mixed_fit(mixed, k, draws=1), "oblimin" if k > 1 else "varimax")
    table, (draw,) = table_of(fit), Draws.of(fit).take([0]).each(np.arange(k))
    likelihood, _ = OrdinalRows(table.values, table.categories, [draw]).log_likelihood(draw)
    scores, filled = (f(fit).isel(obs=table.kept) for f in (bfa.factor_scores, bfa.impute))
    for i, row in enumerate(table.values):
        expected, z, weights, probabilities = on_grid(draw, table.categories, row, points)
        assert likelihood[i] == pytest.approx(expected, abs=tolerance)
        factors, eta = z @ draw.readout.T, draw.mean + z @ draw.loadings.T
        sd = np.sqrt(weights @ (factors - weights @ factors) ** 2)
        np.testing.assert_allclose(scores["score"][i], weights @ factors, atol=tolerance)
        np.testing.assert_allclose(scores["score_sd"][i], sd, atol=tolerance)
        for j in np.flatnonzero(np.isnan(row)):
            if j in probabilities:
                got = filled["probability"][i, j, : len(table.categories[j])]
                np.testing.assert_allclose(got, weights @ probabilities[j], atol=5 * tolerance)
            else:
                mean = weights @ eta[:, j]
                sd = np.sqrt(draw.noise[j] + weights @ (eta[:, j] - mean) ** 2)
                got = [filled["value"][i, j], filled["value_sd"][i, j]]
                np.testing.assert_allclose(got, [mean, sd], atol=2 * tolerance)


@pytest.mark.parametrize("k", [0, 1, 2, 3, 5])
def test_the_probabilities_of_all_answers_to_sharp_skewed_items_add_up_to_one(k):
    rng, p = np.random.default_rng(k), 7
    answers = (np.arange(2**p)[:, None] >> np.arange(p) & 1).astype(float)
    loadings = rng.normal(size=(p, k))
    loadings *= 0.9 / np.linalg.norm(loadings, axis=1, keepdims=True) if k else 1
    draws = [
        Parameters(np.zeros(p), loadings, np.full(p, 0.19), np.eye(k), None, rng.uniform(0.5, 2, p))
        for _ in range(24)
    ]
    rows = OrdinalRows(answers, dict.fromkeys(range(p), (0, 1)), draws[:12])
    totals = np.array([np.exp(rows.log_likelihood(draw)[0]).sum() for draw in draws[12:]])
    assert np.sqrt(np.mean((totals - 1) ** 2)) < (1e-3 if k < 3 else TOLERANCE)


def test_the_stated_error_has_the_size_of_the_true_one(mixed):
    fit = mixed_fit(mixed, 3, draws=12, size=1.0)
    table, draws = table_of(fit), list(Draws.of(fit).take(slice(12)).each())
    values = table.values[:3].copy()
    values[:, 5:] = np.nan
    rows = OrdinalRows(values, table.categories, draws)
    got, stated = np.transpose([rows.log_likelihood(draw) for draw in draws], (1, 0, 2))
    exact = [[on_grid(draw, table.categories, row, 41)[0] for row in values] for draw in draws]
    actual = np.sqrt(np.mean((got - exact) ** 2))
    assert actual < TOLERANCE
    assert 1 / 3 < actual / np.sqrt(np.mean(stated**2)) < 3


def test_answers_that_the_model_all_but_rules_out_stay_finite():
    loadings, noise = np.full((2, 1), 0.9999), np.full(2, 2e-4)
    draw = Parameters(np.zeros(2), loadings, noise, np.eye(1), None, np.array([-1.0, 1.0]))
    rows = OrdinalRows(np.array([[0.0, 1.0]]), {0: (0, 1), 1: (0, 1)}, [draw])
    # At z = 0 each cell is 1 / sqrt(noise) SDs out in its tail.
    assert rows.log_likelihood(draw)[0] == pytest.approx(-1 / 2e-4, rel=0.01)
    assert rows.condition(draw).score_mean == pytest.approx(0, abs=1e-3)


def test_a_row_gives_the_same_alone_as_in_a_batch(mixed):
    fit = bfa.align(mixed_fit(mixed, 4, size=1.2))
    for function in (bfa.factor_scores, bfa.impute):
        batch = function(fit)
        for i in (0, 2, 17):
            xr.testing.assert_allclose(function(fit, mixed.iloc[[i]]), batch.isel(obs=[i]), 1e-9)


def test_draws_follow_the_integrated_posterior_and_use_the_labels(mixed):
    fit = bfa.align(mixed_fit(mixed, 2))
    row = mixed.dropna().iloc[[0]].copy()
    row.loc[:, ["x5", "x6", "x7", "x8", "x9"]] = np.nan
    row["x1"] = np.nan
    many = pd.concat([row] * 3000)
    scores, filled = (f(fit, many, draws=3, random_seed=0) for f in (bfa.factor_scores, bfa.impute))
    error = 4 / np.sqrt(9000)
    standard = ((scores["score_draws"] - scores["score"]) / scores["score_sd"]).to_numpy()
    np.testing.assert_allclose(standard.mean(axis=(0, 1)), 0, atol=error)
    np.testing.assert_allclose(standard.std(axis=(0, 1)), 1, atol=error)
    for item, numbers in {"x1": [0, 10, 20, 30], "x5": [0, 1, 2]}.items():
        cell = filled.sel(item=item)
        shares = [(cell["value_draws"] == number).mean() for number in numbers]
        np.testing.assert_allclose(shares, cell["probability"][0, : len(numbers)], atol=error / 2)
        assert cell["value"][0] == pytest.approx(
            cell["probability"][0, : len(numbers)].data @ numbers
        )
    assert filled["category_label"].sel(item="x5").to_numpy().tolist() == [*WORDS, ""]
    assert (filled["value_draws"].sel(item="x2") == row["x2"].item()).all()
