"""The steps that complete the rows, each against a slow version in NumPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.differentiate import hessian, jacobian
from scipy.special import ndtr

from bayesfa.models.parts import Exploratory, StudentT
from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.rows import as_rows
from bayesfa.sampling.kernels import gaps, latent, ordinal, units
from bayesfa.sampling.kernels.types import Lift
from bayesfa.sampling.responses import LatentRows, NormalRows, residuals_of, standardised_rows
from bayesfa.sampling.state import encode
from bayesfa.sampling.structured.cut_rows import draw_between
from tests.sampling.joint import unscaled

REPEATS = 4000


def assert_normal(draws, mean, covariance):
    """Check (draw, variable) values against a normal's moments, to 4.5 standard errors."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    error = 4.5 / np.sqrt(len(draws))
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=error)
    np.testing.assert_allclose(np.cov(white), np.eye(len(white)), atol=error * 2**0.5)


def made(values, categories=None, **parts):
    """Return a model of two factors, and a state and priors for it."""
    rng, p = np.random.default_rng(0), values.shape[1]
    spec = unscaled(values, Exploratory(2), categories, **parts)
    point = {"raw_loadings": rng.normal(size=(p, 2)), "noise_variance": rng.uniform(0.2, 1, p)}
    point["raw_thresholds"] = np.linspace(-1, 1, len(spec.table.threshold_items))
    point["raw_mean"] = np.full(spec.table.has_mean.sum(), 0.3)
    return spec, *encode(spec, point, rng)


@kernel
def _density(theta, probit):
    return ordinal.log_posterior(theta, probit, np.empty((2, len(probit.offset))))


@kernel
def _chain(theta, probit, recoil, draws, rng):
    tails = np.empty((2, 2, len(probit.offset)))
    for draw in draws:
        proposal, log_ratio = ordinal.propose(theta, probit, recoil, tails, rng)
        theta = proposal if np.log(rng.random()) < log_ratio else theta
        for a in range(len(theta)):
            draw[a] = theta[a]


def regression(counts, k):
    rng, size = np.random.default_rng(1), len(counts) - 1 + k
    design, offset = rng.normal(size=(k, sum(counts))), rng.normal(size=sum(counts)) / 3
    rest = design, offset, np.eye(size) + 0.2, np.linspace(0, 0.5, size)
    return ordinal.Sorted(np.cumsum([0, *counts]), *rest)


def slow_log_posterior(theta, probit):
    """Evaluate points whose first axis is the thresholds and slopes."""
    count, theta = len(theta) - len(probit.design), np.moveaxis(theta, 0, -1)
    outer = np.full((*theta.shape[:-1], 1), np.inf)
    edges = np.concatenate([-outer, theta[..., :count], outer], axis=-1)
    location = probit.offset + theta[..., count:] @ probit.design
    codes = np.repeat(np.arange(count + 1), np.diff(probit.starts))
    mass = ndtr(edges[..., codes + 1] - location) - ndtr(edges[..., codes] - location)
    prior = theta @ probit.pull - 0.5 * np.sum(theta @ probit.precision * theta, axis=-1)
    return np.log(mass).sum(axis=-1) + prior


@pytest.mark.parametrize(("counts", "k"), [((300, 1, 0, 290, 7), 2), ((5, 4), 0), ((0, 9, 0), 1)])
def test_a_probit_posterior_and_its_derivatives(counts, k):
    probit = regression(counts, k)
    theta = np.append(np.linspace(-1, 1, len(counts) - 1), [0.4, -0.3][:k])
    value, sums = _density(theta, probit)

    def slow(points):
        return slow_log_posterior(points, probit)

    assert value == pytest.approx(slow(theta), rel=1e-12)
    np.testing.assert_allclose(sums[-1], jacobian(slow, theta, initial_step=0.1).df, rtol=1e-6)
    np.testing.assert_allclose(-sums[:-1], hessian(slow, theta, initial_step=0.1).ddf, atol=1e-4)


@pytest.mark.parametrize("recoil", [0.0, -0.4])
def test_newton_proposals_keep_the_posterior_of_rare_and_empty_categories(recoil):
    probit, rng = regression((1, 8, 0, 2), 1), np.random.default_rng(2)
    points = rng.normal(size=(4, 200_000))
    points[:3].sort(axis=0)
    with np.errstate(divide="ignore"):
        weights = np.exp(slow_log_posterior(points, probit) + 0.5 * np.sum(points**2, axis=0))
    weights /= weights.sum()
    draws = np.empty((40_000, 4))
    _chain(np.array([-1.0, 0.5, 1.0, 0.0]), probit, recoil, draws, rng)
    for power in (1, 2):
        batches, exact = (draws**power).reshape(40, -1, 4).mean(axis=1), points**power @ weights
        variance = batches.var(axis=0) / 40 + (points**power - exact[:, None]) ** 2 @ weights**2
        assert (np.abs(batches.mean(axis=0) - exact) < 4.5 * np.sqrt(variance)).all()


