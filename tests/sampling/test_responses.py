"""Ordinal, Student-t and confirmatory fits against known answers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesfa as bfa
from tests.models.test_builders import TRIADS
from tests.sampling.test_against_nuts import sample

pytestmark = pytest.mark.filterwarnings("ignore::bayesfa.ConvergenceWarning")


def mean(fit, name):
    return fit["posterior"][name].mean(("chain", "draw")).values


@pytest.mark.slow
def test_skewed_binary_items_are_recovered_where_the_normal_model_shrinks():
    rng = np.random.default_rng(0)
    truth = np.repeat(np.eye(2), 6, axis=0) * 0.75
    latent = rng.normal(size=(1000, 2)) @ truth.T + np.sqrt(1 - 0.75**2) * rng.normal(
        size=(1000, 12)
    )
    cuts = np.tile([-1.2, 1.2], 6)
    table = (latent > cuts).astype(int)
    short = {"draws": 200, "tune": 100, "chains": 2}
    ordinal = bfa.align(sample(bfa.factor_analysis(table, 2, ordinal=True), **short))
    normal = bfa.align(sample(bfa.factor_analysis(table, 2), **short))
    # The mean of 12 loadings has a standard error of about 0.02 here.
    assert mean(ordinal, "loadings").max(axis=1).mean() == pytest.approx(0.75, abs=0.06)
    assert mean(normal, "loadings").max(axis=1).mean() < 0.55
    thresholds = ordinal["posterior"]["thresholds"]
    assert (
        np.abs((mean(ordinal, "thresholds") - cuts) / thresholds.std(("chain", "draw"))).max() < 3.5
    )
    assert bfa.factor_count(sample(bfa.ibp(table, ordinal=True), **short)).idxmax() == 2


@pytest.mark.slow
def test_declared_order_and_rare_and_unused_categories(holzinger):
    levels = ["never", "unused", "seldom", "once", "often"]
    table = holzinger[["x4", "x5", "x6"]].copy()
    answers = np.where(holzinger.x1 > 5, "often", "seldom").astype(object)
    answers[[holzinger.x1.argmin(), np.abs(holzinger.x1 - 5).argmin()]] = "never", "once"
    table["how"] = pd.Categorical(answers, levels, ordered=True)
    model = bfa.factor_analysis(table, 1, ordinal=["how"])
    fit = bfa.align(sample(model, draws=500))
    assert list(fit["posterior"]["threshold"].values) == [
        "how: never|seldom",
        "how: seldom|once",
        "how: once|often",
    ]
    assert bfa.diagnose(fit).ok
    assert (np.diff(fit["posterior"]["thresholds"]) > 0).all()
    assert (mean(fit, "loadings") > 0.2).all()

    predicted = pm.sample_posterior_predictive(
        fit.isel(draw=slice(50)), model=model, random_seed=1, progressbar=False
    )["posterior_predictive"]["x"].sel(item="how")
    assert (predicted == 3).mean() == pytest.approx((answers == "often").mean(), abs=0.015)


@pytest.mark.slow
def test_student_t_resists_gross_outliers():
    rng = np.random.default_rng(0)
    clean = 0.7 * rng.normal(size=(1000, 2)).repeat(4, axis=1) + 0.7 * rng.normal(size=(1000, 8))
    dirty = np.vstack([clean[:950], 10 * rng.normal(size=(50, 8))])
    fits = {
        name: sample(bfa.factor_analysis(table, 2, likelihood=likelihood), draws=300)
        for name, table, likelihood in [
            ("clean", clean, "normal"),
            ("normal", dirty, "normal"),
            ("t", dirty, "student_t"),
        ]
    }
    size = {name: np.sqrt(mean(fit, "communality")) for name, fit in fits.items()}
    assert np.abs(size["t"] - size["clean"]).max() < 0.05
    assert np.abs(size["normal"] - size["clean"]).max() > 0.15


def test_confirmatory_holzinger_swineford_agrees_with_lavaan(holzinger):
    fit = bfa.align(sample(bfa.confirmatory(holzinger, TRIADS)))
    # lavaan 0.6.14, standardised.
    loadings = [0.772, 0.424, 0.581, 0.852, 0.855, 0.838, 0.570, 0.723, 0.665]
    pattern = np.repeat(np.eye(3, dtype=bool), 3, axis=0)
    assert (fit["posterior"]["loadings"].values[:, :, ~pattern] == 0).all()
    np.testing.assert_allclose(mean(fit, "loadings")[pattern], loadings, atol=0.04)
    np.testing.assert_allclose(
        mean(fit, "factor_corr")[[0, 0, 1], [1, 2, 2]], [0.459, 0.471, 0.283], atol=0.04
    )
