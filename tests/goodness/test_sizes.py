"""SRMR against lavaan's, and against its definition where lavaan has no such model."""

import numpy as np
import pytest

import bayesfa as bfa
from bayesfa.core.saved import stacked
from bayesfa.numerics.polychoric import probit_bounds, residual_correlations
from tests.kinds import implied, sampled

ITEMS = [f"x{j}" for j in range(1, 10)]
TEXT = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
EQUAL = TEXT.replace("x1 + x2 + x3", "a*x1 + a*x2 + a*x3").replace("x7 + x8", "b*x7 + b*x8")
PUPILS = bfa.datasets.holzinger_swineford(background=True)
PUPILS["sex"] = (PUPILS["sex"] == "female") * 1.0
# The gaps depend on other answers, so that only full-information moments are right.
GAPS = PUPILS.assign(
    x5=PUPILS["x5"].mask(PUPILS["x4"] > 3.5), x9=PUPILS["x9"].mask(PUPILS["x8"] < 5)
)
RATED = PUPILS.assign(**{x: (3 * PUPILS[x].rank(pct=True)) // 1.01 for x in ITEMS})
TABLES = {"all": PUPILS, "few": PUPILS.iloc[::4], "gaps": GAPS, "rated": RATED}
TABLES["mixed"] = PUPILS.assign(**RATED[ITEMS[::3]])
SCALAR, COVARIATES = {"invariance": "scalar"}, {"covariates": ["age", "sex"]}
SCHOOLS = {"group": "school"}

# fitMeasures(cfa(...), "srmr") of lavaan 0.6-14, with missing="ml" for the gaps. With ordinal
# items it estimates by weighted least squares, and so differs by more.
LAVAAN = {
    "one group": ("all", TEXT, {}, 0.0652),
    "few rows": ("few", TEXT, {}, 0.0819),
    "equal loadings": ("all", EQUAL, {}, 0.0814),
    "configural": ("all", TEXT, SCHOOLS | {"invariance": "configural"}, 0.0679),
    "metric": ("all", TEXT, SCHOOLS | {"invariance": "metric"}, 0.0717),
    "scalar": ("all", TEXT, SCHOOLS | SCALAR, 0.0824),
    "strict": ("all", TEXT, SCHOOLS | {"invariance": "strict"}, 0.0883),
    "covariates": ("all", TEXT, COVARIATES | SCALAR, 0.0610),
    "groups and covariates": ("all", TEXT, SCHOOLS | COVARIATES | SCALAR, 0.0790),
    "adjusted": ("all", TEXT, {"adjust_for": ["age", "sex"]}, 0.0482),
    "gaps": ("gaps", TEXT, {}, 0.0639),
    "gaps and groups": ("gaps", TEXT, SCHOOLS | SCALAR, 0.0883),
    "gaps and covariates": ("gaps", TEXT, COVARIATES | SCALAR, 0.0590),
    "ordinal": ("rated", TEXT, {"ordinal": ITEMS}, 0.0655),
    "mixed": ("mixed", TEXT, {"ordinal": ITEMS[::3]}, 0.0700),
    "ordinal groups": ("rated", TEXT, SCHOOLS | SCALAR | {"ordinal": ITEMS}, 0.0766),
}


def quick(model, draws=300):
    return sampled(model, draws=draws, tune=200, chains=2, cores=1, robust=False)


def indices(fit):
    return bfa.fit_indices(fit, replicates=20)["mean"]


@pytest.mark.slow
@pytest.mark.parametrize("name", LAVAAN)
def test_srmr_is_lavaan_s(name):
    table, text, options, expected = LAVAAN[name]
    # This case lies 0.001 inside its limit, which is the Monte Carlo error of 300 draws.
    draws = 3000 if name == "ordinal groups" else 300
    found = indices(quick(bfa.confirmatory(TABLES[table], text, **options), draws))["srmr_of_mean"]
    # The posterior mean differs from the maximum of the likelihood by terms of order 1 / n.
    close = 0.006 if "ordinal" in options else 0.5 / len(TABLES[table])
    assert found == pytest.approx(expected, abs=close)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "ordinal", "expected"),
    [
        ("rated", ITEMS, [0.317, 0.4568, 0.4449, 0.3577, 0.3571, 0.0039, 0.1787, 0.4077]),
        ("mixed", ITEMS[::3], [0.2901, 0.4494, 0.4449, 0.3298, 0.3897, 0.0039, 0.1869, 0.4194]),
    ],
)
def test_ordinal_items_with_covariates_have_lavaan_s_correlations(table, ordinal, expected):
    """Those of x1 in its `res.cov`. Its own SRMR is lower, as it estimates by minimising them."""
    model = bfa.confirmatory(TABLES[table], TEXT, ordinal=ordinal, **COVARIATES, **SCALAR)
    fit = quick(model, draws=20)
    found = bfa.residuals(fit)
    ours = [found.loc[("x1", other), "observed"] for other in ITEMS[1:]]
    np.testing.assert_allclose(ours, expected, atol=0.003)
    if ordinal == ITEMS:
        srmr = np.sqrt(np.sum(found["mean"] ** 2) / 45)
        assert indices(fit)["srmr_of_mean"] == pytest.approx(srmr)