@kernel
def _truncated(cuts, codes, responses, rng):
    draw_between(cuts, codes, (responses, np.zeros(len(codes)), 1.0), rng)


@pytest.mark.parametrize("ends", [(-0.3, 0.2), (-3, 2.5), (-1e6, -8), (0.5, 3), (12, 12.05)])
def test_truncated_normals(ends):
    rng = np.random.default_rng(3)
    draws = np.zeros(REPEATS)
    _truncated(np.array(ends, float), np.ones(REPEATS, np.int16), draws, rng)
    assert stats.kstest(draws, stats.truncnorm(*ends).cdf).pvalue > 1e-4


@kernel
def _without(j, rows, state, room):
    latent.set_moments(rows, state, room)
    latent.take_out(j, rows, state, room)


@pytest.mark.parametrize("noise", [0.4, 1e-9])
def test_the_scores_moments_given_the_other_items(noise):
    values, design = np.split(np.random.default_rng(4).normal(size=(9, 6)), [5], axis=1)
    _, state, _ = made(values)
    state.noise[0], rows, room = noise, as_rows(values, design), latent.make_room.py_func(2, 9)
    _without(0, rows, state, room)
    others = state.loadings[1:]
    gain = others.T @ np.linalg.inv(others @ others.T + np.diag(state.noise[1:]))
    np.testing.assert_allclose(room.means, gain @ residuals_of(rows, state)[1:], rtol=1e-9)
    np.testing.assert_allclose(room.covariance, np.eye(2) - gain @ others, rtol=1e-9)


@pytest.fixture
def mixed():
    rng = np.random.default_rng(5)
    values = np.column_stack([rng.integers(0, [2, 3], (12, 2)), rng.normal(size=(12, 2))])
    spec, state, prior = made(values, {0: [0, 1], 1: [0, 1, 2]})
    return spec, state, prior, LatentRows(spec), rng


def test_latent_responses_lie_in_their_categories(mixed):
    spec, state, prior, response, rng = mixed
    for _ in range(50):
        response.complete(state, prior, rng)
        for j in spec.table.categories:
            codes = np.searchsorted(
                state.thresholds[spec.table.threshold_items == j], response.latent.columns[j]
            )
            np.testing.assert_array_equal(codes, spec.table.values[:, j])
    np.testing.assert_array_equal(response.latent.columns[2:], spec.table.values.T[2:])


@kernel
def _move(shift, starts, rows, state, prior, rng):
    if shift:
        units.shift_latent(starts, rows, state, prior, rng)
    else:
        units.stretch_latent(starts, rows.columns, state, prior, rng)


def test_shifts_follow_their_normal_conditional(mixed):
    spec, state, prior, response, rng = mixed
    rows, draws = response.latent, np.empty((REPEATS, 4))
    start, owns = residuals_of(rows, state).mean(axis=1), np.eye(4)[spec.table.threshold_items]
    data = rows.n * np.linalg.inv(state.loadings @ state.loadings.T + np.diag(state.noise))
    means = np.append([0, 0], 1 / prior.mean_variance[0, 2:])
    covariance = np.linalg.inv(data + owns.T @ owns / prior.threshold_sd**2 + np.diag(means))
    pull = means * state.mean[0] - data @ start - state.thresholds @ owns / prior.threshold_sd**2
    for draw in draws:
        _move(True, response.seen.starts, rows, state, prior, rng)
        draw[:] = residuals_of(rows, state).mean(axis=1) - start
    assert_normal(draws, covariance @ pull, covariance)


def slow_log_prior(state, prior, root):
    """Return by item the log prior of L and Psi, with the items' SDs multiplied by `root`."""
    (power, rate, floor, *_), noise = prior.noise, state.noise * root**2
    squares = np.sum(state.loadings @ state.precision[0] * state.loadings, axis=1)
    return (power - 1) * np.log(noise) - rate * noise - floor / noise - 0.5 * squares * root**2


