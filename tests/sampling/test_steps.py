"""The steps of the sampler of plain models, against dense NumPy algebra and quadrature."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from bayesfa.models.parts import Buffet, Exploratory
from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import assign, inner
from bayesfa.numerics.lanes import LANES
from bayesfa.numerics.products import quadratic_form, with_padding
from bayesfa.sampling.kernels import wide
from bayesfa.sampling.kernels.collapsed import make_rooms, moments_of, take_out
from bayesfa.sampling.kernels.flips import flip_entries, make_choice
from bayesfa.sampling.kernels.normal_priors import update_column_variance
from bayesfa.sampling.kernels.scores import RECOIL, draw_means, draw_noise
from bayesfa.sampling.kernels.turns import Plane, pair_evidence
from bayesfa.sampling.state import encode
from tests.sampling.joint import unscaled

N, P, K, DRAWS = 9, 5, 3, 20_000


def state_of(loadings, rng, p=P):
    """Return (item, row) values, and a state and prior at random values of the parameters."""
    x = rng.normal(size=(N, p))
    point = {"raw_loadings": rng.normal(0, 0.5, (p, K)), "noise_variance": rng.uniform(0.3, 1, p)}
    point["raw_mean"] = np.zeros(p)
    if isinstance(loadings, Buffet):
        point |= {"mask": rng.random((p, K)) < 0.6, "column_variance": rng.uniform(0.3, 1, K)}
        point |= {"concentration": 2.0}
    return x.T.copy(), *encode(unscaled(x, loadings), point, rng)


def assert_mean(draws, expected):
    """Compare within 4.5 standard errors, which come from 40 batches of the draws."""
    batches = draws.reshape(40, -1, *draws.shape[1:]).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(40)
    np.testing.assert_array_less(np.abs(batches.mean(axis=0) - expected), 4.5 * error)


def assert_normal(draws, mean, covariance):
    white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_mean(white, 0.0)
    assert_mean(white[:, :, None] * white[:, None], np.eye(len(mean)))


@kernel
def without_item(x, j, state, plane, angle):
    x = with_padding(x)
    given, (item, _, _) = moments_of(x, state), make_rooms(K, x.shape[1])
    for a in range(K):
        item.row[a] = state.loadings[j, a]
    explained = quadratic_form(given.covariance, item.row, item.direction)
    take_out(x, j, given, item, -1.0 / (state.noise[j] - explained))
    return given, item.mx, pair_evidence(angle, plane, state.noise)


def exact_steps(angle):
    rng = np.random.default_rng(0)
    x, state, _ = state_of(Buffet(K), rng)
    state.loadings[2], scores = [0.7, 0.0, -0.4], rng.normal(size=(2, N))
    prior = np.array([[0.4, 2.0], [1.5, 3.0]])
    by_item = np.column_stack([prior[:, 0] * np.sqrt(prior[:, 1]), prior[:, 1]])[..., None].repeat(
        P, 2
    )
    plane = Plane(scores @ scores.T, scores @ x.T, by_item, np.zeros(P), np.empty((4, P)))
    return x, state, scores, prior, without_item(x, 2, state, plane, angle)


def test_taking_an_item_out_leaves_the_scores_given_the_others():
    x, state, _, _, (given, mx, _) = exact_steps(0.0)
    means, covariance, gram = given.means[:, :N], given.covariance[:, :K], given.gram[:, :K]
    assert not any(a[:, n:].any() for a, n in zip(given, (N, K, K), strict=True))
    loadings, noise, others = (np.delete(a, 2, axis=0) for a in (state.loadings, state.noise, x))
    weights = loadings.T @ np.linalg.inv(loadings @ loadings.T + np.diag(noise))
    np.testing.assert_allclose(means, weights @ others)
    np.testing.assert_allclose(covariance, np.eye(K) - weights @ loadings, atol=1e-12)
    np.testing.assert_allclose(gram, means @ means.T)
    np.testing.assert_allclose(mx[:K], means @ x[2])


@pytest.mark.parametrize("angle", [0.0, 0.6])
def test_the_evidence_of_two_columns_sums_over_their_masks(angle):
    x, state, scores, prior, (*_, evidence) = exact_steps(angle)
    turned = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ scores
    expected = 0.0
    for values, noise in zip(x, state.noise, strict=True):
        terms = [
            stats.multivariate_normal.logpdf(
                values, cov=turned.T * (on / prior[:, 1]) @ turned + noise * np.eye(N)
            )
            + on @ np.log(prior[:, 0])
            for on in np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
        ]
        expected += special.logsumexp(terms) - terms[0]
    assert evidence == pytest.approx(expected)


@kernel
def repeated(x, regression, others, state, prior, out, rng):
    """Repeat four steps that do not read what the others write, but for the noise and the mask."""
    (mask_state, mean_state), (masks, means, noises, variances) = state, out
    choice, sizes = make_choice(K), np.empty(K)
    design, noise = np.ones((1, N)), 1.0
    for i in range(DRAWS):
        for a in range(K):
            sizes[a] = others[a] + mask_state.mask[0, a]
        flip_entries(0, regression, sizes, mask_state, choice, rng)
        draw_means(inner(design, design), inner(design, x), mean_state, prior, rng)
        update_column_variance(mean_state, prior, rng)
        noises[i] = noise = draw_noise(prior.noise, 0, noise, (float(N), 4.0, 0.2), rng)
        for a in range(K):
            masks[i, a], variances[i, a] = mask_state.mask[0, a], mean_state.column_variance[0, a]
        for j in range(P):
            means[i, j] = mean_state.mean[0, j]


@pytest.fixture(scope="module")
def drawn():
    rng = np.random.default_rng(0)
    (_, flipped, _), (x, state, prior) = (state_of(Buffet(K), rng) for _ in range(2))
    scores, others = rng.normal(size=(K, N)), np.array([1.0, 3.0, 4.0])
    out = np.empty((DRAWS, K)), np.empty((DRAWS, P)), np.empty(DRAWS), np.empty((DRAWS, K))
    gram = np.pad(scores @ scores.T, [(0, 0), (0, LANES - K)])
    repeated(x, (gram, scores @ x[0], 0.8), others, (flipped, state), prior, out, rng)
    names = ("masks", "means", "noises", "variances", "x", "scores", "others", "flipped", "state")
    return dict(zip(names, (*out, x, scores, others, flipped, state), strict=True)), prior


def test_flips_visit_each_mask_as_often_as_its_evidence_says(drawn):
    d, masks = drawn[0], np.array(list(itertools.product([0, 1], repeat=K)))
    odds = (d["others"] + 2.0 / K) / (P - d["others"])
    covariances = (d["scores"].T * (on / d["flipped"].ridge[0]) @ d["scores"] for on in masks)
    logs = [
        stats.multivariate_normal.logpdf(d["x"][0], cov=c + 0.8 * np.eye(N)) for c in covariances
    ]
    expected = special.softmax(logs + masks @ np.log(odds))
    assert_mean((d["masks"][:, None] == masks).all(axis=2), expected)


def test_means_follow_their_conditional_with_the_scores_integrated_out(drawn):
    (d, prior), state = drawn, drawn[0]["state"]
    precision = N * np.linalg.inv(state.loadings @ state.loadings.T + np.diag(state.noise))
    covariance = np.linalg.inv(precision + np.diag(1 / prior.mean_variance[0]))
    assert_normal(d["means"], covariance @ precision @ d["x"].mean(axis=1), covariance)


def test_a_noise_variance_follows_its_conditional(drawn):
    (d, prior), grid = drawn, np.geomspace(1e-5, 50, 20_000)
    power, rate, floor, *_ = prior.noise
    logs = power * np.log(grid) - rate * grid - floor / grid
    chances = special.softmax(logs - 0.5 * (N * np.log(grid + 0.2) + 4.0 / (grid + 0.2)))
    cuts = np.array([0.1, 0.2, 0.4, 0.7])
    assert_mean(d["noises"][:, None] < cuts, chances @ (grid[:, None] < cuts))


def test_column_variances_follow_their_conditional(drawn):
    (d, prior), state = drawn, drawn[0]["state"]
    shape = prior.column_prior[0] + state.mask.sum(axis=0) / 2
    scale = prior.column_prior[1] + np.sum(state.loadings**2, axis=0) / 2
    assert_mean(1 / d["variances"], shape / scale)


@kernel
def side_by_side(ff, fx, state, rng):
    block = wide.make_block(K)
    assign(block.products, fx)
    wide.draw_loadings(0, P, ff, state, block, rng)
    return block.change


def test_all_loadings_at_once_follow_each_items_regression_with_a_recoil():
    rng = np.random.default_rng(0)
    x, state, _ = state_of(Exploratory(K), rng)
    scores, draws = rng.normal(size=(K, N)), np.empty((4000, K))
    state.loading_variance[1] = 0.2
    for row in draws:
        change = side_by_side(scores @ scores.T, scores @ x.T, state, rng)
        row[:] = state.loadings[1]
    errors = x - state.loadings @ scores
    np.testing.assert_allclose(change[:P], np.sum(errors**2 - x**2, axis=1))
    covariance = np.linalg.inv(scores @ scores.T / state.noise[1] + state.precision[0] / 0.2)
    mean = covariance @ scores @ x[1] / state.noise[1]
    assert_normal(draws, mean, covariance)
    assert_mean((draws - mean) * np.roll(draws - mean, 1, axis=0), RECOIL * np.diag(covariance))


def test_the_sweep_for_many_items_is_left_when_one_item_dominates():
    _, state, _ = state_of(Exploratory(K), np.random.default_rng(0), p=200)
    assert wide.no_item_dominates(state)
    state.noise[7] = 1e-3
    assert not wide.no_item_dominates(state)
