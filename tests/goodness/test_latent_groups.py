"""Fit indices of ordinal items with groups or covariates."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import bayesfa as bfa
from bayesfa.core.table import Table
from bayesfa.goodness.margins import Margins, misses, observed_margins
from tests.kinds import sampled, simulated

ITEMS, ROWS = [f"x{j + 1}" for j in range(8)], 1000
PATTERN = {"a": ITEMS[:4], "b": ITEMS[4:]}
LOADINGS = 0.7 * np.kron(np.linalg.cholesky([[1, 0.4], [0.4, 1]]), np.ones((4, 1)))
CUTS = np.array([-1.0, -0.3, 0.4, 1.2])
GROUPS, COVARIATE = {"group": "u"}, {"covariates": ["u"]}


def responses(shift=0.0, spread=1.0):
    """Where u is 1 the first factor is higher, and x2 is shifted and spread beyond that."""
    table = pd.DataFrame(simulated(LOADINGS, ROWS), columns=ITEMS).assign(u=np.arange(ROWS) % 2)
    table.loc[table["u"] == 1, ITEMS[:4]] += 0.3
    table.loc[table["u"] == 1, "x2"] = spread * table["x2"] + shift
    return table


def rated(table, items=ITEMS, cuts=CUTS):
    return table.assign(**{item: np.searchsorted(cuts, table[item]) for item in items})


def indices(table, invariance="scalar", **options):
    model = bfa.confirmatory(table, PATTERN, invariance=invariance, **options)
    fit = sampled(model, draws=200, tune=100, chains=1, cores=1)
    return bfa.fit_indices(fit, replicates=20)["mean"]


def test_thresholds_and_slopes_give_back_a_response_s_mean_and_sd():
    """The model has a standard response with the slope 0.2. The truth is 0.5 + 0.6 u + 1.5 e."""
    errors = ndtri((np.arange(2000) + 0.5) / 2000)
    u = np.repeat([-1.0, 1.0], len(errors))[:, None]
    codes = np.searchsorted(CUTS, 0.5 + 0.6 * u + 1.5 * np.tile(errors, 2)[:, None]).astype(float)
    table = Table(np.array(["x"]), codes, categories={0: list(range(5))})
    implied = Margins(np.zeros((1, 1)), np.ones((1, 1)), np.full((1, 1, 1), 0.2), CUTS[None])
    observed = observed_margins(codes, table, u)
    found = misses(observed, implied, table)
    np.testing.assert_allclose(found.coefficients.ravel(), [0.5 / 1.5, 0.4 / 1.5], atol=0.01)
    assert found.sd_ratio.item() == pytest.approx(1 / 1.5, abs=0.02)
    assert found.uneven.item() < 1e-3
    # No mean and SD move the inner thresholds against the outer ones.
    bent = implied._replace(thresholds=CUTS[None] + [0.2, -0.2, -0.2, 0.2])
    assert misses(observed, bent, table).uneven.item() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("invariance", "n_ordinal", "cuts", "design", "df"),
    [
        ("configural", 8, CUTS, GROUPS, 38),
        ("scalar", 8, CUTS, GROUPS, 66),
        ("strict", 8, CUTS, GROUPS, 74),
        ("scalar", 4, CUTS, GROUPS, 58),
        ("scalar", 8, [0.3], GROUPS, 42),
        ("scalar", 8, CUTS, COVARIATE, 25),
    ],
)
def test_a_right_model_fits_on_lavaan_s_degrees_of_freedom(invariance, n_ordinal, cuts, design, df):
    """The df are from lavaan 0.6.14, in the theta parameterisation."""
    items = ITEMS[:n_ordinal]
    found = indices(rated(responses(), items, cuts), invariance, ordinal=items, **design)
    assert found["df"] == df
    assert abs(found["chi_square"] - df) < 3 * np.sqrt(2 * df)
    assert found["rmsea"] < 0.05 and min(found["cfi"], found["tli"]) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "invariance", "design"),
    [
        ({"shift": 0.7}, "scalar", GROUPS),
        ({"spread": 1.8}, "strict", GROUPS),
        ({"shift": 0.7}, "scalar", COVARIATE),
    ],
)
def test_a_wrong_model_misfits_as_its_responses_do(change, invariance, design):
    table = responses(**change)
    found = indices(rated(table), invariance, ordinal=ITEMS, **design)
    seen = indices(table, invariance, **design)
    assert seen["cfi"] < 0.97 and found["chi_square"] > found["df"] + 4 * np.sqrt(2 * found["df"])
    # RMSEA shares the same misfit among more degrees of freedom.
    rmsea = seen["rmsea"] * np.sqrt(seen["df"] / found["df"])
    assert found["rmsea"] == pytest.approx(rmsea, abs=0.02)
    assert found["cfi"] == pytest.approx(seen["cfi"], abs=0.02)


@pytest.mark.slow
def test_the_group_that_misfits_is_named():
    table = responses()
    table.loc[table["u"] == 1, ["x2", "x6"]] += np.random.default_rng(1).normal(size=(500, 1))
    found = indices(rated(table), "configural", ordinal=ITEMS, **GROUPS)
    assert found["rmsea[0]"] < 0.05 and found["rmsea[1]"] > 0.1


@pytest.mark.slow
def test_two_copies_of_a_group_have_the_rmsea_of_the_whole():
    one = responses().head(500)
    one[["x2", "x6"]] += np.random.default_rng(1).normal(size=(500, 1))
    table = rated(pd.concat([one.assign(u=0), one.assign(u=1)], ignore_index=True))
    model = bfa.confirmatory(table, PATTERN, invariance="configural", ordinal=ITEMS, **GROUPS)
    fit = sampled(model, draws=200, tune=100, chains=1, cores=1)
    found = bfa.fit_indices(fit, replicates=20)["mean"]
    np.testing.assert_allclose(found[["rmsea[0]", "rmsea[1]"]], found["rmsea"], atol=0.004)
    assert np.isnan(bfa.fit_indices(bfa.select_group(fit, 0), replicates=20)["mean"]["rmsea"])


@pytest.mark.slow
def test_a_category_that_one_group_never_uses_is_misfit():
    table = rated(responses())
    table.loc[table["u"] == 1, "x2"] = table["x2"].replace(2, 1).clip(upper=3)
    found = indices(table, ordinal=ITEMS, **GROUPS)
    assert found["df"] == 66 and found["chi_square"] > 66 + 4 * np.sqrt(132)


def test_a_group_may_have_seen_only_the_continuous_items():
    table = rated(responses(), ["x1"])
    table["x1"] = table["x1"].where(table["u"] == 0)
    found = indices(table, ordinal=["x1"], **GROUPS)
    # 19 and 13 in the groups' own covariances, and 5 each for equal loadings and equal intercepts.
    assert found["df"] == 42 and found["rmsea"] < 0.05