def test_matrices_give_what_their_rows_give():
    matrices = {
        label: bfa.Covariance(rows.cov(), len(rows), means=rows.mean())
        for label, rows in PUPILS[ITEMS].groupby(PUPILS["school"])
    }
    found = indices(quick(bfa.confirmatory(matrices, TEXT, **SCALAR)))["srmr_of_mean"]
    assert found == pytest.approx(LAVAAN["scalar"][-1], abs=0.5 / 301)


@pytest.mark.parametrize("standardize", [False, True])
def test_ppca_by_the_definition_and_at_its_maximum_likelihood(standardize):
    table = PUPILS[ITEMS] * np.linspace(1, 3, 9)
    fit, lower = quick(bfa.ppca(table, 2, standardize=standardize)), np.tril_indices(9)

    def srmr(observed, sigma):
        sd = np.sqrt(np.diag(observed))
        return np.sqrt(np.mean(((observed - sigma) / np.outer(sd, sd))[..., *lower] ** 2, axis=-1))

    sd, found, observed = stacked(fit, "item_sd"), indices(fit), table.cov().to_numpy()
    sigma = implied(fit) * sd[:, None] * sd[..., None]
    assert found["srmr"] == pytest.approx(srmr(observed, sigma).mean())
    assert found["srmr_of_mean"] == pytest.approx(srmr(observed, sigma.mean(axis=0)))
    # Tipping and Bishop's solution replaces the lesser eigenvalues by their mean.
    observed = table.corr().to_numpy() if standardize else observed
    values, vectors = np.linalg.eigh(observed)
    values[:7] = values[:7].mean()
    best = srmr(observed, vectors * values @ vectors.T)
    assert found["srmr_of_mean"] == pytest.approx(best, rel=0.05)


@pytest.mark.slow
def test_outliers_do_not_spoil_the_slopes_of_a_student_t_fit():
    rng, n = np.random.default_rng(0), 600
    u = rng.normal(size=(n, 1))
    values = 0.7 * (0.5 * u + rng.normal(size=(n, 1))) + 0.7 * rng.normal(size=(n, 5))
    values[:12] += 30 * rng.normal(size=(12, 5))
    options = {"covariates": u, "likelihood": "student_t", "missing_values": [], "allow": range(5)}
    fit = quick(bfa.factor_analysis(values, 1, **options, **SCALAR))
    # The model is right, so no residual should exceed the sampling error of a correlation.
    assert indices(fit)["srmr_of_mean"] < 1 / np.sqrt(n)


def test_latent_correlations_are_net_of_a_skewed_regressor():
    rng, n = np.random.default_rng(0), 20_000
    u, common = rng.exponential(size=(n, 1)), rng.normal(size=(n, 1))
    residuals = [0.8, -0.6, 0.5] * common + [0.6, 0.8, 0.75**0.5] * rng.normal(size=(n, 3))
    values = np.c_[np.digitize(residuals[:, :2] + u, [0, 1, 2.5]), residuals[:, 2]]
    values[rng.random(values.shape) < 0.1] = np.nan
    bounds = {j: probit_bounds(values[:, j], u) for j in range(2)}
    found = residual_correlations(values, bounds, np.triu_indices(3, 1), np.zeros(3))
    np.testing.assert_allclose(found, [-0.48, 0.4, -0.3], atol=4 / np.sqrt(n))
