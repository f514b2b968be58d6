"""The hand-vectorised algebra against NumPy and SciPy, at sizes on both sides of a whole vector."""

import itertools

import numpy as np
import pytest
from scipy import stats

from bayesfa.numerics.compiling import lane_kernel
from bayesfa.numerics.dense import inner, invert, root
from bayesfa.numerics.low_rank import LowRank, row_log_densities, score_precision
from bayesfa.numerics.many_matrices import factor_each, solve_each_lower, solve_each_upper
from bayesfa.numerics.products import add_thin_product
from bayesfa.numerics.rows import Rows, compress_anew

SIZES = (1, 2, 3, 7, 8, 9, 17)


@lane_kernel
def algebra(left, right, positive):
    return inner(left, right), root(positive), invert(positive)


def test_products_factors_and_inverses():
    rng = np.random.default_rng(0)
    for k, m, length in itertools.product(SIZES, (1, 4, 5), (0, *SIZES)):
        left, right = rng.normal(size=(k, length)), rng.normal(size=(m, length))
        positive = left @ left.T + np.eye(k)
        product, lower, inverse = algebra(left, right, positive)
        np.testing.assert_allclose(product, left @ right.T, atol=1e-12)
        np.testing.assert_allclose(lower, np.linalg.cholesky(positive), atol=1e-12)
        np.testing.assert_allclose(inverse, np.linalg.inv(positive), atol=1e-12)
        np.testing.assert_array_equal(inverse, inverse.T)


def test_a_matrix_that_is_not_positive_has_no_factor():
    rows = np.ones((1, 1))
    assert np.isnan(algebra(rows, rows, np.array([[1.0, 2.0], [2.0, 1.0]]))[2]).all()


@pytest.mark.parametrize("n", [3, 13, 192, 403])
def test_weighted_rows_keep_their_cross_product_when_compressed(n):
    rng = np.random.default_rng(0)
    for p, q in itertools.product(SIZES, (1, 2)):
        stacked, roots = rng.normal(size=(q + p, n)), rng.uniform(0.5, 2, n)
        rows = compress_anew(Rows(stacked[q:], stacked[:q], n), roots)
        found = np.vstack([rows.design, rows.columns])
        assert found.shape[1] == min(n, p + q)
        np.testing.assert_allclose(found @ found.T, stacked * roots**2 @ stacked.T, atol=1e-10)


@lane_kernel
def thin_product(total, left, right):
    add_thin_product(total, left, right)


def test_a_thin_product():
    rng = np.random.default_rng(0)
    for k, depth, width in itertools.product((0, 4, 12), (1, 16, 37), SIZES):
        start, left, right = (rng.normal(size=s) for s in ((k, width), (k, 40), (depth, width)))
        thin_product(total := start.copy(), left, right)
        np.testing.assert_allclose(total, start + left[:, :depth] @ right, atol=1e-12)


@lane_kernel
def solve_each(matrices, vectors):
    factor_each(matrices, 16)
    solve_each_lower(matrices, vectors, 16)
    solve_each_upper(matrices, vectors, 16)


def test_many_small_systems_at_once():
    rng = np.random.default_rng(0)
    for k in SIZES:
        roots, vectors = rng.normal(size=(16, k, k + 3)), rng.normal(size=(k, 16))
        expected = np.linalg.solve(roots @ roots.mT, vectors.T[..., None])[..., 0]
        solve_each(np.moveaxis(roots @ roots.mT, 0, -1).copy(), vectors)
        np.testing.assert_allclose(vectors.T, expected, rtol=1e-8)


@pytest.mark.parametrize("nu", [None, 4.0])
def test_densities_of_any_number_of_rows_and_draws(nu):
    rng, p = np.random.default_rng(0), 5
    for n, total, k in itertools.product(SIZES, (1, 4, 6), (0, 1, 3)):
        values, mean = 50 + rng.normal(size=(n, p)), 50 + rng.normal(size=(total, p))
        draws = LowRank(mean, rng.normal(size=(total, p, k)), rng.uniform(0.1, 1, (total, p)))
        tails = None if nu is None else np.full(total, nu)
        expected = [
            stats.multivariate_t(m, w @ w.T + np.diag(psi), nu or np.inf).logpdf(values)
            for m, w, psi in zip(*draws, strict=True)
        ]
        found = row_log_densities(values, mean[0])(draws, tails)
        np.testing.assert_allclose(found, np.reshape(expected, (total, n)), rtol=1e-11)


@pytest.mark.parametrize("p", [5, 120, 263])
def test_the_scores_precision_fills_only_the_lower_triangle(p):
    rng = np.random.default_rng(0)
    for k in SIZES:
        loadings, noise = rng.normal(size=(p, k)), rng.uniform(0.2, 1, p)
        expected = np.tril(np.eye(k) + loadings.T / noise @ loadings)
        np.testing.assert_allclose(score_precision(loadings, noise, np.eye(k)), expected)
