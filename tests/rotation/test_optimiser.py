import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime, minimize

from bayesfa.numerics.compiling import kernel
from bayesfa.rotation import criteria, optimiser
from bayesfa.rotation.criteria import evaluate as inner_evaluate
from bayesfa.rotation.hierarchy import MIN_UNIQUE, schmid_leiman
from bayesfa.rotation.methods import choose_method
from tests.rotation.made_up import correlated, simple_structure, spun

P, K = 12, 4
TARGET = np.where(simple_structure(P, K) > 0.4, np.nan, 0.0)


def others(n):
    return 1 - np.eye(n)


def crawford_ferguson(loadings, kappa):
    s = loadings**2
    return ((1 - kappa) * (s * (s @ others(K))).sum() + kappa * (s * (others(P) @ s)).sum()) / 4


def oblimin(loadings, gamma):
    s = loadings**2
    return (s * ((np.eye(P) - gamma / P) @ s @ others(s.shape[1]))).sum() / 4


DEFINITIONS = {
    "crawford_ferguson": (criteria.CRAWFORD_FERGUSON, 0.3, lambda x: crawford_ferguson(x, 0.3)),
    "oblimin": (criteria.OBLIMIN, -0.5, lambda x: oblimin(x, -0.5)),
    "bifactor": (criteria.BIFACTOR, None, lambda x: oblimin(x[:, 1:], 0)),
    "geomin": (criteria.GEOMIN, 0.05, lambda x: ((x**2 + 0.05).prod(axis=1) ** (1 / K)).sum()),
    "target": (criteria.TARGET, None, lambda x: np.nansum((x - TARGET) ** 2)),
}


@kernel
def evaluate(code, parameter, target, loadings, gradient):
    return inner_evaluate(code, parameter, target, loadings, np.empty(P), gradient)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_value_and_gradient_follow_the_definition(name):
    code, parameter, definition = DEFINITIONS[name]
    loadings = np.random.default_rng(0).uniform(-0.6, 0.6, (P, K))
    gradient = np.empty((K, P))
    value = evaluate(code, parameter or 0.0, TARGET.T.copy(), loadings.T.copy(), gradient)
    numerical = approx_fprime(loadings.ravel(), lambda x: definition(x.reshape(P, K)))
    assert value == pytest.approx(definition(loadings))
    np.testing.assert_allclose(gradient.T.ravel(), numerical, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "oblique"),
    [(name, True) for name in DEFINITIONS] + [(n, False) for n in DEFINITIONS if n != "oblimin"],
)
def test_a_general_purpose_optimiser_finds_nothing_lower_nearby(name, oblique):
    _, parameter, definition = DEFINITIONS[name]
    unrotated = spun(correlated(simple_structure(P, K)))
    target = TARGET if name == "target" else None
    method = choose_method(
        name, pd.RangeIndex(P), K, oblique=oblique, parameter=parameter, target=target
    )
    end = optimiser.minimise(unrotated[None], np.eye(K)[None], method)

    def objective(flat):
        axes = flat.reshape(K, K)
        axes = axes / np.linalg.norm(axes, axis=0) if oblique else np.linalg.qr(axes).Q
        axes = axes * np.sign((axes * flat.reshape(K, K)).sum(axis=0))
        return definition(unrotated @ np.linalg.inv(axes).T)

    assert end.converged[0]
    assert end.value[0] == pytest.approx(objective(end.axes[0].ravel()))
    assert minimize(objective, end.axes[0].ravel()).fun > end.value[0] - 1e-8


def test_schmid_leiman_recovers_an_exact_hierarchy():
    general = np.array([0.8, -0.6, 0.5, 0.3])
    hierarchy = schmid_leiman((np.outer(general, general) + np.diag(1 - general**2))[None])
    found = hierarchy.transform[0, :, 0]
    np.testing.assert_allclose(found * np.sign(found[0]), general, atol=1e-5)
    np.testing.assert_allclose(hierarchy.factor_corr[0], np.eye(5), atol=1e-5)
    assert not hierarchy.heywood[0]


@pytest.mark.parametrize("k", [2, 3, 5])
def test_schmid_leiman_keeps_any_correlation_matrix_with_a_proper_remainder(k):
    axes = np.random.default_rng(k).standard_normal((200, k, 3 * k))
    axes /= np.linalg.norm(axes, axis=2, keepdims=True)
    corr = axes @ axes.mT
    transform, leftover, converged, _ = schmid_leiman(corr)
    np.testing.assert_allclose(transform @ leftover @ transform.mT, corr, atol=1e-10)
    assert np.linalg.eigvalsh(leftover).min() > 0
    assert converged.mean() > 0.98


def test_schmid_leiman_flags_a_factor_that_the_general_one_swallows():
    # 0.7 * 0.7 / 0.3 is above 1, so no proper one-factor model fits.
    hierarchy = schmid_leiman(np.array([[[1, 0.7, 0.7], [0.7, 1, 0.3], [0.7, 0.3, 1]]]))
    assert hierarchy.heywood[0]
    assert hierarchy.transform[0, 0, 1] ** 2 == pytest.approx(MIN_UNIQUE, rel=0.05)