def test_units_follow_the_prior(mixed):
    _, state, prior, response, rng = mixed
    logs = np.linspace(-6, 3, 2000)
    # The Jacobian counts two loadings, one threshold, and twice the noise variance.
    density = slow_log_prior(state, prior, np.exp(logs)[:, None])[:, 0] + 5 * logs
    density -= 0.5 * (state.thresholds[0] * np.exp(logs) / prior.threshold_sd) ** 2
    start, draws = state.noise[0], np.empty(REPEATS)
    for i in range(REPEATS):
        _move(False, response.seen.starts, response.latent, state, prior, rng)
        draws[i] = np.log(state.noise[0] / start) / 2
    cumulative = np.cumsum(np.exp(density)) / np.exp(density).sum()
    assert stats.kstest(draws[::8], lambda x: np.interp(x, logs, cumulative)).pvalue > 1e-4


def test_the_prior_ratio_of_a_common_scale():
    _, state, prior = made(np.ones((6, 4)), response=StudentT())
    change = slow_log_prior(state, prior, 1.7) - slow_log_prior(state, prior, 1.0)
    expected = change.sum() + 4 * 4 * np.log(1.7)
    assert units.scale_log_ratio(1.7, state, prior) == pytest.approx(expected)
    # A lift with the slope 1 adds the change in its position.
    weights = np.array([1.0, 0.0, -0.5, 2.0])
    lift = Lift(weights, -50.0, 50.0, np.array([0.0, 100.0]), state.noise)
    prior = prior._replace(noise=prior.noise._replace(lift=lift))
    expected += weights.sum() * np.log(1.7**2)
    assert units.scale_log_ratio(1.7, state, prior) == pytest.approx(expected)


def test_scores_and_gaps_follow_their_conditional_given_the_observed_cells():
    row, rng = np.array([0.5, np.nan, -1.0, np.nan, 2.0]), np.random.default_rng(6)
    spec, state, _ = made(np.tile(row, (REPEATS, 1)))
    normal, seen = NormalRows(spec, standardised_rows(spec)), np.flatnonzero(~np.isnan(row))
    residuals = residuals_of(normal.rows, state)
    scores, ff = gaps.draw_row_scores(residuals, REPEATS, normal.gaps, state, rng)
    filled = gaps.fill_gaps(normal.rows, normal.gaps, scores, state, rng)
    both = np.vstack([state.loadings, np.eye(2)])
    joint, unseen = both @ both.T + np.diag(np.append(state.noise, [0, 0])), [1, 3, 5, 6]
    gain = joint[unseen][:, seen] @ np.linalg.inv(joint[seen][:, seen])
    draws = np.vstack([filled - state.mean.T, scores])[unseen].T
    assert_normal(draws, gain @ residuals[seen, 0], (joint[unseen] - gain @ joint[seen])[:, unseen])
    np.testing.assert_allclose(ff, ~np.isnan(row)[:, None, None] * (scores @ scores.T), atol=1e-8)


def test_means_follow_their_conditional_given_the_scores_and_the_observed_cells():
    rng = np.random.default_rng(7)
    values = np.where(rng.random((8, 4)) < 0.3, np.nan, rng.normal(size=(8, 4)))
    (spec, state, prior), scores = made(values), rng.normal(size=(2, 8))
    rows, draws = standardised_rows(spec), np.empty((REPEATS, 4))
    for draw in draws:
        residuals = residuals_of(rows, state)
        gaps.update_observed_mean(residuals, rows.design, scores, state, prior, rng)
        draw[:] = state.mean[0]
    np.testing.assert_allclose(residuals, np.nan_to_num(residuals_of(rows, state)), atol=1e-12)
    left = rows.columns - state.loadings @ scores
    variance = 1 / (np.isfinite(left).sum(axis=1) / state.noise + 1 / prior.mean_variance[0])
    assert_normal(draws, variance * np.nansum(left, axis=1) / state.noise, np.diag(variance))


def test_thresholds_move_under_a_noise_prior_that_leaves_no_room():
    rng = np.random.default_rng(8)
    values = rng.integers(0, 3, (40, 4)).astype(float)
    narrow = {"noise_variance": pm.Uniform.dist(0.5, 0.5001)}
    spec, state, prior = made(values, dict.fromkeys(range(4), (0, 1, 2)), priors=narrow)
    response, ratios = LatentRows(spec), []
    for _ in range(50):
        response.complete(state, prior, rng)
        ratios.append(np.diff(state.thresholds)[::2] / state.loadings[:, 0])
    assert np.mean(np.abs(np.diff(ratios, axis=0)) > 1e-9) > 0.5
